"""`baton serve` as a program that places its workers sees it: the plan, and the launcher's
protocol. The launcher is a stand-in; tests/deploy/test_ray.py has the real one."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from api import ENDLESS, refusal
from emulated import EMULATED_BIN, showing
from harness import BIN, DEADLINE_S, Cluster, children, flag_value, free_port, run, wait_for
from procfs import has_ended
from stand_in_launcher import HERE, heard, install

RAY = ["--distributed-executor-backend", "ray"]
ALONE = ["--prefill", 0, "--threads", 1]
ONE_WORKER = "it.reserve(); it.start('decode'); it.hold()"
ONE_CORE = [shutil.which("taskset"), "-c", str(min(os.sched_getaffinity(0)))]
NO_LAUNCHER = {"PATH": ""}


@pytest.fixture(scope="module")
def model(long_model):
    return long_model


@contextmanager
def starting(model, *flags, env, launcher=()):
    with Cluster(model, launcher=launcher) as server:
        words = ["serve", model, "--port", server.port, *flags]
        server.process = server.start("baton", *words, env=env)
        yield server


def failure(model, *flags, env, programs=BIN):
    """The exit status, and the one error."""
    ended = run(programs / "baton", "serve", model, "--port", 0, *flags, env=env)
    assert ended.stdout == ""
    [error] = re.findall("baton error: (.*)", ended.stderr)
    return ended.returncode, error


def programs_under(server):
    return sorted(Path(words[0]).name for words in children(server.process).values())


def pids_of(server):
    """The launcher's, and then the workers'."""
    return [*children(server.process), *(worker["pid"] for worker in server.view()["workers"])]


# The plan


def plan_of(*words, folder=None):
    command = [BIN / "baton", "serve", *map(str, words), "--print-plan"]
    line = subprocess.check_output(command, cwd=folder, timeout=DEADLINE_S)
    assert line.count(b"\n") == 1
    return json.loads(line)


def test_the_plan_has_each_programs_flags_and_neither_places_nor_secrets(tmp_path):
    (tmp_path / "key").write_text("a cluster's own secret")
    (tmp_path / "flags.yaml").write_text("max-model-len: 64\napi-key: secret\n")
    flags = f"""--config {tmp_path}/flags.yaml --hf-token secret --host 0.0.0.0 --port 1 -dp 3
        --cluster-listen 0.0.0.0:2 --cluster-key-file {tmp_path}/key --nnodes 1 --node-rank 0
        --master-addr 10.0.0.1 --master-port 5 --shutdown-timeout 2.5 --split always -tp 2
        --prefill-tp 4 --decode-pp 3 --prefill-device cpu --prefill-threads 5 --revision v1
        --served-model-name a "b" --no-enable-prefix-caching --trust-remote-code"""
    source = ["--model=org/name", "--revision=v1"]
    shared = [*source, "--shutdown-timeout=2.500000000", "--tensor-parallel-size=2"]
    shared += ["--no-enable-prefix-caching", "--max-model-len=64"]
    names = ["--served-model-name=a", '--served-model-name="b"']
    prefill = ["--tensor-parallel-size=4", "--device=cpu", "--threads=5"]
    assert plan_of("org/name", *flags.split()) == {
        "format": 1,
        "release": run("baton", "--version").stdout.split()[1],
        "programs": str(BIN.resolve()),
        "model": "org/name",
        "names": ["a", '"b"'],
        "shutdown_timeout_s": 2.5,
        "router": {"arguments": [*source, *names, "--shutdown-timeout=2.5", "--split=always"]},
        "pools": {
            "prefill": {"count": None, "tensor_size": 4, "stage_count": 1, "device": "cpu"}
            | {"threads": 5, "arguments": shared + prefill},
            "decode": {"count": 3, "tensor_size": 2, "stage_count": 3, "device": "auto"}
            | {"threads": 0, "arguments": [*shared, "--pipeline-parallel-size=3"]},
        },
    }


@pytest.mark.parametrize(
    ("flag", "typed", "planned"),
    [
        ("--tokenizer", "./there", "{}/there"),
        ("--tokenizer", "org/name", "org/name"),
        ("--chat-template", "there", "{}/there"),
        ("--chat-template", "a\n= text", "a\n= text"),
        ("--generation-config", "there", "{}/there"),
        ("--generation-config", "auto", "auto"),
        ("--download-dir", "new", "{}/new"),
        ("--download-dir", "~/new", "~/new"),
        ("--download-dir", "/new", "/new"),
        ("--revision", "there", "there"),
    ],
)
def test_only_paths_are_made_absolute(tmp_path, flag, typed, planned):
    for name in "there", "auto":
        (tmp_path / name).mkdir()
    plan = plan_of("there", flag, typed, folder=tmp_path)
    assert (plan["model"], plan["names"]) == (f"{tmp_path}/there", ["there"])
    assert flag_value(plan["router"]["arguments"], flag) == planned.format(tmp_path)


def test_the_plan_starts_a_cluster_from_another_folder(model):
    plan = plan_of(model.name, "--max-model-len", 64, "--threads", 1, folder=model.parent)
    with Cluster(None) as cluster:
        where = ["--port", cluster.port, "--cluster-listen", cluster.join_address]
        cluster.start("baton", "router", *plan["router"]["arguments"], *where)
        for role, program in ("prefill", "prefilld"), ("decode", "decoded"):
            words = plan["pools"][role]["arguments"]
            cluster.start(program, *words, "--router", cluster.join_address)
        cluster.wait_ready(pairs=1)
        [card] = cluster.get("/v1/models").json["data"]
        assert (card["id"], card["max_model_len"]) == (model.name, 64)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-tp 2 --nnodes 2", "--nnodes says where workers run"),
        ("--gpu 0", "--gpu says where workers run"),
        ("--prefill-cpus 0", "--cpus says where workers run"),
        ("--kv-listen 127.0.0.1:7001", "--kv-listen says where workers run"),
        ("--decode-kv-advertise 127.0.0.1:0", "--kv-advertise says where workers run"),
        ("--dry-run", "give only one of"),
        ("--max-model 64", "did you mean --max-model-len?"),
    ],
)
def test_a_wrong_command_line_has_no_plan(flags, message):
    refused = run("baton", "serve", "m", "--print-plan", *flags.split())
    assert (refused.returncode, refused.stdout) == (2, "")
    assert message in refused.stderr


def test_a_path_that_json_cannot_hold_is_refused():
    refused = run("baton", "serve", "m", "--print-plan", "--download-dir", os.fsdecode(b"/\xe9"))
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "not UTF-8" in refused.stderr


# Serving


def test_a_launchers_cluster_starts_serves_and_drains(model, tmp_path):
    script = """print('from the launcher', os.environ['HF_TOKEN'][::-1], flush=True)
it.pause(); it.reserve(prefill=1); it.start('decode'); (it.folder / 'go').unlink()
it.pause(); it.start('prefill'); it.hold()"""
    flags = [*RAY, "--hf-token", "hf_secret", "--split", "always"]
    with starting(model, *flags, env=install(tmp_path, script)) as server:
        [plan] = wait_for(lambda: heard(tmp_path), "the plan")
        assert plan == plan_of(model, *flags) | {"key": plan["key"]}
        assert server.status("/live") == 200
        assert "waiting for Ray" in refusal(server.get("/health"), 503)["message"]

        (tmp_path / "go").touch()
        wait_for(lambda: "is ready" in server.process.log, "the decode worker")
        wait_for(lambda: b"a prefill worker" in server.get("/health").body, "the other's turn")
        [_, told] = heard(tmp_path)
        assert told["router"].startswith(HERE + ":")
        wait_for(lambda: not (tmp_path / "go").exists(), "the launcher to pause")
        (tmp_path / "go").touch()
        server.wait_ready(pairs=1)
        wait_for(lambda: heard(tmp_path)[2:] == [{"healthy": True}], "the news")
        pids = pids_of(server)
        others = "".join(Path(f"/proc/{pid}/cmdline").read_text() for pid in pids)

        with closing(server.stream(**ENDLESS | {"prompt": "x" * 300})) as stream:
            next(stream)
            assert server.metric("baton_requests_placed_total", placement="split") == 1
            server.process.signal(signal.SIGTERM)
            wait_for(lambda: server.status("/health") == 503, "the drain")
            tokens = server.metric("vllm:generation_tokens_total")
            wait_for(lambda: server.metric("vllm:generation_tokens_total") > tokens, "more tokens")
        assert server.process.wait() == 0
        assert heard(tmp_path)[3:] == [None]
        assert len(pids) == 3 and all(map(has_ended, pids))
        log = server.process.log
    assert "Application startup complete.\n" in log and "from the launcher terces_fh" in log
    assert not re.search("baton (warning|error):", log)
    for secret in "hf_secret", plan["key"], bytes.fromhex(plan["key"]).decode():
        assert secret not in log + others


def test_each_run_has_a_fresh_key_that_keeps_others_out(model, tmp_path):
    failure(model, *RAY, env=install(tmp_path, "it.say(error='no')"))
    with starting(model, *RAY, env=install(tmp_path, "it.reserve(); it.hold()")) as server:
        first, second, told = wait_for(lambda: len(heard(tmp_path)) > 2 and heard(tmp_path), "it")
        assert first["key"] != second["key"] and len(first["key"]) == 128
        (tmp_path / "old.key").write_bytes(bytes.fromhex(first["key"]))
        server.join_address = told["router"]
        server.start_decoded("--cluster-key-file", tmp_path / "old.key")
        wait_for(lambda: re.search("warning:.*key", server.process.log), "the refusal")
        assert server.view()["workers"] == []


def test_a_given_key_and_address_are_used(model, tmp_path):
    secret, port = bytes(range(256)), free_port()
    (tmp_path / "key").write_bytes(secret)
    flags = ["--cluster-key-file", tmp_path / "key", "--cluster-listen", f"0.0.0.0:{port}"]
    # The wildcard is safe in a network of its own.
    alone = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "",
    ]
    env = install(tmp_path, ONE_WORKER)
    env["PATH"] += ":" + os.environ["PATH"]
    with starting(model, *RAY, *flags, env=env, launcher=alone):
        plan, told, _ = wait_for(lambda: len(heard(tmp_path)) > 2 and heard(tmp_path), "health")
    assert (plan["key"], told) == (secret.hex(), {"router": f"{HERE}:{port}"})


def test_a_plan_may_be_larger_than_the_socket_holds(model, tmp_path):
    names = [letter * 100_000 for letter in "abc"]
    env = install(tmp_path, "it.say(error='enough')")
    assert failure(model, *RAY, "--served-model-name", *names, env=env) == (1, "enough")
    assert heard(tmp_path)[0]["names"] == names


def test_requests_wait_for_a_worker_that_is_started_again(model, tmp_path):
    script = "it.reserve(); it.start('decode'); it.pause(); it.start('decode'); it.hold()"
    with starting(model, *RAY, env=install(tmp_path, script)) as server:
        server.wait_ready()
        os.kill(server.workers("decode")[0]["pid"], signal.SIGKILL)
        wait_for(lambda: server.status("/health") == 503, "the loss")
        stream = server.stream(**ENDLESS | {"max_tokens": 3})
        (tmp_path / "go").touch()
        assert list(stream)[-1]["choices"][0]["finish_reason"] == "length"
    assert heard(tmp_path).count({"healthy": True}) == 1


# Choosing between Ray and this host


@pytest.mark.parametrize(
    ("script", "flags", "why"),
    [
        (None, "", "baton-ray is neither beside baton nor on PATH"),
        ("it.say(absent='no cluster'); it.hang()", "", "no cluster"),
        (ONE_WORKER, f"--cpus {ONE_CORE[-1]}", "--cpus says where workers run"),
        (ONE_WORKER, "--cluster-listen 127.0.0.1:0", "--cluster-listen 127.0.0.1:0 is out of"),
    ],
)
def test_without_ray_the_workers_start_here(model, tmp_path, script, flags, why):
    env = install(tmp_path, script) if script else NO_LAUNCHER
    with starting(model, *RAY, *ALONE, *flags.split(), env=env) as server:
        server.wait_ready()
        assert programs_under(server) == ["decoded"]
        assert f"starting the workers without Ray: {why}" in server.process.log


@pytest.mark.parametrize(
    ("flags", "script", "is_asked", "warnings"),
    [
        ("", ONE_WORKER, False, []),
        ("-pp 2 --distributed-executor-backend mp", ONE_WORKER, False, []),
        ("-pp 2", None, False, []),
        ("-pp 2", "it.say(absent='no cluster')", True, []),
        ("-pp 2", "it.say(error='too small')", True, ["too small"]),
    ],
)
def test_ranks_share_this_hosts_cores_unless_ray_has_room(
    tiny_model, tmp_path, flags, script, is_asked, warnings
):
    env = install(tmp_path, script) if script else NO_LAUNCHER
    with starting(tiny_model, *ALONE, *flags.split(), env=env, launcher=ONE_CORE) as server:
        server.wait_ready()
        assert programs_under(server) == ["decoded"]
        assert re.findall("without Ray: (.*)", server.process.log) == warnings
    assert bool(heard(tmp_path)) == is_asked


def test_more_ranks_than_cores_go_to_ray(tiny_model, tmp_path):
    env = install(tmp_path, ONE_WORKER)
    with starting(tiny_model, *ALONE, "-pp", 2, env=env, launcher=ONE_CORE) as server:
        server.wait_ready()
        assert "decoded" not in programs_under(server)
        assert server.complete(prompt="x", max_tokens=1)["usage"]["completion_tokens"] == 1


@pytest.mark.parametrize(
    ("flags", "script", "ending"),
    [
        ("-tp 4", "it.say(error='3 GPUs short')", "^3 GPUs short$"),
        ("-tp 4", "it.say(absent='no cluster')", "need 4 GPUs.*--nnodes 2.* either: no cluster$"),
        ("-tp 4 " + " ".join(RAY), "it.say(absent='none')", "need 4 GPUs.* either: none$"),
        ("-tp 4 --gpu 0", ONE_WORKER, "need 4 GPUs.* either: --gpu says where"),
        ("-tp 4 --distributed-executor-backend mp", ONE_WORKER, "need 4 GPUs.*counts from 0$"),
        ("-tp 2 --gpu 1", ONE_WORKER, "lower --gpu, or leave it out$"),
    ],
)
def test_more_ranks_than_gpus_need_ray(model, tmp_path, flags, script, ending):
    env = install(tmp_path, script) | showing("T4,T4")
    status, error = failure(model, *flags.split(), env=env, programs=EMULATED_BIN)
    assert status == 1 and re.search(ending, error), error


def test_a_host_without_gpus_asks_ray_for_them(model, tmp_path):
    env = install(tmp_path, "it.say(error='no node has a GPU')")
    assert failure(model, "--device", "cuda", env=env) == (1, "no node has a GPU")


def test_the_launcher_beside_baton_comes_first(model, tmp_path):
    beside = tmp_path / "bin"
    beside.mkdir()
    shutil.copy(BIN / "baton", beside)
    install(beside, "it.say(error='beside')")
    env = install(tmp_path, "it.say(error='on PATH')")
    assert failure(model, *RAY, env=env, programs=beside) == (1, "beside")


# Launchers that fail


def sends(line):
    return f"it.link.sendall({line!r} + b'\\n'); it.hold()"


def reserves(address=HERE, **counts):
    return f"it.say(address={address!r}, counts={counts}); it.hold()"


@pytest.mark.parametrize(
    ("script", "status", "error"),
    [
        ("it.say(error='2 CPUs\\nshort', later=[1])", 1, "^2 CPUs short$"),
        ("it.say(error='wrong flag', exit_status=2)", 2, "^wrong flag$"),
        ("it.say(error='no success', exit_status=0)", 1, "^no success$"),
        ("it.reserve(); it.say(error='wrong flag', exit_status=2)", 2, "^wrong flag$"),
        ('[it.link.send(bytes([b])) for b in b\'{"error":"slow"}\\r\\n\']', 1, "^slow$"),
        ("sys.exit(3)", 1, r"^baton-ray \(pid \d+\) ended with status 3$"),
        ("it.reserve()", 1, "ended with status 0$"),
        ("it.link.send(b'{\"err'); os.fork() or it.hang(); os._exit(4)", 1, "with status 4$"),
        ("it.link.sendall(it.plan['key'].encode() + b'x\\n')", 1, "wrong line: it is not JSON"),
        (sends(b"[" * 10_000), 1, "wrong line: it is not JSON"),
        (sends(b'{"error": "\xff"}'), 1, "wrong line: it is not JSON"),
        (sends(b'["error"]'), 1, 'it has no "address", "absent" or "error"; install the baton-ray'),
        (sends(b'{"absent": 1}'), 1, '"absent" is not a string'),
        ("it.link.sendall(b' ' * 65537); it.hold()", 1, "it has over 64 KiB"),
        ("it.say(error='x' * 65000)", 1, "^x{1000,1024}$"),
        (reserves("localhost", prefill=0, decode=1), 1, "not the IP address of a host"),
        (reserves("0.0.0.0", prefill=0, decode=1), 1, "not the IP address of a host"),
        (reserves(prefill=0, decode=0), 1, 'no "decode" from 1 to 256'),
        (reserves(prefill=257, decode=1), 1, 'no "prefill" from 0 to 256'),
        ("it.reserve(); it.say(absent='after all'); it.hold()", 1, "it is a second answer"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_launchers_failure_is_named(model, tmp_path, script, status, error):
    found_status, found = failure(model, *RAY, env=install(tmp_path, script))
    assert found_status == status and re.search(error, found), found
    assert heard(tmp_path)[0]["key"][:16] not in found


def test_a_launcher_that_cannot_run_is_named(model, tmp_path):
    env = install(tmp_path, "")
    (tmp_path / "baton-ray").write_text("#!/moved/python\n")
    status, error = failure(model, *RAY, env=env)
    assert status == 1 and error.endswith("ended with status 127")


def test_an_answer_is_not_awaited_for_ever(model, tmp_path):
    env = install(tmp_path, "it.hold()")
    status, error = failure(model, *RAY, "--join-timeout", 0.1, env=env)
    assert status == 1 and "has placed no workers in 0.1 s" in error


def test_a_launchers_death_ends_serve_and_all_that_it_left(model, tmp_path):
    with starting(model, *RAY, env=install(tmp_path, ONE_WORKER)) as server:
        server.wait_ready()
        launcher, worker = pids_of(server)
        os.kill(launcher, signal.SIGKILL)
        assert server.process.wait() == 1
        assert f"baton-ray (pid {launcher}) was ended by signal 9" in server.process.log
        wait_for(lambda: has_ended(worker), "the worker to end")


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGKILL, -9)]
)
def test_a_signal_ends_a_launcher_that_is_still_starting(model, tmp_path, number, status):
    with starting(model, *RAY, env=install(tmp_path, "it.hang()")) as server:
        wait_for(lambda: heard(tmp_path), "the plan")
        [launcher] = children(server.process)
        assert server.process.stop(number) == status
        wait_for(lambda: has_ended(launcher), "the launcher to end")
        assert not re.search("warning:|error:", server.process.log)


@pytest.mark.long
def test_a_launcher_that_hangs_at_exit_is_killed(model, tmp_path):
    script = "it.reserve(); it.start('decode'); it.hang()"
    with starting(model, *RAY, env=install(tmp_path, script)) as server:
        server.wait_ready()
        pids = pids_of(server)
        assert server.process.stop() == 0
        assert f"baton-ray (pid {pids[0]}) did not stop, and is killed" in server.process.log
        wait_for(lambda: all(map(has_ended, pids)), "all to end")


@pytest.mark.long
def test_a_launcher_that_only_hangs_up_ends_serve(model, tmp_path):
    env = install(tmp_path, "it.reserve(); os.close(3); it.hang()")
    status, error = failure(model, *RAY, env=env)
    assert status == 1 and "has closed its socket" in error
