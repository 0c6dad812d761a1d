"""Bad requests get an error that names the field, and harm no other request."""

from itertools import islice

import pytest
from api import CHAT, COMPLETIONS, ENDLESS, HELLO, refusal
from checkpoints import VOCAB_SIZE
from harness import serve

BAD_IDS = [-1, VOCAB_SIZE, 2**32, 1.5]

BAD_ANYWHERE = {
    "model": [5],
    "max_tokens": [0, -1, 1.5, "5", True],
    "max_completion_tokens": [0],
    "temperature": [-0.1, 2.1, "1"],
    "top_p": [0, 1e-60, 1.1],
    "top_k": [-2, 0.5],
    "min_p": [-1, 2],
    "repetition_penalty": [0, 1e300],
    "frequency_penalty": [3],
    "presence_penalty": [-3],
    "seed": [2**63, 0.5, "1"],
    "stop": ["", [""], [1], 1, {"a": "b"}, ["a"] * 257, ["a" * 40_000] * 2],
    "stop_token_ids": [5, [0] * 1025, *([bad] for bad in BAD_IDS)],
    "logit_bias": [[1], {"1": "2"}, {"": 1}, {"a": 1}, *({str(bad): 1} for bad in BAD_IDS)],
    "stream": ["true", 1],
    "stream_options": [True],
    "ignore_eos": [0],
    "echo": ["yes"],
    "cache_salt": ["", 1],
    "n": [0, 129, 1.5],
    "best_of": [0, 2],
    "request_id": [1],
    "prompt_logprobs": [-1, 21, True, 1],
    "truncate_prompt_tokens": [0, -2],
    "min_tokens": [-1, 0.5, 2**20],
    "allowed_token_ids": [1, [], *([bad] for bad in BAD_IDS)],
    "bad_words": ["a", [1], [""], [" "]],
    "suffix": ["a"],
    "use_beam_search": [True],
    "truncation_side": ["right"],
}
BAD_IN_COMPLETIONS = {
    "prompt": [
        None,
        "",
        [],
        [[]],
        5,
        [1, "a"],
        ["a", 1],
        *([1, b] for b in BAD_IDS),
        [[1], [VOCAB_SIZE]],
    ],
    "logprobs": [21, -1, True],
}
BAD_IN_CHAT = {
    "messages": [
        None,
        [],
        "Hello",
        ["Hello"],
        [{"content": "no role"}],
        [{"role": "user", "content": 5}],
        [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}],
        [{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}],
        [{"role": "assistant", "tool_calls": [1]}],
    ],
    "logprobs": [1],
    "top_logprobs": [21, 1],
    "tools": ["f"],
    "chat_template": ["{{ 1 }}"],
    "chat_template_kwargs": [[]],
}
BAD_BODIES = [
    b"",
    b"[]",
    b'{"prompt": "x"',
    b'{"prompt": "x"} {}',
    b'{"prompt": "\xff"}',
    rb'{"prompt": "\ud800"}',
    b'{"prompt": "x", "temperature": NaN}',
    b'{"prompt": ' + b"[" * 10_000,
    b'{"prompt": [' + b"1," * 2_000_000 + b"1]}",
]


@pytest.fixture(scope="module")
def server(tiny_model):
    with serve(tiny_model, "--prefill", 0) as started:
        yield started


def send_bad_requests(server):
    for path, good, bad in (
        (COMPLETIONS, {"prompt": "x"}, BAD_ANYWHERE | BAD_IN_COMPLETIONS),
        (CHAT, {"messages": HELLO}, BAD_ANYWHERE | BAD_IN_CHAT),
    ):
        for name, values in bad.items():
            for value in values:
                error = refusal(server.post(path, good | {"stream": True, name: value}))
                assert (error["param"], error["type"]) == (name, "BadRequestError"), value
                assert name in error["message"]
    for body in BAD_BODIES:
        assert "JSON" in refusal(server.post(COMPLETIONS, body))["message"]


def test_bad_requests_are_named_and_harm_no_stream(long_model):
    fields = ENDLESS | {"seed": 1, "logprobs": 1}
    with serve(long_model, "--prefill", 0) as server:
        stream = server.stream(**fields)
        first = next(stream)
        send_bad_requests(server)
        count = int(server.metric("vllm:generation_tokens_total"))
        disturbed = [first, *islice(stream, count)]
        stream.close()

        stream = server.stream(**fields)
        alone = list(islice(stream, 1 + count))
        stream.close()
        assert len(alone) == 1 + count
        assert [event["choices"] for event in disturbed] == [event["choices"] for event in alone]
        server.wait_clean()


def test_unknown_model_route_and_method(server):
    error = refusal(server.post(COMPLETIONS, {"model": "other", "prompt": "x"}), 404)
    assert (error["param"], error["type"]) == ("model", "NotFoundError")
    assert "other" in refusal(server.get("/v1/models/other"), 404)["message"]
    assert "/v1" in refusal(server.post("/chat/completions", {}), 404)["message"]
    for method, path, allowed in (("GET", CHAT, "POST"), ("OPTIONS", "/health", "GET, HEAD")):
        response = server.request(method, path)
        refusal(response, 405)
        assert response.headers["Allow"] == allowed


def test_size_limits(server):
    error = refusal(server.post(COMPLETIONS, {"prompt": "x" * (32 << 20)}), 413)
    assert "32 MiB" in error["message"]
    assert server.post(COMPLETIONS, b" " * (65 << 20)).status == 413
    error = refusal(server.post(COMPLETIONS, {"prompt": "x" * (31 << 20)}))
    assert "maximum context length is 4096" in error["message"]
    assert "at least" in error["message"]
    error = refusal(server.post(COMPLETIONS, {"prompt": "x"}, {"X-Request-Id": "x" * 257}))
    assert "X-Request-Id" in error["message"]


def test_the_context_limit(tiny_model):
    with serve(tiny_model, "--prefill", 0, "--max-model-len", 64) as server:
        assert server.get("/v1/models").json["data"][0]["max_model_len"] == 64
        for length in (64, 65, 5000):
            error = refusal(server.post(COMPLETIONS, {"prompt": "x" * length, "stream": True}))
            assert "This model's maximum context length is 64 tokens" in error["message"]
            assert f"has {length} input tokens" in error["message"]

        reply = server.complete(prompt="x" * 63, max_tokens=2**40, ignore_eos=True)
        assert reply["usage"]["completion_tokens"] == 1
        reply = server.chat(messages=[{"role": "user", "content": "x" * 41}], ignore_eos=True)
        assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (60, 4)
        assert reply["choices"][0]["finish_reason"] == "length"


def test_a_pool_smaller_than_the_context(tiny_model):
    pool = ["--block-size", 16, "--num-gpu-blocks-override", 4]
    with serve(tiny_model, "--prefill", 0, *pool) as server:
        for name, value in (("prompt", "x" * 64), ("max_tokens", 5), ("max_completion_tokens", 5)):
            body = {"prompt": "x" * 60, name: value}
            error = refusal(server.post(COMPLETIONS, body))
            assert "KV pool holds 64 tokens" in error["message"]
            assert error["param"] == name
        for max_tokens in (None, 4):
            reply = server.complete(prompt="x" * 60, max_tokens=max_tokens, ignore_eos=True)
            assert reply["usage"]["completion_tokens"] == 4
