"""baton-bench masks: what it counts, and what it refuses. Nothing here judges a speed."""

import json

import pytest
from harness import run
from tokenizers import Tokenizer

CASES = [
    {"schema": {"type": "string", "maxLength": 9}, "text": '"the crème"'},
    {"schema": {"type": "array", "items": {"type": "integer"}}, "text": "[1, 20, 300]"},
]


def bench(model, folder, lines, *flags):
    path = folder / "cases.jsonl"
    path.write_bytes("".join(line + "\r\n" for line in lines).encode("utf-8-sig"))
    return run("baton-bench", "masks", model, path, *flags)


def test_there_is_a_mask_for_each_token(tiny_model, tmp_path):
    lines = [json.dumps(CASES[0]), "", json.dumps(CASES[1])]
    done = bench(tiny_model, tmp_path, lines, "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    tokenizer = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    count = sum(len(tokenizer.encode(case["text"], add_special_tokens=False)) for case in CASES)
    assert (report["first_mask"]["count"], report["mask"]["count"]) == (2, count)
    times = report["mask"]
    assert 0 < times["p50_s"] <= times["p90_s"] <= times["p99_s"] <= times["max_s"]

    table = bench(tiny_model, tmp_path, lines).stdout
    assert table.splitlines()[-1].split()[:2] == ["mask", str(count)]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["", json.dumps(CASES[1] | {"text": "[true]"})], "line 2: the schema does not allow"),
        ([json.dumps(CASES[1] | {"text": "[1"})], "ends too early"),
        ([json.dumps({"schema": {}})], 'a "text" that fits'),
        ([], "has no schemas"),
    ],
)
def test_a_bad_file_is_named(tiny_model, tmp_path, lines, words):
    done = bench(tiny_model, tmp_path, lines)
    assert done.returncode == 1
    assert words in done.stderr
