"""/v1/messages, through Anthropic's SDK."""

import json
from contextlib import ExitStack
from itertools import groupby
from typing import Literal

import anthropic
import pydantic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from api import ENDLESS, HELLO, RUNNING, WAITING, forced, wait_metric
from checkpoints import AB, CD, IM_END
from harness import Cluster, serve
from scripted import scripted
from sdks import (
    COUNT_TOKENS,
    MESSAGES,
    PARSERS,
    anthropic_client,
    anthropic_refusal,
    hermes_call,
    named_events,
    without,
)

EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)
ASK = {"model": "m", "messages": HELLO, "max_tokens": 500}
TOOLS = [{"name": "f", "description": "Does it.", "input_schema": {"type": "object"}}]
INPUTS = [{"n": 12}, {"s": 'é"}'}]
CALLS = "\n".join(hermes_call("f", json.dumps(each, ensure_ascii=False)) for each in INPUTS)


class Verdict(pydantic.BaseModel):
    guilty: bool
    plea: Literal["none", "self-defence"]


@pytest.fixture(scope="module")
def server(talker):
    with serve(talker, "--served-model-name=m", "--split=always", "--block-size=16") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def actor(talker):
    with scripted(talker, "--served-model-name=m", *PARSERS) as cluster:
        cluster.sdk = anthropic_client(cluster).messages
        yield cluster


def both_ways(server, extra=None, **fields):
    """A reply, having checked that the SDK makes the same of a stream."""
    fields, extra = ASK | fields, extra or {}
    for event in named_events(server.post(MESSAGES, fields | extra | {"stream": True})):
        EVENT.validate_python(event)
    whole = server.call(MESSAGES, **fields | extra)
    sdk = getattr(server, "sdk", None) or anthropic_client(server).messages
    with sdk.stream(extra_body=extra, **fields) as stream:
        gathered = stream.get_final_message().to_dict(warnings=False)
    assert without(gathered, "id", "signature") == without(whole, "id", "signature")
    return Message.model_validate(whole)


def kinds(message):
    return [block.type for block in message.content]


def text(words, **more):
    return {"type": "text", "text": words, **more}


def test_a_split_server_answers_as_it_does_a_chat(server):
    sampling = {"temperature": 0.5, "seed": 7, "top_k": 40}
    system = {"role": "system", "content": "Be brief."}
    chat = server.chat(messages=[system, *HELLO], max_tokens=20, **sampling)
    assert server.metric("baton_requests_placed_total", placement="split") > 0
    reply = both_ways(server, sampling, system="Be brief.", max_tokens=20)
    assert reply.content[0].text == chat["choices"][0]["message"]["content"] != ""

    usage, prompt = reply.usage, chat["usage"]["prompt_tokens"]
    assert usage.cache_read_input_tokens == (prompt - 1) // 16 * 16 == prompt - usage.input_tokens
    assert usage.output_tokens == chat["usage"]["completion_tokens"]
    count = anthropic_client(server).messages.count_tokens
    assert count(model="m", system="Be brief.", messages=HELLO).input_tokens == prompt
    assert count(model="m", system="Be brief.", messages=HELLO, tools=TOOLS).input_tokens > prompt


def test_stop_reasons(server):
    cut = both_ways(server, forced(AB, CD))
    assert (cut.content[0].text, cut.stop_reason, cut.stop_sequence) == ("abcd", "max_tokens", None)
    met = both_ways(server, forced(AB, CD), stop_sequences=["z", "bc"])
    assert (met.content[0].text, met.stop_reason, met.stop_sequence) == ("a", "stop_sequence", "bc")


def test_a_format_and_a_demanded_call_fit_their_schemas(server):
    sdk, fields = anthropic_client(server).messages, ASK | {"extra_body": {"seed": 1}}
    assert isinstance(sdk.parse(output_format=Verdict, **fields).parsed_output, Verdict)
    tools = [{"name": "g", "input_schema": Verdict.model_json_schema()}]
    for choice in (
        {"type": "tool", "name": "g"},
        {"type": "any", "disable_parallel_tool_use": True},
    ):
        reply = sdk.create(tools=tools, tool_choice=choice, **fields)
        (call,) = reply.content
        assert (call.name, reply.stop_reason) == ("g", "tool_use")
        Verdict.model_validate(call.input)


def test_the_events_of_plain_text(actor):
    actor.say([AB, IM_END])
    events = named_events(actor.post(MESSAGES + "?beta=true", ASK | {"stream": True}))
    assert [name for name, _ in groupby(event["type"] for event in events)] == [
        *("message_start", "content_block_start", "content_block_delta", "content_block_stop"),
        *("message_delta", "message_stop"),
    ]
    assert both_ways(actor).stop_reason == "end_turn"


def test_thinking_text_and_calls_are_blocks_that_can_be_sent_back(actor):
    actor.say("<think>hmm</think>So." + CALLS)
    reply = both_ways(actor, tools=TOOLS)
    assert kinds(reply) == ["thinking", "text", "tool_use", "tool_use"]
    thought, said, *calls = reply.content
    assert (thought.thinking, said.text, reply.stop_reason) == ("hmm", "So.", "tool_use")
    assert [call.input for call in calls] == INPUTS
    assert calls[0].id != calls[1].id

    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": content}
        for call, content in zip(calls, ["one", [text("t"), text("wo")]], strict=True)
    ]
    history = {
        "tools": TOOLS,
        "system": [
            text("x-anthropic-billing-header: cch=1fdf3;"),
            text("s", cache_control={"type": "ephemeral"}),
        ],
        "messages": [
            {"role": "user", "content": "x"},
            {"role": "user", "content": [text("y")]},
            {"role": "assistant", "content": [{"type": "redacted_thinking"}, *reply.content]},
            {"role": "user", "content": [*results, text("z")]},
        ],
    }
    actor.sdk.create(**ASK | history)
    prompt = actor.prompt()
    assert actor.sdk.count_tokens(model="m", **history).input_tokens == len(actor.encode(prompt))
    made = [{"function": {"name": "f", "arguments": json.dumps(each)}} for each in INPUTS]
    function = {"name": "f", "description": "Does it.", "parameters": {"type": "object"}}
    actor.chat(
        tools=[{"type": "function", "function": function}],
        messages=[
            {"role": "system", "content": "s"},
            {"role": "user", "content": "x\ny"},
            {"role": "assistant", "reasoning": "hmm", "content": "So.", "tool_calls": made},
            *({"role": "tool", "content": words} for words in ("one", "t\nwo")),
            {"role": "user", "content": "z"},
        ],
    )
    assert prompt == actor.prompt()


def test_an_input_is_an_object_wherever_it_is_cut(actor):
    script = "<think>a</think>\n\n" + hermes_call("f", '{"n": 1}')
    actor.say(script)
    inputs = []
    for limit in range(1, len(actor.encode(script)) + 1):
        reply = both_ways(actor, tools=TOOLS, max_tokens=limit)
        assert reply.stop_reason == "max_tokens"
        inputs += [block.input for block in reply.content if block.type == "tool_use"]
    assert {"INVALID_JSON": '{"n"'} in inputs
    assert (kinds(reply), inputs[-1]) == (["thinking", "tool_use"], {"n": 1})


def test_an_eager_tool_gets_its_input_as_the_model_writes_it(actor):
    actor.say(hermes_call("f", '{"n": 1, "m": 2}'))
    limit = len(actor.encode(hermes_call("f", '{"n": 1').removesuffix("}\n</tool_call>")))
    eager = {"tools": [TOOLS[0] | {"eager_input_streaming": True}], "max_tokens": limit}
    events = named_events(actor.post(MESSAGES, ASK | eager | {"stream": True}))
    assert "".join(e.get("delta", {}).get("partial_json", "") for e in events) == '{"n": 1'


def test_thinking_and_a_last_assistant_turn_shape_the_prompt(actor):
    actor.say("b")
    actor.sdk.create(**ASK, thinking={"type": "disabled"})
    assert actor.prompt().endswith("assistant\n<think></think>")
    actor.sdk.create(**ASK, thinking={"type": "enabled", "budget_tokens": 1024})
    assert actor.prompt().endswith("assistant\n")
    begun = [*HELLO, {"role": "assistant", "content": "Once"}]
    assert actor.sdk.create(**ASK | {"messages": begun}).content[0].text == "b"
    assert actor.prompt().endswith("assistant\nOnce")
    actor.sdk.create(**ASK | {"messages": [*HELLO, {"role": "assistant", "content": ""}]})
    assert actor.prompt().count("assistant") == 1


def test_null_and_unknown_fields_are_absent(actor):
    actor.say("ab")
    names = [*anthropic.types.message_create_params.MessageCreateParamsBase.__annotations__]
    reply = actor.call(MESSAGES, **dict.fromkeys(names) | ASK | {"foo": 1, "n": 3})
    assert reply["content"] == [text("ab")]


def test_an_error_in_mid_stream(actor):
    actor.say("ab")
    doomed, said = ASK | {"extra_body": {"ignore_eos": True}}, []
    with pytest.raises(anthropic.APIStatusError) as raised, actor.sdk.stream(**doomed) as stream:
        said.extend(stream.text_stream)
    assert ("".join(said), raised.value.body["error"]["type"]) == ("ab", "api_error")
    with pytest.raises(anthropic.InternalServerError, match="run out"):
        actor.sdk.create(**doomed)


def user_says(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"max_tokens": None}, "'max_tokens' is missing"),
        ({"messages": [], "system": "s"}, "at least one message"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content must be"),
        (user_says(text("x"), {"type": "image"}), "messages[0].content[1] has the type 'image'"),
        (
            user_says({"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image"}]}),
            "messages[0].content[0].content[0] has the type 'image'",
        ),
        (user_says({"type": "tool_use", "id": "a"}), "messages[0].content[0].name must be"),
        (user_says(text("x" * 5000)) | {"stream": True}, "maximum context length is 4096"),
        ({"system": 5}, "system must be a string or"),
        ({"stop_sequences": [""]}, "'stop_sequences' must be"),
        ({"tools": [{"type": "web_search_20250305", "name": "w"}]}, "tools[0] has the type 'web_"),
        ({"tool_choice": "auto"}, "'tool_choice' must be an object"),
        ({"mcp_servers": [{"name": "a"}]}, "'mcp_servers' is not supported"),
        (
            {"output_config": {"format": {"type": "json_schema", "schema": {"type": "colour"}}}},
            "'output_config.format' cannot be used",
        ),
    ],
)
def test_a_refusal_names_the_clients_field(server, fields, words):
    error = anthropic_refusal(server.post(MESSAGES, ASK | fields))
    assert error["type"] == "invalid_request_error"
    assert words in error["message"]


def test_every_refusal_has_anthropics_shape(long_model):
    def kind(response, status):
        return anthropic_refusal(response, status)["type"]

    with Cluster(long_model) as server, ExitStack() as streams:
        server.start_router("--served-model-name=m", "--api-key=k", "--max-num-queued-reqs=1")
        server.wait_live()
        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            anthropic_client(server, "wrong").models.list()
        for path in (MESSAGES, COUNT_TOKENS):
            assert kind(server.post(path, ASK), 401) == "authentication_error"
        server.headers["x-api-key"] = "k"
        for path in (MESSAGES, COUNT_TOKENS):
            assert kind(server.post(path, b"{"), 400) == "invalid_request_error"
            mistyped = server.post(path, ASK, {"Content-Type": "text/plain"})
            assert kind(mistyped, 400) == "invalid_request_error"
            assert kind(server.post(path, ASK | {"model": "other"}), 404) == "not_found_error"
            assert kind(server.get(path), 405) == "invalid_request_error"
        assert (
            "without /v1" in anthropic_refusal(server.post("/v1" + MESSAGES, ASK), 404)["message"]
        )
        assert kind(server.post(MESSAGES, b" " * (33 << 20)), 413) == "request_too_large"
        assert kind(server.post(MESSAGES, ASK), 503) == "overloaded_error"
        assert server.call(COUNT_TOKENS, **ASK)["input_tokens"] > 0

        server.start_decoded("--max-num-seqs", 1)
        server.wait_status("/health", server.processes[-1])
        for metric in (RUNNING, WAITING):
            streams.callback(server.stream(**ENDLESS).close)
            wait_metric(server, metric, 1)
        with pytest.raises(anthropic.RateLimitError, match="rate_limit_error") as raised:
            anthropic_client(server, "k").messages.create(**ASK)
        assert raised.value.response.headers["Retry-After"] == "1"
