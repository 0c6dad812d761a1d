import os

import pytest
from harness import SMOLLM2_135M, Cluster, pull

KEY = "key-of-the-clients"

# No client may report its use, or look anything up elsewhere. Some read these when imported.
os.environ |= {
    "DO_NOT_TRACK": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # Or it reads the nearest .env.
    "VLLM_NO_USAGE_STATS": "1",
}


@pytest.fixture(scope="session")
def model_folder():
    """The model is all that may be downloaded."""
    folder = pull(SMOLLM2_135M)
    os.environ["HF_HUB_OFFLINE"] = "1"
    return folder


@pytest.fixture(scope="session")
def server(model_folder):
    """A split server that wants `server.key`, and whose context is 1,024 tokens."""
    flags = ["--split", "always", "--max-model-len", 1024, "--api-key", KEY]
    with Cluster(SMOLLM2_135M) as server:
        server.key = KEY
        server.headers["Authorization"] = f"Bearer {KEY}"
        server.start("baton", "serve", SMOLLM2_135M, "--port", server.port, *flags)
        server.wait_ready(pairs=1)
        yield server
        server.wait_clean()


@pytest.fixture
def question(server):
    """Messages, and the whole reply that a plain greedy request for 24 tokens gets."""
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    reply = server.chat(messages=messages, temperature=0, max_tokens=24)
    assert "Paris" in reply["choices"][0]["message"]["content"]
    assert server.metric("vllm:prompt_tokens_by_source_total", source="external_kv_transfer")
    return messages, reply
