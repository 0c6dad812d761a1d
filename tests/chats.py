"""Chats through the openai SDK, for the tests of reasoning and tools."""

import functools
import json
from dataclasses import dataclass, field

import jsonschema
from api import HELLO
from harness import publishers_files
from sdks import openai_client

sdk = functools.cache(openai_client)  # Making one is slow.


@dataclass
class Said:
    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # Of (name, arguments).
    finish: str = "stop"


def create(server, messages=HELLO, stream=False, **fields):
    return sdk(server).chat.completions.create(
        model=str(server.model), messages=messages, stream=stream, extra_body=fields
    )


def _reasoning(message):
    assert getattr(message, "reasoning", None) == getattr(message, "reasoning_content", None)
    return getattr(message, "reasoning", None) or ""


def whole(choice):
    message = choice.message
    calls = message.tool_calls or []
    assert len({call.id for call in calls}) == len(calls)
    pairs = [(call.function.name, call.function.arguments) for call in calls]
    return Said(message.content or "", _reasoning(message), pairs, choice.finish_reason)


def streamed(choices):
    """What the deltas add up to. Only a call's first has its id and name."""
    said, ids = Said(finish=choices[-1].finish_reason), set()
    assert not any(choice.finish_reason for choice in choices[:-1])
    for choice in choices:
        said.content += choice.delta.content or ""
        said.reasoning += _reasoning(choice.delta)
        for call in choice.delta.tool_calls or []:
            if call.index == len(said.calls):
                assert call.id and call.id not in ids and call.type == "function"
                ids.add(call.id)
                said.calls.append((call.function.name, ""))
            else:
                assert call.id is call.type is call.function.name is None
            assert call.index == len(said.calls) - 1
            said.calls[-1] = said.calls[-1][0], said.calls[-1][1] + call.function.arguments
    return said


def ask(server, **fields):
    """The reply, having checked that a stream gives the same, with one event for each token."""
    reply = create(server, **fields)
    chunks = list(create(server, stream=True, **fields))
    assert len(chunks) == 1 + reply.usage.completion_tokens
    said = whole(reply.choices[0])
    assert streamed([chunk.choices[0] for chunk in chunks]) == said
    return said


def tool(name, parameters=None, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


@functools.cache
def openai_validator(name):
    def allow_null(schema):
        """JSON Schema has no `nullable`, which is OpenAPI's."""
        return {"anyOf": [schema, {"type": "null"}]} if schema.pop("nullable", False) else schema

    text = publishers_files("openai", "schemas.json").read_text()
    document = json.loads(text, object_hook=allow_null)
    return jsonschema.Draft202012Validator(document | {"$ref": f"#/components/schemas/{name}"})
