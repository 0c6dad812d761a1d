"""The routes as /openapi.json lists them, the key that guards them, and CORS."""

import re

import pytest
from api import CHAT, HELLO, forced, refusal
from checkpoints import AB, CD, CHAT_TEMPLATE
from harness import PROJECT, Cluster, router
from jsonschema import Draft202012Validator
from sdks import MESSAGES

KEY = {"x-api-key": "one"}
OPEN = {"/", "/health", "/live", "/metrics", "/ping"}
SITE = "https://chat.example"
SHORT = {"max_tokens": 2}
BODIES = {
    CHAT: {"messages": HELLO, **SHORT},
    "/v1/completions": {"prompt": "x", **SHORT},
    "/v1/responses": {"input": "x", "max_output_tokens": 2},
    MESSAGES: {"messages": HELLO, **SHORT},
    MESSAGES + "/count_tokens": {"messages": HELLO},
    "/invocations": {"prompt": [1, 2], **SHORT},
    "/tokenize": {"messages": HELLO},
    "/detokenize": {"tokens": [1, 2]},
}


@pytest.fixture(scope="module")
def server(tiny_model):
    flags = ["--api-key", "one", "two", "--served-model-name", "m"]
    with Cluster(tiny_model) as cluster:
        cluster.start_router(*flags, "--allowed-origins", f'["{SITE.upper()}/"]')
        cluster.wait_status("/health", cluster.start_decoded())
        cluster.document = cluster.get("/openapi.json", KEY).json
        yield cluster


def operations(server):
    for path, methods in server.document["paths"].items():
        ((method, operation),) = methods.items()
        yield method.upper(), path.replace("{name}", "m"), operation


def check(server, value, content):
    schema = content["application/json"]["schema"]
    Draft202012Validator(schema | {"components": server.document["components"]}).validate(value)


def test_the_document_has_every_route_in_the_table(server):
    table = (PROJECT / "router/http/table.c").read_text()
    listed = [path.removesuffix("{name}") for path in server.document["paths"]]
    assert listed == re.findall(r'^    \{"(/.*?)"', table, re.MULTILINE)
    assert server.document["openapi"] == "3.1.0"
    schemas = server.document["components"]["schemas"]
    for schema in schemas.values():
        Draft202012Validator.check_schema(schema)
    assert set(re.findall(r"#/components/schemas/(\w+)", str(server.document))) == set(schemas)


def test_every_route_does_as_the_document_says(server):
    for method, path, operation in operations(server):
        body = BODIES[path] if method == "POST" else None
        if body:
            check(server, body, operation["requestBody"]["content"])
        reply = server.request(method, path, body, KEY)
        content = operation["responses"]["200"]["content"]
        assert (reply.status, reply.headers["Content-Type"]) == (200, next(iter(content))), path
        if "application/json" in content:
            check(server, reply.json, content)
        if body:
            streamed = server.post(path, body | {"stream": True}, KEY).headers["Content-Type"]
            assert streamed.split(";")[0] == list(content)[-1]
        wrong = server.request("GET" if body else "POST", path, None, KEY)
        assert (wrong.status, wrong.headers["Allow"].split(",")[0]) == (405, method)
        check(server, wrong.json, operation["responses"]["default"]["content"])


def test_a_key_guards_all_but_the_probes_and_the_empty_page(server):
    wrong = [{"Authorization": value} for value in ("Bearer on", "Bearer one1", "Bearer", "one")]
    asking = {"Origin": SITE, "Access-Control-Request-Method": "POST"}
    for headers in [{}, {"x-api-key": ""}, asking, *wrong]:
        for method, path, operation in operations(server):
            reply = server.request(method, path, BODIES.get(path), headers)
            assert reply.status == (200 if path in OPEN else 401), path
            assert (operation.get("security") == []) == (path in OPEN)
        for path in ("/health/../cluster", "/nowhere"):
            refusal(server.get(path, headers), 401)
    for headers in ({"Authorization": "Bearer one"}, {"Authorization": "bEARER two"}, KEY):
        assert server.post("/tokenize", {"prompt": "x"}, headers).json["tokens"] == [120]


def test_invocations_takes_either_body(server):
    def choice(**fields):
        return server.post("/invocations", fields | forced(AB, CD), KEY).json["choices"][0]

    assert choice(prompt="x")["text"] == choice(messages=HELLO)["message"]["content"] == "abcd"


def test_tokenizer_info_has_what_lm_eval_reads(server):
    info = server.get("/tokenizer_info", KEY).json
    assert (info["eos_token"], info["unk_token"]) == ("<|im_end|>", None)
    assert (info["chat_template"], info["max_model_len"]) == (CHAT_TEMPLATE, 4096)


def preflight(server, origin=SITE, method="POST", headers="authorization, content-type"):
    asked = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": headers}
    return server.request("OPTIONS", CHAT, None, {"Origin": origin, **asked})


def granted(response):
    start = "Access-Control-Allow-"
    return {k.removeprefix(start): v for k, v in response.headers.items() if k.startswith(start)}


def test_a_listed_site_may_call_from_a_browser(server):
    asked = preflight(server)
    assert (asked.status, asked.body) == (200, b"")
    assert granted(asked) == {
        "Origin": SITE,
        "Methods": "POST",
        "Headers": "authorization, content-type",
    }
    for fields, key, status in (({}, KEY, 200), ({"stream": True}, KEY, 200), ({}, {}, 401)):
        reply = server.post(CHAT, BODIES[CHAT] | fields, {"Origin": SITE, **key})
        assert (reply.status, granted(reply)) == (status, {"Origin": SITE})
        assert reply.headers["Vary"] == "Origin"
    for other in (SITE + ".org", SITE[:-1], SITE + ":8000", "null"):
        assert "--allowed-origins" in refusal(preflight(server, other))["message"]
        assert granted(server.get("/version", {"Origin": other, **KEY})) == {}


def test_cors_is_off_until_asked_for_and_can_be_narrowed(tiny_model):
    with router(tiny_model) as server:
        assert granted(preflight(server)) == granted(server.get("/live", {"Origin": SITE})) == {}
    with router(tiny_model, "--allowed-origins", '["*"]') as server:
        assert granted(preflight(server))["Origin"] == "*"
    narrow = ["--allowed-methods", '["POST"]', "--allowed-headers", '["Authorization"]']
    with router(tiny_model, "--allowed-origins", '["*"]', "--allow-credentials", *narrow) as server:
        assert granted(preflight(server)).items() >= {"Origin": SITE, "Credentials": "true"}.items()
        assert "--allowed-methods" in refusal(preflight(server, method="GET"))["message"]
        assert "--allowed-headers" in refusal(preflight(server, headers="x-a"))["message"]
