"""Prometheus's own parser and lint, on /metrics after some requests."""

import os
import re
import subprocess

# What vLLM's names force: the lint keeps colons for recording rules, and _total for counters.
FORCED = re.compile(
    r"vllm:\w+ metric names should not contain ':'"
    r'|vllm:iteration_tokens_total non-counter metrics should not have "_total" suffix'
)


def complaints(text):
    checked = subprocess.run(
        [os.environ.get("PROMTOOL", "promtool"), "check", "metrics"],
        input=text,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=60,
    )
    lines = checked.stdout.strip().splitlines()
    assert checked.returncode == 3, lines  # It parsed, and the lint spoke.
    return [line for line in lines if not FORCED.fullmatch(line)]


def test_only_vllm_s_names_are_at_fault(server, question):
    text = server.get("/metrics").body.decode()
    assert complaints(text) == []
    planted = "# HELP vllm:planted A counter.\n# TYPE vllm:planted counter\nvllm:planted 1\n"
    assert complaints(text + planted) == [
        'vllm:planted counter metrics should have "_total" suffix'
    ]
