"""Tiny checkpoints with random weights, in the layout of the publishers' own.

    write_checkpoint(folder, "qwen3", seed=1, num_hidden_layers=3)

The same arguments give the same bytes everywhere. For a damaged or unusual checkpoint, call the
pieces apart: make_config, make_tensors, write_weights and write_tokenizer.
"""

import json
import struct
import zlib
from pathlib import Path

import numpy as np

# Ids 0..255 are the bytes. Ids from TOKENIZER_SIZE up have logits but no text.
AB, CD, EF = 256, 257, 258
END_OF_TEXT, IM_START, IM_END = 259, 260, 261
TOKENIZER_SIZE = 262
VOCAB_SIZE = 320
MAX_POSITIONS = 4096
STOP_TOKENS = [IM_END, END_OF_TEXT]

MERGED_TOKENS = {"ab": AB, "cd": CD, "ef": EF}
SPECIAL_TOKENS = {"<|endoftext|>": END_OF_TEXT, "<|im_start|>": IM_START, "<|im_end|>": IM_END}
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

ABSENT = object()  # As a config override, removes the key.

_COMMON_CONFIG = {
    "bos_token_id": END_OF_TEXT,
    "eos_token_id": IM_END,
    "hidden_act": "silu",
    "hidden_size": 128,
    "intermediate_size": 256,
    "max_position_embeddings": MAX_POSITIONS,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "vocab_size": VOCAB_SIZE,
}
FAMILIES = {
    "llama": {
        "architectures": ["LlamaForCausalLM"],
        "attention_bias": False,
        "mlp_bias": False,
        "rms_norm_eps": 1e-5,
        "rope_scaling": None,
    },
    "qwen2": {
        "architectures": ["Qwen2ForCausalLM"],
        "max_window_layers": 1,
        "sliding_window": 64,
        "use_sliding_window": False,
    },
    "qwen3": {
        "architectures": ["Qwen3ForCausalLM"],
        "attention_bias": False,
        "head_dim": 64,
        "rope_scaling": None,
        "sliding_window": None,
        "use_sliding_window": False,
    },
}

_LOGIT_DEVIATION = 3.0
_QUERY_KEY_GAIN = 1.6  # Scores deviate by its square: a few positions take most of the attention.
_BIAS_DEVIATION = 0.4


def write_json(path, value):
    Path(path).write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def make_config(family="llama", **overrides):
    config = {**_COMMON_CONFIG, "model_type": family, **FAMILIES[family], **overrides}
    return {key: value for key, value in sorted(config.items()) if value is not ABSENT}


def make_tensors(config, seed=0):
    """Returns {name: float32 array}. A tensor's values depend only on the seed and its name."""
    family, hidden, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    query_heads = config["num_attention_heads"]
    head = config.get("head_dim") or hidden // query_heads
    queries, keys = query_heads * head, (config.get("num_key_value_heads") or query_heads) * head
    output_bias, mlp_bias = config.get("attention_bias"), config.get("mlp_bias")
    qkv_bias = output_bias or family == "qwen2"
    tensors = {}

    def normal(name, shape, deviation, mean=0.0):
        # RandomState's stream is frozen; that of numpy's newer generators may change.
        random = np.random.RandomState([seed, zlib.crc32(name.encode())])
        tensors[name] = random.normal(mean, deviation, shape).astype(np.float32)

    def norm(name, size, gain=1.0):
        normal(f"{name}.weight", size, 0.2 * gain, gain)

    def linear(name, outputs, inputs, bias=False, gain=1.0):
        normal(f"{name}.weight", (outputs, inputs), gain / inputs**0.5)
        if bias:
            normal(f"{name}.bias", outputs, _BIAS_DEVIATION)

    linear("model.embed_tokens", config["vocab_size"], hidden, gain=_LOGIT_DEVIATION)
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        norm(f"{layer}.input_layernorm", hidden)
        linear(f"{layer}.self_attn.q_proj", queries, hidden, qkv_bias, _QUERY_KEY_GAIN)
        linear(f"{layer}.self_attn.k_proj", keys, hidden, qkv_bias, _QUERY_KEY_GAIN)
        linear(f"{layer}.self_attn.v_proj", keys, hidden, qkv_bias)
        linear(f"{layer}.self_attn.o_proj", hidden, queries, output_bias)
        if family == "qwen3":
            norm(f"{layer}.self_attn.q_norm", head, _QUERY_KEY_GAIN)
            norm(f"{layer}.self_attn.k_norm", head, _QUERY_KEY_GAIN)
        norm(f"{layer}.post_attention_layernorm", hidden)
        linear(f"{layer}.mlp.gate_proj", inner, hidden, mlp_bias)
        linear(f"{layer}.mlp.up_proj", inner, hidden, mlp_bias)
        linear(f"{layer}.mlp.down_proj", hidden, inner, mlp_bias, gain=2.0)
    norm("model.norm", hidden)
    if not config.get("tie_word_embeddings"):
        linear("lm_head", config["vocab_size"], hidden, gain=_LOGIT_DEVIATION)
    return tensors


def _encode(array, storage):
    if storage == "bf16":
        bits = np.ascontiguousarray(array, "<f4").view("<u4")
        return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype("<u2").tobytes()
    return array.astype({"f16": "<f2", "f32": "<f4"}[storage]).tobytes()


def write_safetensors(path, tensors, storage="bf16"):
    """Writes one file, and returns the size of its tensors."""
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, array in sorted(tensors.items()):
        start = len(data)
        data += _encode(array, storage)
        header[name] = {
            "dtype": storage.upper(),
            "shape": list(array.shape),
            "data_offsets": [start, len(data)],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)
    return len(data)


def write_weights(folder, tensors, storage="bf16", shards=1):
    """Deals the tensors out in turn, so that the parts of one layer lie in different shards."""
    folder = Path(folder)
    if shards == 1:
        write_safetensors(folder / "model.safetensors", tensors, storage)
        return
    weight_map, total_size = {}, 0
    for index in range(shards):
        file = f"model-{index + 1:05}-of-{shards:05}.safetensors"
        shard = {name: tensors[name] for name in sorted(tensors)[index::shards]}
        total_size += write_safetensors(folder / file, shard, storage)
        weight_map |= dict.fromkeys(shard, file)
    index = {"metadata": {"total_size": total_size}, "weight_map": dict(sorted(weight_map.items()))}
    write_json(folder / "model.safetensors.index.json", index)


def _byte_vocabulary():
    """In byte-level BPE a visible byte stands for itself, and the rest move up past U+00FF."""
    hidden = [byte for byte in range(256) if byte <= 0x20 or 0x7F <= byte <= 0xA0 or byte == 0xAD]
    return {chr(256 + hidden.index(byte) if byte in hidden else byte): byte for byte in range(256)}


def write_tokenizer(folder, chat_template=CHAT_TEMPLATE):
    """No BOS is added. A chat_template of None leaves the checkpoint without one."""
    folder = Path(folder)
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    added = {id: {"content": text, **flags, "special": True} for text, id in SPECIAL_TOKENS.items()}
    byte_level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": True,
    }
    tokenizer = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": id, **token} for id, token in added.items()],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "dropout": None,
            "unk_token": None,
            "continuing_subword_prefix": "",
            "end_of_word_suffix": "",
            "fuse_unk": False,
            "byte_fallback": False,
            "ignore_merges": False,
            "vocab": _byte_vocabulary() | MERGED_TOKENS,
            "merges": [" ".join(pair) for pair in MERGED_TOKENS],
        },
    }
    settings = {
        "add_bos_token": False,
        "added_tokens_decoder": added,
        "bos_token": None,
        "clean_up_tokenization_spaces": False,
        "eos_token": "<|im_end|>",
        "model_max_length": MAX_POSITIONS,
        "pad_token": "<|endoftext|>",
        "tokenizer_class": "PreTrainedTokenizerFast",
    }
    if chat_template is not None:
        settings["chat_template"] = chat_template
    write_json(folder / "tokenizer.json", tokenizer)
    write_json(folder / "tokenizer_config.json", settings)


def write_checkpoint(
    folder, family="llama", seed=0, *, storage="bf16", shards=1, head_twice=False, **overrides
):
    """Writes a whole checkpoint and returns its folder. `overrides` go into config.json.

    storage is "bf16", "f16" or "f32". head_twice ties the output head to the embeddings and also
    stores it, as some publishers do; tie_word_embeddings=True alone stores it once.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    implied = {"torch_dtype": {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}[storage]}
    if head_twice:
        implied["tie_word_embeddings"] = True
    config = make_config(family, **implied | overrides)
    tensors = make_tensors(config, seed)
    if head_twice:
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    write_json(folder / "config.json", config)
    write_json(folder / "generation_config.json", {"eos_token_id": STOP_TOKENS})
    write_weights(folder, tensors, storage, shards)
    write_tokenizer(folder)
    return folder
