"""vLLM's own load generator, whose counts must be the server's."""

import json
import os
import subprocess

import pytest
from harness import SMOLLM2_135M

VLLM = os.environ.get("BATON_TEST_VLLM")
REQUESTS, TOKENS = 8, 16
COUNTERS = ["vllm:prompt_tokens_total", "vllm:generation_tokens_total"]


@pytest.mark.skipif(not VLLM, reason="set BATON_TEST_VLLM to vLLM's program")
@pytest.mark.parametrize(
    "backend, route", [("vllm", "/v1/completions"), ("openai-chat", "/v1/chat/completions")]
)
def test_bench_serve(server, model_folder, tmp_path, backend, route):
    flags = f"""--base-url {server.url} --backend {backend} --endpoint {route}
        --model {SMOLLM2_135M} --dataset-name random --random-input-len 64
        --random-output-len {TOKENS} --num-prompts {REQUESTS} --max-concurrency 4 --ignore-eos
        --temperature 0 --save-result --save-detailed --result-filename result.json"""
    before = [server.metric(name) for name in COUNTERS]
    subprocess.run(
        [VLLM, "bench", "serve", "--tokenizer", model_folder, *flags.split()],
        cwd=tmp_path,
        env=os.environ | {"OPENAI_API_KEY": server.key},
        check=True,
        timeout=900,
    )
    counted = [server.metric(name) - was for name, was in zip(COUNTERS, before, strict=True)]

    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["completed"], result["failed"]) == (REQUESTS, 0), result["errors"]
    assert result["output_lens"] == [TOKENS] * REQUESTS
    assert [result["total_input_tokens"], result["total_output_tokens"]] == counted
    # It takes every chunk for a token, and a chat's opener comes with the first.
    gap_count = TOKENS - 1 + (backend == "openai-chat")
    assert [len(gaps) for gaps in result["itls"]] == [gap_count] * REQUESTS
