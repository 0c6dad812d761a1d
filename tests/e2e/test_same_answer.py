"""Wherever and however a request runs, its tokens and log-probabilities have the same bits."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from api import CHAT, COMPLETIONS, HELLO, both_ways
from checkpoints import DENSE_FAMILIES, IM_END, REAL_LATENT, write_checkpoint
from harness import SMOLLM2_135M, Cluster, children, flag_value, pull, serve, wait_for
from marks import long, some_quick
from reference.cases import CASES, PLAIN_CASES
from workloads import at_once, in_turn, moving, plain_server, requests, tokens, under_load

PAGE = 16
CHUNK = 96
KERNEL_SETS = {
    "scalar": set(),
    "avx2": {"avx2", "fma", "f16c"},
    "avx512f32": {"avx512_vnni"},
    "avx512": {"avx512_bf16"},
}
SET_PAIRS = [("scalar", "avx2"), ("avx2", "avx512f32"), ("avx512", "scalar")]
BATCH_LENGTHS = [1, 2, 127, 128, 129, 511, 513, 1100] + [5 + 19 * index for index in range(16)]


@contextmanager
def split_server(model, *flags, env=None):
    """Any KV that is read before it is written is NaN."""
    poisoned = {"BATON_POISON_KV": "1"} | (env or {})
    pool = ["--num-gpu-blocks-override", 512]  # Poisoning touches all of it.
    with serve(model, "--split", "always", *pool, *flags, env=poisoned) as server:
        yield server
        server.wait_clean()
        assert server.metric("baton_kv_transfer_failures_total") == 0


def check_cold_and_cached(server, send, batch, expected, page, value_bytes=2):
    needed = [len(request["prompt"]) - 1 for request in batch]
    with moving(server, sum(needed), value_bytes):
        assert send(server, batch) == expected
    with moving(server, sum(count % page for count in needed), value_bytes):
        assert send(server, batch) == expected


def cached_tokens(server, **fields):
    reply = server.complete(max_tokens=1, **fields)
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def plain(tiny_model):
    with plain_server(tiny_model) as server:
        yield server
        assert server.metric("baton_kv_transfer_bytes_total") == 0
        assert server.metric("vllm:prefix_cache_hits_total") == 0


@pytest.fixture(scope="module")
def split(tiny_model):
    with split_server(
        tiny_model, "--block-size", PAGE, "--max-num-batched-tokens", CHUNK
    ) as server:
        yield server


@pytest.fixture(scope="module", params=DENSE_FAMILIES)
def family(request, tmp_path_factory):
    """A checkpoint, a batch of 24, and its plain answers."""
    model = write_checkpoint(tmp_path_factory.mktemp("tiny"), request.param)
    batch = requests(BATCH_LENGTHS, max_tokens=12)
    with plain_server(model) as server:
        expected = in_turn(server, batch)
    for answer in expected:
        assert len(answer["token_ids"]) == len(answer["logprobs"]["token_logprobs"]) == 12
    assert len({tuple(answer["token_ids"]) for answer in expected}) == len(batch)
    return model, batch, expected


@pytest.mark.parametrize(("threads", "prefill_page", "decode_page"), [(1, 128, 16), (2, 32, 64)])
def test_split_equals_unsplit(family, threads, prefill_page, decode_page):
    model, batch, expected = family
    pages = ["--prefill-block-size", prefill_page, "--decode-block-size", decode_page]
    with split_server(model, "--threads", threads, *pages) as server:
        check_cold_and_cached(server, at_once, batch, expected, decode_page)
        salted = [request | {"cache_salt": "cold again"} for request in batch]
        check_cold_and_cached(server, in_turn, salted, expected, decode_page)


def test_plain_weights_equal_packed_ones(family):
    model, batch, expected = family
    with split_server(model, "--no-lend-cores", env={"BATON_WEIGHTS": "plain"}) as server:
        assert at_once(server, batch) == expected
        assert "on loan" not in server.process.log


def test_lent_cores_equal_fixed_ones(family):
    model, batch, expected = family
    with split_server(model, "--no-enable-prefix-caching") as server:
        workers = list(children(server.process).items())
        if not flag_value(workers[0][1], "--board-fd"):
            pytest.skip("this host has one core")
        assert server.process.log.count("on loan") == len(workers) == 2
        assert at_once(server, batch) == expected
        assert in_turn(server, batch) == expected


def test_workers_that_are_killed_under_load_lend_again(tiny_model, plain):
    batch = requests([90, 300], name="killed", max_tokens=40)
    expected = in_turn(plain, batch)
    with serve(tiny_model, "--split", "always") as server:
        workers = children(server.process)
        if not all(flag_value(words, "--board-fd") for words in workers.values()):
            pytest.skip("this host has one core")
        with under_load(server, batch, expected, failures=[503]):
            for count, pid in enumerate(workers, len(workers) + 1):
                os.kill(pid, signal.SIGKILL)
                wait_for(lambda n=count: server.process.log.count("on loan") == n, "a successor")
                server.wait_ready(pairs=1)


def test_fewer_rows_than_streams(family):
    model, batch, expected = family
    with serve(model, "--split", "never", "--max-num-batched-tokens", 7) as server:
        assert at_once(server, batch) == expected


def check_kernel_sets(model, batch, expected, prefill_set, decode_set, flags=(), value_bytes=2):
    cpu_flags = set(Path("/proc/cpuinfo").read_text().split())
    if lacking := (KERNEL_SETS[prefill_set] | KERNEL_SETS[decode_set]) - cpu_flags:
        pytest.skip(f"this CPU lacks {', '.join(sorted(lacking))}")
    with Cluster(model) as cluster:
        cluster.start_router("--split", "always")
        decoded = cluster.start_decoded(*flags, env={"BATON_CPU": decode_set})
        prefilld = cluster.start_prefilld(*flags, env={"BATON_CPU": prefill_set})
        cluster.wait_ready(pairs=1)
        assert f"CPU, {decode_set}" in decoded.log and f"CPU, {prefill_set}" in prefilld.log
        with moving(cluster, sum(len(request["prompt"]) - 1 for request in batch), value_bytes):
            assert at_once(cluster, batch) == expected


@pytest.mark.parametrize("sets", SET_PAIRS, ids="-".join)
def test_kernel_sets_agree(family, sets):
    model, batch, expected = family
    check_kernel_sets(model, batch[:7], expected[:7], *sets)


# Between them these have each architecture, each format of weights and each pool.
BRIEF = ["v2-lite", "awq-moe", "fp8-blocks-r1", "fp8-static", "fp8-on-load-v3"]
BRIEF += ["fp8-kv", "fp8-kv-latent"]


@pytest.fixture(
    scope="module",
    params=some_quick([name for name in CASES if name not in PLAIN_CASES], BRIEF),
)
def variant(request, tmp_path_factory):
    """A case, its checkpoint, a batch and its plain answers. Near ties in routing are welcome."""
    case = CASES[request.param]
    model = case.write(tmp_path_factory.mktemp("variant"))
    batch = requests([1, 2, 7, PAGE + 1, 33, 70, 129, 530], max_tokens=6)
    with plain_server(model, *case.flags()) as server:
        expected = in_turn(server, batch)
    assert len({tuple(answer["token_ids"]) for answer in expected}) == len(batch)
    return case, model, batch, expected


def test_a_variant_split_and_batched_equals_unsplit_and_alone(variant):
    case, model, batch, expected = variant
    flags = ["--threads", 2, "--max-num-batched-tokens", CHUNK, "--decode-block-size", PAGE]
    with split_server(model, *flags, *case.flags()) as server:
        check_cold_and_cached(server, at_once, batch, expected, PAGE, case.kv_value_bytes)


@pytest.mark.parametrize("sets", SET_PAIRS, ids="-".join)
def test_kernel_sets_agree_on_a_variant(variant, sets):
    case, model, batch, expected = variant
    check_kernel_sets(model, batch[:5], expected[:5], *sets, case.flags(), case.kv_value_bytes)


@pytest.mark.parametrize(("kv_type", "row_bytes"), [("auto", 2 * 576), ("fp8", 576)])
def test_only_the_latent_is_sent(tmp_path, kv_type, row_bytes):
    model = write_checkpoint(tmp_path, "deepseek_v2", **REAL_LATENT, num_hidden_layers=2)
    with split_server(model, "--kv-cache-dtype", kv_type) as server:
        server.answer(prompt=tokens("latent", 11))
        assert server.metric("baton_kv_transfer_bytes_total") == 10 * 2 * row_bytes


def test_lengths_at_the_edges_of_pages_and_chunks(plain, split):
    edges = [PAGE, 2 * PAGE, CHUNK, CHUNK + 1, 2 * CHUNK + 1]
    lengths = sorted({1, 2} | {edge + step for edge in edges for step in (-1, 0, 1)})
    batch = requests(lengths, name="edges", max_tokens=PAGE + 2)
    expected = in_turn(plain, batch)
    check_cold_and_cached(split, in_turn, batch, expected, PAGE)

    for request, answer in zip(batch, expected, strict=True):
        prompt, salt = request["prompt"], f"partly {len(request['prompt'])}"
        known = len(prompt) // 2
        split.complete(prompt=prompt[:known] + [300], max_tokens=1, cache_salt=salt)
        with moving(split, len(prompt) - 1 - known // PAGE * PAGE):
            assert split.answer(**request, cache_salt=salt) == answer


def test_the_default_chunk_loses_no_tail(tiny_model, plain):
    batch = requests([1919, 1920, 1921, 1922], name="chunk")
    with split_server(tiny_model) as server:
        check_cold_and_cached(server, in_turn, batch, in_turn(plain, batch), 128)


def test_only_the_prefill_worker_has_it_cached(tiny_model, plain):
    batch = requests([60, 61, 62], name="evicted")
    flags = ["--block-size", PAGE, "--decode-num-gpu-blocks-override", 5]
    with split_server(tiny_model, *flags) as server:
        for _ in range(2):
            with moving(server, 59 + 60 + 61):
                assert in_turn(server, batch) == in_turn(plain, batch)


def test_the_next_turn_reuses_the_pages_of_the_output(plain, split):
    first = {"prompt": tokens("turns", PAGE + 3), "max_tokens": 2 * PAGE, "ignore_eos": True}
    second = first["prompt"] + split.answer(**first)["token_ids"] + tokens("more", 5)
    with moving(split, len(second) - 1 - 3 * PAGE):
        assert split.answer(prompt=second) == plain.answer(prompt=second)


@pytest.mark.parametrize(
    ("fields", "count", "reason"),
    [
        ({"max_tokens": 1, "ignore_eos": True}, 1, "length"),
        ({"logit_bias": {IM_END: 100}}, 1, "stop"),
        ({"logit_bias": {IM_END: 100}, "ignore_eos": True, "max_tokens": 2}, 2, "length"),
        ({"logit_bias": {ord("x"): 100}, "stop": "xx"}, 2, "stop"),
    ],
)
def test_the_first_token_after_a_hand_off_is_like_any_other(plain, split, fields, count, reason):
    request = {"prompt": tokens(str(fields), 30)} | fields
    with moving(split, 29):
        answer = split.answer(**request)
    assert answer == plain.answer(**request)
    assert (answer["completion_tokens"], answer["finish_reason"]) == (count, reason)

    with moving(split, 29):
        stream = split.stream(**request, temperature=0, cache_salt="streamed")
        choices = [event["choices"][0] for event in stream]
    assert stream.done
    assert "".join(choice["text"] for choice in choices) == answer["text"]
    assert [choice["finish_reason"] for choice in choices] == [None] * (len(choices) - 1) + [reason]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (COMPLETIONS, {"prompt": tokens("sampled", 30), "logprobs": 2}),
        (CHAT, {"messages": HELLO, "logprobs": True, "top_logprobs": 2}),
    ],
)
def test_a_sampled_stream_is_the_whole_reply_and_the_unsplit_one(plain, split, path, fields):
    fields = fields | {"seed": 7, "temperature": 1, "frequency_penalty": 1, "max_tokens": 8}
    fields |= {"ignore_eos": True, "return_token_ids": True}
    before = split.metric("baton_kv_transfer_seconds_count")
    choice = both_ways(split, path, **fields)
    assert split.metric("baton_kv_transfer_seconds_count") == before + 2
    expected = plain.call(path, **fields)
    assert choice == expected["choices"][0]
    assert len(choice["logprobs"]["content" if path == CHAT else "token_logprobs"]) == 8

    whole = split.call(path, **fields, cache_salt="whole")
    *_, last = split.stream(
        path, **fields, cache_salt="last", stream_options={"include_usage": True}
    )
    assert split.metric("baton_kv_transfer_seconds_count") == before + 4
    assert whole["usage"] == last["usage"] == expected["usage"]


def test_cached_tokens_are_reported(split):
    prompt = tokens("reported", 4 * PAGE + 3)
    assert [cached_tokens(split, prompt=prompt) for _ in range(2)] == [0, 4 * PAGE]


def test_a_salt_keeps_caches_apart(plain, split):
    prompt = tokens("salted", 2 * PAGE + 1)
    for cached in (0, 2 * PAGE):
        for salt in (None, "one", "another"):
            with moving(split, 2 * PAGE - cached):
                assert cached_tokens(split, prompt=prompt, cache_salt=salt) == cached
    assert split.answer(prompt=prompt, cache_salt="one") == plain.answer(prompt=prompt)


@pytest.mark.parametrize("length", [1, 4 * PAGE + 3, 2 * CHUNK + 1])
@pytest.mark.parametrize("max_tokens", [0, 3])
def test_a_scored_prompt_is_the_same_cold_and_cached(plain, split, length, max_tokens):
    request = {"prompt": tokens(f"scored {max_tokens}", length), "echo": True}
    expected = plain.answer(**request, max_tokens=max_tokens)
    scores = expected["logprobs"]["token_logprobs"]
    assert len(scores) == length + max_tokens
    assert scores[0] is None and all(score <= 0 for score in scores[1:])
    with moving(split, 0):
        for _ in range(2):
            assert split.answer(**request, max_tokens=max_tokens) == expected


def test_a_prompt_whose_pages_were_handed_off_is_scored_in_full(plain, split):
    prompt = tokens("handed off", 4 * PAGE + 3)
    with moving(split, 4 * PAGE + 2):
        split.complete(prompt=prompt, max_tokens=1)
    assert cached_tokens(split, prompt=prompt) == 4 * PAGE
    assert split.answer(prompt=prompt, echo=True) == plain.answer(prompt=prompt, echo=True)


def test_scoring_an_output_gives_the_bits_that_it_was_drawn_with(split):
    request = {"prompt": tokens("drawn", 40), "max_tokens": 30, "ignore_eos": True}
    drawn = split.answer(**request, temperature=1, seed=3)
    scored = split.answer(prompt=request["prompt"] + drawn["token_ids"], echo=True, max_tokens=0)
    assert scored["logprobs"]["token_logprobs"][40:] == drawn["logprobs"]["token_logprobs"]


@pytest.mark.parametrize(
    ("lengths", "max_tokens"),
    [
        pytest.param([2, 33, 70, 140], 6, id="brief"),
        long(BATCH_LENGTHS, 32, id="full"),
    ],
)
def test_a_real_model(lengths, max_tokens):
    model = pull(SMOLLM2_135M)
    batch = requests(lengths, max_tokens=max_tokens)
    with plain_server(model) as server:
        expected = in_turn(server, batch)
    with split_server(model, "--threads", 2, "--block-size", PAGE) as server:
        check_cold_and_cached(server, at_once, batch, expected, PAGE)
