"""LangChain's ChatOpenAI, with nothing changed but the address."""

from typing import Literal

import pytest
from harness import SMOLLM2_135M
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

ASK = "What is the weather in Paris for the next 3 days?"


class Place(BaseModel):
    city: str = Field(max_length=20)
    country: Literal["France", "Peru", "Japan"]


class Forecast(BaseModel):
    """Gets the weather."""

    place: Place
    days: int = Field(ge=1, le=7)


@pytest.fixture
def chat(server):
    def make(max_tokens=200):
        return ChatOpenAI(
            model=SMOLLM2_135M,
            base_url=f"{server.url}/v1",
            api_key=server.key,
            temperature=0,
            max_tokens=max_tokens,
            max_retries=0,
            stream_usage=True,
        )

    return make


def check_same(message, reply):
    choice = reply["choices"][0]
    assert message.content == choice["message"]["content"]
    assert message.response_metadata["finish_reason"] == choice["finish_reason"]
    assert message.usage_metadata["input_tokens"] == reply["usage"]["prompt_tokens"]
    assert message.usage_metadata["output_tokens"] == reply["usage"]["completion_tokens"]


def test_invoke(chat, question):
    messages, reply = question
    check_same(chat(24).invoke(messages), reply)


def test_stream(chat, question):
    messages, reply = question
    first, *rest = chat(24).stream(messages)
    assert sum(bool(chunk.content) for chunk in rest) > 3
    check_same(sum(rest, first), reply)


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_with_structured_output(chat, method):
    assert isinstance(chat().with_structured_output(Forecast, method=method).invoke(ASK), Forecast)


def test_a_required_tool_is_called_and_answered(chat):
    bound = chat().bind_tools([Forecast], tool_choice="required", parallel_tool_calls=False)
    whole = bound.invoke(ASK)
    first, *rest = bound.stream(ASK)
    for message in whole, sum(rest, first):
        (call,) = message.tool_calls
        assert call["name"] == "Forecast" and call["id"] and not message.invalid_tool_calls
        assert Forecast(**call["args"]) == Forecast(**whole.tool_calls[0]["args"])
        assert message.response_metadata["finish_reason"] == "tool_calls"

    result = ToolMessage("Sunny.", tool_call_id=whole.tool_calls[0]["id"])
    assert chat(8).invoke([HumanMessage(ASK), whole, result]).content
