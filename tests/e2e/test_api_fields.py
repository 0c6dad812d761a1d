"""The fields that forbid tokens, score a prompt or cut it."""

import json
import shutil

import pytest
from api import CHAT, COMPLETIONS, HELLO, both_ways, forced, refusal
from checkpoints import AB, CD, EF, IM_END, write_json
from harness import serve

CONTEXT = 64


@pytest.fixture(scope="module")
def server(tiny_model):
    with serve(tiny_model, "--prefill", 0, "--max-model-len", CONTEXT) as started:
        yield started
        started.wait_clean()


def said(server, *tokens, **fields):
    fields = forced(*tokens) | {"prompt": "x", "return_token_ids": True} | fields
    return both_ways(server, **fields)["token_ids"]


def test_min_tokens_holds_back_every_way_of_stopping(server):
    assert said(server, IM_END, AB, CD, EF) == [IM_END]
    assert said(server, IM_END, AB, CD, EF, min_tokens=2) == [AB, CD, IM_END]
    assert said(server, AB, CD, EF, stop_token_ids=[AB], min_tokens=1) == [CD, AB]
    stops = {"stop": ["ab", "cd"], "prompt": "x", **forced(AB, CD, EF)}
    texts = [both_ways(server, min_tokens=least, **stops)["text"] for least in (0, 1, 2)]
    assert texts == ["", "ab", "abcdef"]


@pytest.mark.parametrize("fields", [{"max_tokens": 16}, {}, {"max_tokens": 99, "prompt": "x" * 48}])
def test_min_tokens_must_fit_the_reply(server, fields):
    fields = {"prompt": "x"} | fields
    assert server.complete(**fields, min_tokens=16)["usage"]["completion_tokens"] == 16
    error = refusal(server.post(COMPLETIONS, fields | {"min_tokens": 17}))
    assert error["param"] == "min_tokens" and "16 tokens" in error["message"]


def test_allowed_token_ids_outweigh_biases(server):
    assert said(server, AB, CD, EF, allowed_token_ids=[EF, CD], max_tokens=2) == [CD, EF]


def test_bad_words(server):
    assert said(server, AB, CD, EF, bad_words=["ab"], max_tokens=2) == [CD, EF]
    assert said(server, AB, CD, EF, bad_words=[" abcd"]) == [AB, EF, CD]
    assert said(server, AB, CD, EF, bad_words=["cdab"]) == [AB, CD, EF]


def test_a_bad_word_is_bad_after_a_space_too(tiny_model, tmp_path):
    """But only where the space is part of its first token, which here is so of "x" alone."""
    model = shutil.copytree(tiny_model, tmp_path / "model")
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    vocab, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    vocab["Ġx"] = vocab.pop("ef")
    merges[-1] = "Ġ x" if isinstance(merges[-1], str) else ["Ġ", "x"]
    write_json(model / "tokenizer.json", tokenizer)
    with serve(model, "--prefill", 0) as server:
        fields = {"prompt": "-", "bad_words": ["x", "y"]}
        assert said(server, EF, *b"x z", max_tokens=2, **fields) == list(b" z")


@pytest.mark.parametrize("count", [0, 1, 20])
def test_prompt_logprobs_agree_with_an_echo(server, count):
    ids = [AB, *"é hi".encode()]
    fields = {"prompt": ids, "max_tokens": 1, "return_tokens_as_token_ids": True}
    echoed = server.complete(**fields, echo=True, logprobs=20)["choices"][0]["logprobs"]
    first, second = server.complete(**fields, prompt_logprobs=count, n=2)["choices"]
    assert first["logprobs"] is None and first["prompt_logprobs"] == second["prompt_logprobs"]
    none, *scores = first["prompt_logprobs"]
    assert none is None
    for token, score, top in zip(ids[1:], scores, echoed["top_logprobs"][1:-1], strict=True):
        best = [name.removeprefix("token_id:") for name in top][:count]
        assert list(score) == [str(token), *(name for name in best if name != str(token))]
        assert all(entry["logprob"] == top[f"token_id:{id}"] for id, entry in score.items())
        assert [score[name]["rank"] for name in best] == list(range(1, count + 1))
        assert (score[str(token)]["rank"] > count) == (str(token) not in best)
    assert "".join(next(iter(s.values()))["decoded_token"] for s in scores) == "\ufffd\ufffd hi"


def test_prompt_logprobs_and_an_echo_keep_their_own_counts(server):
    fields = {"prompt": "Hello", "max_tokens": 0, "echo": True}
    for few, many in (("logprobs", "prompt_logprobs"), ("prompt_logprobs", "logprobs")):
        choice = server.complete(**fields, **{few: 0, many: 5})["choices"][0]
        last = {
            "logprobs": choice["logprobs"]["top_logprobs"][-1],
            "prompt_logprobs": choice["prompt_logprobs"][-1],
        }
        assert len(last[few]) == 1 and len(last[many]) >= 5


def test_a_chat_has_prompt_logprobs_beside_its_choices(server):
    fields = {"prompt_logprobs": 1, "max_tokens": 1, "return_token_ids": True}
    chat = server.chat(messages=HELLO, n=2, **fields)
    choice = server.complete(prompt=chat["prompt_token_ids"], **fields)["choices"][0]
    assert chat["prompt_logprobs"] == choice["prompt_logprobs"]
    assert len(chat["prompt_logprobs"]) == chat["usage"]["prompt_tokens"]
    assert all("prompt_logprobs" not in choice for choice in chat["choices"])


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"truncate_prompt_tokens": 3}, 3),
        ({"truncate_prompt_tokens": -1}, CONTEXT - 16),
        ({"truncate_prompt_tokens": -1, "max_tokens": 4}, CONTEXT - 4),
    ],
)
def test_truncation_keeps_the_end(server, fields, kept):
    text = "y" * 300_000 + "0123456789" * 7
    fields = fields | {"echo": True, "return_token_ids": True, "ignore_eos": True, "seed": 1}
    reply = server.complete(prompt=[text, list(text[-100:].encode()), "z"], **fields)
    cut = server.complete(prompt=[text[-kept:], text[-kept:], "z"], **fields)
    assert reply["choices"] == cut["choices"]
    assert reply["usage"]["prompt_tokens"] == 2 * kept + 1


def test_truncation_in_a_chat_and_where_it_cannot_help(server):
    messages = [{"role": "user", "content": "x" * 100}]
    ids = server.call("/tokenize", messages=messages)["tokens"]
    reply = server.chat(messages=messages, truncate_prompt_tokens=-1, return_token_ids=True)
    assert reply["prompt_token_ids"] == ids[1 - CONTEXT :]
    body = {"messages": messages, "truncate_prompt_tokens": -1, "max_tokens": CONTEXT}
    assert refusal(server.post(CHAT, body))["param"] == "truncate_prompt_tokens"
    body = {"messages": messages, "truncate_prompt_tokens": CONTEXT}
    assert "maximum context length" in refusal(server.post(CHAT, body))["message"]


def test_a_refusal_names_the_prompt_of_a_batch(server):
    for bad in ("x" * CONTEXT, "", [], [-1], 5):
        error = refusal(server.post(COMPLETIONS, {"prompt": ["x", "y", bad, "z"], "stream": True}))
        assert error["param"] == "prompt" and error["message"].endswith(" See prompt[2].")
