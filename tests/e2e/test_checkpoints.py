"""Checkpoints as they reach people's disks: odd ones load, and bad ones stop the start."""

import json
import os
import shutil

import numpy as np
import pytest
from checkpoints import (
    ABSENT,
    FAMILIES,
    make_config,
    make_tensors,
    write_checkpoint,
    write_json,
    write_tokenizer,
    write_weights,
)
from harness import free_port, publishers_files, run, serve
from marks import some_quick
from quantized import Awq, Fp8Blocks, Fp8Tensors
from weight_files import Typed, write_safetensors

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
PROMPT = list(range(40))


def assert_refused(folder, *words, program="decoded"):
    if program == "serve":
        ended = run("baton", "serve", folder, "--port", free_port())
    else:
        ended = run(program, folder, "--router", f"127.0.0.1:{free_port()}", "--threads", 1)
    assert ended.returncode == 1, ended.stderr
    assert all(word in ended.stderr for word in words), ended.stderr


def answer(folder, *flags):
    with serve(folder, "--prefill", 0, *flags) as server:
        return server.answer(prompt=PROMPT, ignore_eos=True)


def edit_bytes(path, edit):
    path.write_bytes(edit(path.read_bytes()))


@pytest.mark.parametrize("program", ["serve", "prefilld", "decoded"])
def test_a_truncated_file_stops_every_program(tmp_path, program):
    edit_bytes(write_checkpoint(tmp_path) / WEIGHTS, lambda data: data[:-100])
    assert_refused(tmp_path, WEIGHTS, "model.norm.weight", "cut short", program=program)


DAMAGE = {
    "empty": (lambda data: b"", "is empty"),
    "cut in the header": (lambda data: data[:100], "cut short"),
    "grown": (lambda data: data + b"\n", "belong to no tensor"),
    "zeroed": (lambda data: bytes(len(data)), "download it again"),
    "a broken header": (lambda data: data.replace(b'"shape"', b'"shape ', 1), "header is damaged"),
    "a pointer": (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "integers": (lambda data: data.replace(b'"BF16"', b' "I16"', 1), "lm_head.weight is I16"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named(tmp_path, damage):
    edit, words = DAMAGE[damage]
    edit_bytes(write_checkpoint(tmp_path) / WEIGHTS, edit)
    assert_refused(tmp_path, str(tmp_path / WEIGHTS), words)


ONE_LAYER = {"num_hidden_layers": 1, "first_k_dense_replace": 0}


def check_every_tensor_is_needed(folder, family, quantization=None):
    """Of the experts, only one's are tried."""
    options = ONE_LAYER | {"num_nextn_predict_layers": 0}
    tensors = {}
    write_checkpoint(folder, family, quantization=quantization, edit=tensors.update, **options)
    for name in tensors:
        if ".experts." not in name or ".experts.7." in name:
            write_weights(folder, {key: tensors[key] for key in tensors if key != name})
            if isinstance(quantization, Awq):  # Any module might have been a quantised one.
                name = name.replace("gate.weight", "gate.qweight")
            assert_refused(folder, f"tensor {name}, which is missing")


@pytest.mark.parametrize("family", some_quick(FAMILIES, ["qwen2", "qwen3_moe", "deepseek_v3"]))
def test_every_missing_tensor_is_named(tmp_path, family):
    check_every_tensor_is_needed(tmp_path, family)


@pytest.mark.long
@pytest.mark.parametrize("quantization", [Awq(), Fp8Blocks(), Fp8Tensors("static")], ids=repr)
def test_every_missing_quantized_tensor_is_named(tmp_path, quantization):
    check_every_tensor_is_needed(tmp_path, "deepseek_v3", quantization)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"num_hidden_layers": 1}, "tensor model.layers.1.input_layernorm.weight has no place"),
        ({"attention_bias": False}, "tensor model.layers.0.self_attn.k_proj.bias has no place"),
        ({"vocab_size": 262}, "has shape [320, 128], but config.json makes it [262, 128]"),
        ({"num_key_value_heads": 4}, "k_proj.weight has shape [64, 128]"),
        ({"hidden_size": ABSENT}, "config.json: hidden_size is missing"),
        ({"architectures": ["MambaForCausalLM"]}, 'architectures is ["MambaForCausalLM"]'),
        ({"rope_scaling": {"rope_type": "longrope"}}, 'config.json: rope_type is "longrope"'),
        ({"rope_parameters": {"rope_theta": 500}}, "rope_theta is 500, but has another value"),
        ({"rope_theta": float("nan")}, "config.json: rope_theta is NaN"),
    ],
)
def test_a_config_that_does_not_fit_is_named(tmp_path, overrides, words):
    write_checkpoint(tmp_path, attention_bias=True)
    write_json(tmp_path / "config.json", make_config(**{"attention_bias": True} | overrides))
    assert_refused(tmp_path, words)


@pytest.mark.parametrize(
    ("family", "overrides", "words"),
    [
        ("deepseek_v3", {"num_nextn_predict_layers": 0}, "tensor model.layers.3."),
        ("deepseek_v3", {"n_routed_experts": 8}, "mlp.gate.weight has shape [16, 128]"),
        ("deepseek_v3", {"n_group": 3}, "n_group is 3"),
        ("deepseek_v3", {"num_experts_per_tok": 9}, "only 8 experts to choose from"),
        ("deepseek_v3", {"rope_interleave": False}, "rope_interleave is false"),
        ("deepseek_v2", {"topk_method": "random"}, 'topk_method is "random"'),
        ("deepseek_v2", {"norm_topk_prob": True}, "norm_topk_prob is true"),
        ("deepseek_v2", {"q_lora_rank": 64}, "q_a_proj.weight, which is missing"),
        ("qwen3_moe", {"mlp_only_layers": [1]}, "layers.1.mlp.gate_proj.weight, which is missing"),
    ],
)
def test_a_mixture_that_does_not_fit_is_named(tmp_path, family, overrides, words):
    write_checkpoint(tmp_path, family)
    write_json(tmp_path / "config.json", make_config(family, **overrides))
    assert_refused(tmp_path, words)


@pytest.mark.parametrize(
    ("quantization", "key", "value", "supported"),
    [
        (Awq(), "quant_method", "gptq", "awq and fp8"),
        (Awq(), "quant_method", "bitsandbytes", "awq and fp8"),
        (Fp8Tensors(), "quant_method", "compressed-tensors", "awq and fp8"),
        (Awq(), "version", "gemv", "gemm"),
        (Awq(), "version", "marlin", "gemm"),
        (Awq(), "bits", 8, "4 bits"),
        (Awq(), "group_size", -1, "32, 64 or 128"),
        (Awq(), "zero_point", False, "zero points"),
        (Fp8Blocks(), "fmt", "e5m2", "e4m3"),
        (Fp8Blocks(), "weight_block_size", [64, 128], "[128,128]"),
        (Fp8Tensors(), "activation_scheme", "none", "static or dynamic"),
    ],
)
def test_another_quantization_is_refused_by_name(tmp_path, quantization, key, value, supported):
    settings = quantization.config() | {key: value}
    write_checkpoint(tmp_path, quantization=quantization, quantization_config=settings)
    assert_refused(tmp_path, f"{key} is {json.dumps(value, separators=(',', ':'))}", supported)


DOWN = "model.layers.1.mlp.down_proj"  # 128 outputs and 256 inputs.


@pytest.mark.parametrize(
    ("quantization", "part", "shape"),
    [
        (Awq(), "scales", (128, 4)),
        (Awq(), "qzeros", (2, 16)),
        (Awq(), "qweight", (128, 32)),
        (Fp8Blocks(), "weight_scale_inv", (2, 1)),
        (Fp8Tensors(), "weight_scale", (128, 1)),
        (Fp8Tensors("static"), "input_scale", (2,)),
    ],
)
def test_a_misshapen_or_missing_scale_is_named(tmp_path, quantization, part, shape):
    name, tensors = f"{DOWN}.{part}", {}
    write_checkpoint(tmp_path, quantization=quantization, edit=tensors.update)
    storage = tensors.pop(name).storage
    write_weights(tmp_path, tensors)
    assert_refused(tmp_path, f"tensor {name}, which is missing")
    write_weights(tmp_path, tensors | {name: Typed(storage, np.ones(shape))})
    assert_refused(tmp_path, f"{name} has shape {list(shape)}")


def test_quantized_tensors_must_be_what_the_config_says(tmp_path):
    write_checkpoint(tmp_path, quantization=Awq(32), quantization_config=Awq(64).config())
    assert_refused(tmp_path, "qzeros has shape [4, 16], but config.json makes it [2, 16]")
    write_checkpoint(tmp_path, quantization=Fp8Blocks(), quantization_config=ABSENT)
    assert_refused(tmp_path, "q_proj.weight is F8_E4M3")
    write_checkpoint(tmp_path, quantization=Fp8Tensors())
    edit_bytes(tmp_path / WEIGHTS, lambda data: data.replace(b"F8_E4M3", b"F8_E5M2"))
    assert_refused(tmp_path, "q_proj.weight is F8_E5M2", "F8_E4M3")


def test_fp8_scales_load_under_either_name(tmp_path):
    tensors = {}
    write_checkpoint(tmp_path, quantization=Fp8Tensors("static"), edit=tensors.update)
    expected = answer(tmp_path)
    names = {"weight_scale": "weight_scale_inv", "input_scale": "activation_scale"}
    for name in list(tensors):
        module, _, part = name.rpartition(".")
        tensors[f"{module}.{names.get(part, part)}"] = tensors.pop(name)
    write_weights(tmp_path, tensors)
    assert answer(tmp_path) == expected


def test_a_layer_left_out_is_not_taken_for_a_draft_layer(tmp_path):
    write_checkpoint(tmp_path, "deepseek_v3", num_hidden_layers=2, num_nextn_predict_layers=0)
    write_json(tmp_path / "config.json", make_config("deepseek_v3", num_hidden_layers=1))
    assert_refused(tmp_path, "tensor model.layers.1.", "has no place")


def test_serve_stops_on_a_bad_config(tmp_path):
    write_checkpoint(tmp_path, hidden_act="gelu")
    assert_refused(tmp_path, 'hidden_act is "gelu"', program="serve")
    edit_bytes(tmp_path / "config.json", lambda text: text[:50])
    assert_refused(tmp_path, "config.json", "line 4", program="serve")


def test_bad_shards_are_named(tmp_path):
    write_checkpoint(tmp_path, shards=2)
    shutil.copy(tmp_path / SHARDS[0], tmp_path / SHARDS[1])
    assert_refused(tmp_path, "is in both", *SHARDS)
    (tmp_path / SHARDS[1]).unlink()
    assert_refused(tmp_path, SHARDS[1], "No such file")
    os.mkfifo(tmp_path / SHARDS[1])
    assert_refused(tmp_path, SHARDS[1], "not a regular file")
    write_json(tmp_path / INDEX, {"weight_map": {"lm_head.weight": f"../{SHARDS[0]}"}})
    assert_refused(tmp_path, INDEX, "lm_head.weight")
    write_json(tmp_path / INDEX, {"metadata": {}})
    assert_refused(tmp_path, INDEX, "weight_map")
    (tmp_path / INDEX).unlink()
    assert_refused(tmp_path, f"neither {WEIGHTS} nor {INDEX}")
    write_safetensors(tmp_path / WEIGHTS, {})
    assert_refused(tmp_path, "which is missing")


def test_the_way_of_storing_changes_no_bit(tmp_path):
    expected = answer(write_checkpoint(tmp_path / "plain", tie_word_embeddings=True))

    odd = write_checkpoint(tmp_path / "é odd", tie_word_embeddings=True, shards=2)
    tensors = make_tensors(make_config(tie_word_embeddings=True))
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(16)
    write_weights(odd, tensors, shards=2)
    write_safetensors(odd / "consolidated.safetensors", {"tok_embeddings.weight": np.ones(4)})
    edit_bytes(odd / INDEX, lambda text: text.replace(b'"total_size": ', b'"total_size": 9'))
    edit_bytes(odd / "config.json", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))

    def misalign(data):
        end = 8 + int.from_bytes(data[:8], "little")
        return (end - 7).to_bytes(8, "little") + data[8:end] + b" " + data[end:]

    edit_bytes(odd / SHARDS[0], misalign)
    assert answer(odd) == expected


def test_the_names_and_shapes_of_fp8_scales_change_no_bit(tmp_path):
    def respell(tensors):
        names = {"weight_scale": "weight_scale_inv", "input_scale": "activation_scale"}
        for name in list(tensors):
            module, _, part = name.rpartition(".")
            if part in names:
                tensors[f"{module}.{names[part]}"] = Typed("f32", tensors.pop(name).array[None])
        tensors["model.layers.0.self_attn.kv_scale"] = np.array(0.5)

    usual = write_checkpoint(tmp_path / "usual", quantization=Fp8Tensors("static"))
    other = write_checkpoint(tmp_path / "other", quantization=Fp8Tensors("static"), edit=respell)
    assert answer(other) == answer(usual)


def test_dummy_needs_no_weights(tmp_path):
    (write_checkpoint(tmp_path, "qwen3") / WEIGHTS).unlink()
    alone = answer(tmp_path, "--load-format", "dummy")
    assert np.isfinite(alone["logprobs"]["token_logprobs"]).all()
    with serve(tmp_path, "--load-format", "dummy", "--split", "always") as server:
        server.wait_ready(pairs=1)
        assert server.answer(prompt=PROMPT, ignore_eos=True) == alone
        assert server.metric("baton_kv_transfer_bytes_total") > 0


def test_publishers_configs_are_understood(tmp_path):
    """Each passes whole, and then runs with its heads, RoPE and routing in one narrow layer."""
    paths = sorted(publishers_files("configs").glob("*.json"))
    assert paths
    write_tokenizer(tmp_path)
    narrow = ONE_LAYER | {"hidden_size": 128, "intermediate_size": 128, "vocab_size": 512}
    narrow |= {"moe_intermediate_size": 128, "q_lora_rank": 128, "layer_types": None}
    narrow |= {"bos_token_id": 0, "eos_token_id": 1}
    for path in paths:
        config = json.loads(path.read_text())
        shutil.copy(path, tmp_path / "config.json")
        assert_refused(tmp_path, f"neither {WEIGHTS}")
        config.setdefault("head_dim", config["hidden_size"] // config["num_attention_heads"])
        write_json(tmp_path / "config.json", config | narrow)
        with serve(tmp_path, "--load-format", "dummy", "--prefill", 0) as server:
            (model,) = server.get("/v1/models").json["data"]
            assert model["max_model_len"] == config["max_position_embeddings"], path
            assert server.answer(prompt=PROMPT, ignore_eos=True)["completion_tokens"] == 8
