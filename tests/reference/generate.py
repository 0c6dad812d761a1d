"""Writes expected.json: log-probabilities from transformers, in float32, for all of cases.py.

python3 -m venv build/reference
build/reference/bin/pip install -r tests/reference/requirements.txt
cd tests && ../build/reference/bin/python -m reference.generate
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from reference.cases import CASES, EXPECTED, PASSAGE, REAL_MODELS, fingerprint, passage_prompts

RANDOM_POSITIONS = 200  # Kept of each prompt, evenly spaced. For a real model all are kept.
STEPS, TOP = 4, 5


def log_probabilities(output):
    return torch.log_softmax(output.logits[0], dim=-1)


def measure(model, prompt, most_positions):
    """`scores` are of every stride-th token from the last back; `steps` go on greedily."""
    output = model(torch.tensor([prompt]), use_cache=True)
    scores = log_probabilities(output)[np.arange(len(prompt) - 1), prompt[1:]].tolist()
    stride = -(-len(scores) // most_positions)
    steps = []
    for _ in range(STEPS):
        values, ids = log_probabilities(output)[-1].topk(TOP)
        steps.append({i: round(v, 3) for i, v in zip(ids.tolist(), values.tolist(), strict=True)})
        output = model(ids[None, :1], past_key_values=output.past_key_values)
    return {"stride": stride, "scores": [round(v, 3) for v in scores[::-stride]], "steps": steps}


def measure_all(folder, prompts, most_positions):
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="sdpa", output_loading_info=True
    )
    assert not loading["missing_keys"] and not loading["unexpected_keys"], loading
    return {
        "fingerprint": fingerprint(prompts, folder),
        "prompts": [measure(model, prompt, most_positions) for prompt in prompts],
    }


@torch.inference_mode()
def main():
    expected = {"made with": {"transformers": transformers.__version__, "torch": torch.__version__}}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            expected[name] = measure_all(case.write(Path(folder)), case.prompts(), RANDOM_POSITIONS)
    for name in REAL_MODELS:
        hf_hub_download(name, "config.json")
        folder = Path(hf_hub_download(name, "model.safetensors")).parent
        ids = transformers.AutoTokenizer.from_pretrained(name).encode(PASSAGE.read_text())
        expected[name] = measure_all(folder, passage_prompts(ids), len(ids))
    lines = [f'"{key}":{json.dumps(v, separators=(",", ":"))}' for key, v in expected.items()]
    EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
