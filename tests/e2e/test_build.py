"""What `make` would do with each kind of nvcc."""

import os
import subprocess

import pytest
from harness import PROJECT


@pytest.mark.parametrize(
    ("release", "builds"),
    [
        (None, False),
        ("11.8", False),
        ("12.8", False),
        ("12.9", True),
        ("12.10", True),
        ("13.0", True),
    ],
)
def test_the_plug_in_is_built_or_named_as_left_out(tmp_path, release, builds):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.1'\n")
    nvcc.chmod(0o755)
    plan = subprocess.check_output(
        ["make", "--dry-run", "--always-make", "all", f"NVCC={nvcc if release else ''}"],
        cwd=PROJECT,
        env={"PATH": os.environ["PATH"]},
        text=True,
        timeout=60,
    )
    assert ("cuda.so" in plan) == builds
    assert ("Left out: the CUDA plug-in, which needs nvcc 12.9" in plan) != builds
