"""Chat templates, as the router renders them, against Jinja2. The checkpoint's tokenizer is
byte-level, so the tokens of /tokenize spell the prompt."""

import json
import random
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from checkpoints import MERGED_TOKENS, SPECIAL_TOKENS, write_checkpoint, write_tokenizer
from harness import free_port, publishers_files, router, run
from template_conversations import ASK, TOOLS, TURNS, every_conversation, for_template, says
from template_oracle import render

SPELLINGS = {id: text.encode() for text, id in (SPECIAL_TOKENS | MERGED_TOKENS).items()}
TOKENS = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"}
VARIABLES = {
    "two": 2,
    "text": "héllo Wörld 世界😀!",
    "nul": "a\x00b",
    "list": [3, 1, 2],
    "d": {"b": 1, "C": [1.5, None], "a": {"é": True}},
    "schema": {"type": "array", "items": {"type": "string"}},
    "people": [{"name": "Ann", "age": 30, "pets": ["cat"]}, {"name": "bo", "age": 4, "pets": []}],
    "numbers": [1.0, 2**53 + 1, -(2**63), 2**70, 0.30000000000000004, 1e21, 1e-7, -0.0],
}


@pytest.fixture
def model(tmp_path):
    """A checkpoint without a template."""
    folder = write_checkpoint(tmp_path / "model")
    write_tokenizer(folder, chat_template=None)
    configure(folder, bos_token={"__type": "AddedToken", "content": TOKENS["bos_token"]})
    return folder


def configure(model, **fields):
    path = model / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@contextmanager
def rendering(model, source):
    (model / "chat_template.jinja").write_bytes(source.encode())
    with router(model) as server:
        yield server


def prompt(server, messages=(ASK,), **fields):
    """The rendered text, or None if the template refuses."""
    reply = server.post("/tokenize", {"messages": messages} | fields)
    if reply.status == 400 and b"chat template" in reply.body:
        return None
    assert reply.status == 200, reply.body
    return b"".join(SPELLINGS.get(id) or bytes([id]) for id in reply.json["tokens"]).decode()


def compare(model, sources):
    """Renders each source in both, from one template that holds them all. Returns the texts."""
    branches = [
        f"{{% if case == {i} %}}>{source}<{{% endif %}}" for i, source in enumerate(sources)
    ]
    expected = [render(f">{source}<", **VARIABLES) for source in sources]
    with rendering(model, "".join(branches)) as server:
        found = [
            prompt(server, chat_template_kwargs=VARIABLES | {"case": i})
            for i in range(len(sources))
        ]
    assert [case for case in zip(sources, expected, found, strict=True) if case[1] != case[2]] == []
    return expected


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_each_construct(model):
    text = Path(__file__).with_name("template_cases.txt").read_text(encoding="utf-8")
    lines = [line for line in text.split("\n") if line and not line.startswith("#")]
    texts = compare(model, [line.removeprefix("! ").replace("⏎", "\n") for line in lines])
    refused = [line for line, text in zip(lines, texts, strict=True) if text is None]
    assert refused == [line for line in lines if line.startswith("! ")]


def test_random_whitespace_control(model):
    dice = random.Random(1)

    def piece():
        left, right = dice.choices(["", "", "-", "+"], k=2)
        tags = [
            f"{{%{left} set x = 1 {right}%}}",
            f"{{#{left} x {right}#}}",
            f"{{{{{left} 1 {right.strip('+')}}}}}",
        ]
        return dice.choice([*tags, "a", " ", " ", "\t", "\n", "\n", "\r\n", "\r", "\u00a0"])

    assert None not in compare(model, ["".join(piece() for _ in range(12)) for _ in range(300)])


def test_random_expressions(model):
    dice = random.Random(2)
    atoms = ["0", "1", "2.5", "true", "none", "'l'", "''", "[]", "(1, 2)"]
    atoms += ["two", "missing", "text", "list", "d", "d.b", "list[0]"]
    operators = ["+", "-", "*", "/", "//", "~", "==", "!=", "<", ">=", "in", "not in", "and", "or"]
    filters = ["length", "list", "string", "first", "trim", "int", "tojson", "default(1)"]
    endings = ["[0]", "[-1]", ".b", *(f"|{name}" for name in filters)]

    def expression(depth):
        if depth == 0:
            return dice.choice(atoms)
        a, b, c = (expression(dice.randrange(depth)) for _ in range(3))
        binary = f"{a} {dice.choice(operators)} {b}"
        others = [f"({a}){dice.choice(endings)}", f"(not {a})", f"({a} if {b} else {c})"]
        return dice.choice([binary, binary, f"({binary})", f"[{a}, {b}]", *others])

    texts = compare(model, [f"{{{{ {expression(3)} }}}}" for _ in range(600)])
    assert 100 < texts.count(None) < 500


def published_templates():
    paths = sorted(publishers_files("templates").glob("*.jinja"))
    assert paths
    return [(path.stem, path.read_text(encoding="utf-8")) for path in paths]


def test_published_templates(model):
    for name, source in published_templates():
        form = {
            "text_arguments": name.startswith("deepseek"),
            "null_content": name.endswith(("DeepSeek-V3", "R1-Distill")),
        }
        rendered = set()
        with rendering(model, source) as server:
            for turns, messages, tools, options in every_conversation():
                # A template that prints the date must not see midnight pass between the two.
                variables = options | {"date_string": "1 Jan 2025"}
                found = prompt(
                    server,
                    messages,
                    tools=tools,
                    add_generation_prompt=options["add_generation_prompt"],
                    chat_template_kwargs=variables,
                )
                given = for_template(messages, **form)
                expected = render(source, messages=given, tools=tools, **TOKENS, **variables)
                assert found == expected, (name, turns, options)
                if found:
                    rendered.add(turns)
                    assert found.count(TOKENS["bos_token"]) == ("bos_token" in source), name
                if found and turns == "call" and "tool_calls" in source:
                    assert (
                        found.count('{"city": "Zürich", "scale": 1.0, "id": 9007199254740993') == 1
                    )
        assert rendered >= {"one turn", "unicode", "inline reasoning", "call"}, name


@pytest.mark.long
def test_published_templates_on_a_long_conversation(model):
    messages = [says(role, "word " * 40) for _ in range(2500) for role in ("user", "assistant")]
    for name, source in published_templates():
        variables = {"date_string": "1 Jan 2025", "add_generation_prompt": True}
        expected = render(source, messages=messages, tools=TOOLS, **TOKENS, **variables)
        with rendering(model, source) as server:
            found = prompt(server, messages, tools=TOOLS, chat_template_kwargs=variables)
        assert expected and found == expected, name


@pytest.mark.parametrize(
    ("condition", "printed"),
    [
        ("m.tool_calls", "c.function.arguments|tojson"),
        ("m.tool_calls", "'' + c.function.arguments"),
        ("m.content is none", "c.function.arguments|tojson"),
        ("m.content is none", "'' + c.function.arguments"),
    ],
)
def test_past_calls_are_encoded_once_in_whichever_form_the_template_needs(
    model, condition, printed
):
    source = (
        f"{{% for m in messages if {condition} %}}"
        f"{{% for c in m.tool_calls %}}{{{{ {printed} }}}};{{% endfor %}}{{% endfor %}}"
    )
    with rendering(model, source) as server:
        assert prompt(server, TURNS["two calls"]) == (
            '{"city": "Zürich", "scale": 1.0, "id": 9007199254740993, '
            '"huge": 1180591620717411303424, "tiny": 1e-07};{"a": [null, {}]};'
        )


def test_flag_then_file_then_config(model, tmp_path):
    configure(model, chat_template="config {{ bos_token }}{{ eos_token }}{{ unk_token }}")
    with router(model) as server:
        assert prompt(server) == "config <|endoftext|><|im_end|>"
    with rendering(model, "file\n") as server:
        assert prompt(server) == "file"
    (tmp_path / "mine.jinja").write_bytes(b"\xef\xbb\xbf{% if 1 %}\r\nflag\r\n{% endif %}\r\n")
    with router(model, "--chat-template", tmp_path / "mine.jinja") as server:
        assert prompt(server) == "flag\n"
    with router(model, "--chat-template", "{{ 'in' + 'line' }}") as server:
        assert prompt(server) == "inline"


def test_unknown_syntax_stops_the_router(model):
    configure(model, chat_template="a template that must not stand in")
    (model / "chat_template.jinja").write_text("a\n{{ messages|shuffle }}")
    where = ["--port", free_port(), "--cluster-listen", f"127.0.0.1:{free_port()}"]
    ended = run("baton", "router", model, *where)
    assert ended.returncode == 1
    assert "chat_template.jinja: line 2: unknown filter 'shuffle'" in ended.stderr


def test_a_refusal_reaches_the_client_and_harms_no_other_request(model):
    source = "{{ raise_exception('No ' + no) if no else messages[0].content }}"
    with rendering(model, source) as server:
        for word in "thanks", "é" * 300, "aé" * 300:
            body = {"messages": [ASK], "chat_template_kwargs": {"no": word}}
            refusal = server.post("/tokenize", body)
            assert refusal.status == 400 and f"No {word[:50]}" in refusal.json["error"]["message"]
        assert prompt(server) == ASK["content"]


def test_continue_final_message(model):
    source = "{% for m in messages %}[{{ m.content|trim if trims else m.content }}]{% endfor %}"
    messages = [says("user", "a"), says("assistant", "a \u3000")]
    with rendering(model, source) as server:
        for trims, expected in (False, "[a][a \u3000"), (True, "[a][a"):
            fields = {"continue_final_message": True, "chat_template_kwargs": {"trims": trims}}
            assert prompt(server, messages, add_generation_prompt=False, **fields) == expected


def test_strftime_now(model):
    with rendering(model, "{{ strftime_now('%d %b %Y') }}|{{ strftime_now('') }}") as server:
        before, found, after = (
            time.strftime("%d %b %Y|"),
            prompt(server),
            time.strftime("%d %b %Y|"),
        )
    assert found in (before, after)
