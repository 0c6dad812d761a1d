"""The life of a router, alone and under `baton serve`: starting slowly, running short of
descriptors, losing children, and draining."""

import http.client
import os
import re
import resource
import shutil
import signal
import socket
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from api import (
    COMPLETIONS,
    ENDLESS,
    FINISHED,
    WAITING,
    connect,
    joined,
    raw_post,
    refusal,
    wait_metric,
)
from harness import (
    DEADLINE_S,
    Cluster,
    Process,
    Response,
    children,
    free_port,
    router,
    serve,
    wait_for,
)
from hub_cache import read_files
from mock_hub import NAME, MockHub
from procfs import has_ended, stat_of

SHORT = {"prompt": "one two", "max_tokens": 200, "ignore_eos": True, "temperature": 0}
ONE_PLACE = ["--threads", 1, "--decode-max-num-seqs", 1]
PATIENT = ["--shutdown-timeout", 10 * DEADLINE_S]  # A test that waits this out fails.


@pytest.fixture(scope="module")
def model(long_model):
    return long_model


def thread_cpu_s(task):
    return sum(map(int, stat_of(task)[11:13])) / os.sysconf("SC_CLK_TCK")


def read_response(link):
    response = http.client.HTTPResponse(link)
    response.begin()
    return Response(response.status, response.headers, response.read())


def unavailable(response):
    assert int(response.headers["Retry-After"]) > 0
    return refusal(response, 503)["message"]


def wait_draining(server):
    wait_for(lambda: server.status("/health") == 503, "the drain to begin")


def pid_of(server, role):
    [worker] = server.workers(role)
    return worker["pid"]


def wait_successor(server, role, pid):
    def found():
        return [w for w in server.workers(role) if w["pid"] != pid and w["state"] == "ready"]

    wait_for(found, f"a new {role} worker")


@contextmanager
def held_back(server):
    """A stream and a whole reply, queued behind an endless stream that has the only place. After
    the block that one leaves, and the two must be answered as if nothing had happened."""
    expected = server.complete(**SHORT)["choices"][0]
    with closing(server.stream(**ENDLESS)) as endless, connect(server) as whole:
        next(endless)
        stream = server.stream(**SHORT)
        whole.sendall(raw_post(SHORT))
        wait_metric(server, WAITING, 2)
        yield
        endless.close()
        assert joined(stream) == expected
        assert stream.done
        server.last_reply = read_response(whole)
        assert server.last_reply.json["choices"][0] == expected


# Draining


def test_an_idle_router_does_not_wait_for_open_connections(tiny_model):
    with router(tiny_model, *PATIENT) as server, connect(server) as kept, connect(server):
        kept.sendall(raw_post({"prompt": "x"}, path="/tokenize"))
        assert read_response(kept).status == 200
        assert server.process.stop() == 0


def test_a_draining_router_finishes_what_it_has_and_takes_nothing_new(model):
    with Cluster(model) as server:
        process = server.start_router(*PATIENT)
        server.start_decoded("--max-num-seqs", 1)
        server.wait_ready()
        with connect(server) as kept, held_back(server):
            kept.sendall(raw_post({"prompt": "x"}, path="/tokenize"))
            assert read_response(kept).headers["Connection"] is None
            process.signal(signal.SIGTERM)
            wait_draining(server)
            assert "shutting down" in unavailable(server.get("/health"))
            assert [server.status(path) for path in ("/live", "/metrics", "/cluster")] == [200] * 3
            kept.sendall(raw_post(SHORT))
            refused = read_response(kept)
            assert "shutting down" in unavailable(refused)
            assert (refused.headers["Connection"], kept.recv(1)) == ("close", b"")
        assert server.last_reply.headers["Connection"] == "close"
        assert process.wait() == 0


def test_a_request_counts_from_its_tokenizing_to_its_last_byte(tiny_model):
    count = 2_000_000  # The reply is more than the kernel will hold.
    with router(tiny_model, *PATIENT) as server, connect(server) as link:
        pid = server.process.pid
        server.call("/tokenize", prompt="x")
        helpers = [f"{pid}/task/{t}" for t in os.listdir(f"/proc/{pid}/task") if int(t) != pid]
        link.sendall(raw_post({"prompt": "x " * (count // 2)}, path="/tokenize"))
        wait_for(lambda: sum(map(thread_cpu_s, helpers)) >= 0.02, "tokenizing to begin")
        server.process.signal(signal.SIGTERM)
        link.recv(1, socket.MSG_PEEK)
        assert "shutting down" in unavailable(server.get("/health"))
        assert len(read_response(link).json["tokens"]) == count
        assert server.process.wait() == 0


def test_a_finished_stream_waits_for_its_slow_reader(model):
    count, fat = 1000, "m" * 20_000
    with serve(model, "--prefill", 0, "--served-model-name", fat, *PATIENT) as server:
        stream = server.stream(**ENDLESS | {"max_tokens": count})
        wait_metric(server, FINISHED, 1)
        server.process.signal(signal.SIGTERM)
        wait_draining(server)
        assert len(list(stream)) == count
        assert stream.done
        assert server.process.wait() == 0


@pytest.mark.parametrize("how", ["timeout", "no timeout", "second SIGTERM", "SIGINT"])
def test_what_a_drain_leaves_gets_an_error(model, how):
    timeout = {"timeout": ["--shutdown-timeout", 0.3], "no timeout": ["--shutdown-timeout", 0]}
    with serve(model, "--prefill", 0, *ONE_PLACE, *timeout.get(how, PATIENT)) as server:
        stream = server.stream(**ENDLESS)
        next(stream)
        whole = server.send("POST", COMPLETIONS, ENDLESS)
        wait_metric(server, WAITING, 1)
        server.process.signal(signal.SIGINT if how == "SIGINT" else signal.SIGTERM)
        if how == "second SIGTERM":
            wait_draining(server)
            time.sleep(0.6)
            server.process.signal(signal.SIGTERM)
        *events, last = stream
        assert not any(event["choices"][0]["finish_reason"] for event in events)
        assert last["error"]["code"] == 503
        assert "stopping" in unavailable(read_response(whole.sock))
        assert server.process.wait() == 0


def test_sigterm_as_timeout_sends_it_loses_nothing_and_restarts_nothing(model):
    with serve(model, *ONE_PLACE, *PATIENT, launcher=["setsid"]) as server:
        workers = set(children(server.process))
        with held_back(server):
            server.process.signal(signal.SIGTERM)
            time.sleep(0.005)  # Or the kernel would make one of the two.
            os.killpg(server.process.pid, signal.SIGTERM)
            wait_draining(server)
            assert {w["pid"] for w in server.view()["workers"] if w["state"] == "ready"} == workers
        assert server.process.wait() == 0
        assert all(map(has_ended, workers))
        assert not re.search("warning:|error:", server.process.log)


def signal_all(server):
    """As systemd does, which knows them by their control group."""
    for pid in server.process.pid, *children(server.process):
        os.kill(pid, signal.SIGTERM)


def test_sigterm_to_every_process_restarts_nothing(model):
    with serve(model, "--threads", 1, *PATIENT) as server:
        with closing(server.stream(**ENDLESS)) as stream:
            next(stream)
            decoded = pid_of(server, "decode")
            signal_all(server)
            wait_for(lambda: "prefilld (pid" in server.process.log, "the idle worker to end")
            tokens = server.metric("vllm:generation_tokens_total")
            wait_for(lambda: server.metric("vllm:generation_tokens_total") > tokens, "more tokens")
            assert list(children(server.process)) == [decoded]
        assert server.process.wait() == 0
        assert not re.search("warning:|error:", server.process.log)


def test_sigterm_to_every_process_still_serves_the_queue(model):
    with serve(model, "--prefill", 0, *ONE_PLACE, *PATIENT) as server:
        with held_back(server):
            signal_all(server)
            wait_for(lambda: server.workers("decode")[0]["state"] == "draining", "it to drain")
        assert server.process.wait() == 0


# Children


def test_streams_resume_on_a_replacement_and_the_pause_grows(model):
    fields = SHORT | {"max_tokens": 50, "return_token_ids": True}
    with serve(model, "--prefill", 0, "--threads", 1) as server:
        with closing(server.stream(**fields | {"max_tokens": 100_000})) as stream:
            events = [next(stream)]
            for _ in range(2):
                pid = pid_of(server, "decode")
                os.kill(pid, signal.SIGKILL)
                wait_successor(server, "decode", pid)
            count = int(server.metric("vllm:generation_tokens_total")) + 20
            events += [next(stream) for _ in range(count - 1)]
        tokens = joined(events)["token_ids"][:count]
        assert tokens == server.answer(**fields | {"max_tokens": count})["token_ids"]
        assert server.metric("baton_requests_resumed_total", reason="lost") >= 1
        pauses = re.findall(r"signal 9.*starting it again in (\S+) s", server.process.log)
        assert pauses == ["0.1", "0.2"]


def test_a_crash_during_the_drain_loses_nothing(model):
    with serve(model, "--prefill", 0, *ONE_PLACE, *PATIENT) as server:
        with held_back(server):
            server.process.signal(signal.SIGTERM)
            wait_draining(server)
            os.kill(pid_of(server, "decode"), signal.SIGKILL)
        assert server.process.wait() == 0


@pytest.mark.long
def test_a_stopped_child_is_killed_and_replaced(model):
    with serve(model, "--prefill", 0, *ONE_PLACE) as server:
        pid = pid_of(server, "decode")
        with held_back(server):
            os.kill(pid, signal.SIGSTOP)
        assert has_ended(pid)
        assert f"decoded (pid {pid}) was stopped or hung; starting it" in server.process.log


def test_a_child_is_known_by_the_id_that_it_was_given(tiny_model):
    with serve(tiny_model, "--threads", 1, env={"BATON_WORKER_ID": "1"}) as server:
        for worker in server.view()["workers"]:
            environment = Path(f"/proc/{worker['pid']}/environ").read_text()
            assert environment.startswith(f"BATON_WORKER_ID={worker['id']}\0")


@pytest.mark.long
def test_a_stranger_with_its_pid_does_not_hide_a_stopped_child(model):
    at = f"127.0.0.1:{free_port()}"
    with serve(model, "--prefill", 0, "--threads", 1, "--cluster-listen", at) as server:
        pid = pid_of(server, "decode")
        container = ["unshare", "--map-root-user", "--kill-child", "--pid", "--mount-proc"]
        script = f'echo {pid - 1} >/proc/sys/kernel/ns_last_pid; "$@" & wait'
        words = [model, "--router", at, "--threads", 1]
        stranger = Process("decoded", *words, launcher=[*container, "sh", "-c", script, "sh"])
        try:
            wait_for(lambda: [w["pid"] for w in server.workers("decode")] == [pid] * 2, "twins")
            os.kill(pid, signal.SIGSTOP)
            wait_for(lambda: has_ended(pid), "the child to be killed")
        finally:
            stranger.kill()


@pytest.mark.long
def test_a_parent_that_was_stopped_kills_nobody(model):
    with serve(model, "--threads", 1) as server:
        workers = set(children(server.process))
        server.process.signal(signal.SIGSTOP)
        time.sleep(16)
        server.process.signal(signal.SIGCONT)
        time.sleep(2)
        server.wait_ready(pairs=1)
        assert {worker["pid"] for worker in server.view()["workers"]} == workers


def test_sigkill_leaves_no_process_and_no_file(model, tmp_path):
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && cd "$TMPDIR" && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    env = {"TMPDIR": str(tmp_path), "HOME": str(tmp_path)}
    flags = ["--decode", 2, "--threads", 1, "--split", "always"]
    with serve(model, *flags, env=env, launcher=launcher) as server:
        shm = os.open(f"/proc/{server.process.pid}/root/dev/shm", os.O_DIRECTORY)
        pid = pid_of(server, "prefill")
        os.kill(pid, signal.SIGKILL)
        wait_successor(server, "prefill", pid)
        server.wait_ready(pairs=2)
        with closing(server.stream(**ENDLESS | {"prompt": "x" * 300})) as stream:
            next(stream)
            assert server.metric("baton_requests_placed_total", placement="split") == 1
            workers = children(server.process)
            assert len(workers) == 3
            os.kill(pid_of(server, "prefill"), signal.SIGSTOP)
            server.process.kill()
            wait_for(lambda: all(map(has_ended, workers)), "the workers to end")
    space = os.statvfs(shm)
    assert space.f_blocks * space.f_frsize == 64 << 20
    assert os.listdir(shm) == os.listdir(tmp_path) == []
    os.close(shm)


# Starting slowly


@contextmanager
def downloading(model, home, name):
    """`baton serve`, and a hub that has stopped half way through one file."""
    with closing(MockHub()) as hub, Cluster(NAME) as server:
        hub.publish(read_files(model))
        hub.faults[name] = ["hold"]
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
        env |= {"HF_HUB_OFFLINE": "0", "no_proxy": "*", "HF_HUB_DOWNLOAD_TIMEOUT": str(DEADLINE_S)}
        server.process = server.start("baton", "serve", NAME, "--port", server.port, env=env)
        wait_for(lambda: hub.transfers(name), f"{name} to be asked for")
        yield server, hub


@pytest.mark.parametrize("ending", ["served", "SIGTERM"])
@pytest.mark.parametrize(
    ("name", "progress"), [("tokenizer.json", "fetching"), ("model.safetensors", "loading")]
)
def test_probes_answer_during_a_download(model, tmp_path, name, progress, ending):
    with downloading(model, tmp_path, name) as (server, hub):
        assert [server.status(path) for path in ("/live", "/metrics", "/cluster")] == [200] * 3
        wait_for(lambda: progress in unavailable(server.get("/health")), "the progress")
        if ending == "served":
            hub.release.set()
            server.wait_ready(pairs=1)
            assert server.complete(**SHORT)["usage"]["completion_tokens"] == SHORT["max_tokens"]
        workers = children(server.process)
        assert server.process.stop() == 0
        assert all(map(has_ended, workers))
        assert not re.search("warning:|error:", server.process.log)


@pytest.mark.long
def test_a_load_may_take_longer_than_a_child_has_to_join(model, tmp_path):
    with downloading(model, tmp_path, "model.safetensors") as (server, hub):
        wait_for(lambda: len(server.view()["workers"]) == 2, "both workers to join")
        workers = set(children(server.process))
        for _ in range(65):
            assert server.status("/live") == 200
            assert re.search(r"loading the model \(\d+%\)", unavailable(server.get("/health")))
            time.sleep(1)
        hub.release.set()
        server.wait_ready(pairs=1)
        assert server.complete(**SHORT)["usage"]["completion_tokens"] == SHORT["max_tokens"]
        assert set(children(server.process)) == workers


@contextmanager
def without_tokenizer(model, tmp_path):
    """A router whose tokenizer is a pipe, and so loads when the test writes to it."""
    pipe = shutil.copytree(model, tmp_path / "model") / "tokenizer.json"
    pipe.unlink()
    os.mkfifo(pipe)
    with router(pipe.parent) as server:
        wait_for(lambda: "loading the tokenizer" in unavailable(server.get("/health")), "loading")
        yield server, pipe


def test_a_request_waits_for_the_tokenizer(model, tmp_path):
    request = raw_post({"prompt": "x"}, path="/tokenize")
    with without_tokenizer(model, tmp_path) as (server, pipe), connect(server) as link:
        link.sendall(request)
        with connect(server) as leaver:
            leaver.sendall(request * 2)
            assert server.status("/live") == 200
        assert server.status("/live") == 200
        pipe.write_bytes((model / "tokenizer.json").read_bytes())
        assert read_response(link).json["tokens"] == [120]


@pytest.mark.long
def test_a_request_gives_up_on_a_tokenizer_that_does_not_come(model, tmp_path):
    with without_tokenizer(model, tmp_path) as (server, _):
        assert "loading the tokenizer" in unavailable(server.get("/v1/models"))


# Descriptors


@contextmanager
def limited(model, files):
    with Cluster(model, launcher=["prlimit", f"--nofile={files}"]) as server:
        server.process = server.start_router()
        server.launcher = ()
        server.wait_live()
        yield server


def test_a_burst_is_served_whatever_the_soft_limit(tiny_model, many_files):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    count = min(3000, hard // 3, int(Path("/proc/sys/net/core/somaxconn").read_text()))
    with limited(tiny_model, "64:") as server, ExitStack() as stack:
        server.process.signal(signal.SIGSTOP)  # So the backlog alone must take them.
        links = [stack.enter_context(connect(server)) for _ in range(count)]
        for link in links:
            link.sendall(raw_post({"prompt": "x"}, path="/tokenize"))
        server.process.signal(signal.SIGCONT)
        assert {read_response(link).status for link in links} == {200}


def test_at_256_files_load_is_shed(model, many_files):
    with limited(model, 256) as server, ExitStack() as stack:
        server.start_decoded("--max-num-seqs", 1)
        server.wait_ready()
        links = [stack.enter_context(connect(server)) for _ in range(800)]
        for link in links:
            link.sendall(raw_post(ENDLESS | {"stream": True}))
        streams = []
        for link in links:
            if link.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL) == b"HTTP/1.1 200":
                streams.append(link)
                continue
            refused = read_response(link)
            assert "connections" in refusal(refused, 429)["message"]
            assert (refused.headers["Retry-After"], link.recv(1)) == ("1", b"")
        assert 128 < len(streams) <= 192
        assert server.metric("baton_requests_refused_total") == len(links) - len(streams)
        assert server.status("/health") == 200

        # Clients that say nothing take all that is left for clients, but only for a while.
        silent = [stack.enter_context(connect(server)) for _ in range(50)]
        assert server.status("/health") == 200
        assert server.process.log.count("warning:") == 1
        for link in streams + silent:
            link.close()
        wait_for(lambda: server.post(COMPLETIONS, SHORT).status == 200, "room")


def test_a_router_with_no_room_rests_and_keeps_room_for_workers(tiny_model, many_files):
    with limited(tiny_model, 256) as server, ExitStack() as stack:
        pid = server.process.pid
        for _ in range(800):
            stack.enter_context(connect(server))
        wait_for(lambda: "ulimit -n" in server.process.log, "the warning")
        server.start_decoded()
        wait_for(lambda: "is ready" in server.process.log, "the worker to join")
        wait_for(lambda: stat_of(pid)[0] == "S", "its loop to sleep, and not spin")
        assert len(os.listdir(f"/proc/{pid}/fd")) < 230
        stack.close()
        server.wait_ready()


def test_idle_connections_cannot_take_all_the_room(tiny_model, many_files):
    with limited(tiny_model, 256) as server, ExitStack() as stack:
        for _ in range(400):
            link = stack.enter_context(connect(server))
            link.sendall(raw_post({"prompt": "x"}, path="/tokenize"))
            assert read_response(link).status == 200
