"""A worker that is asked to leave finishes or hands over what it has, and fails nothing."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from api import (
    ENDLESS,
    FINISHED,
    RESUMED,
    WAITING,
    assert_goes_on,
    busy_decoded,
    joined,
    wait_metric,
)
from harness import ANSWER, Cluster, wait_for
from marks import long
from relay import FRAME, Relay
from workloads import SAMPLINGS, at_once, in_turn, moving, requests, under_load

BATCH = requests([5, 40, 130, 300, 600, 900], "drain", max_tokens=40)
SAMPLED = ANSWER | ENDLESS | SAMPLINGS[1]
POOL = ["--num-gpu-blocks-override", 1024]


@pytest.fixture(scope="module")
def model(long_model):
    return long_model


@pytest.fixture(scope="module")
def expected(plain):
    return in_turn(plain, BATCH)


@contextmanager
def decoders(model, count, *flags):
    with Cluster(model) as cluster:
        cluster.start_router()
        cluster.wait_members(*(cluster.start_decoded(*POOL, *flags) for _ in range(count)))
        yield cluster
        cluster.wait_clean()
        assert cluster.metric(FINISHED, finished_reason="error") == 0


def drain(cluster, worker):
    worker.signal(signal.SIGTERM)
    wait_for(lambda: cluster.worker(worker)["state"] == "draining", "the worker to drain")


def test_a_stream_ends_where_it_began(model, plain):
    """The worker gets two signals, as from `timeout`."""
    fields = SAMPLED | {"max_tokens": 3000}
    with decoders(model, 2) as cluster:
        stream = cluster.stream(**fields)
        events = [next(stream) for _ in range(20)]
        busy = busy_decoded(cluster)
        busy.signal(signal.SIGTERM)
        time.sleep(0.005)  # Or the kernel would make one of the two.
        busy.signal(signal.SIGTERM)
        assert joined([*events, *stream]) == plain.complete(**fields)["choices"][0]
        assert stream.done
        assert busy.wait() == 0
        assert cluster.metric(RESUMED) == 0


def test_a_draining_worker_gets_nothing_new_and_leaves_once_it_is_idle(model, expected):
    with decoders(model, 2) as cluster:
        with closing(cluster.stream(**ENDLESS)):
            busy = busy_decoded(cluster)
            drain(cluster, busy)
            assert cluster.metric("baton_workers", pool="decode", state="draining") == 1
            assert cluster.status("/health") == 200
            assert at_once(cluster, BATCH) == expected
            assert cluster.worker(busy)["pages"]["cached"] == 0
        assert busy.wait() == 0
        assert cluster.metric(RESUMED) == 0


@pytest.mark.parametrize(
    ("flags", "then"),
    [
        pytest.param(["--shutdown-timeout", 0.2], None, id="at its timeout"),
        pytest.param([], signal.SIGINT, id="on a second signal"),
    ],
)
def test_what_is_not_finished_is_handed_over(model, plain, flags, then):
    with decoders(model, 2, *flags) as cluster, closing(cluster.stream(**SAMPLED)) as stream:
        busy = busy_decoded(cluster)
        if then:
            drain(cluster, busy)
        busy.signal(then or signal.SIGTERM)
        assert busy.wait() == 0
        wait_metric(cluster, RESUMED, 1, reason="drained")
        assert_goes_on(stream, SAMPLED, cluster, plain)
        assert cluster.metric(RESUMED) == 1


def test_requests_wait_for_the_successor_of_the_only_decode_worker(model, expected):
    with decoders(model, 1) as cluster, ThreadPoolExecutor() as pool:
        with closing(cluster.stream(**ENDLESS)):
            old = busy_decoded(cluster)
            drain(cluster, old)
            assert cluster.status("/health") == 503
            answers = pool.submit(at_once, cluster, BATCH)
            wait_metric(cluster, WAITING, len(BATCH))
        assert old.wait() == 0
        cluster.start_decoded()
        assert answers.result() == expected


@pytest.mark.parametrize("leaver", ["prefilld", "decoded"])
def test_a_hand_off_that_is_under_way_is_completed(model, expected, leaver):
    with Relay() as relay, Cluster(model) as cluster, ThreadPoolExecutor() as pool:
        cluster.start_router("--split", "always")
        workers = {
            "prefilld": cluster.start_prefilld("--max-num-batched-tokens", 128),
            "decoded": cluster.start_decoded(*relay.decoded_flags),
        }
        cluster.wait_members(*workers.values())
        wait_held = relay.hold(FRAME, 2)
        with moving(cluster, len(BATCH[-1]["prompt"]) - 1):
            answer = pool.submit(cluster.answer, **BATCH[-1])
            wait_held()
            drain(cluster, workers[leaver])
            relay.release()
            assert answer.result() == expected[-1]
        assert workers[leaver].wait() == 0
        assert cluster.metric(RESUMED) == cluster.metric("baton_kv_transfer_failures_total") == 0


@pytest.mark.parametrize("rounds", [1, long(20)])
@pytest.mark.parametrize(
    ("count", "timeout_s"),
    [
        pytest.param(2, 30, id="two of each"),
        pytest.param(1, 30, id="one of each"),
        pytest.param(2, 0, id="handing over at once"),
    ],
)
def test_a_rolling_restart_fails_no_request(model, expected, count, timeout_s, rounds):
    flags = [*POOL, "--shutdown-timeout", timeout_s]
    with Cluster(model) as cluster:
        cluster.start_router("--split", "always")
        starts = [cluster.start_prefilld, cluster.start_decoded] * count
        workers = [start(*flags) for start in starts]
        cluster.wait_members(*workers)
        with under_load(cluster, BATCH, expected):
            for index, start in list(enumerate(starts)) * rounds:
                wait_for(lambda i=index: cluster.worker(workers[i])["running"], "it to be busy")
                assert workers[index].stop() == 0
                workers[index] = start(*flags)
                cluster.wait_members(*workers)
        cluster.wait_clean()
        assert cluster.metric(RESUMED, reason="lost") == 0
        if timeout_s:
            assert cluster.metric(RESUMED) == 0
            assert cluster.metric("baton_kv_transfer_failures_total") == 0
