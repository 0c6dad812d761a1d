"""baton-bench runs, and its figures agree with one another. How fast is not a test's business."""

import json
import re

import pytest
from checkpoints import make_config, make_tensors, write_checkpoint
from harness import run


def bench(*arguments, **env):
    return run("baton-bench", *arguments, env=env)


def test_kernels_prints_each_share_of_the_peak():
    done = bench("kernels", "--layers", "1", "--seconds", "0.01", "--threads", "2")
    assert done.returncode == 0, done.stderr
    title, _, _, *lines = done.stdout.splitlines()
    peak = re.fullmatch(r"CPU, \w+, 2 threads\. Peak: (\S+) GFLOPS, (\S+) GB/s\.", title)
    rows = [line.split() for line in lines]
    assert {row[0] for row in rows} == {"linear", "attend", "kv_store", "kv_pack", "kv_unpack"}
    for *_, gflops, gbytes, share, _, limit in rows:
        rate, best = map(float, (gflops, peak[1]) if limit == "flops" else (gbytes, peak[2]))
        # Rates are printed to 0.1, and shares to 1%.
        slack = 0.51 + 100 * ((rate + 0.05) / (best - 0.05) - rate / best)
        assert float(share.rstrip("%")) == pytest.approx(100 * rate / best, abs=slack)


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    model = write_checkpoint(tmp_path_factory.mktemp("model"))
    quick = "--device cpu --threads 2 --tokens 40 --batch-sizes 1,3 --decodes 3 --prefills 3"
    return lambda *flags: bench("steps", model, *quick.split(), *flags)


def test_steps_counts_the_work_of_the_model(steps):
    done = steps("--json", "--max-num-batched-tokens", "16", "--block-size", "16")
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    rows = {(row["work"], row["sequences"]): row for row in figures["timings"]}
    prefills = [("prefill", 1), ("prefill_kv", 1), ("prefill_shipped", 1)]
    assert list(rows) == [*prefills, ("decode", 1), ("decode", 3)]
    assert all(0 < r["fastest_s"] <= r["median_s"] <= r["slowest_s"] for r in rows.values())
    assert 0 < figures["weights_s"] < figures["load_s"]
    bare, shipped = rows[prefills[1]], rows[prefills[2]]
    least, most = shipped["fastest_s"] / bare["slowest_s"], shipped["slowest_s"] / bare["fastest_s"]
    assert least * 0.999 <= figures["shipping_ratio"] <= most * 1.001

    tensors = make_tensors(make_config())
    weights = sum(t.size for name, t in tensors.items() if "embed_tokens" not in name)
    queries, keys = (
        sum(len(t) for name, t in tensors.items() if part in name) for part in ("q_proj", "k_proj")
    )
    decode = rows["decode", 3]
    assert decode["flops"] == pytest.approx(3 * (2 * weights + 4 * 40 * queries), rel=0.002)
    assert decode["bytes"] == pytest.approx(2 * weights + 3 * 4 * 40 * keys, rel=0.002)
    assert decode["active_weight_bytes"] == pytest.approx(2 * weights, rel=0.002)


def test_steps_counts_weights_and_kv_as_they_are_served(steps):
    def decode(*flags):
        done = steps("--json", "--work", "decode", *flags)
        assert done.returncode == 0, done.stderr
        row = json.loads(done.stdout)["timings"][0]
        return row["active_weight_bytes"], row["bytes"] - row["active_weight_bytes"]

    weights, kv = decode()
    fp8_weights, fp8_kv = decode("--quantization", "fp8", "--kv-cache-dtype", "fp8")
    tensors = make_tensors(make_config())
    matrices = [t for name, t in tensors.items() if name.endswith("_proj.weight")]
    saved = sum(t.size - 4 * len(t) for t in matrices)
    assert weights - fp8_weights == pytest.approx(saved, rel=0.01)
    assert fp8_kv == kv / 2


@pytest.mark.parametrize(
    ("work", "names"), [("decode", 2 * ["decode"]), ("prefill", 3 * ["prefill"])]
)
def test_steps_prints_a_table_of_the_chosen_work(steps, work, names):
    done = steps("--work", work, "--load-format", "dummy", "--sampling", "top-p")
    assert done.returncode == 0, done.stderr
    assert re.findall(r"^([a-z]+)\w* +\d+ +40 ", done.stdout, re.MULTILINE) == names
    assert ("copying it to the host adds" in done.stdout) == (work == "prefill")
    assert ("MB of active weights" in done.stdout) == (work == "decode")


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--batch-sizes 1,,2", 2, "as in 1,32"),
        ("--batch-sizes 0", 2, "as in 1,32"),
        ("--max-num-seqs 2", 1, "a batch of 3 needs a --max-num-seqs"),
        ("--max-model-len 32", 1, "--tokens 40 is more than the context of 32"),
        ("--num-gpu-blocks-override 2", 1, "need 3 pages, and the KV pool has 2"),
    ],
)
def test_steps_refuses_what_does_not_fit(steps, flags, status, words):
    done = steps(*flags.split())
    assert done.returncode == status
    assert words in done.stderr


@pytest.mark.parametrize(
    ("arguments", "environment", "status", "words"),
    [
        (["kernel"], {}, 2, "unknown command 'kernel'"),
        (["kernels", "--cpus", "first"], {}, 1, "such as 0-3,8"),
        (["kernels"], {"BATON_CPU": "sse"}, 1, "use scalar, avx2, avx512f32 or avx512"),
        (["kernels"], {"BATON_WEIGHTS": "bf16"}, 1, "use plain, or leave it unset"),
    ],
)
def test_mistakes_are_named(arguments, environment, status, words):
    done = bench(*arguments, **environment)
    assert done.returncode == status
    assert words in done.stderr
