"""--dry-run, on tiny checkpoints and on sparse files with the publishers' headers."""

import json
import lzma
import math
import re
import shutil
import socket
import struct
from collections import namedtuple

import pytest
from checkpoints import make_config, write_checkpoint, write_json
from dry_runs import bytes_in, refusal, report
from harness import publishers_files, run
from quantized import Awq, Fp8Blocks
from weight_files import read_safetensors

R1, QWEN_AWQ = "deepseek-ai--DeepSeek-R1", "Qwen--Qwen3-32B-AWQ"
ELEMENT_BYTES = {"BF16": 2, "F16": 2, "F32": 4, "F8_E4M3": 1, "I32": 4}


@pytest.mark.parametrize("command", ["baton serve", "decoded", "prefilld"])
def test_the_report_needs_no_tokenizer_device_or_router(tiny_model, tmp_path, command):
    for name in "config.json", "model.safetensors":
        shutil.copy(tiny_model / name, tmp_path)
    tensors = read_safetensors(tmp_path / "model.safetensors")
    count = sum(tensor.size for tensor in tensors.values())
    active = count - tensors["model.embed_tokens.weight"].size - tensors["model.norm.weight"].size
    done = run(*command.split(), tmp_path, "--dry-run", "--device", "cuda")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        str(tmp_path),
        "  Architecture    LlamaForCausalLM",
        "  Format          unquantized",
        f"  Tensors         {len(tensors)} used, none skipped",
        f"  Parameters      {count:,}, of which {active:,} are active for a token",
        f"  Weights         {2 * count:,} bytes",
        "  KV per token    512 bytes: 2 layers of 128 values in bfloat16",
        "  KV per context  2.097 MB for 4,096 tokens",
    ]


def test_it_listens_nowhere(tiny_model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert report(tiny_model, "--port", port, "--cluster-listen", f"127.0.0.1:{port}")


def test_the_flags_change_the_figures(tiny_model):
    longer = ["--hf-overrides.max_position_embeddings", "16K", "--max-model-len", "10k"]
    found = report(tiny_model, "-q", "fp8", "--kv-cache-dtype", "fp8_e4m3", *longer)
    assert found["Format"] == "FP8, converted with a scale for each channel"
    assert found["KV per token"] == "256 bytes: 2 layers of 128 values in fp8"
    assert found["KV per context"] == "2.56 MB for 10,000 tokens"
    tensors = read_safetensors(tiny_model / "model.safetensors")
    assert bytes_in(found["Weights"]) == sum(
        tensor.size + 4 * len(tensor) if "_proj" in name else 2 * tensor.size
        for name, tensor in tensors.items()
    )


def test_made_up_weights_need_only_the_config(tiny_model, tmp_path):
    shutil.copy(tiny_model / "config.json", tmp_path)
    assert "has neither model.safetensors nor" in refusal(tmp_path)
    unchecked = {"Tensors": "not checked: --load-format dummy makes them up"}
    assert report(tmp_path, "--load-format", "dummy") == report(tiny_model) | unchecked


@pytest.mark.parametrize("name", ["awq", "awq_marlin", "auto_awq", "None", "none"])
def test_vllms_names_take_an_awq_checkpoint(tmp_path, name):
    write_checkpoint(tmp_path, quantization=Awq(64))
    assert report(tmp_path, "--quantization", name)["Format"] == "AWQ, groups of 64"


def test_pools_stand_apart_only_if_they_differ(tiny_model):
    def printed(*flags):
        done = run("baton", "serve", tiny_model, "--dry-run", *flags)
        return done.returncode, done.stdout.split("\n\n"), done.stderr

    alike = printed()
    assert len(alike[1]) == 1
    assert printed("--prefill-threads", 3, "--decode-max-model-len", "4K") == alike
    assert printed("--prefill", 0, "--prefill-kv-cache-dtype", "fp8") == alike

    status, (decode, prefill), _ = printed("--max-model-len", 200, "--prefill-max-model-len", 100)
    assert status == 0
    assert decode.startswith(f"{tiny_model}, on decode workers\n") and "for 200 tokens" in decode
    assert prefill.startswith(f"{tiny_model}, on prefill workers\n") and "for 100 tokens" in prefill

    for flag, value in ("quantization", "fp8"), ("load-format", "dummy"):
        status, parts, said = printed(f"--decode-{flag}", value)
        assert (status, len(parts)) == (1, 2)
        assert f"could never pair; give one --{flag} for both" in said


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-q awq", "--quantization is awq, but there is no quantization_config"),
        ("--max-model-len 5000", "more than the 4096 positions"),
        ("--prefill-max-model-len 5000", "prefill workers: --max-model-len 5000"),
        ("--hf-overrides.intermediate_size 512", "has shape [256, 128]"),
        ("--hf-overrides.num_hidden_layers 1", "has no place in the model"),
        ("--hf-overrides.quantization_config.quant_method gptq", "only awq and fp8"),
        ("--load-format dummy --hf-overrides.head_dim 24", "only multiples of 16"),
    ],
)
def test_what_a_worker_would_refuse_fails(tiny_model, flags, words):
    assert words in refusal(tiny_model, *flags.split())


def test_a_latent_is_held_to_the_kernels_limits(tmp_path):
    write_json(tmp_path / "config.json", make_config("deepseek_v3", v_head_dim=40))
    assert "16, 64, 32 and 40, but the kernels" in refusal(tmp_path, "--load-format", "dummy")


def test_a_mixture_counts_only_the_chosen_experts_as_active(tmp_path):
    write_checkpoint(tmp_path, "deepseek_v3", quantization=Fp8Blocks(), shards=2)
    found = report(tmp_path)
    assert re.fullmatch(r"\d+ used, \d+ skipped \(multi-token prediction\)", found["Tensors"])
    assert found["KV per token"] == "480 bytes: 3 layers of 80 latent values in bfloat16"

    def active(rows):
        return int(re.search(r"of which ([\d,]+) are", rows["Parameters"])[1].replace(",", ""))

    more = report(tmp_path, "--hf-overrides.num_experts_per_tok", 4)
    assert active(more) - active(found) == 2 * 3 * 128 * 64  # An expert in each of two layers.
    assert more["Weights"] == found["Weights"]


# The publishers' checkpoints


class Listed(namedtuple("Listed", "name dtype shape")):
    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def size_bytes(self):
        return self.size * ELEMENT_BYTES[self.dtype]


def read_listing(name):
    with lzma.open(publishers_files("tensors", f"{name}.tsv.xz"), "rt") as lines:
        rows = [line.split() for line in lines]
    return [Listed(tensor, dtype, [*map(int, shape.split("x"))]) for tensor, dtype, shape in rows]


def write_hollow(folder, name, tensors, shard_count):
    """The model's config and headers, and holes for its weights. Returns each tensor's file."""
    shutil.copyfile(publishers_files("configs", f"{name}.json"), folder / "config.json")
    weight_map = {}
    for index in range(shard_count):
        file = f"model-{index + 1:05}-of-{shard_count:06}.safetensors"
        first, last = (len(tensors) * each // shard_count for each in (index, index + 1))
        header, end = {"__metadata__": {"format": "pt"}}, 0
        for tensor in tensors[first:last]:
            offsets = [end, end := end + tensor.size_bytes]
            header[tensor.name] = {
                "dtype": tensor.dtype,
                "shape": tensor.shape,
                "data_offsets": offsets,
            }
            weight_map[tensor.name] = file
        text = json.dumps(header).encode()
        with (folder / file).open("wb") as out:
            out.write(struct.pack("<Q", len(text)) + text)
            out.truncate(out.tell() + end)
    # As DeepSeek's index does, this counts two bytes for every element.
    index = {"metadata": {"total_size": sum(2 * t.size for t in tensors)}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return weight_map


@pytest.fixture
def hollow(tmp_path):
    """A folder that is emptied afterwards, as its files would alarm whoever found them."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def billions(count, active):
    return f"{count / 1e9:.4g} billion, of which {active / 1e9:.4g} billion are active for a token"


def test_deepseek_r1(hollow):
    tensors = read_listing(R1)
    files = write_hollow(hollow, R1, tensors, 163)
    assert any(files.get(f"{name}_scale_inv", file) != file for name, file in files.items())
    used = [t for t in tensors if not t.name.startswith("model.layers.61.")]
    weights = [t for t in used if not t.name.endswith("_scale_inv")]
    count = sum(t.size for t in weights)
    idle = sum(t.size for t in weights if ".experts." in t.name) * (256 - 8) // 256 + 129280 * 7168
    # kv_b_proj is served in bf16.
    size = sum(t.size_bytes for t in used if "kv_b_proj" not in t.name)
    size += sum(2 * t.size for t in weights if "kv_b_proj" in t.name)

    assert report(hollow, "--trust-remote-code", command="decoded") == {
        "Architecture": "DeepseekV3ForCausalLM",
        "Format": "FP8, blocks of 128 x 128",
        "Tensors": f"{len(used):,} used, {len(tensors) - len(used):,} skipped "
        "(multi-token prediction)",
        "Parameters": billions(count, count - idle),
        "Weights": f"{size / 1e9:.4g} GB ({size:,} bytes)",
        "KV per token": "70,272 bytes: 61 layers of 576 latent values in bfloat16",
        "KV per context": "11.51 GB for 163,840 tokens",
    }
    last = hollow / "model-00163-of-000163.safetensors"
    last.unlink()
    assert f"{last}: No such file" in refusal(hollow)


def test_qwen3_32b_awq(hollow):
    tensors = read_listing(QWEN_AWQ)
    write_hollow(hollow, QWEN_AWQ, tensors, 4)
    count = sum(8 * t.size for t in tensors if t.name.endswith(".qweight"))
    count += sum(t.size for t in tensors if t.name.endswith(".weight"))
    size = sum(t.size_bytes for t in tensors)
    assert report(hollow) == {
        "Architecture": "Qwen3ForCausalLM",
        "Format": "AWQ, groups of 128",
        "Tensors": f"{len(tensors):,} used, none skipped",
        "Parameters": billions(count, count - 151936 * 5120),
        "Weights": f"{size / 1e9:.4g} GB ({size:,} bytes)",
        "KV per token": "262,144 bytes: 64 layers of 2,048 values in bfloat16",
        "KV per context": "10.74 GB for 40,960 tokens",
    }

    name = "model.layers.63.mlp.down_proj.scales"
    misshapen = [t._replace(shape=[100, 5120]) if t.name == name else t for t in tensors]
    write_hollow(hollow, QWEN_AWQ, misshapen, 4)
    assert f"{name} has shape [100, 5120]" in refusal(hollow)
