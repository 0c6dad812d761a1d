"""The JSON Schema Test Suite. No invalid instance is accepted, and no drawn text is invalid.

A valid instance may be turned down, since a grammar has a value in only some orders and spellings,
and writes no property that the schema does not mention. `pytest -s` prints the counts.
"""

import json
from pathlib import Path

import pytest
from harness import publishers_files
from jsonschema import Draft7Validator, Draft202012Validator
from schema_driver import ask_each, assert_fit

DEBIAN = Path("/usr/share/json-schema-test-suite/tests")
DIALECTS = {"draft7": Draft7Validator, "draft2020-12": Draft202012Validator}


def check(folder, most_refused, least_accepted):
    if not folder.is_dir():
        pytest.skip(f"needs the JSON Schema Test Suite in {folder}")
    groups = [
        group for file in sorted(folder.glob("*.json")) for group in json.loads(file.read_bytes())
    ]
    answers = ask_each(
        {
            "schema": group["schema"],
            "texts": [json.dumps(test["data"], ensure_ascii=False) for test in group["tests"]],
            "draws": 10,
        }
        for group in groups
    )
    refused, valid, invalid = 0, [], 0
    for group, answer in zip(groups, answers, strict=True):
        if "refusal" in answer:
            refused += 1
            if "no value fits the schema" in answer["refusal"]:
                valid += [False for test in group["tests"] if test["valid"]]
            continue
        for test, accepted in zip(group["tests"], answer["accepts"], strict=True):
            if test["valid"]:
                valid.append(accepted)
            else:
                invalid += 1
                assert not accepted, (group["schema"], test)
        if "\\\\p{" not in json.dumps(group["schema"]):  # Python's `re` cannot read those.
            assert_fit(group["schema"], answer["drawn"], DIALECTS[folder.name])
    print(
        f"\n{folder}: {refused} of {len(groups)} schemas refused; of the others' instances, "
        f"0 of {invalid} invalid and {sum(valid)} of {len(valid)} valid accepted"
    )
    assert refused <= most_refused * len(groups)
    assert sum(valid) >= least_accepted * len(valid) > 0


def test_debians_edition_of_draft_7():
    check(DEBIAN / "draft7", 0.31, 0.93)


@pytest.mark.parametrize(
    ("draft", "most_refused", "least_accepted"),
    [("draft7", 0.26, 0.95), ("draft2020-12", 0.48, 0.92)],
)
def test_a_recent_edition(draft, most_refused, least_accepted):
    check(publishers_files("json-schema-test-suite/tests", draft), most_refused, least_accepted)
