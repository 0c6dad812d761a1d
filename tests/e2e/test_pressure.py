"""More requests than the KV pool holds, and clients that leave at every stage."""

import json
import random
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from api import ENDLESS
from checkpoints import write_checkpoint
from control_relay import ADMITTED, TOKEN, ControlRelay
from harness import TRANSPORTS, Cluster, serve, wait_for
from marks import long
from relay import FRAME, Relay
from workloads import at_once, in_turn, moving, requests, tokens

PAGE = 16


def pool_of(page_count):
    return ["--block-size", PAGE, "--num-gpu-blocks-override", page_count]


@pytest.fixture(scope="module")
def eight(plain):
    """Requests that each end with 32 full pages, and their answers."""
    batch = requests([20 + 3 * index for index in range(8)])
    batch = [request | {"max_tokens": 32 * PAGE - len(request["prompt"])} for request in batch]
    batch[-1]["echo"] = True
    return batch, in_turn(plain, batch)


@pytest.mark.parametrize("split", ["always", "never"])
@pytest.mark.parametrize("caching", ["--enable-prefix-caching", "--no-enable-prefix-caching"])
def test_eight_requests_share_a_pool_for_two(tiny_model, eight, split, caching):
    batch, expected = eight
    with serve(tiny_model, "--split", split, caching, *pool_of(2 * 32)) as server:
        assert at_once(server, batch) == expected
        server.wait_clean()
        # Each admission buys every stream a page of tokens, so preemptions cannot outrun pages.
        assert 0 < server.metric("vllm:num_preemptions_total") <= len(batch) * 32 / 4
        assert server.metric("baton_kv_transfer_failures_total") == 0
        output_count = sum(request["max_tokens"] for request in batch)
        assert server.metric("vllm:generation_tokens_total") == output_count


def test_a_preempted_request_is_prefilled_by_the_prefill_worker(tiny_model):
    batch = requests([2] * 8, max_tokens=30 * PAGE)
    flags = ["--split", "always", "--no-enable-prefix-caching", *pool_of(64)]
    with serve(tiny_model, *flags) as server:
        at_once(server, batch)
        preempted = server.metric("vllm:num_preemptions_total")
        assert preempted > 0
        assert server.metric("baton_kv_transfer_seconds_count") == len(batch) + preempted


def test_a_stream_goes_on_while_its_worker_computes_a_prompt(long_model):
    """The gap is counted in prompt tokens, by the order of the worker's messages."""
    length, most_in_a_gap = 4096, 32
    with Cluster(long_model) as cluster, ControlRelay(cluster.join_address) as relay:
        cluster.start_router()
        flags = ["--router", relay.address, "--max-num-batched-tokens", 2 * length]
        cluster.wait_members(cluster.start_decoded(*flags))
        with closing(cluster.stream(**ENDLESS)) as stream:
            next(stream)
            cluster.answer(prompt=tokens("stalling", length), max_tokens=1)
    running, newcomer = (request for kind, request in relay.seen if kind == ADMITTED)
    meanwhile = relay.seen[
        relay.seen.index((ADMITTED, newcomer)) : relay.seen.index((TOKEN, newcomer))
    ]
    assert meanwhile.count((TOKEN, running)) >= length // most_in_a_gap - 1


def test_what_can_never_fit_is_refused(tiny_model):
    with serve(tiny_model, *pool_of(8)) as server:
        for request in (
            {"prompt": tokens("huge", 8 * PAGE + 1)},
            {"prompt": tokens("growing", PAGE), "max_tokens": 7 * PAGE + 1, "ignore_eos": True},
        ):
            response = server.post("/v1/completions", request)
            assert response.status == 400
            assert "128" in response.json["error"]["message"]
        whole = server.answer(prompt=tokens("whole", 7 * PAGE), max_tokens=PAGE, ignore_eos=True)
        assert whole["completion_tokens"] == PAGE


@pytest.mark.parametrize(("word", "page_count"), [("-1", 8), ("auto", 8), ("-1", 1000)])
def test_the_context_may_follow_the_pool(tiny_model, word, page_count):
    positions = json.loads((tiny_model / "config.json").read_text())["max_position_embeddings"]
    with serve(tiny_model, "--max-model-len", word, *pool_of(page_count)) as server:
        (model,) = server.get("/v1/models").json["data"]
        assert model["max_model_len"] == min(positions, page_count * PAGE)
        assert "smaller than the context" not in server.process.log


def test_a_burst_that_an_idle_worker_can_hold_is_not_overload(tiny_model):
    with serve(tiny_model, "--max-num-queued-reqs", 1, "--max-num-seqs", 48) as server:
        links = [server.send("POST", "/v1/completions", body) for body in requests([3] * 48)]
        assert {link.getresponse().status for link in links} == {200}


def leave_at_random(server, index):
    """Leaves at once, or after a few looks at the cluster, or after a few tokens."""
    dice = random.Random(index)
    request = {"prompt": tokens(index, dice.randrange(2, 600)), "max_tokens": 800}
    request["ignore_eos"] = True
    if index % 4 == 0:
        stream = server.stream(**request)
        for _ in range(dice.randrange(1, 5)):
            assert next(stream)["choices"]
        stream.close()
    else:
        link = server.send("POST", "/v1/completions", request | {"stream": index % 2 == 1})
        for _ in range(dice.choice([0, 1, 3, 10, 30])):
            server.view()
        link.close()


def assert_the_whole_pool_is_usable(server, plain, page_count):
    wait_for(lambda: server.metric("vllm:num_requests_waiting") == 0, "the queue to empty")
    server.wait_clean()
    request = {"prompt": tokens("whole", page_count * PAGE - 8), "ignore_eos": True}
    request["cache_salt"] = uuid.uuid4().hex
    assert server.answer(**request) == plain.answer(**request)
    server.wait_clean()


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("count", [60, long(1000)])
def test_clients_that_leave_hold_no_page(tiny_model, plain, transport, count):
    flags = [*pool_of(200), "--max-num-batched-tokens", 256, "--kv-transport", transport]
    with Relay() as relay, Cluster(tiny_model) as cluster, ThreadPoolExecutor(16) as pool:
        cluster.start_router("--split", "always")
        cluster.start_decoded(*flags, *relay.decoded_flags)
        prefilld = cluster.start_prefilld(*flags)
        cluster.wait_ready(pairs=1)

        def kill_in_mid_transfer(_):
            prefilld.kill()
            raise OSError

        for first in 0, count:
            if first:
                relay.at(FRAME, count // 5, kill_in_mid_transfer)
            list(pool.map(partial(leave_at_random, cluster), range(first, first + count)))
            assert_the_whole_pool_is_usable(cluster, plain, 200)
            assert prefilld.alive != bool(first)
        assert cluster.metric("vllm:request_success_total", finished_reason="abort") > 0
        assert cluster.metric("vllm:request_success_total", finished_reason="error") == 0
        assert cluster.metric("baton_kv_transfer_bytes_total", transport=transport) > 0


def test_clients_that_leave_while_queued_or_awaiting_kv(tiny_model, plain):
    with Cluster(tiny_model) as cluster:
        cluster.start_router("--split", "always")
        cluster.start_decoded(*pool_of(40))
        prefilld = cluster.start_prefilld(*pool_of(40))
        cluster.wait_ready(pairs=1)

        prefilld.signal(signal.SIGSTOP)
        links = [cluster.send("POST", "/v1/completions", body) for body in requests([200] * 6)]

        def both_stages_are_reached():
            held = cluster.workers("decode")[0]["pages"]["held"]
            return held > 0 and cluster.metric("vllm:num_requests_waiting") > 0

        wait_for(both_stages_are_reached, "some requests to be parked and some queued")
        for link in links:
            link.close()
        wait_for(lambda: cluster.workers("decode")[0]["pages"]["held"] == 0, "the pages")
        prefilld.signal(signal.SIGCONT)
        assert_the_whole_pool_is_usable(cluster, plain, 40)


@pytest.mark.parametrize(("length", "request_count"), [(2048, 200), long(8192, 10_000)])
def test_scattered_pages_need_no_more_frames(tmp_path, length, request_count):
    chunk, layer_count = 512, 2
    model = write_checkpoint(tmp_path, max_position_embeddings=2 * length)

    def frames_of_a_hand_off(name):
        before = server.metric("baton_kv_transfer_frames_total")
        with moving(server, length):
            server.answer(prompt=tokens(name, length + 1), max_tokens=1)
        return server.metric("baton_kv_transfer_frames_total") - before

    def use(index):
        dice = random.Random(index)
        prompt = tokens(index % 50, dice.randrange(100)) + tokens(-index, dice.randrange(1, 100))
        server.complete(prompt=prompt, max_tokens=dice.randrange(1, 2 * PAGE), ignore_eos=True)

    flags = ["--split", "always", "--max-num-batched-tokens", chunk, *pool_of(length // PAGE + 16)]
    most = layer_count * length // chunk  # Fewer if sending falls behind computing.
    with serve(model, *flags) as server, ThreadPoolExecutor(8) as pool:
        assert layer_count <= frames_of_a_hand_off("fresh") <= most
        list(pool.map(use, range(request_count)))
        assert layer_count <= frames_of_a_hand_off("used") <= most
