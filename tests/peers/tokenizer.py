"""Times baton's tokenizer beside Hugging Face's `tokenizers`, and fails unless the ids are equal.

Each FILE is text of at least 10 MB. See docs/bench-tokenizer.md.
"""

import argparse
import array
import hashlib
import json
import lzma
import operator
import os
import random
import statistics
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tokenizers

BIN = Path(os.environ.get("BATON_BIN", Path(__file__).resolve().parents[2] / "build/bin"))
PARTS = 10


def hostile_texts(size):
    dice = random.Random(0)
    yield "one word", "".join(dice.choices(string.ascii_lowercase, k=size)).encode()
    yield "digits", "".join(dice.choices(string.digits, k=size)).encode()
    for unit in ("a", " ", " \n", "!", "中", "e\u0301 "):
        yield f"{unit!a} again", unit.encode() * (size // len(unit.encode()))


def cut(text):
    """Equal parts, less any character that a cut falls in."""
    size = len(text) // PARTS
    return [text[i * size : (i + 1) * size].decode(errors="ignore") for i in range(PARTS)]


def time_baton(folder, texts):
    paths = [folder / f"{i}.txt" for i in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(b"\xef\xbb\xbf" + text.encode())  # Dropped, so that the text's is not.
    command = [BIN / "baton-bench", "tokenizer", folder, *paths, "--json"]
    return json.loads(subprocess.check_output(command, timeout=3600))["files"]


def peer_calls(path):
    """Its ways to encode one text on one thread."""
    peer = tokenizers.Tokenizer.from_file(str(path))
    if tokenizers.__version__.startswith("0."):
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        peer.no_truncation()
        peer.no_padding()
        return [
            lambda text: peer.encode_batch_fast([text], add_special_tokens=False)[0],
            lambda text: peer.encode(text, add_special_tokens=False),
        ]
    tokenizers.set_max_threads(1)
    compiled = peer.compile()
    plain = {"add_special_tokens": False, "padding": None, "truncation": None}
    return [lambda text: compiled.encode(text, **plain)]


def time_peer(call, text, digest):
    """The call's CPU time, which leaves out the making of a Python list."""
    start = time.process_time()
    encoding = call(text)
    spent_s = time.process_time() - start
    if hashlib.sha256(array.array("I", encoding.ids)).hexdigest() != digest:
        sys.exit(f"The ids differ for the {len(text)} characters from {text[:40]!a}")
    return spent_s


def compare(folder, calls, name, text):
    """The whole is timed against its own parts, so that both sizes have the same kind of text."""
    parts = cut(text)
    *ours, whole = time_baton(folder, [*parts, "".join(parts)])
    theirs_s = [
        min(time_peer(call, part, timing["sha256"]) for call in calls)
        for part, timing in zip(parts, ours, strict=True)
    ]
    time_peer(calls[0], "".join(parts), whole["sha256"])

    ours_s = [timing["median_s"] for timing in ours]
    our_s, their_s = statistics.mean(ours_s), statistics.mean(theirs_s)
    least = min(map(operator.truediv, theirs_s, ours_s))
    print(
        f"{name:<20} {len(text) // PARTS:8} {our_s * 1e3:8.1f} {their_s * 1e3:8.1f}"
        f" {their_s / our_s:7.2f} {least:7.2f}"
        f" {whole['median_s'] * 1e3:10.1f} {whole['median_s'] / our_s:7.1f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path, help="a tokenizer.json, or one packed as .xz")
    parser.add_argument("files", type=Path, nargs="*", metavar="FILE")
    parser.add_argument("--hostile", action="store_true", help="also long words and runs")
    parser.add_argument("--bytes", type=int, default=10**6, help="of each of the ten parts")
    arguments = parser.parse_args()
    size = arguments.bytes
    texts = [(path.name, path.read_bytes()[: PARTS * size]) for path in arguments.files]
    for name, text in texts:
        if len(text) < PARTS * size:
            parser.error(f"{name} has under {PARTS * size} bytes; add text, or lower --bytes")
    if arguments.hostile:
        texts += hostile_texts(PARTS * size // 5)  # They are slower, for both.
    if not texts:
        parser.error("name a FILE, or give --hostile")

    print(f"{arguments.tokenizer}, beside tokenizers {tokenizers.__version__}. CPU time in ms.")
    print(f"{'text':<20}    bytes    baton     peer   ratio   least  ten times  growth")
    source = arguments.tokenizer.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tokenizer.json")
        path.write_bytes(lzma.decompress(source) if arguments.tokenizer.suffix == ".xz" else source)
        calls = peer_calls(path)
        for name, text in texts:
            compare(path.parent, calls, name, text)


if __name__ == "__main__":
    main()
