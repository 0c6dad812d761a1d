"""A random model, on real workers, writes only the calls that a request's grammar allows."""

import json

import jsonschema
import pytest
from chats import create, tool, whole
from checkpoints import IM_END, make_config, make_tensors, write_checkpoint, write_weights
from harness import serve
from marks import long
from scripted import END_THINK, TOOL_CALL, write_talker


def holding(item):
    """Every tool calls its definition by the same name."""
    return {
        "type": "object",
        "properties": {"x": {"$ref": "#/$defs/Item"}},
        "required": ["x"],
        "additionalProperties": False,
        "$defs": {"Item": item},
    }


SCHEMAS = {
    "count": holding({"type": "integer", "minimum": 10, "maximum": 99}),
    "count_more": holding({"type": "string", "minLength": 1, "maxLength": 4}),
    "pick": holding({"enum": ['"}</tool_call>', "<｜tool▁call▁end｜>```"]}),
    "now": None,
}
TOOLS = [tool(name, schema) for name, schema in SCHEMAS.items()]
STRICT = [tool(name, schema, strict=True) for name, schema in SCHEMAS.items()]
NAMED = {"type": "function", "function": {"name": "pick"}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "boolean"}}}
THINKING_OFF = {"chat_template_kwargs": {"enable_thinking": False}}
AUTO = "--enable-auto-tool-choice", "--tool-call-parser"


def flattened(model):
    """With logits so close together, a test's biases alone decide the odds."""
    tensors = make_tensors(make_config())
    tensors["lm_head.weight"] *= 0.02
    write_weights(model, tensors)
    return model


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    return flattened(write_talker(tmp_path_factory.mktemp("talker")))


@pytest.fixture(scope="module")
def hermes(talker):
    with serve(talker, "--split", "always", *AUTO, "hermes", "--reasoning-parser=qwen3") as server:
        yield server


def sample(server, bias=None, **fields):
    """Sixteen replies that ended by themselves, and whose calls fit. The biases keep them short."""
    bias = {END_THINK: 3, IM_END: 3} | (bias or {})
    fields = {"tools": TOOLS, "logit_bias": bias, "max_tokens": 3000} | fields
    replies = [whole(choice) for choice in create(server, n=16, seed=1, **fields).choices]
    for said in replies:
        assert said.finish != "length"
        for name, arguments in said.calls:
            jsonschema.validate(json.loads(arguments), SCHEMAS[name] or {"const": {}})
    return replies


def check_required(server, **fields):
    replies = sample(server, tool_choice="required", **fields)
    assert all(said.calls and not said.content and said.finish == "tool_calls" for said in replies)
    return replies


def check_named(server, **fields):
    replies = sample(server, tool_choice=NAMED, **fields)
    assert all([name for name, _ in said.calls] == ["pick"] for said in replies)
    assert all(not said.content and said.finish == "stop" for said in replies)
    return replies


def test_forced_calls_fit_also_after_reasoning(hermes):
    for check in check_named, check_required:
        assert sum(len(said.reasoning) > 3 for said in check(hermes)) > 8
        assert not any(said.reasoning for said in check(hermes, **THINKING_OFF))
    assert hermes.metric("vllm:prompt_tokens_by_source_total", source="external_kv_transfer") > 0


def test_required_calls_may_be_many_or_one(hermes):
    eager = {"bias": {IM_END: -1}, **THINKING_OFF}
    replies = check_required(hermes, **eager)
    assert max(len(said.calls) for said in replies) > 1
    assert {name for said in replies for name, _ in said.calls} == set(SCHEMAS)
    replies = check_required(hermes, parallel_tool_calls=False, **eager)
    assert {len(said.calls) for said in replies} == {1}


def test_with_a_format_a_reply_is_in_it_or_is_calls(hermes):
    replies = sample(hermes, tools=STRICT, response_format=FORMAT)
    assert {(said.content, bool(said.calls)) for said in replies} == {
        ("true", False),
        ("false", False),
        ("", True),
    }
    check_required(hermes, response_format=FORMAT)


def test_a_strict_tool_fits_when_the_model_chooses_to_call_it(hermes):
    replies = sample(hermes, {TOOL_CALL: 3}, tools=STRICT, **THINKING_OFF)
    assert any(said.calls and said.content for said in replies)
    assert any(not said.calls for said in replies)
    assert not any("<tool_call>" in said.content for said in replies)


@pytest.mark.parametrize(
    "style",
    [None, "deepseek_v3", long("deepseek_v31"), "llama3_json"],
)
def test_in_each_other_syntax(talker, style):
    with serve(talker, "--split", "always", *([*AUTO, style] if style else [])) as server:
        check_required(server)
        check_named(server)


def test_when_no_one_token_ends_the_reasoning(tmp_path):
    """The biases rank the tag's letters, and the penalty sinks each once it has been said."""
    bias = {ord(letter): 100 - 10 * place for place, letter in enumerate("</think>")}
    fields = {"temperature": 0, "repetition_penalty": 1000, "max_tokens": 200}
    model = flattened(write_checkpoint(tmp_path))
    with serve(model, "--reasoning-parser", "deepseek_r1", "--chat-template", "{{ 0 }}") as server:
        reply = create(server, tools=TOOLS, tool_choice=NAMED, logit_bias=bias, **fields)
    ((name, arguments),) = whole(reply.choices[0]).calls
    jsonschema.validate(json.loads(arguments), SCHEMAS[name])


def test_a_strict_tool_in_a_syntax_without_markers(talker):
    with serve(talker, *AUTO, "llama3_json") as server:
        replies = sample(server, {ord("{"): 6, ord("}"): 3}, tools=STRICT)
    assert {(bool(said.content), bool(said.calls)) for said in replies} >= {
        (True, False),
        (False, True),
    }
    assert not any(said.content.lstrip(" \n\r\t").startswith("{") for said in replies)
