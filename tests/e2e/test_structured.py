"""A split server holds a model with random weights to the format that a request asks for."""

import json
import re
from typing import Annotated, Literal

import pytest
from api import CHAT, COMPLETIONS, HELLO, RESUMED, both_ways, refusal
from control_relay import TOKEN
from mortals import content, mortals
from pydantic import BaseModel, Field
from schema_driver import assert_fit
from sdks import openai_client
from workloads import plain_server


class Line(BaseModel):
    sku: Annotated[str, Field(pattern=r"^[A-Z]{2}-[0-9]{3}$")]
    count: Annotated[int, Field(ge=1, le=250)]
    note: Annotated[str, Field(max_length=6)] | None


class Order(BaseModel):
    state: Literal["open", "paid", "geöffnet"]
    lines: Annotated[list[Line], Field(min_length=1, max_length=3)]
    share: Annotated[float, Field(gt=0, lt=1)]


SCHEMA = Order.model_json_schema()
PATTERN = r"(ab|é😀)+-[0-9]{2,4}"
CHOICES = ["yes", "yes, indeed", "nö"]

# A random model would seldom close a string or an object of its own accord.
CLOSING = {"logit_bias": {str(ord(character)): 8 for character in '"}]'}}


def json_schema(schema):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    }


def is_order(text):
    assert_fit(SCHEMA, [text])
    return Order.model_validate_json(text)


def is_object(text):
    return isinstance(json.loads(text), dict)


def matches(text):
    return re.fullmatch(PATTERN, text)


FORMATS = {
    "json_schema": (json_schema(SCHEMA), is_order),
    "json_object": ({"response_format": {"type": "json_object"}} | CLOSING, is_object),
    "json": ({"structured_outputs": {"json": json.dumps(SCHEMA)}}, is_order),
    "regex": ({"structured_outputs": {"regex": PATTERN}}, matches),
    "choice": ({"structured_outputs": {"choice": CHOICES}}, CHOICES.__contains__),
    "guided_json": ({"guided_json": SCHEMA}, is_order),
    "guided_regex": ({"guided_regex": PATTERN}, matches),
    "guided_choice": ({"guided_choice": CHOICES}, CHOICES.__contains__),
}
PROMPTS = {CHAT: {"messages": HELLO}, COMPLETIONS: {"prompt": "An order, please:"}}
SAMPLED = {"temperature": 1, "seed": 7, "max_tokens": 2000}


@pytest.fixture(scope="module")
def cluster(tiny_model):
    with mortals(tiny_model, 2) as cluster:
        yield cluster


def text_of(choice):
    return choice["message"]["content"] if "message" in choice else choice["text"]


@pytest.mark.parametrize("path", PROMPTS)
@pytest.mark.parametrize("kind", FORMATS)
def test_a_reply_has_its_format(cluster, path, kind):
    fields, fits = FORMATS[kind]
    choice = both_ways(cluster, path, **PROMPTS[path], **SAMPLED, **fields)
    assert choice["finish_reason"] == "stop"
    assert fits(text_of(choice))


def test_each_of_n_choices_has_its_own_place_in_the_grammar(cluster):
    choices = cluster.chat(messages=HELLO, n=8, **SAMPLED, **json_schema(SCHEMA))["choices"]
    assert len({is_order(text_of(choice)).model_dump_json() for choice in choices}) == 8


def test_a_reply_that_is_cut_short_says_so(cluster):
    fields = PROMPTS[COMPLETIONS] | SAMPLED | json_schema(SCHEMA)
    whole, cut = (cluster.complete(**fields | {"max_tokens": n})["choices"][0] for n in (2000, 5))
    assert cut["finish_reason"] == "length"
    assert cut["text"] and whole["text"].startswith(cut["text"])


def test_a_format_that_cannot_go_on_ends_the_reply_despite_ignore_eos(cluster):
    reply = cluster.complete(prompt="x", guided_choice=["only"], ignore_eos=True, max_tokens=50)
    assert (reply["choices"][0]["text"], reply["choices"][0]["finish_reason"]) == ("only", "stop")


def test_the_openai_sdk_parses_a_reply(cluster):
    client = openai_client(cluster)
    fields = SAMPLED | {"model": client.models.list().data[0].id, "messages": HELLO}
    parsed = (
        client.chat.completions.parse(response_format=Order, **fields).choices[0].message.parsed
    )
    assert isinstance(parsed, Order)
    with client.chat.completions.stream(response_format=Order, **fields) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        (
            json_schema({"properties": {"tags": {"uniqueItems": True}}}),
            "response_format",
            "at #/properties/tags/uniqueItems, 'uniqueItems'",
        ),
        ({"guided_json": {"if": {}}}, "guided_json", "'if' is not supported"),
        ({"guided_json": {"enum": [0] * 100_000}}, "guided_json", "more than 100000"),
        ({"structured_outputs": {"regex": "a(?=b)"}}, "structured_outputs", "look-ahead"),
        ({"structured_outputs": {"grammar": "root ::= x"}}, "structured_outputs", "grammar"),
        (json_schema(SCHEMA) | {"guided_regex": "a"}, "guided_regex", "keep one"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(cluster, fields, param, words):
    for path, prompt in PROMPTS.items():
        error = refusal(cluster.post(path, prompt | fields | {"stream": True}))
        assert error["param"] == param
        assert words in error["message"]


def test_a_reply_is_the_same_after_its_worker_is_killed_within_it(cluster, tiny_model):
    fields = PROMPTS[CHAT] | SAMPLED | json_schema(SCHEMA) | {"logprobs": True}
    with plain_server(tiny_model) as plain:
        expected = list(plain.stream(CHAT, **fields))
    for count, number in enumerate([2, 40], 1):
        cluster.wait_whole()
        cut = cluster.relay.cut_at(TOKEN, number)
        stream = cluster.stream(CHAT, **fields)
        cluster.kill_in_turn(cut)
        assert content(list(stream)) == content(expected)
        assert cluster.metric(RESUMED, reason="lost") == count
    cluster.wait_whole()
    is_order("".join(event["choices"][0]["delta"].get("content") or "" for event in expected))
