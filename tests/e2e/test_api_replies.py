"""What a reply holds, whole and streamed."""

import jsonschema
import numpy as np
import openai
import pytest
from api import CHAT, COMPLETIONS, FINISHED, HELLO, both_ways, forced
from chats import openai_validator
from checkpoints import AB, CD, EF, END_OF_TEXT, IM_END, IM_START, VOCAB_SIZE
from harness import serve
from sdks import openai_client

EMOJI = "😀"
USAGE = {"stream_options": {"include_usage": True}}


@pytest.fixture(scope="module")
def server(tiny_model):
    with serve(tiny_model, "--split", "always", "--served-model-name", "tiny", "org/alias") as s:
        yield s
        s.wait_clean()


@pytest.mark.parametrize(
    ("fields", "text", "finish", "reason", "count"),
    [
        ({"stop": "bcde"}, "a", "stop", "bcde", 3),
        ({"stop": "efX"}, "abcdef", "length", None, 3),
        ({"stop": ["bc"]}, "a", "stop", "bc", 2),
        ({"stop": ["abcde", "d", "zz"]}, "abc", "stop", "d", 2),
        ({"stop": "bcde", "include_stop_str_in_output": True}, "abcde", "stop", "bcde", 3),
        ({"stop": "xa"}, "abcdef", "length", None, 3),
        ({"stop_token_ids": [CD]}, "ab", "stop", CD, 2),
        ({"stop_token_ids": [CD], "stop": "bX"}, "ab", "stop", CD, 2),
        ({"stop_token_ids": [CD], "include_stop_str_in_output": True}, "abcd", "stop", CD, 2),
        ({"max_tokens": 1}, "ab", "length", None, 1),
        ({"max_tokens": 2}, "abcd", "length", None, 2),
        ({"max_tokens": 1, "max_completion_tokens": 2.0}, "abcd", "length", None, 2),
    ],
)
def test_where_a_reply_ends(server, fields, text, finish, reason, count):
    fields = forced(AB, CD, EF) | fields
    counted = server.metric(FINISHED, finished_reason=finish)
    choice = both_ways(server, prompt="x" * 40, return_token_ids=True, **fields)
    assert server.metric(FINISHED, finished_reason=finish) == counted + 2
    assert (choice["text"], choice["finish_reason"]) == (text, finish)
    assert choice["stop_reason"] == reason
    assert choice["token_ids"] == [AB, CD, EF][:count]
    assert both_ways(server, CHAT, messages=HELLO, **fields)["message"]["content"] == text


@pytest.mark.parametrize("eos", [IM_END, END_OF_TEXT])
def test_eos_as_the_first_token(server, eos):
    fields = {"prompt": "x" * 40, "return_token_ids": True, **forced(eos, AB)}
    choice = both_ways(server, **fields)
    assert (choice["text"], choice["token_ids"]) == ("", [eos])
    assert (choice["finish_reason"], choice["stop_reason"]) == ("stop", None)
    assert server.complete(**fields)["usage"]["completion_tokens"] == 1

    choice = both_ways(server, ignore_eos=True, **fields)
    assert (choice["text"], choice["token_ids"]) == ("ab", [eos, AB])
    assert choice["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("tokens", "pieces"),
    [
        (list(EMOJI.encode()), ["", "", "", EMOJI]),
        (list(EMOJI.encode()[:2]), ["", "\ufffd"]),
        ([0x80, AB], ["\ufffd", "ab"]),
        ([0, ord('"'), ord("\n")], ["\0", '"', "\n"]),
        ([VOCAB_SIZE - 1, IM_START, AB], ["", "", "ab"]),
    ],
)
def test_each_token_has_an_event_of_whole_characters(server, tokens, pieces):
    events = list(server.stream(prompt="x", **forced(*tokens)))
    assert [event["choices"][0]["text"] for event in events] == pieces
    assert both_ways(server, prompt="x", **forced(*tokens))["text"] == "".join(pieces)


@pytest.mark.parametrize("tokens", [list(EMOJI.encode()[:2]), [0x80]])
def test_a_chat_keeps_broken_characters_in_its_logprobs(server, tokens):
    choice = both_ways(server, CHAT, messages=HELLO, logprobs=True, **forced(*tokens))
    assert choice["message"]["content"] == "\ufffd"
    assert [entry["bytes"] for entry in choice["logprobs"]["content"]] == [[t] for t in tokens]


def test_special_tokens_can_be_shown(server):
    choice = both_ways(server, prompt="x", skip_special_tokens=False, **forced(IM_START, AB))
    assert choice["text"] == "<|im_start|>ab"


def test_chat_logprobs_keep_raw_bytes(server):
    fields = forced(*EMOJI.encode()) | {"logprobs": True, "top_logprobs": 3}
    content = both_ways(server, CHAT, messages=HELLO, **fields)["logprobs"]["content"]
    assert bytes(byte for entry in content for byte in entry["bytes"]) == EMOJI.encode()
    assert [len(entry["top_logprobs"]) for entry in content] == [3] * 4


@pytest.mark.parametrize("count", [0, 1, 20])
def test_completion_logprobs_list_the_best_and_the_chosen(server, count):
    fields = {"prompt": "Hello", "max_tokens": 30, "ignore_eos": True, "seed": 7}
    logprobs = both_ways(server, logprobs=count, **fields)["logprobs"]
    assert len(logprobs["tokens"]) == 30
    for token, value, top in zip(
        logprobs["tokens"], logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True
    ):
        assert top[token] == value <= 0
        assert len(top) == count or (len(top) == count + 1 and value == min(top.values()))
        assert float(str(np.float32(value))) == value


def test_echo_scores_the_prompt(server):
    first = server.answer(prompt="abcd é", max_tokens=3, ignore_eos=True, logprobs=1)
    ids = first["prompt_token_ids"] + first["token_ids"]
    scored = both_ways(server, prompt=ids, echo=True, logprobs=1, max_tokens=0)
    assert scored["finish_reason"] == "length"
    assert scored["text"].startswith("abcd é")
    logprobs = scored["logprobs"]
    assert logprobs["tokens"][:5] == ["ab", "cd", " ", r"bytes:\xc3", r"bytes:\xa9"]
    assert logprobs["text_offset"][:6] == [0, 2, 4, 5, 5, 6]
    assert logprobs["token_logprobs"][0] is logprobs["top_logprobs"][0] is None
    assert logprobs["token_logprobs"][5:] == first["logprobs"]["token_logprobs"]


@pytest.mark.parametrize("logprobs", [None, 2])
@pytest.mark.parametrize("prompt", ["x", "<|im_start|>" + "é" * 300])
def test_echo_gives_the_prompt_as_it_was_sent(server, prompt, logprobs):
    fields = {"prompt": prompt, "echo": True, "logprobs": logprobs, "return_token_ids": True}
    choice = both_ways(server, **fields, **forced(AB, CD))
    assert (choice["text"], choice["token_ids"]) == (prompt + "abcd", [AB, CD])
    if logprobs:
        assert choice["logprobs"]["text_offset"][-2:] == [len(prompt), len(prompt) + 2]
    assert both_ways(server, max_tokens=0, **fields)["text"] == prompt


def test_echo_in_a_chat_repeats_an_assistant_s_last_message(server):
    def content(messages, **fields):
        choice = both_ways(
            server, CHAT, messages=messages, logprobs=True, **forced(AB, CD), **fields
        )
        assert len(choice["logprobs"]["content"]) == 2
        return choice["message"]["content"]

    begun = [*HELLO, {"role": "assistant", "content": [{"type": "text", "text": "é\0"}]}]
    assert content(begun, continue_final_message=True, echo=True, stop="é") == "é\0abcd"
    assert content(begun, continue_final_message=True) == "abcd"
    assert content(HELLO, echo=True) == "abcd"


@pytest.mark.parametrize("path", [COMPLETIONS, CHAT])
def test_usage_is_in_a_last_event_of_its_own(server, path):
    fields = {"prompt": "Hi", "messages": HELLO, **forced(AB, CD, EF)}
    whole = server.call(path, cache_salt=f"{path} whole", **fields)["usage"]
    assert whole["total_tokens"] == whole["prompt_tokens"] + 3

    *events, last = server.stream(path, cache_salt=f"{path} streamed", **fields, **USAGE)
    assert (last["choices"], last["usage"]) == ([], whole)
    assert all(event["choices"] and "usage" not in event for event in events)
    assert all(event["choices"] for event in server.stream(path, **fields))

    events = server.stream(path, stream_options={"continuous_usage_stats": True}, **fields)
    opener = [0] if path == CHAT else []
    assert [event["usage"]["completion_tokens"] for event in events] == [*opener, 1, 2, 3]


def test_a_salt_separates_caches(server):
    def cached(salt):
        usage = server.complete(prompt="s" * 259, max_tokens=1, cache_salt=salt)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached(salt) for salt in ("a", "a", "b", None, None)] == [0, 256, 0, 0, 256]


def test_every_bit_of_a_seed_counts(server):
    def draw(seed):
        reply = server.answer(prompt="x", temperature=2, max_tokens=24, ignore_eos=True, seed=seed)
        return tuple(reply["token_ids"])

    seeds = [2**53, 2**53 + 1, 2**63 - 1, -(2**63), -2, 0, None, None, -1, -1]
    assert len({draw(seed) for seed in seeds}) == len(seeds)
    assert draw(2**53 + 1) == draw(2**53 + 1)


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 1e-9}, {"min_p": 1}])
def test_the_narrowest_sampling_is_greedy(server, narrow):
    fields = {"prompt": "x", "max_tokens": 16, "ignore_eos": True, "seed": 1}
    greedy = server.answer(**fields)
    assert server.answer(temperature=2, **narrow, **fields) == greedy
    assert server.answer(temperature=2, **fields) != greedy


@pytest.mark.parametrize("penalty", ["frequency_penalty", "presence_penalty"])
def test_penalties_reach_the_sampler(server, penalty):
    fields = {"prompt": "x", "max_tokens": 100, "ignore_eos": True}
    praised, punished = (server.answer(**fields, **{penalty: p})["token_ids"] for p in (-2, 2))
    assert len(set(praised)) < len(set(punished))


def test_forms_of_one_prompt_agree(server):
    answers = [server.answer(prompt=p) for p in ("abx", ["abx"], [AB, 120], [[AB, 120.0]])]
    assert answers[0]["prompt_token_ids"] == [AB, 120]
    assert answers == [answers[0]] * 4


def test_nulls_and_unknown_fields_change_nothing(server):
    names = """model max_completion_tokens top_p top_k min_p seed n stop stop_token_ids ignore_eos
        logprobs top_logprobs echo stream stream_options frequency_penalty presence_penalty user
        cache_salt tools tool_choice response_format suffix add_generation_prompt min_tokens
        chat_template_kwargs best_of allowed_token_ids bad_words prompt_logprobs request_id priority
        truncate_prompt_tokens skip_special_tokens include_stop_str_in_output add_special_tokens
        return_token_ids continue_final_message structured_outputs chat_template""".split()  # noqa: SIM905 - shorter than a list
    neutral = {"n": 1, "min_tokens": 0, "response_format": {"type": "text"}, "tools": [], "foo": 1}
    inner_nulls = {
        "response_format": {"type": "text", "json_schema": None},
        "structured_outputs": {"json": None, "regex": None},
    }
    for extra in (dict.fromkeys(names), neutral, inner_nulls):
        assert server.complete(prompt="x", **forced(AB), **extra)["choices"][0]["text"] == "ab"
        message = server.chat(messages=HELLO, **forced(AB), **extra)["choices"][0]["message"]
        assert message["content"] == "ab"

    for name in forced(AB):
        server.complete(prompt="x", **{name: None})
        server.chat(messages=HELLO, max_completion_tokens=1, **{name: None})

    history = [*HELLO, message | {"foo": 1}, *HELLO]
    reply = server.chat(messages=history, max_tokens=1, return_token_ids=True)
    text = server.call("/detokenize", tokens=reply["prompt_token_ids"])["prompt"]
    assert "<|im_start|>assistant\nab<|im_end|>" in text
    reply = server.complete(prompt="x", max_tokens=None, ignore_eos=True)
    assert reply["usage"]["completion_tokens"] == 16


def test_a_request_id_names_the_reply(server):
    for path, prefix in ((COMPLETIONS, "cmpl"), (CHAT, "chatcmpl")):
        body = {"prompt": "x", "messages": HELLO, "max_tokens": 1, "model": "org/alias"}
        response = server.post(path, body, {"X-Request-Id": 'a"b'})
        assert (response.json["id"], response.json["model"]) == (f'{prefix}-a"b', "tiny")
        assert response.headers["X-Request-Id"] == 'a"b'
        assert server.post(path, body).json["id"] != server.post(path, body).json["id"]
        body |= {"request_id": "c", "user": "u", "priority": 3}
        assert server.post(path, body).json["id"] == f"{prefix}-c"
        assert server.post(path, body, {"X-Request-Id": "d"}).json["id"] == f"{prefix}-d"


def test_the_openai_sdk(server):
    client = openai_client(server)
    assert [model.id for model in client.models.list()] == ["tiny", "org/alias"]
    assert client.models.retrieve("org/alias").id == "org/alias"

    fields = {"model": "tiny", "extra_body": forced(AB, CD, IM_END)}
    assert client.completions.create(prompt="x", **fields).choices[0].text == "abcd"
    fields["extra_body"] = forced(AB, CD, END_OF_TEXT)
    reply = client.chat.completions.create(messages=HELLO, **fields)
    assert (reply.choices[0].message.content, reply.usage.completion_tokens) == ("abcd", 3)
    chunks = client.chat.completions.create(messages=HELLO, stream=True, **fields)
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["", "ab", "cd", ""]
    with client.chat.completions.stream(messages=HELLO, **fields) as stream:
        assert stream.get_final_completion().choices[0].message.content == "abcd"

    with pytest.raises(openai.NotFoundError):
        client.completions.create(model="other", prompt="x")
    with pytest.raises(openai.BadRequestError) as caught:
        client.completions.create(model="tiny", prompt="x", temperature=3)
    assert caught.value.param == "temperature"


def test_replies_fit_openai_schemas(server):
    def check(name, value):
        openai_validator(name).validate(value)

    check("ListModelsResponse", server.get("/v1/models").json)
    check("Model", server.get("/v1/models/tiny").json)
    for logprobs in ({}, {"logprobs": 2}):
        check("CreateCompletionResponse", server.complete(prompt="x", **logprobs))
        several = {"prompt": ["x", "yz"], "n": 2, "prompt_logprobs": 1, "return_token_ids": True}
        check("CreateCompletionResponse", server.complete(**several, **logprobs))
    for logprobs in ({}, {"logprobs": True, "top_logprobs": 2}):
        fields = {"messages": HELLO, "max_tokens": 4, "n": 2, **logprobs}
        check("CreateChatCompletionResponse", server.chat(**fields))
        for event in server.stream(CHAT, **fields, **USAGE):
            check("CreateChatCompletionStreamResponse", event)
    with pytest.raises(jsonschema.ValidationError):
        check("CreateChatCompletionResponse", server.complete(prompt="x"))
