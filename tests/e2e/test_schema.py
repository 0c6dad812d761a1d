"""Whatever a schema's grammar allows fits the schema, and it allows what a model would write."""

import calendar
import datetime as dt
import json
import math
import random
import uuid
from decimal import Decimal
from ipaddress import IPv4Address, IPv6Address
from typing import Annotated, Literal

import pydantic
import pytest
from marks import long
from pydantic import BaseModel, Field
from schema_driver import FORMATS, ask, ask_each, assert_fit
from schemas import models

DRAWS = 200


def test_pydantic_reads_what_is_drawn_and_the_grammar_takes_what_pydantic_wrote():
    cases = list(models())
    schemas = [model.model_json_schema() for model, _ in cases]
    assert len({json.dumps(schema["properties"]) for schema in schemas}) == 100
    answers = ask_each(
        {"schema": schema, "texts": [text], "draws": 3}
        for schema, (_, text) in zip(schemas, cases, strict=True)
    )
    for schema, (model, text), answer in zip(schemas, cases, answers, strict=True):
        assert answer.get("accepts") == [True], (answer, text)
        assert answer["drawn"]
        assert_fit(schema, answer["drawn"])
        for drawn in answer["drawn"]:
            model.model_validate_json(drawn)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    friends: list[Annotated["Cat | Dog", Field(discriminator="kind")]] = []


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (Dog, '{"friends": [{"kind": "cat"}, {"kind": "dog", "friends": []}]}'),
        (set[Literal["a", "b", "c"]], '["a", "c"]'),
        (dict[Literal["x", "y"], int], '{"y": 1, "x": 2}'),
        (dict[Annotated[str, Field(pattern="^k[0-9]$")], bool], '{"k1": true}'),
        (tuple[int, str], '[1, "a"]'),
        (Annotated[int, Field(multiple_of=15, ge=0, lt=1440)], "1425"),
        (Annotated[float, Field(gt=0, lt=1)], "1e-05"),
        (dt.datetime, '"2024-02-29T23:59:59.123456+05:30"'),
        (dt.time, '"07:00:00Z"'),
        (dt.timedelta, '"P1DT12H"'),
        (uuid.UUID, '"123e4567-e89b-12d3-a456-426614174000"'),
        (pydantic.UUID4, '"123e4567-e89b-42d3-a456-426614174000"'),
        (pydantic.AnyUrl, '"https://en.example.org:8443/a%20b/c?d=e&f#g"'),
        (pydantic.Base64Bytes, '"YmF0b24="'),
        (IPv4Address, '"192.0.2.255"'),
        (IPv6Address, '"2001:db8::ff00:42:8329"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_pydantics_types(kind, text):
    adapter = pydantic.TypeAdapter(kind)
    schema = adapter.json_schema()
    answer = ask(schema, [text], DRAWS)
    assert answer.get("accepts") == [True], answer
    assert len(answer["drawn"]) > DRAWS / 2
    assert_fit(schema, answer["drawn"])
    for drawn in answer["drawn"]:
        adapter.validate_json(drawn)


@pytest.mark.parametrize("name", FORMATS)
def test_formats(name):
    schema = {"type": "string", "format": name}
    drawn = ask(schema, draws=DRAWS)["drawn"]
    assert len(set(drawn)) > DRAWS / 3
    assert_fit(schema, drawn)


def test_dates_follow_the_calendar():
    days = [(2023, month, day) for month in range(14) for day in range(33)]
    days += [(year, 2, 29) for year in range(1596, 2104)]
    real = [1 <= m <= 12 and 1 <= d <= calendar.monthrange(y, m)[1] for y, m, d in days]
    assert ask({"format": "date"}, [f'"{y}-{m:02}-{d:02}"' for y, m, d in days])["accepts"] == real


def some_bound(dice):
    magnitude = dice.choice([0, 1, 9, 10, 99, 120, 1000, 2**31, 2**53 - 1, 0.1, 0.25, 1e-7, 1 / 3])
    return dice.choice([1, 1, -1]) * dice.choice([magnitude, dice.randint(0, 5000), magnitude * 7])


def test_bounds_are_exact_for_the_numbers_beside_them():
    dice, questions, expected = random.Random(1), [], []
    for _ in range(150):
        low, high = sorted([some_bound(dice), some_bound(dice)])
        kind, is_open = dice.choice(["integer", "number"]), dice.random() < 0.5
        names = ["exclusiveMinimum", "exclusiveMaximum"] if is_open else ["minimum", "maximum"]
        near = [math.floor(x) + step for x in (low, high, 0) for step in range(-2, 3)]
        near += [dice.randint(math.floor(low), math.ceil(high)) for _ in range(10)]
        if kind == "number":
            reals = [float(low), float(high), dice.uniform(low, high)]
            reals += [math.nextafter(x, side) for x in reals for side in (-math.inf, math.inf)]
            near += [x for x in reals if 1e-4 <= abs(x) < 1e15]
        schema = {"type": [kind, "null"], names[0]: low, names[1]: high}
        questions.append({"schema": schema, "texts": list(map(repr, near)), "draws": 30})
        expected.append([low < x < high if is_open else low <= x <= high for x in near])
    for question, right, answer in zip(questions, expected, ask_each(questions), strict=True):
        assert answer["accepts"] == right, question
        assert_fit(question["schema"], answer["drawn"])


@pytest.mark.parametrize("step", ["1", "2", "7", "60", "1000", "0.5", "0.01", "0.125", "1.5"])
def test_multiples_are_exact_in_decimal(step):
    values = [Decimal(n) / scale for n in range(-30, 130) for scale in (1, 8, 100, Decimal("0.01"))]
    schema = {"type": "number", "multipleOf": json.loads(step)}
    answer = ask(schema, [f"{value:f}" for value in values], 50)
    assert answer["accepts"] == [value % Decimal(step) == 0 for value in values]
    assert_fit(schema, answer["drawn"])


NAMES = ["a", "b", "ab", "é\n"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def some_value(dice, depth=0):
    kind = dice.randrange(7 if depth < 2 else 5)
    if kind == 5:
        return [some_value(dice, depth + 1) for _ in range(dice.randrange(3))]
    if kind == 6:
        return {name: some_value(dice, depth + 1) for name in dice.sample(NAMES, dice.randrange(3))}
    return dice.choice([None, True, False, 0, 1, 1.0, -2, 2.5, 6, "", *NAMES])


def some_schema(dice, depth=0):
    """Few names and values, so that keywords often meet."""

    def inner():
        return some_schema(dice, depth + 1)

    def several():
        return [inner() for _ in range(dice.randint(1, 3))]

    def by_name(names):
        return lambda: {name: inner() for name in dice.sample(names, dice.randint(1, 2))}

    makers = {
        "type": lambda: dice.sample(TYPES, dice.randint(1, 3)),
        "const": lambda: some_value(dice),
        "enum": lambda: [some_value(dice) for _ in range(4)],
        "required": lambda: dice.sample(NAMES, dice.randint(1, 2)),
        "pattern": lambda: dice.choice(["^a", "b$", "^[ab]*$"]),
        "multipleOf": lambda: dice.choice([2, 3, 0.5]),
        "uniqueItems": lambda: True,
    }
    for name in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]:
        makers[name] = lambda: dice.choice([-2, 0, 1, 2.5])
    for name in ["Length", "Items", "Properties"]:
        makers[f"min{name}"] = makers[f"max{name}"] = lambda: dice.randrange(4)
    names = list(makers) + ["type", "required", "enum"] * 3
    if depth < 3:
        nested = dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], several)
        nested |= dict.fromkeys(["not", "items", "additionalProperties", "propertyNames"], inner)
        nested |= {"properties": by_name(NAMES), "patternProperties": by_name(["^a", "b"])}
        makers |= nested
        names += [*nested, "properties", "oneOf"] * 2
    if depth and dice.random() < 0.1:
        return dice.choice([True, False, {"$ref": "#"}])
    return {name: makers[name]() for name in dice.sample(names, dice.randint(1, 4))}


@pytest.mark.parametrize("count", [600, long(10000)])
def test_random_schemas_allow_nothing_that_does_not_fit(count):
    dice, questions = random.Random(count), []
    for _ in range(count):
        texts = [json.dumps(some_value(dice), ensure_ascii=False) for _ in range(20)]
        questions.append({"schema": some_schema(dice), "texts": texts, "draws": 15})
    compiled = 0
    for question, answer in zip(questions, ask_each(questions), strict=True):
        if "refusal" not in answer:
            compiled += 1
            tried = zip(question["texts"], answer["accepts"], strict=True)
            assert_fit(question["schema"], {*answer["drawn"], *(text for text, ok in tried if ok)})
    assert compiled > count / 2
