"""In a container: under its CPU and memory limits, as its process 1, and on its address."""

import os
import re
import signal
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from cgroups import limited
from checkpoints import write_checkpoint
from harness import Cluster, Process, children, core_of, flag_value, free_port, run, serve, wait_for
from procfs import child_pids

MIB = 1 << 20
AS_PID_1 = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]


def affinities(pid):
    return {frozenset(os.sched_getaffinity(int(task))) for task in os.listdir(f"/proc/{pid}/task")}


def test_doctor_shows_the_limits():
    with limited(cpus=1.5, memory_bytes=300 * MIB) as launcher:
        doctor = Process("baton", "doctor", launcher=launcher)
        doctor.wait()
    assert "CPU limit: 1.5, so at most 1 compute thread by default" in doctor.log
    assert "memory limit: 300 MiB" in doctor.log


@pytest.mark.parametrize("flags, threads", [([], "1 thread"), (["--threads", 2], "2 threads")])
def test_a_worker_has_the_threads_that_the_quota_pays_for(tiny_model, flags, threads):
    with limited(cpus=1.9) as launcher, Cluster(tiny_model, launcher=launcher) as cluster:
        worker = cluster.start("decoded", tiny_model, "--router", cluster.join_address, *flags)
        wait_for(lambda: "loaded" in worker.log, "the worker to load")
        assert f", {threads};" in worker.log


@pytest.mark.parametrize("flags", [["--prefill", 0], ["--prefill", 0, "-pp", 2]])
def test_nothing_is_pinned_under_a_quota(tiny_model, flags):
    if len(set(map(core_of, os.sched_getaffinity(0)))) < 2:
        pytest.skip("needs two cores")
    with limited(cpus=1.5) as launcher, serve(tiny_model, *flags, launcher=launcher) as server:
        assert server.answer(prompt="ab", ignore_eos=True)["completion_tokens"] == 8
        for worker, words in children(server.process).items():
            assert flag_value(words, "--cpus") is None
            for rank in worker, *child_pids(worker):
                assert affinities(rank) == {frozenset(os.sched_getaffinity(0))}
        assert set(re.findall(r", (\d+) threads?", server.process.log)) == {"1"}


@pytest.fixture(scope="module")
def heavy(tmp_path_factory):
    """A config for made-up weights of some 100 MB."""
    folder = write_checkpoint(tmp_path_factory.mktemp("heavy"))
    overrides = '{"intermediate_size": 131072}'
    flags = ["--load-format", "dummy", "--hf-overrides", overrides, "--max-num-batched-tokens", 16]
    report = run("decoded", folder, "--dry-run", *flags).stdout.replace(",", "")
    return SimpleNamespace(
        folder=folder,
        flags=flags,
        weight_bytes=int(re.search(r"\((\d+) bytes\)", report)[1]),
        page_bytes=128 * int(re.search(r"KV per token +(\d+)", report)[1]),
    )


@pytest.mark.parametrize("workers, parts", [(2, 4), (4, 6)])
def test_the_pools_share_what_the_weights_leave(heavy, workers, parts, monkeypatch):
    monkeypatch.setenv("BATON_WEIGHTS", "plain")
    limit = 400 * MIB
    with (
        limited(memory_bytes=limit) as launcher,
        serve(heavy.folder, *heavy.flags, "--decode", workers - 1, launcher=launcher) as server,
    ):
        pages = (limit - heavy.weight_bytes) // parts // heavy.page_bytes
        assert [w["pages"]["total"] for w in server.view()["workers"]] == [pages] * workers
        assert "memory limit" not in server.process.log


def test_packed_weights_leave_more(heavy):
    limit = 400 * MIB
    with (
        limited(memory_bytes=limit) as launcher,
        serve(heavy.folder, *heavy.flags, "--prefill", 0, launcher=launcher) as server,
    ):
        if "CPU, scalar" in server.process.log:
            pytest.skip("this CPU keeps bf16 in 16 bits")
        [worker] = server.view()["workers"]
    counted = limit - worker["pages"]["total"] * heavy.page_bytes * 4
    assert 0.75 < counted / heavy.weight_bytes < 0.8


def test_a_chosen_pool_is_kept_with_a_warning(tiny_model):
    flags = ["--prefill", 0, "--kv-cache-memory-bytes", "1G"]
    with (
        limited(memory_bytes=400 * MIB) as launcher,
        serve(tiny_model, *flags, launcher=launcher) as server,
    ):
        assert re.search(
            "KV takes 1074 MB when full.*lower --kv-cache-memory-bytes", server.process.log
        )


def test_weights_beyond_the_limit_are_named_before_the_kernel_kills(heavy, monkeypatch):
    monkeypatch.setenv("BATON_WEIGHTS", "plain")
    with limited(memory_bytes=heavy.weight_bytes * 3 // 4) as launcher:
        router = f"127.0.0.1:{free_port()}"
        worker = Process(
            "decoded", heavy.folder, *heavy.flags, "--router", router, launcher=launcher
        )
        wait_for(lambda: "loaded" in worker.log or not worker.alive, "the load to end")
        worker.kill()
    assert f"the weights take {heavy.weight_bytes / 1e6:.0f} MB, but the container's" in worker.log


def test_a_router_holds_a_quarter_of_the_limit_for_waiting_calls(tmp_path):
    model = write_checkpoint(tmp_path, max_position_embeddings=131072)
    endless = {"prompt": [0], "max_tokens": 100_000, "ignore_eos": True}
    large = endless | {"prompt": [0] * 4000, "n": 128, "prompt_logprobs": 15}  # 62.5 MiB of scores.
    flags = ["--prefill", 0, "--max-num-seqs", 1]
    with (
        limited(memory_bytes=600 * MIB) as launcher,
        serve(model, *flags, launcher=launcher) as server,
        ExitStack() as calls,
    ):
        calls.enter_context(closing(server.stream(**endless)))
        for _ in range(2):
            calls.enter_context(closing(server.send("POST", "/v1/completions", large)))
        wait_for(lambda: server.metric("vllm:num_requests_waiting") == 2, "the calls to queue")
        assert server.post("/v1/completions", large).status == 429


def test_a_call_beyond_the_routers_share_does_not_shut_out_small_ones(long_model):
    endless = {"prompt": "ab", "max_tokens": 100_000, "ignore_eos": True}
    large = endless | {"prompt": [0] * 4000, "n": 128, "prompt_logprobs": 15}
    flags = ["--prefill", 0, "--max-num-seqs", 1]
    with (
        limited(memory_bytes=200 * MIB) as launcher,
        serve(long_model, *flags, launcher=launcher) as server,
        closing(server.send("POST", "/v1/completions", large)),
    ):
        wait_for(lambda: server.metric("vllm:num_requests_running"), "the call to begin")
        waiting = server.metric("vllm:num_requests_waiting")
        with closing(server.send("POST", "/v1/completions", endless)):
            wait_for(lambda: server.metric("vllm:num_requests_waiting") > waiting, "it to queue")


def test_as_process_1_it_reaps_orphans_and_drains_on_sigterm(tiny_model):
    with serve(tiny_model, "--prefill", 0, "-pp", 2, launcher=AS_PID_1) as server:
        [init] = child_pids(server.process.pid)
        [router] = child_pids(init)
        [worker] = child_pids(router)
        [rank] = child_pids(worker)
        os.kill(worker, signal.SIGKILL)
        wait_for(lambda: not Path(f"/proc/{rank}").exists(), "the orphaned rank to be reaped")
        wait_for(lambda: child_pids(router) not in ([], [worker]), "another worker")
        server.wait_ready()
        stream = server.stream(prompt="ab", max_tokens=200, ignore_eos=True)
        next(stream)
        os.kill(init, signal.SIGTERM)
        assert list(stream)[-1]["choices"][0]["finish_reason"] == "length"
        assert server.process.wait() == 0


def test_as_process_1_it_keeps_its_exit_status_and_a_worker_takes_sigterm(tiny_model):
    assert Process("baton", "serve", launcher=AS_PID_1).wait() == 2
    router = f"127.0.0.1:{free_port()}"
    worker = Process("decoded", tiny_model, "--router", router, launcher=AS_PID_1)
    wait_for(lambda: "loaded" in worker.log, "the worker to load")
    os.kill(*child_pids(worker.pid), signal.SIGTERM)
    assert worker.wait() == 0


@pytest.mark.parametrize("source", ["variable", "flag", "config"])
def test_the_variable_is_only_a_default_for_the_host(tiny_model, tmp_path, source):
    (config := tmp_path / "config.yaml").write_text("host: 127.0.0.4\n")
    flags, host = {
        "variable": ([], "127.0.0.2"),
        "flag": (["--host", "127.0.0.3"], "127.0.0.3"),
        "config": (["--config", config], "127.0.0.4"),
    }[source]
    with Cluster(tiny_model) as cluster:
        router = cluster.start_router(*flags, env={"BATON_HOST": "127.0.0.2"})
        wait_for(lambda: "listening on" in router.log, "the router to listen")
        assert f"listening on http://{host}:{cluster.port}" in router.log
