"""Conversations as a client sends them, and as a template is meant to receive them."""

import copy
import json

UNICODE = "Grüße, 世界 😀\u00a0e\u0301 \"q\" 'a' \\ <b>&\x00\t\r\n"
ARGUMENTS = {"city": "Zürich", "scale": 1.0, "id": 2**53 + 1, "huge": 2**70, "tiny": 1e-7}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": f"Runs {name}. {UNICODE}", "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool(
        "weather",
        city={"type": "string", "description": " A city. ", "enum": ["Zürich", "東京"]},
        scale={"type": "number", "default": 1.0, "maximum": 2**53 + 1},
        days={"type": "array", "items": {"type": "integer"}},
        unit={"type": ["string", "integer"], "default": None},
        more={"type": "object", "additionalProperties": {"type": "boolean"}},
    ),
    tool("now"),
]


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def calls(content, *arguments):
    functions = [{"name": "weather", "arguments": json.dumps(each)} for each in arguments]
    made = [
        {"id": f"call0000{i}", "type": "function", "function": function}
        for i, function in enumerate(functions)
    ]
    return says("assistant", content, tool_calls=made)


def result(content, index=0):
    return says("tool", content, tool_call_id=f"call0000{index}")


ASK = says("user", "What is the weather?")
TURNS = {
    "one turn": [ASK],
    "many turns": [ASK, says("assistant", " Fine. \n"), says("user", ""), says("assistant", "?")],
    "unicode": [says("user", UNICODE), says("assistant", UNICODE), says("user", "\u3000a\u2003")],
    "template syntax": [says("user", "{{ 7 * 7 }} {% raw %} {# {0} %s")],
    "inline reasoning": [ASK, says("assistant", "<think>\nHm.\n</think>\n\nSun."), ASK],
    "final reasoning": [ASK, says("assistant", "Sun.", reasoning_content="\nHm.\n")],
    "two users": [ASK, says("user", "<tool_response>\n1\n</tool_response>")],
    "late system": [ASK, says("assistant", "Sun."), says("system", "/no_think"), ASK],
    "call": [ASK, calls(None, ARGUMENTS), result('{"sky": "clear"}')],
    "call with text": [ASK, calls("Looking.", {}), result(UNICODE), says("assistant", "Sun."), ASK],
    "two calls": [ASK, calls(None, ARGUMENTS, {"a": [None, {}]}), result("1"), result("2", 1)],
    "two rounds": [ASK, calls(None, {"a": UNICODE}), result("1"), calls(None, {}), result("2")],
}
OPTIONS = [
    {"add_generation_prompt": True},
    {"add_generation_prompt": False},
    {"add_generation_prompt": True, "enable_thinking": False, "thinking": True},
    {"add_generation_prompt": True, "tools_in_user_message": False, "builtin_tools": ["search"]},
]


def every_conversation():
    """Yields the name, the messages, the tools and further variables."""
    for name, turns in TURNS.items():
        for system in [], [says("system", " Be brief. ")]:
            for tools in None, TOOLS:
                for options in OPTIONS:
                    yield name, system + turns, tools, options


def for_template(messages, text_arguments=False, null_content=False):
    messages = copy.deepcopy(messages)
    for message in messages:
        if message["content"] is None and not null_content:
            message["content"] = ""
        for call in message.get("tool_calls", []):
            parsed = json.loads(call["function"]["arguments"])
            text = json.dumps(parsed, ensure_ascii=False)
            call["function"]["arguments"] = text if text_arguments else parsed
    return messages
