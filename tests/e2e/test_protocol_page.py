"""docs/protocol.md against the C that writes and reads the records."""

import re

import pytest
from harness import PROJECT

PAGE = (PROJECT / "docs/protocol.md").read_text()
FILES = """
    common/base/token.h common/engine/engine.h common/wire/frame.h common/wire/message.[ch]
    common/worker/group.h common/worker/group_record.[ch] common/worker/handoff.c
    common/worker/step_record.[ch] kvtransfer/kvx.h kvtransfer/options.h kvtransfer/record.[ch]
"""
# What a call says of its field's type on the page. A bounded number may have any name there.
TYPES = {"u32": "u32", "u64": "u64", "float": "f32", "text": "str", "number": r"\w+"}
TYPES |= {"bool": "bool", "list": r"\w+\[\]", "array": r"\w+\[\]"}
TYPES |= {"WITHIN": "u32", "U32": "u32", "U64": "u64", "bytes": r"\d+ bytes"}


def read(patterns):
    paths = [path for pattern in patterns.split() for path in sorted(PROJECT.glob(pattern))]
    return re.sub(r"/\*.*?\*/", "", "".join(path.read_text() for path in paths), flags=re.S)


def section(title):
    return re.search(rf"^#+ {title}\n(.*?)(?=^#|\Z)", PAGE, re.S | re.M)[1]


def declared(source, kind, name):
    return re.search(rf"typedef {kind} \{{([^}}]*)\}} {name};", source)[1]


def values(source, enum, prefix):
    """By their names, without the prefix."""
    found, value = {}, -1
    for name, given in re.findall(r"(\w+)(?: = (\w+))?", declared(source, "enum", enum)):
        value = int(given, 0) if given else value + 1
        if not name.endswith("_COUNT"):
            found[name.removeprefix(prefix)] = value
    return found


def body(source, function):
    return re.search(rf"^\w[\w ]* {function}\([^)]*\)\n\{{(.*?)^\}}", source, re.S | re.M)[1]


def fields(source, code):
    """The name and type of each field that the code writes, in order."""
    found = []
    for call, target in re.findall(r"(\w+)\((?:[cw], )?&?([\w.>-]+)", code):
        name, primitive = re.split(r"\.|->", target)[-1], call.removeprefix("wire_codec_")
        if primitive in TYPES:
            found.append((name, TYPES[primitive]))
        elif re.match(r"(handoff_)?code_(?!body)|walk_", call):
            inner = fields(source, body(source, call))
            found += [(name, inner[0][1])] if len(inner) == 1 else inner
    return found


def branch(code, constant):
    case = rf"case {constant}:(.*?)(?:break|return);|== {constant}\)(.*?);"
    return "".join(re.search(case, code, re.S).groups(""))


def pattern(listed):
    return "[^`|]*".join(f"`{name}` {type}" for name, type in listed)


def assert_row(text, start, listed):
    rows = [line for line in text.splitlines() if line.startswith(start)]
    assert len(rows) == 1, f"the page needs one row that starts with {start}"
    if listed is not None:
        assert re.fullmatch(pattern(listed), rows[0].split("|")[-2].strip()), (start, listed)


def test_the_version():
    version = re.search(r"WIRE_VERSION = (\d+)", read(FILES))[1]
    assert f"This is version {version}." in PAGE


@pytest.mark.parametrize(
    ("title", "enum", "prefix", "file", "function"),
    [
        ("Control links", "wire_frame_type", "WIRE_FRAME_", "", None),
        ("Messages", "wire_kind", "WIRE_", "", "code_body"),
        ("Records", "kvx_record_kind", "KVX_RECORD_", "", "walk_record"),
        ("Frames", "kvx_note_kind", "KVX_", "", None),
        ("Group records", "group_kind", "GROUP_", "", None),
        ("Step records", "worker_news_kind", "WORKER_NEWS_", "", "code_news"),
        ("Prefill records", "prefill_record_kind", "PREFILL_", "prefill/record.[ch]", "code"),
        ("Decode records", "decode_record_kind", "DECODE_", "decode/record.[ch]", "code"),
    ],
)
def test_each_kind_has_its_number_and_fields(title, enum, prefix, file, function):
    source = read(file + FILES)
    kinds = values(source, enum, prefix)
    assert kinds
    for name, value in kinds.items():
        code = function and branch(body(source, function), prefix + name)
        number = hex(value) if value > 255 else value
        assert_row(section(title), f"| {number} | `{name}` ", function and fields(source, code))


@pytest.mark.parametrize(
    ("title", "file", "function"),
    [
        ("Messages", "", "code_message"),
        ("KV links", "", "walk_record"),
        ("Group records", "", "code"),
        ("Step records", "", "code_record"),
        ("Prefill records", "prefill/record.c", "code"),
        ("Decode records", "decode/record.c", "code"),
    ],
)
def test_the_fields_that_all_kinds_have(title, file, function):
    source = read(file + FILES)
    listed = fields(source, body(source, function).split("switch")[0])
    assert listed and re.search(pattern(listed), section(title).replace(" | ", ", ")), listed


def members(source, struct):
    found = []
    for type, names in re.findall(r"(\w+) ([\w, ]+);", declared(source, "struct", struct)):
        plain = {"uint16_t": "u16", "uint32_t": "u32", "float": "f32"}.get(type)
        found += [(name, plain) for name in names.split(", ")] if plain else members(source, type)
    return found


@pytest.mark.parametrize("struct", ["wire_frame", "wire_rank", "token_value", "member"])
def test_structs_that_travel_as_they_lie(struct):
    assert_row(PAGE, f"| `{struct}` ", members(read(FILES), struct))


@pytest.mark.parametrize(
    ("enum", "prefix"),
    [
        ("wire_role", "WIRE_ROLE_"),
        ("wire_fault", "WIRE_FAULT_"),
        ("token_finish", "TOKEN_FINISH_"),
        ("kvx_transport", "KVX_"),
        ("worker_topic", "WORKER_TOPIC_"),
        ("worker_work", "WORKER_"),
    ],
)
def test_enums(enum, prefix):
    listed = [f"{value} `{name}`" for name, value in values(read(FILES), enum, prefix).items()]
    assert listed and ", ".join(listed) in PAGE
