"""Log-probabilities from the real server, against those of transformers in float32.

With -s, each comparison prints the figures from which docs/models.md takes its table.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from harness import SMOLLM2_135M, SMOLLM2_360M, pull, serve
from reference.cases import CASES, EXPECTED, PASSAGE, fingerprint, passage_prompts

REFERENCE = json.loads(EXPECTED.read_text())
MEDIAN, WORST, WORST_ON_REAL_WEIGHTS = 0.08, 0.6, 1.2
STALE = "the checkpoint or its prompts changed: run tests/reference/generate.py again"


def score_errors(server, prompt, expected):
    reply = server.complete(prompt=prompt, echo=True, logprobs=0, max_tokens=0)
    scores = reply["choices"][0]["logprobs"]["token_logprobs"]
    assert len(scores) == len(prompt)
    return np.array(scores[1:][:: -expected["stride"]], float) - expected["scores"]


def step_errors(server, prompt, expected):
    """Follows the reference's greedy steps until a near tie takes the two apart."""
    choice = server.answer(
        prompt=prompt,
        max_tokens=len(expected["steps"]),
        logprobs=20,
        ignore_eos=True,
        cache_salt="not the pages that scoring leaves behind",
        return_tokens_as_token_ids=True,
    )
    tops, errors = choice["logprobs"]["top_logprobs"], []
    for token, top, wanted in zip(choice["token_ids"], tops, expected["steps"], strict=True):
        errors += [top.get(f"token_id:{id}", -np.inf) - value for id, value in wanted.items()]
        if str(token) != next(iter(wanted)):
            break
    return np.array(errors, float)


def measure(server, prompts, expected):
    """Absolute errors of the prompts' own tokens, and of what follows a hand-off."""
    pairs = list(zip(prompts, expected["prompts"], strict=True))

    def over_prompts(errors):
        return np.abs(np.concatenate([errors(server, *pair) for pair in pairs]))

    # Scoring is decoded's work and the hand-off prefilld's, so the two can run side by side.
    with ThreadPoolExecutor() as pool:
        scores, steps = pool.map(over_prompts, [score_errors, step_errors])
    assert server.metric("baton_kv_transfer_bytes_total") > 0
    return scores, steps


def measure_case(folder, name):
    with serve(folder, "--split", "always") as server:
        server.wait_ready(pairs=1)
        return measure(server, CASES[name].prompts(), REFERENCE[name])


def agrees(errors, worst=WORST):
    return bool(np.median(errors) < MEDIAN and np.max(errors) <= worst)


def check(name, scores, steps, worst=WORST):
    cells = [f"{len(e)} | {np.median(e):.4f} | {np.max(e):.3f}" for e in (scores, steps)]
    print(f"\n| {name} | {' | '.join(cells)} |")
    assert agrees(scores, worst) and agrees(steps, worst)


@pytest.mark.parametrize("name", CASES)
def test_random_checkpoint(tmp_path, name):
    folder = CASES[name].write(tmp_path)
    assert fingerprint(CASES[name].prompts(), folder) == REFERENCE[name]["fingerprint"], STALE
    check(name, *measure_case(folder, name))


@pytest.mark.parametrize("name", [SMOLLM2_135M, pytest.param(SMOLLM2_360M, marks=pytest.mark.long)])
def test_real_model(name):
    with serve(name, "--split", "always") as server:
        server.wait_ready(pairs=1)
        prompts = passage_prompts(server.call("/tokenize", prompt=PASSAGE.read_text())["tokens"])
        assert fingerprint(prompts, pull(name)) == REFERENCE[name]["fingerprint"], STALE
        check(name, *measure(server, prompts, REFERENCE[name]), WORST_ON_REAL_WEIGHTS)


def fill(tensor, value):
    return lambda case: replace(case, edit=lambda tensors: tensors[tensor].fill(value))


def set_rope(**settings):
    def plant(case):
        scaling = case.options["rope_scaling"] | settings
        return replace(case, options=case.options | {"rope_scaling": scaling})

    return plant


FAULTS = {
    "a dropped key bias": ("qwen2", fill("model.layers.1.self_attn.k_proj.bias", 0)),
    "a dropped MLP bias": ("llama-biases", fill("model.layers.1.mlp.up_proj.bias", 0)),
    "a flat query norm": ("qwen3", fill("model.layers.1.self_attn.q_norm.weight", 1.6)),
    "theta off by 2%": ("llama", lambda case: replace(case, options={"rope_theta": 10200})),
    "llama3 without its blend": ("llama3-scaling", set_rope(high_freq_factor=1.0)),
    "YaRN without its scale": ("yarn-scaling", set_rope(attention_factor=1.0)),
    "YaRN truncated": ("yarn-tuned", set_rope(truncate=True)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_planted_fault_fails_the_comparison(tmp_path, fault):
    name, plant = FAULTS[fault]
    errors = measure_case(plant(CASES[name]).write(tmp_path), name)
    with pytest.raises(AssertionError):
        check(fault, *errors)


def test_one_nan_fails_the_comparison():
    assert agrees(np.zeros(100))
    assert not agrees(np.append(np.zeros(99), np.nan))
