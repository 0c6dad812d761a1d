"""Publishers' tokenizers and templates, from $BATON_TEST_DATA."""

import lzma
import os
import shutil
from pathlib import Path

from checkpoints import ABSENT, make_config, write_json
from harness import publishers_files


def published_names():
    """Without the data there is one, so that its test can say why it skips."""
    data = os.environ.get("BATON_TEST_DATA")
    paths = Path(data, "tokenizers").glob("*.json.xz") if data else []
    return sorted(path.name.removesuffix(".json.xz") for path in paths) or ["none"]


def unpack_tokenizer(name, folder):
    packed = publishers_files("tokenizers", f"{name}.json.xz")
    (folder / "tokenizer.json").write_bytes(lzma.decompress(packed.read_bytes()))
    settings = "tokenizer_config.json"
    shutil.copyfile(publishers_files("models", name, settings), folder / settings)


def write_published(name, folder):
    """A checkpoint with that tokenizer and template, and without weights."""
    unpack_tokenizer(name, folder)
    write_json(folder / "config.json", make_config(vocab_size=1 << 18, eos_token_id=ABSENT))
    return folder
