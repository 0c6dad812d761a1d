"""baton-bench runs, and its figures agree with one another. How fast is not a test's business."""

import os
import re
import subprocess

import pytest
from harness import BIN


def bench(*arguments, **environment):
    return subprocess.run(
        [BIN / "baton-bench", *arguments],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | environment,
        check=False,
    )


def test_kernels_prints_each_share_of_the_peak():
    run = bench("kernels", "--layers", "1", "--seconds", "0.01", "--threads", "2")
    assert run.returncode == 0, run.stderr
    title, _, _, *lines = run.stdout.splitlines()
    peak = re.fullmatch(r"CPU, \w+, 2 threads\. Peak: (\S+) GFLOPS, (\S+) GB/s\.", title)
    rows = [line.split() for line in lines]
    assert {row[0] for row in rows} == {"linear", "attend", "kv_store", "kv_pack", "kv_unpack"}
    for *_, gflops, gbytes, share, _, limit in rows:
        rate, best = map(float, (gflops, peak[1]) if limit == "flops" else (gbytes, peak[2]))
        # Rates are printed to 0.1, and shares to 1%.
        slack = 0.51 + 100 * ((rate + 0.05) / (best - 0.05) - rate / best)
        assert float(share.rstrip("%")) == pytest.approx(100 * rate / best, abs=slack)


@pytest.mark.parametrize(
    ("arguments", "environment", "status", "words"),
    [
        (["kernel"], {}, 2, "unknown command 'kernel'"),
        (["kernels", "--cpus", "first"], {}, 1, "such as 0-3,8"),
        (["kernels"], {"BATON_CPU": "sse"}, 1, "use scalar, avx2 or avx512"),
    ],
)
def test_mistakes_are_named(arguments, environment, status, words):
    run = bench(*arguments, **environment)
    assert run.returncode == status
    assert words in run.stderr
