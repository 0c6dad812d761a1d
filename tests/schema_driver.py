"""Asks tests/schema/driver.c about schemas, and asks jsonschema about what it says."""

import json
import subprocess
from decimal import Decimal, localcontext

from harness import BIN, DEADLINE_S
from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.validators import extend, validator_for

DRIVER = BIN.parent / "tests/schema-driver"

# Naming them makes it an error if jsonschema lacks the package that checks one.
FORMATS = [
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "time",
    "uri",
    "uri-reference",
    "uuid",
]
CHECKER = FormatChecker([])
CHECKER.checkers = {name: Draft202012Validator.FORMAT_CHECKER.checkers[name] for name in FORMATS}


def ask_each(questions):
    """A question has a schema, and may have texts to try and a number of draws."""
    lines = (json.dumps({"draws": 0, "seed": seed} | q) + "\n" for seed, q in enumerate(questions))
    done = subprocess.run(
        DRIVER, input="".join(lines).encode(), capture_output=True, timeout=DEADLINE_S
    )
    assert done.returncode == 0, done.stderr
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    for answer in answers:
        answer["drawn"] = [bytes.fromhex(text).decode() for text in answer.get("drawn", [])]
    return answers


def ask(schema, texts=(), draws=0):
    return ask_each([{"schema": schema, "texts": texts, "draws": draws}])[0]


def decimal_multiple_of(validator, step, instance, schema):
    """jsonschema divides doubles, by which 0.07 is no multiple of 0.01."""
    if validator.is_type(instance, "number"):
        with localcontext(prec=700):
            step, instance = Decimal(repr(step)), Decimal(repr(instance))
            if instance % step:
                yield from Draft202012Validator(False).iter_errors(instance)


def assert_fit(schema, texts, dialect=Draft202012Validator):
    kind = extend(validator_for(schema, default=dialect), {"multipleOf": decimal_multiple_of})
    validator = kind(schema, format_checker=CHECKER)
    for text in texts:
        assert validator.is_valid(json.loads(text)), f"{text} does not fit {json.dumps(schema)}"
