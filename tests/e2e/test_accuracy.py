"""Log-probabilities from the real server, against those of transformers in float32.

With -s, each comparison prints the figures from which docs/models.md takes its table.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from emulated import gpu_server
from harness import SMOLLM2_135M, SMOLLM2_360M, pull, serve
from marks import long, some_quick
from reference.cases import (
    CASES,
    EXPECTED,
    MISREADINGS,
    PASSAGE,
    PERCENTILES,
    PLAIN_CASES,
    fingerprint,
    passage_prompts,
)
from reference.faults import FAULTS

REFERENCE = json.loads(EXPECTED.read_text())

# Bounds on the median error and on the worst.
BOUNDS = 0.08, 0.6
ON_REAL_WEIGHTS = 0.08, 1.2
WITH_FP8_KV = 0.15, 1.2

# In a step of more than a few rows, a card that can multiply in FP8 rounds the inputs to that.
FEW_ROWS, MANY_ROWS = 32, 160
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
    pairs = list(zip(prompts, expected["prompts"], strict=False))

    def over_prompts(errors):
        return np.abs(np.concatenate([errors(server, *pair) for pair in pairs]))

    # Scoring is decoded's work and the hand-off prefilld's, so the two can run side by side.
    with ThreadPoolExecutor() as pool:
        scores, steps = pool.map(over_prompts, [score_errors, step_errors])
    assert server.metric("baton_kv_transfer_bytes_total") > 0
    return scores, steps


def prompts_of(name):
    return CASES[name].prompts(REFERENCE[name])


def write_case(folder, name):
    CASES[name].write(folder)
    assert fingerprint(prompts_of(name), folder) == REFERENCE[name]["fingerprint"], STALE
    return folder


def measure_case(folder, case, prompts, expected):
    with serve(folder, "--split", "always", *case.flags()) as server:
        server.wait_ready(pairs=1)
        return measure(server, prompts, expected)


def agrees(errors, bounds=BOUNDS):
    return bool(np.median(errors) < bounds[0] and np.max(errors) <= bounds[1])


def compare(name, errors, bounds=BOUNDS):
    cells = [f"{len(e)} | {np.median(e):.4f} | {np.max(e):.3f}" for e in errors]
    print(f"\n| {name} | {' | '.join(cells)} |")
    return all(agrees(each, bounds) for each in errors)


def bounds_of(name):
    return WITH_FP8_KV if CASES[name].fp8_kv else BOUNDS


@pytest.mark.parametrize("name", CASES)
def test_random_checkpoint(tmp_path, name):
    errors = measure_case(
        write_case(tmp_path, name), CASES[name], prompts_of(name), REFERENCE[name]
    )
    assert compare(name, errors, bounds_of(name))


def measure_on_gpus(folder, name, cards, rows, prompts):
    flags = ["--split", "always", "--max-model-len", MANY_ROWS, "--max-num-batched-tokens", rows]
    with gpu_server(write_case(folder, name), *flags, *CASES[name].flags(), cards=cards) as server:
        server.wait_ready(pairs=1)
        return measure(server, prompts, REFERENCE[name])


@pytest.mark.parametrize(("name", "cards"), [("awq-moe", "T4,T4"), ("fp8-blocks-v2", "H100,L4")])
def test_short_prompts_on_gpus(tmp_path, name, cards):
    errors = measure_on_gpus(tmp_path, name, cards, FEW_ROWS, prompts_of(name)[:2])
    assert compare(f"{name} on {cards}", errors)


@pytest.mark.long
@pytest.mark.parametrize("card", ["T4", "H100"])
@pytest.mark.parametrize("name", [name for name in CASES if name not in PLAIN_CASES])
def test_random_checkpoint_on_gpus(tmp_path, name, card):
    rows = FEW_ROWS if card != "T4" and CASES[name].has_fp8_weights else MANY_ROWS
    errors = measure_on_gpus(tmp_path, name, f"{card},{card}", rows, prompts_of(name))
    assert compare(f"{name} on {card}", errors, bounds_of(name))


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "card"),
    [(name, "H100") for name in CASES if CASES[name].has_fp8_weights]
    + [("fp8-static", "L4"), ("fp8-dynamic", "L4")],
)
def test_fp8_inputs_cost_what_they_cost_transformers(tmp_path, name, card):
    """This much noise changes some tokens' experts, so percentiles stand in for the worst."""
    scores, steps = measure_on_gpus(tmp_path, name, f"{card},{card}", MANY_ROWS, prompts_of(name))
    found, theirs = np.percentile(scores, PERCENTILES), REFERENCE[name]["with FP8 inputs"]
    print(f"\n| {name} on {card}, FP8 inputs | {found.round(2)} | {theirs} |")
    assert np.all(np.abs(found / theirs - 1) < 0.4)
    assert np.median(steps) < 1.4 * theirs[0]


@pytest.mark.parametrize(
    ("name", "count"), [(SMOLLM2_135M, 3), long(SMOLLM2_135M, 4), long(SMOLLM2_360M, 4)]
)
def test_real_model(name, count):
    """The fourth prompt takes most of the time."""
    with serve(name, "--split", "always") as server:
        server.wait_ready(pairs=1)
        prompts = passage_prompts(server.call("/tokenize", prompt=PASSAGE.read_text())["tokens"])
        assert fingerprint(prompts, pull(name)) == REFERENCE[name]["fingerprint"], STALE
        errors = measure(server, prompts[:count], REFERENCE[name])
        assert compare(f"{name}, {count} prompts", errors, ON_REAL_WEIGHTS)


# One of each kind: in a dense model, in RoPE, in routing, in a format of weights and in the pool.
QUICK_FAULTS = ["a dropped key bias", "theta off by 2%", "the routing bias in bf16"]
QUICK_FAULTS += ["zeros in plain order", "KV not rounded to FP8"]


@pytest.mark.parametrize("fault", some_quick(FAULTS, QUICK_FAULTS))
def test_planted_fault_fails_the_comparison(tmp_path, fault):
    name, faulty = FAULTS[fault]
    errors = measure_case(faulty.write(tmp_path), faulty, prompts_of(name), REFERENCE[name])
    assert not compare(fault, errors, bounds_of(name))


@pytest.mark.parametrize("fault", MISREADINGS)
def test_a_faulty_reference_fails_the_comparison(tmp_path, fault):
    name = MISREADINGS[fault].case
    assert REFERENCE[fault]["fingerprint"] == REFERENCE[name]["fingerprint"], STALE
    errors = measure_case(
        write_case(tmp_path, name), CASES[name], prompts_of(name), REFERENCE[fault]
    )
    assert not compare(fault, errors)


def test_the_r1_case_has_the_traps_of_the_published_files(tmp_path):
    folder = write_case(tmp_path, "fp8-blocks-r1")
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    files, weight = index["weight_map"], "model.layers.1.self_attn.kv_a_proj_with_mqa.weight"
    assert files[weight] != files[f"{weight}_scale_inv"]
    assert "model.layers.2.eh_proj.weight" in files
    assert index["metadata"]["total_size"] > sum(path.stat().st_size for path in folder.iterdir())


def test_one_nan_fails_the_comparison():
    assert agrees(np.zeros(100))
    assert not agrees(np.append(np.zeros(99), np.nan))
