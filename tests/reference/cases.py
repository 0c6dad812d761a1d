"""The checkpoints and prompts on which baton is compared with transformers.

After a change here or in checkpoints.py, run generate.py again.
"""

import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from checkpoints import ABSENT, make_config, make_tensors, write_checkpoint, write_weights

EXPECTED = Path(__file__).with_name("expected.json")
PASSAGE = Path(__file__).with_name("passage.txt")
REAL_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
LENGTHS = (5, 40, 333, 1900)


@dataclass
class Case:
    family: str
    options: dict = field(default_factory=dict)  # For write_checkpoint.
    lengths: tuple = (5, 150)
    edit: Callable | None = None  # Changes the dict of tensors before it is written.

    def write(self, folder):
        write_checkpoint(folder, self.family, **self.options)
        if self.edit:
            self.rewrite(folder, self.edit)
        return folder

    def rewrite(self, folder, edit):
        tensors = make_tensors(json.loads((folder / "config.json").read_text()))
        edit(tensors)
        write_weights(folder, tensors)

    def prompts(self):
        return [np.random.RandomState(n).randint(0, 256, n).tolist() for n in self.lengths]


def passage_prompts(ids):
    """Each starts at another place, so that none is a prefix of the next."""
    assert len(ids) >= max(LENGTHS)
    return [ids[max(LENGTHS) - n : max(LENGTHS)] for n in LENGTHS]


def fingerprint(prompts, folder):
    """Tells a stale expected.json from a wrong answer."""
    value = zlib.crc32(json.dumps(prompts).encode())
    for path in [folder / "config.json", *sorted(folder.glob("*.safetensors"))]:
        with path.open("rb") as file:
            value = zlib.crc32(file.read(1 << 22), value)
    return value


def _store_head_alone(tensors):
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")


def _store_another_head(tensors):
    tensors["lm_head.weight"] = make_tensors(make_config())["lm_head.weight"]


def _spellings(name, family, kind, **settings):
    """One RoPE as transformers 4 writes it, as its first releases did, and as 5 does."""
    theta = 50000.0
    spellings = {
        "scaling": {"rope_theta": theta, "rope_scaling": {"rope_type": kind, **settings}},
        "type": {"rope_theta": theta, "rope_scaling": {"type": kind, **settings}},
        "parameters": {
            "rope_theta": ABSENT,
            "rope_scaling": ABSENT,
            "rope_parameters": {"rope_type": kind, "rope_theta": theta, **settings},
            "torch_dtype": ABSENT,
            "dtype": "bfloat16",
        },
    }
    return {f"{name}-{key}": Case(family, options, (2300,)) for key, options in spellings.items()}


def _rope(family, **settings):
    return Case(family, {"rope_scaling": settings}, (2300,))


_TIED = {"tie_word_embeddings": True}
_UNEVEN = {
    "hidden_size": 192,
    "intermediate_size": 352,
    "num_attention_heads": 6,
    "num_key_value_heads": 1,
    "num_hidden_layers": 3,
    "vocab_size": 301,
}
_YARN = {"factor": 4.0, "original_max_position_embeddings": 1024}
_LLAMA3 = _YARN | {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}

CASES = {
    "llama": Case("llama", lengths=LENGTHS),
    "qwen2": Case("qwen2", lengths=LENGTHS),
    "qwen3": Case("qwen3", lengths=LENGTHS),
    "llama-biases": Case("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-ungrouped": Case("llama", {"num_key_value_heads": ABSENT, "head_dim": 64}),
    "llama-uneven": Case("llama", _UNEVEN),
    "qwen2-f16-sharded": Case("qwen2", {"storage": "f16", "shards": 3}),
    "qwen3-f32-biases": Case("qwen3", {"storage": "f32", "attention_bias": True}),
    "qwen3-head-128": Case("qwen3", {"head_dim": 128}),
    "tied": Case("qwen2", _TIED),
    "tied-twice": Case("qwen3", {"head_twice": True}),
    "tied-head-alone": Case("llama", _TIED, edit=_store_head_alone),
    "tied-but-different": Case("llama", _TIED, edit=_store_another_head),
    "default-theta": Case("qwen2", {"rope_theta": 1000000}, (2300,)),
    "default-absent": Case("llama", {"rope_theta": ABSENT, "rope_scaling": ABSENT}, (2300,)),
    **_spellings("default", "qwen2", "default"),
    **_spellings("llama3", "llama", "llama3", **_LLAMA3),
    **_spellings("yarn", "qwen3", "yarn", **_YARN),
    "linear": _rope("llama", type="linear", factor=2.0),
    "yarn-mscale": _rope("qwen2", type="yarn", **_YARN, mscale=2.0, mscale_all_dim=0.707),
    "yarn-tuned": _rope(
        "llama",
        type="yarn",
        **_YARN,
        beta_fast=8,
        beta_slow=2,
        truncate=False,
        attention_factor=0.9,
    ),
}
