"""Programs that stop or are cut off for longer than every timeout, and clocks that disagree."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from api import ENDLESS, RESUMED, assert_goes_on, busy_decoded
from control_relay import TOKEN, ControlRelay
from harness import ANSWER, TRANSPORTS, Cluster, wait_for
from marks import long
from relay import FRAME, Relay
from workloads import SAMPLINGS, in_turn, moving, requests

SAMPLED = ANSWER | ENDLESS | SAMPLINGS[1]
BATCH = requests([100] * 4, "silence")
# A prompt takes seven of the eight pages, so the next one gets the very same ones.
TINY_POOL = ["--block-size", 16, "--num-gpu-blocks-override", 8, "--max-model-len", 128]
HOUR_S = 3600
PAST_EVERY_TIMEOUT_S = 8  # A router bears 4 s of silence, and a pair 5.


@pytest.fixture(scope="module")
def model(long_model):
    return long_model


@pytest.mark.long
def test_a_stopped_decode_worker_loses_its_stream_and_joins_again(model, plain):
    with Cluster(model) as cluster:
        cluster.start_router()
        workers = [cluster.start_decoded() for _ in range(2)]
        cluster.wait_members(*workers)
        with closing(cluster.stream(**SAMPLED)) as stream:
            stopped = busy_decoded(cluster)
            stopped.signal(signal.SIGSTOP)
            wait_for(lambda: not cluster.worker(stopped), "the router to miss it")
            stopped.signal(signal.SIGCONT)  # What it says now is of a stream that has moved on.
            cluster.wait_members(*workers)
            assert_goes_on(stream, SAMPLED, cluster, plain)
            assert cluster.worker(stopped)["running"] == 0
        assert cluster.metric(RESUMED) == cluster.metric(RESUMED, reason="lost") == 1
        cluster.wait_clean()


@pytest.mark.long
def test_a_stream_returns_to_the_worker_whose_link_was_cut(model, plain):
    with Cluster(model) as cluster, ControlRelay(cluster.join_address) as relay:
        cluster.start_router()
        cluster.wait_members(cluster.start_decoded("--router", relay.address))
        relay.cut_at(TOKEN, 21)
        fields = SAMPLED | {"max_tokens": 300}
        assert cluster.answer(**fields) == plain.answer(**fields)
        assert cluster.metric(RESUMED, reason="lost") == 1
        cluster.wait_clean()


@pytest.mark.long
def test_a_stream_outlives_a_stopped_router(model, plain):
    with Cluster(model) as cluster:
        router = cluster.start_router()
        cluster.wait_members(cluster.start_decoded())
        with closing(cluster.stream(**SAMPLED)) as stream:
            busy_decoded(cluster)
            router.signal(signal.SIGSTOP)
            time.sleep(PAST_EVERY_TIMEOUT_S)
            router.signal(signal.SIGCONT)
            assert_goes_on(stream, SAMPLED, cluster, plain)
        cluster.wait_clean()


def start_ahead(cluster, hours, start, *flags):
    """Starts a program whose monotonic clock, by which it times everything, is so far ahead."""
    shift = ["unshare", "--map-root-user", "--time", f"--monotonic={hours * HOUR_S}"]
    cluster.launcher = shift if hours else ()
    process = start(*flags)
    cluster.launcher = ()
    wait_for(lambda: process.log, "it to start")
    is_apart = os.readlink(f"/proc/{process.pid}/ns/time") != os.readlink("/proc/self/ns/time")
    if hours and not is_apart:
        pytest.skip("this kernel does not enter a time namespace at exec")
    return process


@pytest.mark.parametrize(
    ("transport", "hours", "more_s"),
    [
        pytest.param("shm", {"prefilld": 1, "decoded": 2}, 0, id="three clocks"),
        *(long(name, {}, PAST_EVERY_TIMEOUT_S, id=name) for name in TRANSPORTS),
        *(
            long("tcp", {name: 1}, PAST_EVERY_TIMEOUT_S, id=f"{name} ahead")
            for name in ("router", "prefilld", "decoded")
        ),
    ],
)
def test_a_decode_worker_wakes_to_kv_whose_pages_were_reused(
    model, plain, transport, hours, more_s
):
    expected = in_turn(plain, BATCH)
    flags = [*TINY_POOL, "--kv-transport", transport, "--kv-transfer-timeout", 3]
    with Relay() as relay, Cluster(model) as cluster, ThreadPoolExecutor() as pool:

        def start(name, *more):
            return start_ahead(
                cluster, hours.get(name, 0), getattr(cluster, f"start_{name}"), *more
            )

        router = start("router", "--split", "always")
        prefilld = start("prefilld", *flags, "--max-num-batched-tokens", 32)
        sleeper = start("decoded", *flags, *relay.decoded_flags)
        cluster.wait_members(prefilld, sleeper)
        with moving(cluster, 99):
            assert cluster.answer(**BATCH[-1]) == expected[-1]

        wait_held = relay.hold(FRAME, 2)
        interrupted = pool.submit(cluster.answer, **BATCH[0])
        wait_held()
        sleeper.signal(signal.SIGSTOP)
        relay.release()
        other = cluster.start_decoded(*flags)
        assert interrupted.result() == expected[0]
        cluster.wait_members(prefilld, other)
        with moving(cluster, 99 * (len(BATCH) - 1)):
            assert in_turn(cluster, BATCH[1:]) == expected[1:]

        time.sleep(more_s)
        sleeper.signal(signal.SIGCONT)
        assert other.stop() == 0
        cluster.wait_members(prefilld, sleeper)
        assert in_turn(cluster, BATCH) == expected
        cluster.wait_clean()
        times_ms = re.findall(r" (?:queue|prefill|transfer|decode)_ms=(\S+)", router.log)
        assert times_ms and all(0 <= float(ms) < 1000 * HOUR_S / 2 for ms in times_ms)
