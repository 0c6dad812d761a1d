"""baton-bench router: what it counts, and what it refuses. Nothing here judges a speed."""

import json
import re

import pytest
from checkpoints import write_checkpoint, write_tokenizer
from harness import Process, free_port, run

SMALL = ["--streams", 50, "--unread", 4, "--workers", 3, "--tokens", 8, "--gap", 0.02]


def bench(model, *flags, env=None):
    return run("baton-bench", "router", model, *SMALL, *flags, env=env)


def test_every_token_is_counted(tiny_model):
    unmeant = {"VLLM_API_KEY": "k", "http_proxy": f"http://127.0.0.1:{free_port()}"}
    done = bench(tiny_model, "--passes", 3, "--json", env=unmeant)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["format"], report["streams"], report["gap_s"]) == (1, 50, 0.02)

    bare, router = report["bare"], report["router"]
    assert bare["events"] == router["events"] == 50 * 8
    assert report["beside_unread"]["events"] == 50 * 8 * 3
    assert bare["bytes"] == router["bytes"]  # Each of this model's words is one letter.
    # A busy host may join writes in a segment. Two writes a token would double the count.
    assert 50 <= router["segments"] < 1.5 * router["events"]
    ratio = router["cpu_s_per_token"] / bare["cpu_s_per_token"]
    assert report["cpu_ratio"] == pytest.approx(ratio, rel=1e-4)
    assert report["lowest_cpu_ratio"] <= report["cpu_ratio"] <= report["highest_cpu_ratio"]
    for name in ("first_token_idle", "first_token_loaded"):
        assert 0 < report[name]["p50_s"] <= report[name]["p99_s"]

    idle, unread = report["held_idle"], report["held_unread"]
    assert idle["worker_connections"] == unread["worker_connections"] == 3
    assert unread["clients"] == 54
    assert unread["unsent_bytes"] > 4 * 8192
    assert 0 < idle["resident_bytes"] < unread["resident_bytes"] <= unread["peak_bytes"]


def test_the_table(tiny_model):
    done = bench(tiny_model, "--passes", 1, "--unread", 0)
    assert done.returncode == 0, done.stderr
    assert re.search(r"^bare send\(\)( +[\d.]+){6}$", done.stdout, re.MULTILINE)
    assert re.search(r"takes [\d.]+ times the CPU of a bare send", done.stdout)
    assert re.search(r"^with unread, at last .* 50 +3$", done.stdout, re.MULTILINE)


def test_a_model_with_no_chat_template(tmp_path):
    write_tokenizer(write_checkpoint(tmp_path), chat_template=None)
    done = bench(tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "chat template" in done.stderr


def test_too_few_files(tiny_model):
    process = Process("baton-bench", "router", tiny_model, launcher=["prlimit", "--nofile=1024"])
    assert process.wait() == 1
    assert "`ulimit -Hn` allows 1024" in process.log


@pytest.mark.parametrize("flags", [["--gap", 60], ["--streams", 20000, "--tokens", 10000]])
def test_a_run_that_is_too_large(tiny_model, flags):
    done = bench(tiny_model, *flags)
    assert done.returncode == 2
    assert flags[0] in done.stderr
