"""The publishers' own clients, aimed at one of our servers, and their APIs' named events."""

import json

import anthropic
import openai
from harness import DEADLINE_S

RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
COUNT_TOKENS = "/v1/messages/count_tokens"
PARSERS = ["--reasoning-parser=qwen3", "--tool-call-parser=hermes", "--enable-auto-tool-choice"]


def openai_client(server, key="none"):
    return openai.OpenAI(
        base_url=server.url + "/v1", api_key=key, max_retries=0, timeout=DEADLINE_S
    )


def anthropic_client(server, key="none"):
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0, timeout=DEADLINE_S)


def named_events(response):
    """Of a whole stream, having checked that each is named after its type."""
    assert response.status == 200, response.body
    *texts, rest = response.body.decode().split("\n\n")
    assert rest == ""
    events = []
    for text in texts:
        name, data = text.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


def without(value, *keys):
    """A copy with no such keys at any depth, nor any that is null."""
    if isinstance(value, dict):
        return {k: without(v, *keys) for k, v in value.items() if k not in keys and v is not None}
    return [without(item, *keys) for item in value] if isinstance(value, list) else value


def anthropic_refusal(response, status=400):
    """The error object of a response, having checked its shape."""
    assert response.status == status, response.body
    assert set(response.json) == {"type", "error"}
    assert response.json["type"] == "error"
    assert set(response.json["error"]) == {"type", "message"}
    return response.json["error"]


def hermes_call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'
