"""lm_eval's `local-completions`, with the server's tokenizer and GSM8K from local files."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import SMOLLM2_135M, publishers_files

PROBLEM_COUNT = 100


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The folder in which the tasks look for their files."""
    folder = tmp_path_factory.mktemp("data")
    for name in ("train.jsonl", "test.jsonl"):
        shutil.copyfile(publishers_files("gsm8k", name), folder / name)
    problems = read_lines(folder / "test.jsonl")[:PROBLEM_COUNT]
    steps = [re.sub("<<.*?>>", "", problem["answer"].splitlines()[0]) for problem in problems]
    with open(folder / "first_step.jsonl", "w") as file:
        for i, problem in enumerate(problems):
            pair = [steps[i - 1], steps[i]] if i % 2 else [steps[i], steps[i - 1]]
            print(json.dumps(problem | {"steps": pair, "own": i % 2}), file=file)
    return folder


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def evaluate(data, url, key, task, count):
    """The samples that lm_eval logs, in the order of the problems."""
    output = Path(tempfile.mkdtemp(dir=data))
    model = f"model={SMOLLM2_135M},base_url={url}/v1/completions,auth_token={key}"
    model += ",max_length=1024,max_retries=1,timeout=1800"
    command = [sys.executable, "-m", "lm_eval", "--model", "local-completions"]
    command += ["--model_args", model, "--batch_size", "8", "--limit", str(count)]
    command += ["--include_path", Path(__file__).parent / "tasks", "--tasks", task]
    command += ["--log_samples", "--output_path", output]
    env = os.environ | {"OPENAI_API_KEY": key, "HF_HOME": str(data / "cache")}
    subprocess.run(command, cwd=data, env=env, check=True, timeout=3600)
    (path,) = output.glob("*/samples_*.jsonl")
    samples = sorted(read_lines(path), key=lambda sample: sample["doc_id"])
    assert len(samples) == count
    return samples


def likelihoods(samples):
    """By context and continuation."""
    return {
        (asked["arg_0"], asked["arg_1"]): float(likelihood)
        for sample in samples
        for asked, (likelihood, _) in zip(
            sample["arguments"].values(), sample["filtered_resps"], strict=True
        )
    }


def count_tokens(server, text):
    return server.call("/tokenize", prompt=text)["count"]


@pytest.fixture(scope="module")
def first_steps(data, server):
    return evaluate(data, server.url, server.key, "first_step", PROBLEM_COUNT)


def test_log_likelihoods_tell_a_problem_s_own_solution(first_steps):
    # Misplaced log-probabilities raise no error, but score by chance: 0.5, give or take 0.05.
    accuracy = statistics.mean(sample["acc_norm"] for sample in first_steps)
    print(f"first_step: acc_norm {accuracy}")
    assert accuracy > 0.8


def test_gsm8k(data, server):
    samples = evaluate(data, server.url, server.key, "gsm8k_local", 4)
    # This model seldom gets the number right, so the test is of the texts.
    for sample in samples:
        asked = sample["arguments"]["gen_args_0"]
        alone = server.complete(
            prompt=asked["arg_0"], stop=asked["arg_1"]["until"], temperature=0, max_tokens=160
        )
        assert sample["resps"] == [[alone["choices"][0]["text"]]]
    assert any(sample["filtered_resps"] != ["[invalid]"] for sample in samples)


@pytest.mark.skipif(
    not os.environ.get("BATON_TEST_VLLM_URL"),
    reason=f"set BATON_TEST_VLLM_URL to a vLLM that serves {SMOLLM2_135M}",
)
def test_log_likelihoods_agree_with_vllm_s(data, server, first_steps):
    url = os.environ["BATON_TEST_VLLM_URL"].rstrip("/").removesuffix("/v1")
    theirs = likelihoods(evaluate(data, url, "none", "first_step", PROBLEM_COUNT))
    ours = likelihoods(first_steps)
    assert ours.keys() == theirs.keys() and len(ours) == 2 * PROBLEM_COUNT
    gaps = [
        abs(ours[context, step] - theirs[context, step])
        / (count_tokens(server, context + step) - count_tokens(server, context))
        for context, step in ours
    ]
    print(f"From vLLM, a token: median {statistics.median(gaps):.4f}, largest {max(gaps):.4f}")
    assert statistics.median(gaps) <= 0.05
    assert all(gap <= 0.25 for gap in gaps)  # The median would miss one wrong prompt in a batch.
