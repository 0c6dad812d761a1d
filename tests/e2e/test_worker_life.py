"""A worker that loads slowly, computes slowly, gets stuck, leaves, or is wanted by two routers."""

import os
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from api import ENDLESS, KV_FAILURES, RESUMED, assert_goes_on, busy_decoded, wait_metric
from checkpoints import make_config, write_checkpoint, write_json
from freezing import frozen, wait_exit
from harness import ANSWER, DEADLINE_S, Cluster, free_port, wait_for
from relay import FRAME, Relay, copy, hang_up
from workloads import SAMPLINGS, at_once, moving, tokens

SAMPLED = ANSWER | ENDLESS | SAMPLINGS[1]
PROMPT = tokens("life", 120)
UNCACHED = "--no-enable-prefix-caching"
ONE_CPU = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
IMPATIENT = ["--stall-timeout", 0.5]
BARK_S = 1.5  # With that timeout: three beats that see no progress.


@pytest.fixture(scope="module")
def model(long_model):
    return long_model


# Loading


def private_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"RssAnon:\s+(\d+)", status)[1])


def write_heavy_config(folder):
    """Returns the bytes of its embeddings and head, in 16 bits."""
    config = make_config(vocab_size=1 << 20)
    write_json(folder / "config.json", config)
    return 2 * 2 * config["vocab_size"] * config["hidden_size"]


def test_packed_weights_take_a_quarter_less_memory(model, tmp_path):
    """Room for 16 bits is mapped, in case every pair is wide, but must stay untouched."""
    weight_bytes = write_heavy_config(tmp_path)
    flags = ["--load-format", "dummy", "--no-share-weights"]
    used = {}
    for form in "plain", "":
        with Cluster(model, launcher=ONE_CPU) as cluster:
            cluster.start_router()
            worker = cluster.start_decoded(*flags, model=tmp_path, env={"BATON_WEIGHTS": form})
            cluster.wait_members(worker)
            used[form] = private_bytes(worker)
    if "CPU, scalar" in worker.log:
        pytest.skip("this CPU keeps bf16 in 16 bits")
    assert 0.2 < (used["plain"] - used[""]) / weight_bytes < 0.27


def test_a_slow_load_shows_its_progress_and_ends_on_sigterm(model, tmp_path):
    weight_bytes = write_heavy_config(tmp_path)
    with Cluster(model, launcher=ONE_CPU) as cluster:
        cluster.start_router()
        cluster.wait_live()
        flags = ["--load-format", "dummy", "--no-share-weights", *IMPATIENT]
        worker = cluster.start_decoded(*flags, model=tmp_path, env={"BATON_WEIGHTS": "plain"})
        wait_for(lambda: private_bytes(worker) > weight_bytes, "the weights' memory")
        time.sleep(0.03)
        with frozen(worker):
            wait_for(lambda: (cluster.worker(worker) or {}).get("loaded_percent"), "some progress")
            assert cluster.worker(worker)["state"] == "loading"
            assert cluster.worker(worker)["loaded_percent"] < 100
            assert (cluster.status("/live"), cluster.status("/health")) == (200, 503)
            assert re.search(rb"loading the model \([1-9]\d?%\)", cluster.get("/health").body)
            worker.signal(signal.SIGTERM)
            wait_exit(worker)
        assert worker.wait() == 0


# Slow, stopped and stuck


def test_a_long_step_is_no_stall_even_if_the_process_is_stopped_in_it(tmp_path):
    """With the plain kernels, each op of this one step takes seconds, and its attention minutes."""
    length = 50_000
    model = write_checkpoint(tmp_path, max_position_embeddings=1 << 16)
    with Cluster(model) as cluster:
        cluster.start_router()
        flags = ["--max-num-batched-tokens", length, *IMPATIENT]
        worker = cluster.start_decoded(*flags, env={"BATON_CPU": "scalar"})
        cluster.wait_members(worker)
        with closing(cluster.send("POST", "/v1/completions", {"prompt": tokens("long", length)})):
            busy_decoded(cluster)
            worker.signal(signal.SIGSTOP)
            time.sleep(BARK_S)
            worker.signal(signal.SIGCONT)
            time.sleep(3)  # In all, longer than a router bears silence.
            assert worker.alive, worker.log
            assert cluster.worker(worker)["running"] == 1
            assert cluster.metric(RESUMED) == cluster.metric("vllm:generation_tokens_total") == 0
            assert worker.stop(signal.SIGINT) == 0


def test_a_long_layer_does_not_time_its_hand_off_out(tmp_path):
    length = 50_000
    model = write_checkpoint(tmp_path, max_position_embeddings=1 << 16)
    with Cluster(model) as cluster:
        cluster.start_router("--split", "always")
        slow = cluster.start_prefilld(
            "--max-num-batched-tokens", length, env={"BATON_CPU": "scalar"}
        )
        cluster.wait_members(slow, cluster.start_decoded("--kv-transfer-timeout", 1.5))
        with closing(cluster.send("POST", "/v1/completions", {"prompt": tokens("long", length)})):
            wait_for(lambda: cluster.worker(slow)["running"], "the prompt")
            time.sleep(4)
            assert cluster.metric(KV_FAILURES) == 0
            assert cluster.worker(slow)["running"] == 1


def assert_gave_up(worker):
    assert worker.wait() == 1
    assert "a step has made no progress for 0.5 s on CPU" in worker.log
    assert "raise --stall-timeout" in worker.log


def test_a_stuck_decode_worker_exits_and_its_stream_goes_on(model, plain):
    with Cluster(model) as cluster:
        cluster.start_router()
        stuck = cluster.start_decoded(*IMPATIENT)
        cluster.wait_members(stuck)
        with closing(cluster.stream(**SAMPLED)) as stream:
            busy_decoded(cluster)
            with frozen(stuck):
                cluster.start_decoded()
                wait_exit(stuck)
            assert_gave_up(stuck)
            wait_metric(cluster, RESUMED, 1, reason="lost")
            assert_goes_on(stream, SAMPLED, cluster, plain)


def test_a_stuck_prefill_worker_exits_and_its_prompt_is_computed_elsewhere(model, plain):
    with Cluster(model) as cluster:
        cluster.start_router("--split", "always")
        stuck = cluster.start_prefilld(*IMPATIENT)
        cluster.wait_members(stuck, cluster.start_decoded("--kv-transfer-timeout", 1000))
        with frozen(stuck):
            assert cluster.answer(prompt=PROMPT) == plain.answer(prompt=PROMPT)
        assert_gave_up(stuck)
        assert cluster.metric(KV_FAILURES, reason="lost") == 1


@pytest.mark.parametrize("timeout_s", [0, 0.2])
def test_a_drain_does_not_wait_for_a_stuck_step(model, timeout_s):
    with Cluster(model) as cluster:
        cluster.start_router()
        stuck = cluster.start_decoded("--shutdown-timeout", timeout_s, "--stall-timeout", 1000)
        cluster.wait_members(stuck)
        with closing(cluster.stream(**ENDLESS)):
            busy_decoded(cluster)
            with frozen(stuck):
                stuck.signal(signal.SIGTERM)
                wait_exit(stuck)
            assert stuck.wait() == 0
            wait_metric(cluster, RESUMED, 1, reason="drained")


@pytest.mark.long
def test_workers_that_were_dropped_rejoin_and_pair_with_empty_hands(model, plain):
    with Relay() as relay, Cluster(model) as cluster:
        cluster.start_router("--split", "always")
        workers = [
            cluster.start_prefilld(*IMPATIENT, "--max-num-batched-tokens", 16),
            cluster.start_decoded(*IMPATIENT, *relay.decoded_flags),
        ]
        cluster.wait_members(*workers)
        with closing(cluster.stream(**ENDLESS)):
            wait_held = relay.hold(FRAME, 1)
            with closing(cluster.send("POST", "/v1/completions", {"prompt": tokens("held", 900)})):
                wait_held()
                wait_for(lambda: all(cluster.worker(w)["pages"]["held"] for w in workers), "pages")
                for worker in workers:
                    worker.signal(signal.SIGSTOP)
                wait_for(lambda: not cluster.view()["workers"], "the router to drop both")
        relay.release()
        for worker in workers:
            worker.signal(signal.SIGCONT)
        cluster.wait_members(*workers)
        cluster.wait_clean()
        with moving(cluster, len(PROMPT) - 1):
            assert cluster.answer(prompt=PROMPT) == plain.answer(prompt=PROMPT)


# Leaving


def test_a_drained_prefill_worker_stays_until_its_commit_has_arrived(model, plain):
    held, released = threading.Event(), threading.Event()

    def hold_commit(record):
        if record.is_commit:
            held.set()
            released.wait(DEADLINE_S)
        return bytes(record)

    with Relay() as relay, Cluster(model) as cluster, ThreadPoolExecutor() as pool:
        relay.tamper = hold_commit
        cluster.start_router("--split", "always")
        leaver = cluster.start_prefilld("--shutdown-timeout", 1000)
        cluster.wait_members(leaver, cluster.start_decoded(*relay.decoded_flags))
        answer = pool.submit(cluster.answer, prompt=PROMPT)
        assert held.wait(DEADLINE_S)
        leaver.signal(signal.SIGTERM)
        wait_for(lambda: "draining" in leaver.log, "the drain")
        time.sleep(0.3)
        has_left = not leaver.alive
        released.set()
        assert not has_left
        assert answer.result() == plain.answer(prompt=PROMPT)
        assert leaver.wait() == 0
        assert cluster.metric(KV_FAILURES) == 0


# Two routers


@contextmanager
def passage(port, cluster):
    """Lets one worker reach the cluster's router through this port, until the block ends."""
    host, router_port = cluster.join_address.split(":")
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.settimeout(DEADLINE_S)
        worker, _ = listener.accept()
    with worker, socket.create_connection((host, int(router_port))) as router:
        for ends in (worker, router), (router, worker):
            threading.Thread(target=copy, args=ends, daemon=True).start()
        yield
        hang_up(worker)


def test_a_pair_lasts_as_long_as_any_router_wants_it(model, plain):
    def assert_splits(cluster):
        with moving(cluster, len(PROMPT) - 1):
            assert cluster.answer(prompt=PROMPT) == plain.answer(prompt=PROMPT)

    with Cluster(model) as steady, Cluster(model) as fickle:
        for cluster in steady, fickle:
            cluster.router = cluster.start_router("--split", "always")
            cluster.wait_live()
        port = free_port()
        prefilld = steady.start_prefilld("--router", f"{steady.join_address},{fickle.join_address}")
        decoded = steady.start_decoded(
            "--router", f"{steady.join_address},127.0.0.1:{port}", UNCACHED
        )
        steady.wait_members(prefilld, decoded)
        for _ in range(2):
            with passage(port, fickle):
                fickle.wait_members(prefilld, decoded)
                assert_splits(fickle)
            fickle.wait_members(prefilld)
            assert_splits(steady)
        assert prefilld.log.count("sending KV to") == 1
        assert "KV link" not in decoded.log

        steady.router.kill()
        wait_for(lambda: "KV link" in decoded.log, "the pair to end")


def test_a_router_that_returns_finds_the_whole_pool_free(model, plain):
    """Each prompt takes all of the prefill worker's pages, which is twice a router's credit."""
    pool_flags = ["--block-size", 16, "--num-gpu-blocks-override", 8, "--max-model-len", 128]
    batch = [{"prompt": tokens(f"whole {index}", len(PROMPT))} for index in range(3)]
    expected = at_once(plain, batch)
    with Relay() as relay, Cluster(model) as steady, Cluster(model) as mortal:
        clusters = steady, mortal
        both = ["--router", f"{steady.join_address},{mortal.join_address}", UNCACHED]
        _, router = (cluster.start_router("--split", "always") for cluster in clusters)
        prefilld = steady.start_prefilld(*both, *pool_flags, "--max-num-batched-tokens", 4)
        decoded = steady.start_decoded(*both, *relay.decoded_flags)
        mortal.wait_members(prefilld, decoded)

        wait_held = relay.hold(FRAME, 1)
        with closing(mortal.send("POST", "/v1/completions", {"prompt": PROMPT})):
            wait_held()
            wait_for(lambda: mortal.worker(prefilld)["pages"]["held"] == 8, "the pool to fill")
            router.kill()
        relay.release()
        mortal.start_router("--split", "always")
        for cluster in clusters:
            cluster.wait_members(prefilld, decoded)
            cluster.wait_clean()

        moved = len(batch) * (len(PROMPT) - 1)
        with moving(steady, moved), moving(mortal, moved), ThreadPoolExecutor() as pool:
            assert list(pool.map(at_once, clusters, [batch] * 2)) == [expected] * 2
