"""A request outlives the workers that die under it, and its reply has the same bits."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from api import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    FINISHED,
    HELLO,
    RESUMED,
    RUNNING,
    WAITING,
    assert_goes_on,
    busy_decoded,
    forced,
    refusal,
    wait_metric,
)
from checkpoints import AB, CD, EF
from control_relay import SCORE, TOKEN
from harness import ANSWER, Cluster, wait_for
from marks import long
from mortals import POISON, POOL, content, mortals
from relay import FRAME, Relay
from workloads import SAMPLINGS, at_once, in_turn, moving, plain_server, requests, tokens

REQUEST = ANSWER | {"prompt": tokens("resumed", 40), "max_tokens": 48, "ignore_eos": True}
SAMPLED = REQUEST | SAMPLINGS[1]
USAGE = {"stream_options": {"include_usage": True}}


@pytest.fixture(scope="module")
def two_decoders(tiny_model):
    with mortals(tiny_model, 2) as cluster:
        yield cluster


@pytest.fixture
def cluster(two_decoders):
    two_decoders.wait_whole()
    yield two_decoders
    two_decoders.wait_clean()


def case(name, fields, number, kind=TOKEN, path=COMPLETIONS):
    return pytest.param(path, fields, kind, number, id=name)


SPELLED = {"prompt": "x" * 40, "logprobs": 1}
CHATTED = {"messages": HELLO, "logprobs": True, "top_logprobs": 2, "max_tokens": 30}


@pytest.mark.parametrize(
    ("path", "fields", "kind", "number"),
    [
        *(case(f"sampling {index}", REQUEST | way, 21) for index, way in enumerate(SAMPLINGS)),
        case("before the first token", SAMPLED, 1),
        case("before the last token", SAMPLED, REQUEST["max_tokens"]),
        case("after the scores of a prompt", SAMPLED | {"echo": True}, 21),
        case("among the scores of a prompt", SAMPLED | {"echo": True}, 21, SCORE),
        case("in a stop string", SPELLED | forced(AB, CD, EF) | {"stop": "bcde"}, 3),
        case("in what is not a stop string", SPELLED | forced(AB, CD, EF) | {"stop": "bcdX"}, 3),
        case("in a character", SPELLED | forced(*"😀".encode()), 3),
        case("in a chat", CHATTED | SAMPLINGS[1] | {"ignore_eos": True}, 21, path=CHAT),
    ],
)
def test_a_stream_goes_on_with_no_gap_or_repeat(
    cluster, plain, request, path, fields, kind, number
):
    fields = fields | USAGE | {"cache_salt": request.node.name}
    before = cluster.metric(RESUMED, reason="lost")
    cut = cluster.relay.cut_at(kind, number)
    stream = cluster.stream(path, **fields)
    events = [next(stream) for _ in range(number - 1 if kind == TOKEN else 0)]
    cluster.kill_in_turn(cut)
    events += stream

    assert stream.done
    assert content(events) == content(list(plain.stream(path, **fields)))
    assert cluster.metric(RESUMED, reason="lost") == before + 1
    line = f"request {events[0]['id']} .* resumes=1 "
    wait_for(lambda: re.search(line, cluster.router.log), "its line in the log")


def test_a_stream_goes_on_when_its_worker_is_killed_while_it_drains(long_model):
    """As when a grace period is shorter than --shutdown-timeout."""
    fields = SAMPLED | ENDLESS
    with plain_server(long_model) as plain, Cluster(long_model) as cluster:
        cluster.start_router()
        cluster.wait_members(*(cluster.start_decoded("--shutdown-timeout", 1000) for _ in range(2)))
        with closing(cluster.stream(**fields)) as stream:
            wait_for(lambda: cluster.metric("vllm:generation_tokens_total") >= 20, "20 tokens")
            busy = busy_decoded(cluster)
            busy.signal(signal.SIGTERM)
            wait_for(lambda: cluster.worker(busy)["state"] == "draining", "the worker to drain")
            assert cluster.metric(RESUMED) == 0
            busy.kill()
            wait_metric(cluster, RESUMED, 1)
            assert_goes_on(stream, fields, cluster, plain)
        cluster.wait_clean()


def test_a_resumed_request_is_prefilled_by_the_prefill_worker_and_counted_once(cluster, plain):
    names = [FINISHED, "vllm:prompt_tokens_total", "vllm:generation_tokens_total"]
    before = [cluster.metric(name) for name in names]
    cut = cluster.relay.cut_at(TOKEN, 21)
    with ThreadPoolExecutor() as pool, moving(cluster, 39 + 39 + 20):
        answer = pool.submit(cluster.answer, **SAMPLED)
        cluster.kill_in_turn(cut)
        assert answer.result() == plain.answer(**SAMPLED)
    counted = [cluster.metric(name) - old for name, old in zip(names, before, strict=True)]
    assert counted == [1, 40, 48]


def test_every_request_of_a_batch_goes_on(cluster, plain):
    batch = requests(range(3, 120, 7), "batch", max_tokens=100)
    cut = cluster.relay.cut_at(TOKEN, 300)
    total = cluster.metric(FINISHED) + len(batch)
    with ThreadPoolExecutor() as pool:
        answers = pool.submit(at_once, cluster, batch)
        # One that came while both workers were dead would be refused.
        wait_for(lambda: sum(map(cluster.metric, [FINISHED, RUNNING, WAITING])) >= total, "all")
        cluster.kill_in_turn(cut, 1)
        assert answers.result() == in_turn(plain, batch)


@pytest.mark.parametrize(
    "numbers",
    [
        long([1], id="two in a row"),
        pytest.param([1, 2, 1, 2], id="a token after every two"),
    ],
)
def test_deaths_count_only_since_the_last_token(cluster, plain, request, numbers):
    cut = cluster.relay.cut_at(TOKEN, 21)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(cluster.answer, **SAMPLED, cache_salt=request.node.name)
        cluster.kill_in_turn(cut, *numbers)
        assert answer.result() == plain.answer(**SAMPLED)


def assert_fails_after(stream, count, plain):
    """The stream has so many right tokens, and then an error rather than a finish."""
    *events, last = stream
    assert content(events) == content(list(plain.stream(**SAMPLED))[:count])
    assert last["error"]["code"] >= 500
    return last["error"]


def test_the_third_death_with_no_token_between_fails_the_request(cluster, plain):
    failed = cluster.metric(FINISHED, finished_reason="error")
    cut = cluster.relay.cut_at(TOKEN, 21)
    stream = cluster.stream(**SAMPLED, cache_salt="three")
    cluster.kill_in_turn(cut, 1, 1)
    assert re.search("3|three", assert_fails_after(stream, 20, plain)["message"], re.IGNORECASE)
    assert cluster.metric(FINISHED, finished_reason="error") == failed + 1

    cluster.wait_whole()
    assert cluster.answer(**SAMPLED) == plain.answer(**SAMPLED)


def test_a_stream_waits_for_the_successor_of_the_only_decode_worker(tiny_model, plain):
    with mortals(tiny_model, 1) as cluster:
        cut = cluster.relay.cut_at(TOKEN, 21)
        stream = cluster.stream(**SAMPLED)
        cluster.process_of(cut()).kill()
        wait_metric(cluster, WAITING, 1)
        assert cluster.status("/health") == 503
        assert "decode worker" in refusal(cluster.post(COMPLETIONS, REQUEST), 503)["message"]

        cluster.add_decoded()
        assert content(list(stream)) == content(list(plain.stream(**SAMPLED)))
        assert stream.done


def test_without_a_successor_replies_end_in_an_error_never_a_stop(tiny_model, plain):
    with mortals(tiny_model, 1, "--resume-timeout", 0.3) as cluster, ThreadPoolExecutor() as pool:
        cut = cluster.relay.cut_at(TOKEN, 21)
        stream = cluster.stream(**SAMPLED)
        victim = cluster.process_of(cut())
        whole = pool.submit(cluster.post, COMPLETIONS, REQUEST)
        wait_for(lambda: cluster.metric(RUNNING) + cluster.metric(WAITING) == 2, "both requests")
        victim.kill()

        assert "decode worker" in assert_fails_after(stream, 20, plain)["message"]
        assert "decode worker" in refusal(whole.result(), 503)["message"]
        assert cluster.metric(FINISHED, finished_reason="error") == 2
        assert cluster.metric(RUNNING) == cluster.metric(WAITING) == 0


def test_a_client_may_leave_while_it_waits_for_a_successor(tiny_model, plain):
    with mortals(tiny_model, 1) as cluster:
        cut = cluster.relay.cut_at(TOKEN, 21)
        stream = cluster.stream(**SAMPLED)
        cluster.process_of(cut()).kill()
        wait_metric(cluster, WAITING, 1)
        stream.close()
        wait_metric(cluster, FINISHED, 1, finished_reason="abort")

        cluster.add_decoded()
        cluster.wait_whole()
        assert cluster.answer(**REQUEST) == plain.answer(**REQUEST)
        assert cluster.metric("vllm:generation_tokens_total") == 20 + REQUEST["max_tokens"]


@pytest.mark.parametrize("fault", ["killed", "hung up"])
def test_a_prompt_whose_hand_off_is_lost_goes_to_another_prefill_worker(tiny_model, plain, fault):
    with Relay() as relay, Cluster(tiny_model) as cluster:
        cluster.start_router("--split", "always")
        # It may compute the prompt itself before the router calls that off.
        uncached = [*POOL, "--no-enable-prefix-caching"]
        decoded = cluster.start_decoded(*uncached, *relay.decoded_flags, env=POISON)
        first = cluster.start_prefilld(*POOL)
        cluster.wait_members(decoded, first)

        def break_off(_):
            """Only now is there another, so the first surely has the prompt."""
            cluster.wait_members(decoded, first, cluster.start_prefilld(*POOL))
            if fault == "killed":
                first.kill()
            raise OSError

        relay.at(FRAME, 2, break_off)
        with moving(cluster, 39):
            assert cluster.answer(**SAMPLED) == plain.answer(**SAMPLED)
        assert cluster.metric(RESUMED) == cluster.metric(RESUMED, reason="prefill_lost") == 1
        assert cluster.metric("baton_kv_transfer_failures_total", reason="lost") == 1
        cluster.wait_clean()
        assert cluster.worker(cluster.processes[-1])["pages"]["cached"] > 0
