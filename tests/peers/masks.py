"""Times llguidance as `baton-bench masks` times baton: the same file, tokenizer and figures.

Usage: python tests/peers/masks.py MODEL_FOLDER FILE
It needs `pip install llguidance numpy tokenizers`, which no test does.
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path
from time import perf_counter

import llguidance
import numpy as np
from tokenizers import Tokenizer


def time_case(vocabulary, schema, tokens, first_masks, masks):
    """Returns what kept it from the end of the text, or None."""
    mask = np.zeros((vocabulary.vocab_size + 31) // 32, dtype=np.uint32)
    place = mask.ctypes.data, mask.nbytes
    start = perf_counter()
    grammar = llguidance.LLMatcher.grammar_from_json_schema(schema)
    matcher = llguidance.LLMatcher(vocabulary, grammar, log_level=0)
    matcher.unsafe_compute_mask_ptr(*place)
    first_masks.append(perf_counter() - start)
    for token in tokens:
        start = perf_counter()
        taken = matcher.consume_token(token)
        matcher.unsafe_compute_mask_ptr(*place)
        seconds = perf_counter() - start
        if not taken:
            return matcher.get_error().partition("\n")[0]
        masks.append(seconds)
    return None if matcher.is_accepting() else "the text ends too early"


def print_samples(name, seconds):
    figures = [np.mean(seconds), *np.percentile(seconds, [50, 90, 99, 100])]
    print(f"{name:10} {len(seconds):7}", *(f"{1e6 * figure:9.1f}" for figure in figures))


def main(folder, path):
    source = (Path(folder) / "tokenizer.json").read_text(encoding="utf-8")
    tokenizer = Tokenizer.from_str(source)
    vocabulary = llguidance.LLTokenizer(source)
    first_masks, masks = [], []
    for number, line in enumerate(Path(path).read_text(encoding="utf-8-sig").split("\n"), 1):
        if not line.strip():
            continue
        case = json.loads(line)
        tokens = tokenizer.encode(case["text"], add_special_tokens=False).ids
        fault = time_case(vocabulary, json.dumps(case["schema"]), tokens, first_masks, masks)
        if fault:
            print(f"line {number} is cut short: {fault}", file=sys.stderr)
    print(f"llguidance {version('llguidance')}, {vocabulary.vocab_size} tokens.", end=" ")
    print("Times are in microseconds.\n")
    print("             count      mean       p50       p90       p99       max")
    print_samples("first_mask", first_masks)
    print_samples("mask", masks)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
