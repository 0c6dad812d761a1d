"""The router's ids and text, against those of the `tokenizers` package."""

import json
import os
import random
from pathlib import Path

import pytest
from api import COMPLETIONS, refusal
from checkpoints import make_config, write_json, write_tokenizer
from harness import SMOLLM2_135M, free_port, publishers_files, pull, router, run
from marks import long
from published import published_names, unpack_tokenizer
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split

SENTENCES = """The quick brown fox isn't here; WE'LL see what they've done.
    Straße, Größe und Übermaß. L'été à Besançon. ¿Qué año es? Tiếng Việt có dấu.
    Съешь ещё этих булок. Καλημέρα κόσμε. שלום עולם مرحبا بالعالم नमस्ते दुनिया สวัสดีชาวโลก
    今天天气很好，我们去公园。 ひらがなとカタカナ。 안녕하세요 👩‍👩‍👧 🇫🇷 😀👍🏽
    for (i = 0; i < 1024; i++) { x[i] += 3.14159e-7; } // a_b.c/d?e=f&g $1,234,567 ½ Ⅷ ٣٤٥"""
WORDS = SENTENCES.split()
GAPS = [" "] * 8 + ["", "  ", "    ", "\n", "\n\n", "\r\n", "\t", " \n ", "\u00a0", "\u3000"]
ODDITIES = [
    *"\0\x04\x1c\x7f\x85\xad\u180e\u200b\u2028\ufeff\ufffd\u212b\u0344\u0f73",
    *["e\u0301", "a\u0323\u0302", "o\u0302\u0323", "\u1100\u1161\u11a8", "\uac00\u11a7", "'ſ"],
]
# Ranges whose characters are classed alike in every recent version of Unicode.
RANGES = [(0, 0x24F), (0x300, 0x34E), (0x400, 0x4FF), (0x2000, 0x2064), (0x3041, 0x3096)]
RANGES += [(0x4E00, 0x9FA5), (0xAC00, 0xD7A3), (0x1F600, 0x1F64F)]


def make_texts(count, added=(), seed=0):
    dice = random.Random(seed)

    def part():
        kind = dice.random()
        if kind < 0.1:
            return dice.choice(ODDITIES)
        if kind < 0.2:
            return "".join(chr(dice.randint(*dice.choice(RANGES))) for _ in range(3))
        if kind < 0.3 and added:
            token = dice.choice(added)
            return token if dice.random() < 0.8 else token[:-1]
        return dice.choice(WORDS) * dice.choice([1, 1, 1, 3])

    return [
        "".join(dice.choice(GAPS) + part() for _ in range(dice.randint(1, 40))) + dice.choice(GAPS)
        for _ in range(count)
    ]


def tokenize(server, text, **fields):
    return server.call("/tokenize", prompt=text, **fields)["tokens"]


def detokenize(server, ids):
    return server.call("/detokenize", tokens=ids)["prompt"]


def check_against(reference, server, count, bos=()):
    """`bos` is what only tokenizer_config.json asks for, which the reference does not read."""
    added = [token.content for _, token in sorted(reference.get_added_tokens_decoder().items())]
    runs = [unit * 5000 + "x" for unit in (" ", "a", "\n ", "7", "中", "!")]
    for text in make_texts(count, added[:12] + added[-12:]) + runs:
        ids = tokenize(server, text)
        assert ids == [*bos, *reference.encode(text).ids], ascii(text)
        assert detokenize(server, ids) == reference.decode(ids, skip_special_tokens=False)
    dice = random.Random(1)
    for _ in range(count // 4):  # Low ids are mostly bytes, which seldom make whole characters.
        ids = [dice.randrange(300) for _ in range(12)]
        assert detokenize(server, ids) == reference.decode(ids, skip_special_tokens=False), ids


def isolate(pattern):
    return Split(Regex(pattern), "isolated")


PLAIN = ByteLevel(add_prefix_space=False, use_regex=False)
WORD_PATTERN = r"(?i:'s|'ll|'ve)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s*[\r\n]+|\s+(?!\S)|\s+"
# DeepSeek-V2's chain, with fewer ranges of letters.
LINES_FIRST = [
    "[\r\n]",
    "\\s?[A-Za-zÀ-Öø-ƺΣ-ҁ\U00010400-\U0001044f]+",
    "\\s?[!-/:-~\u2018-\u201f\u3000-\u3002]+",
]
LINES_FIRST += [r"\s+$", "[\u0800-\u9fa5\uac00-\ud7ff]+"]
PRE_TOKENIZERS = {
    "digits": [Digits(individual_digits=True), ByteLevel(add_prefix_space=False)],
    "nfc": [isolate(WORD_PATTERN), PLAIN],
    "chain": [Digits(), isolate("[一-龥]+"), Split(".", "isolated"), isolate(r"\s+$|^."), PLAIN],
    "lines first": [*map(isolate, LINES_FIRST), Digits(individual_digits=True), PLAIN],
    "whole words": [isolate(WORD_PATTERN), PLAIN],
}


def train(kind):
    """A small tokenizer of one of the kinds that publishers use. "digits" lacks some bytes."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=kind == "whole words"))
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        Sequence(PRE_TOKENIZERS[kind]),
        decoders.ByteLevel(),
    )
    if kind == "nfc":
        tokenizer.normalizer = normalizers.NFC()
    alphabet = [] if kind == "digits" else ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=alphabet, special_tokens=["<s>"], show_progress=False
    )
    tokenizer.train_from_iterator(make_texts(10 if kind == "digits" else 100, seed=2), trainer)
    tokenizer.add_special_tokens(["<｜end｜>", AddedToken("<mask>", lstrip=True)])
    tokenizer.add_tokens(
        [
            AddedToken("<s>x", normalized=False),
            AddedToken("<tail>", rstrip=True),
            AddedToken("fox", single_word=True),
            AddedToken("ẹ́中"),
        ]
    )
    if kind == "whole words":
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A <s>", special_tokens=[("<s>", 0)]
        )
    return json.loads(tokenizer.to_str())


@pytest.fixture
def folder(tmp_path):
    write_json(tmp_path / "config.json", make_config(max_position_embeddings=1 << 20))
    return tmp_path


@pytest.mark.parametrize("kind", PRE_TOKENIZERS)
def test_trained_tokenizers(folder, kind):
    tokenizer = train(kind)
    model = tokenizer["model"]
    if kind == "whole words":  # Leaves tokens that no merge makes.
        del model["merges"][-300:]
    if kind == "lines first":
        tokenizer["normalizer"] = {"type": "Sequence", "normalizers": []}
    if kind == "chain":  # The older form.
        model["merges"] = [" ".join(pair) for pair in model["merges"]]
    assert (kind == "digits") == any(byte not in model["vocab"] for byte in ByteLevel.alphabet())
    write_json(folder / "tokenizer.json", tokenizer)
    with router(folder) as server:
        check_against(Tokenizer.from_str(json.dumps(tokenizer)), server, 150)


def test_smollm2():
    folder = pull(SMOLLM2_135M)
    with router(folder) as server:
        check_against(Tokenizer.from_file(str(folder / "tokenizer.json")), server, 200)


def edit_json(path, **changes):
    write_json(path, json.loads(path.read_text()) | changes)


def test_tokens_that_only_the_settings_name(folder):
    write_tokenizer(folder, "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}")
    edit_json(
        folder / "tokenizer_config.json",
        added_tokens_decoder={"262": {"content": "<tool>", "special": False}},
        add_bos_token=True,
        bos_token={"__type": "AddedToken", "content": "<|im_start|>"},
        eos_token="<|im_end|>",
    )
    with router(folder) as server:
        assert tokenize(server, "x<tool>") == [260, 120, 262]
        assert tokenize(server, "x<tool>", add_special_tokens=False) == [120, 262]
        chat = server.call("/tokenize", messages=[{"role": "user", "content": "x"}])
        assert chat["tokens"] == [260, 120, 261]
        assert tokenize(server, "") == [260]
        assert refusal(server.post(COMPLETIONS, {"prompt": ""}))["param"] == "prompt"


def test_nfc_and_its_limit(folder):
    write_tokenizer(folder)
    edit_json(folder / "tokenizer.json", normalizer={"type": "NFC"})
    with router(folder) as server:
        refused = server.post("/tokenize", {"prompt": "a" + "\u0301\u0316" * 40_000})
        assert refused.status == 400 and "combining marks" in refused.json["error"]["message"]
        assert tokenize(server, "e\u0301") == tokenize(server, "é") == [0xC3, 0xA9]


@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda path: edit_json(path, normalizer={"type": "Lowercase"}), '"Lowercase"'),
        (lambda path: os.truncate(path, 2000), "line"),
        (Path.unlink, "has no"),
    ],
)
def test_a_tokenizer_that_cannot_be_used_stops_the_start(folder, damage, words):
    write_tokenizer(folder)
    damage(folder / "tokenizer.json")
    where = ["--port", free_port(), "--cluster-listen", f"127.0.0.1:{free_port()}"]
    started = run("baton", "router", folder, *where)
    assert started.returncode == 1
    assert "tokenizer.json" in started.stderr and words in started.stderr


@pytest.mark.parametrize("count", [100, long(5000)])
@pytest.mark.parametrize("name", published_names())
def test_published_tokenizers(folder, name, count):
    unpack_tokenizer(name, folder)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    bos = []
    if settings.get("add_bos_token"):
        bos = [reference.token_to_id(settings["bos_token"]["content"])]
    with router(folder) as server:
        check_against(reference, server, count, bos)
        if "chat_template" in settings:
            ids = server.call("/tokenize", messages=[{"role": "user", "content": "Hi"}])["tokens"]
            first = reference.id_to_token(ids[0])
            assert ids[0] != ids[1] and ("begin" in first) == (not name.startswith("Qwen"))


def test_the_distill_has_its_bos_and_its_spaces(folder):
    unpack_tokenizer("deepseek-ai--DeepSeek-R1-Distill-Qwen-1.5B", folder)
    with router(folder) as server:
        assert tokenize(server, "Who are you?") == [151646, 15191, 525, 498, 30]
        assert detokenize(server, [15191, 525, 498, 30]) == "Who are you?"


def test_llama_3_keeps_whole_words_and_has_one_bos(folder):
    unpack_tokenizer("meta-llama--Llama-3.2-Vision", folder)
    # That file has the vocabulary of the text models, but not their setting.
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    edit_json(folder / "tokenizer.json", model=model | {"ignore_merges": True})
    template = publishers_files("templates", "meta-llama--Llama-3.2-Instruct.jinja")
    with router(folder, "--chat-template", template) as server:
        assert tokenize(server, " Việt") == [128000, 101798]
        ids = server.call("/tokenize", messages=[{"role": "user", "content": "Hi"}])["tokens"]
        assert ids[0] == 128000 and ids.count(128000) == 1
