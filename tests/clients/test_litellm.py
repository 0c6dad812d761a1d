"""LiteLLM, through its provider for vLLM and its provider for OpenAI."""

from functools import partial

import litellm
import pytest
from harness import SMOLLM2_135M

litellm.disable_hf_tokenizer_download = True


@pytest.fixture(params=["hosted_vllm", "openai"])
def complete(request, server):
    return partial(
        litellm.completion,
        model=f"{request.param}/{SMOLLM2_135M}",
        api_base=f"{server.url}/v1",
        api_key=server.key,
        temperature=0,
        max_tokens=24,
        max_retries=0,
    )


def check_same(found, reply):
    choice = reply["choices"][0]
    assert found.choices[0].message.content == choice["message"]["content"]
    assert found.choices[0].finish_reason == choice["finish_reason"]
    assert found.usage.prompt_tokens == reply["usage"]["prompt_tokens"]
    assert found.usage.completion_tokens == reply["usage"]["completion_tokens"]


def test_chat(complete, question):
    messages, reply = question
    check_same(complete(messages=messages), reply)


def test_stream(complete, question):
    messages, reply = question
    chunks = list(complete(messages=messages, stream=True, stream_options={"include_usage": True}))
    assert len(chunks) > 3
    check_same(litellm.stream_chunk_builder(chunks), reply)


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_prompt_raises_what_fallbacks_catch(complete, stream):
    with pytest.raises(litellm.ContextWindowExceededError, match="1024"):
        complete(messages=[{"role": "user", "content": "word " * 2000}], stream=stream)


def test_a_wrong_key_is_an_authentication_error(complete):
    with pytest.raises(litellm.AuthenticationError):
        complete(messages=[{"role": "user", "content": "Hi"}], api_key="wrong")
