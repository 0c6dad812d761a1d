"""Tool calls as the client sees them. A stand-in worker plays the model."""

import json
from contextlib import ExitStack

import pytest
from api import CHAT, HELLO, refusal
from chats import Said, ask, create, openai_validator, sdk, tool
from harness import publishers_files
from marks import long
from published import write_published
from scripted import scripted

TOOLS = [tool("f", {"type": "object"}), tool("g", {"type": "object"})]
TWO = [("f", '{"n":12}'), ("g", r'{"s":"a\"}"}')]
NAMED = {"type": "function", "function": {"name": "g"}}
BEGIN, CALL, SEP = "<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>"
CALL_END, END = "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"

# What comes first, each call, what comes between them, and what comes last.
STYLES = {
    "hermes": ("", '<tool_call>\n{"name": "%s", "arguments": %s}\n</tool_call>', "\n", ""),
    "deepseek_v3": (BEGIN, f"{CALL}function{SEP}%s\n```json\n%s\n```{CALL_END}", "\n", END),
    "deepseek_v31": (BEGIN, f"{CALL}%s{SEP}%s{CALL_END}", "", END),
    "llama3_json": ("<|python_tag|>", '{"name": "%s", "parameters": %s}', "; ", ""),
}


def written(style, calls):
    first, each, between, last = STYLES[style]
    return first + between.join(each % call for call in calls) + last


def flags(style):
    return "--enable-auto-tool-choice", "--tool-call-parser", style, "--reasoning-parser", "qwen3"


@pytest.fixture(scope="module")
def servers(talker):
    with ExitStack() as stack:
        yield {style: stack.enter_context(scripted(talker, *flags(style))) for style in STYLES}


@pytest.fixture(scope="module")
def hermes(servers):
    return servers["hermes"]


@pytest.fixture(scope="module")
def plain(talker):
    with scripted(talker) as server:
        yield server


@pytest.mark.parametrize("style", STYLES)
def test_two_calls_split_at_every_byte(servers, style):
    server, text = servers[style], written(style, TWO)
    for script in text, text.encode():
        server.say(script)
        for stop in None, ['"}x', "12}}!", "\n```!", "; !"]:
            assert ask(server, tools=TOOLS, stop=stop) == Said(calls=TWO, finish="tool_calls")


@pytest.mark.parametrize(
    ("style", "name"),
    [
        ("hermes", "Qwen--Qwen2.5-0.5B-Instruct"),
        ("deepseek_v31", "deepseek-ai--DeepSeek-V3.1"),
        long("deepseek_v3", "deepseek-ai--DeepSeek-R1"),
        ("llama3_json", "meta-llama--Llama-3.2-Vision"),
    ],
)
def test_calls_in_the_publishers_tokens(tmp_path, style, name):
    options = *flags(style)[:3], "--chat-template", "{{ 0 }}"
    with scripted(write_published(name, tmp_path), *options) as server:
        server.say(written(style, TWO))
        assert ask(server, tools=TOOLS) == Said(calls=TWO, finish="tool_calls")


def test_arguments_are_streamed_as_they_come(hermes):
    hermes.say(written("hermes", TWO[:1]).encode())
    deltas = [chunk.choices[0].delta for chunk in create(hermes, tools=TOOLS, stream=True)]
    pieces = [delta.tool_calls[0].function.arguments for delta in deltas if delta.tool_calls]
    assert pieces == list('{"n":12}')


@pytest.mark.parametrize("style", ["hermes", "llama3_json"])
def test_a_call_is_whole_only_when_the_model_has_ended(servers, style):
    server, text = servers[style], written(style, TWO[:1])
    server.say(text)
    count, cut = len(server.encode(text)), set()
    for limit in range(1, count + 1):
        said = ask(server, tools=TOOLS, max_tokens=limit)
        assert said.finish == "length"
        assert text.startswith(said.content) and bool(said.content) != bool(said.calls)
        cut.update(said.calls)
    assert cut == {("f", '{"n":12}'[:size]) for size in range(1, 9)}
    for limit in count + 1, count + 2:
        said = ask(server, tools=TOOLS, max_tokens=limit)
        assert said == Said(calls=TWO[:1], finish="tool_calls")


def test_a_call_is_not_whole_when_a_stop_cuts_its_arguments(hermes):
    hermes.say(written("hermes", TWO))
    assert ask(hermes, tools=TOOLS, stop="12") == Said(calls=[("f", '{"n":')])
    assert ask(hermes, tools=TOOLS, stop="</tool") == Said(calls=TWO[:1], finish="tool_calls")


def test_reasoning_text_and_calls_in_one_reply(hermes):
    text = f"<think>a</think>Soon.\n{written('hermes', TWO)}\nDone."
    hermes.say(text)
    expected = Said("Soon.\nDone.", "a", TWO, "tool_calls")
    assert ask(hermes, tools=TOOLS) == expected
    assert ask(hermes, tools=TOOLS, parallel_tool_calls=False).calls == TWO[:1]
    for fields in {}, {"tools": TOOLS, "tool_choice": "none"}:
        assert ask(hermes, **fields) == Said(text.split("</think>")[1], "a")
    assert '"name": "g"' in hermes.prompt()

    asked = {"model": str(hermes.model), "messages": HELLO, "tools": TOOLS}
    with sdk(hermes).chat.completions.stream(**asked) as stream:
        calls = stream.get_final_completion().choices[0].message.tool_calls
    assert [(call.function.name, call.function.arguments) for call in calls] == TWO


def test_a_malformed_call_is_content(hermes):
    hermes.say(text := "<tool_call>\nf(n=12)\n</tool_call>")
    assert ask(hermes, tools=TOOLS) == Said(text)


def test_no_two_calls_share_an_id(hermes):
    hermes.say(written("hermes", TWO))
    choices = [choice for _ in range(2) for choice in create(hermes, tools=TOOLS, n=2).choices]
    assert len({call.id for choice in choices for call in choice.message.tool_calls}) == 8
    assert choices[0].message.content is None


def test_named_and_required_calls_need_no_flag(plain):
    plain.say(TWO[1][1])
    assert ask(plain, tools=TOOLS, tool_choice=NAMED) == Said(calls=TWO[1:])
    cut = ask(plain, tools=TOOLS, tool_choice=NAMED, max_tokens=2)
    assert cut == Said(calls=[("g", '{"')], finish="length")
    calls = ", ".join(f'{{"name": "{name}", "arguments": {given}}}' for name, given in TWO)
    plain.say(f"[{calls}]")
    assert ask(plain, tools=TOOLS, tool_choice="required") == Said(calls=TWO, finish="tool_calls")


def next_turn(server, **fields):
    """The prompt for the turn after a call, with the server's own reply as history."""
    server.say('{"s": "é"}', "ok")
    message = create(server, tools=TOOLS, tool_choice=NAMED).choices[0].message
    assert message.content is None
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "7"}
    assert ask(server, messages=[*HELLO, message.model_dump(), result], **fields) == Said("ok")
    return server.prompt()


def test_the_turn_after_a_call(plain):
    assert next_turn(plain) == (
        "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
        '<tool_call>{"name": "g", "arguments": {"s": "é"}}</tool_call><|im_end|>\n'
        "<|im_start|>tool\n7<|im_end|>\n<|im_start|>assistant\n"
    )


def llama_turn(role, text):
    return f"<|start_header_id|>{role}<|end_header_id|>\n\n{text}"


MADE = [("g", '{"s": "é"}')]
RESULT = "<｜end▁of▁sentence｜>%s<｜tool▁output▁begin｜>7<｜tool▁output▁end｜>%s"
GOLDEN = {
    "deepseek-ai--DeepSeek-R1": "<｜User｜>Hello<｜Assistant｜>"
    + written("deepseek_v3", MADE)
    + RESULT % ("<｜tool▁outputs▁begin｜>", "<｜tool▁outputs▁end｜>"),
    "deepseek-ai--DeepSeek-V3.1": "<｜User｜>Hello<｜Assistant｜></think>"
    + written("deepseek_v31", MADE)
    + RESULT % ("", ""),
    "Qwen--Qwen3": "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
    + written("hermes", MADE)
    + "<|im_end|>\n<|im_start|>user\n<tool_response>\n7\n</tool_response><|im_end|>\n"
    + "<|im_start|>assistant\n",
    "meta-llama--Llama-3.2-Instruct": "<|eot_id|>".join(
        [
            llama_turn("system", "Cutting Knowledge Date: December 2023\nToday Date: now\n\n"),
            llama_turn("user", "Hello"),
            llama_turn("assistant", '{"name": "g", "parameters": {"s": "é"}}'),
            llama_turn("ipython", '"7"'),
            llama_turn("assistant", ""),
        ]
    ),
}


@pytest.mark.parametrize("name", GOLDEN)
def test_the_turn_after_a_call_in_the_publishers_templates(talker, name):
    template = publishers_files("templates", f"{name}.jinja")
    with scripted(talker, "--chat-template", template) as server:
        assert next_turn(server, chat_template_kwargs={"date_string": "now"}) == GOLDEN[name]


def test_replies_fit_openai_schemas(hermes):
    hermes.say(f"<think>a</think>b{written('hermes', TWO)}")
    for limit in 2, 200:
        fields = {"messages": HELLO, "tools": TOOLS, "max_tokens": limit}
        openai_validator("CreateChatCompletionResponse").validate(hermes.chat(**fields))
    validator = openai_validator("CreateChatCompletionStreamResponse")
    events = list(hermes.stream(CHAT, **fields))
    assert events[-1]["choices"][0]["finish_reason"] == "tool_calls"
    for event in events:
        validator.validate(event)


def test_a_null_in_a_tool_is_absent(hermes):
    create(hermes, tools=[tool("f", description=None, strict=None)])
    shown = json.loads(hermes.prompt().split("\n")[0])
    assert shown == [{"type": "function", "function": {"name": "f"}}]


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"tool_choice": None}, "tool_choice", "--enable-auto-tool-choice and --tool-call-parser"),
        ({"tool_choice": "any"}, "tool_choice", '"required"'),
        ({"tool_choice": {"type": "function"}}, "tool_choice", '"name"'),
        ({"tool_choice": tool("h")}, "tool_choice", '"h", which is not one'),
        ({"tools": []}, "tool_choice", "no 'tools'"),
        ({"tools": {}}, "tools", "an array"),
        ({"tools": [TOOLS[0], {"name": "f"}]}, "tools", "tools[1] must be an object with"),
        ({"tools": [{"type": "web_search"}]}, "tools", 'type must be "function"'),
        ({"tools": [tool('a"b')]}, "tools", "function.name"),
        ({"tools": [tool("a" * 257)]}, "tools", "256 bytes"),
        ({"tools": [tool("f", "{}")]}, "tools", "function.parameters"),
        ({"tools": [tool("f", {"type": "string"})]}, "tools", '"f"'),
        ({"tools": [TOOLS[0], tool("g", {"$ref": "#/$defs/X"})]}, "tools", '"g"'),
        ({"tools": TOOLS * 1025}, "tools", "limit is 2048"),
        ({"parallel_tool_calls": "no"}, "parallel_tool_calls", "true or false"),
    ],
)
def test_refusals(plain, fields, param, words):
    body = {"messages": HELLO, "tools": TOOLS, "tool_choice": "required"} | fields
    error = refusal(plain.post(CHAT, body))
    assert error["param"] == param and words in error["message"]


def test_the_most_tools_can_be_required(plain):
    tools = [
        tool(f"f{i}", {"properties": {f"a{i}": {"type": "integer"}, "b": {"type": "string"}}})
        for i in range(2048)
    ]
    plain.say('[{"name": "f2047", "arguments": {}}]')
    reply = plain.chat(messages=HELLO, tools=tools, tool_choice="required")
    assert reply["choices"][0]["finish_reason"] == "tool_calls"
