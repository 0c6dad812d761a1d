"""The tokenizer's benchmark and its comparison run. How fast is not a test's business."""

import json
import subprocess
import sys
from pathlib import Path

from harness import DEADLINE_S, run
from tokenizers import Tokenizer

TESTS = Path(__file__).parents[1]
PASSAGE = TESTS / "reference/passage.txt"


def test_each_file_has_a_row(tiny_model, tmp_path):
    (empty := tmp_path / "empty").touch()
    timed = run("baton-bench", "tokenizer", tiny_model, PASSAGE, "--json", empty)
    rows = [(row["bytes"], row["tokens"]) for row in json.loads(timed.stdout)["files"]]
    ids = Tokenizer.from_file(str(tiny_model / "tokenizer.json")).encode(PASSAGE.read_text()).ids
    assert rows == [(PASSAGE.stat().st_size, len(ids)), (0, 0)]

    table = run("baton-bench", "tokenizer", tiny_model, empty).stdout
    assert table.splitlines()[1].split()[:2] == ["0", "0"]


def test_a_bad_file_is_named(tiny_model, tmp_path):
    (tmp_path / "latin").write_bytes(b"caf\xe9")
    for name in ("latin", "absent"):
        failed = run("baton-bench", "tokenizer", tiny_model, tmp_path / name)
        assert failed.returncode == 1 and str(tmp_path / name) in failed.stderr
    refused = run("baton-bench", "tokenizer", tiny_model)
    assert refused.returncode == 2 and "at least one FILE" in refused.stderr


def test_the_peer_has_the_same_ids(tiny_model):
    command = [TESTS / "peers/tokenizer.py", tiny_model / "tokenizer.json", PASSAGE, "--hostile"]
    table = subprocess.check_output(
        [sys.executable, *command, "--bytes", "100"], text=True, timeout=DEADLINE_S
    )
    assert "passage.txt" in table and "one word" in table
