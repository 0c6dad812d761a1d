"""--dry-run for workers of several ranks, and for given GPUs."""

import json
import re

import pytest
from checkpoints import write_checkpoint, write_json
from dry_runs import bytes_in, refusal, report, rows_of
from harness import publishers_files, run
from quantized import Awq
from weight_files import read_safetensors

SMALL, QWEN, R1 = (
    "deepseek-ai--DeepSeek-R1-Distill-Qwen-1.5B",
    "Qwen--Qwen2.5-32B-Instruct",
    "deepseek-ai--DeepSeek-R1",
)
AWQ = {"quantization_config": Awq(128).config()}
TWO_T4 = "--devices 1xT4 --nnodes 2 -pp 2"


def check(folder, name, flags, length=None, command="decoded", **changes):
    config = json.loads(publishers_files("configs", f"{name}.json").read_text())
    write_json(folder / "config.json", config | changes)
    flags = [*flags.split(), *(["--max-model-len", length] if length else [])]
    return run(*command.split(), folder, "--load-format", "dummy", "--dry-run", *flags)


def test_each_rank_has_its_share_of_the_files(tiny_model):
    sizes = {
        name: 2 * tensor.size
        for name, tensor in read_safetensors(tiny_model / "model.safetensors").items()
    }

    def share(*prefixes):
        """Four ranks have two KV heads between them, and RoPE's frequencies take 64 bytes."""
        return 64 + sum(
            size // (1 if "norm" in name else 2 if re.search("[kv]_proj", name) else 4)
            for name, size in sizes.items()
            if name.startswith(prefixes)
        )

    found = report(tiny_model, "-tp", 4, "-pp", 2, "--enable-expert-parallel")
    last, first = share("model.layers.1", "model.norm", "lm"), share("model.layers.0", "model.e")
    assert found == report(tiny_model) | {
        "Shape": "tensor 4, pipeline 2",
        "Ranks 0-3": f"layer 1: {last:,} bytes of weights, 128 bytes of KV a token",
        "Ranks 4-7": f"layer 0: {first:,} bytes of weights, 128 bytes of KV a token",
    }


def test_whole_experts_and_slices_weigh_the_same(tmp_path):
    write_checkpoint(tmp_path, "deepseek_v3")
    sliced, whole = report(tmp_path, "-tp", 2), report(tmp_path, "-tp", 2, "-ep")
    assert whole == sliced | {"Shape": "tensor 2, pipeline 1, expert parallel"}
    assert bytes_in(whole["Ranks 0-1"].split("weights")[1]) == bytes_in(whole["KV per token"])


def test_made_up_stages_weigh_what_stored_ones_do(tmp_path):
    """Of made-up stages, only one of each kind is weighed."""
    write_checkpoint(tmp_path, "deepseek_v2", num_hidden_layers=7, first_k_dense_replace=3)
    stored, made_up = (
        {row: text for row, text in found.items() if row.startswith("Rank")}
        for flags in ([], ["--load-format", "dummy"])
        for found in [report(tmp_path, "-tp", 2, "-pp", 7, *flags)]
    )
    assert len(stored) == 7 and made_up == stored


def test_a_bad_shape_is_refused_without_the_weights(tiny_model, tmp_path):
    (tmp_path / "config.json").write_text((tiny_model / "config.json").read_text())
    assert "4 attention heads; use 1, 2 or 4," in refusal(tmp_path, "-tp", 3)
    assert "prefill workers: --pipeline-parallel-size is 3" in refusal(
        tiny_model, "--prefill-pipeline-parallel-size", 3
    )


@pytest.mark.parametrize(
    ("name", "changes", "flags", "holds_131072"),
    [
        (SMALL, {}, TWO_T4, True),
        (SMALL, {}, "--devices T4", True),
        (QWEN, AWQ, TWO_T4, False),
        (QWEN, {}, "--devices 4xL4 -tp 4", False),
        (R1, {}, "--devices 8xH100 --nnodes 2 -tp 16", True),
        (R1, {}, "--devices 16xH100 -tp 8 -pp 2 -ep", True),
        (R1, {}, "--devices 8xH200 -tp 8 -ep", True),
    ],
)
def test_the_deployments_fit(tmp_path, name, changes, flags, holds_131072):
    done = check(tmp_path, name, flags, 16384, **changes)
    assert (done.returncode, done.stderr) == (0, "")
    longest = int(rows_of(done.stdout)["Max context"].split()[0].replace(",", ""))
    assert longest >= 16384

    done = check(tmp_path, name, flags, 131072, **changes)
    assert done.returncode == (0 if holds_131072 else 1)
    if not holds_131072:
        assert done.stderr.endswith(f"the longest that fits is --max-model-len {longest}\n")
        for length, status in (longest, 0), (longest + 1, 1), ("auto", 0), (None, 0):
            assert check(tmp_path, name, flags, length, **changes).returncode == status


def test_the_refusal_minds_the_models_own_limit(tmp_path):
    flags = "--devices 4xL4 -tp 4"
    done = check(tmp_path, QWEN, flags, 131072, "baton serve", max_position_embeddings=32768)
    assert done.returncode == 1
    assert "config.json allows fewer; the longest that fits is --max-model-len 32768" in done.stderr


def test_the_room_follows_the_flags(tmp_path):
    def room(flags):
        done = check(tmp_path, QWEN, "-tp 4 --devices 4xl4 " + flags, command="baton serve")
        return int(rows_of(done.stdout)["Room for KV"].split()[0].replace(",", ""))

    usual = room("")
    # 2% of 22,400 MiB, at 64 KiB a token.
    assert usual - room("--gpu-memory-utilization 0.9") == pytest.approx(7168, abs=256)
    assert room("--kv-cache-dtype fp8") == pytest.approx(2 * usual, rel=0.02)
    assert room("--max-num-batched-tokens 1024") > usual


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--devices 4xL4", 1, "the model does not fit: rank 0 needs 66."),
        ("--devices 2xH100 -tp 4", 1, "4 ranks needs as many GPUs"),
        ("--devices H200 --kv-cache-memory-bytes 99G", 1, "asks for a KV pool of 405,504 tokens"),
        ("--devices H200 --num-gpu-blocks-override 8 --max-model-len 2000", 1, "len 1024"),
        ("--devices 8xB200", 2, "figures only for T4, L4, A10, L40S, A100, H100, H200"),
        ("--devices 0xT4", 2, "must be like 8xH100"),
        ("--devices 4xL4 --no-dry-run", 2, "--devices is only for --dry-run"),
    ],
)
def test_what_cannot_be_is_refused(tmp_path, flags, status, words):
    done = check(tmp_path, QWEN, flags)
    assert done.returncode == status and words in done.stderr
