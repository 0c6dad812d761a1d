"""Decode workers obey min_tokens, allowed ids, bad words and grammars, wherever a request runs."""

import math
import re
import shutil

import pytest
from api import COMPLETIONS, RESUMED
from checkpoints import AB, CD, EF, IM_END, STOP_TOKENS, write_checkpoint
from control_relay import TOKEN, ControlRelay
from emulated import SHAPE, gpu_server
from harness import ANSWER, Cluster, run, serve
from workloads import at_once, in_turn, plain_server, requests, tokens

PROMPT = tokens("rules", 20)
EAGER_TO_STOP = {"prompt": PROMPT, "logit_bias": {str(IM_END): 100}, "max_tokens": 20}
PATTERN = "(ab|[0-9]{2}-|é)+"


def matching(pattern):
    return {"structured_outputs": {"regex": pattern}}


@pytest.fixture(scope="module")
def plain(tiny_model):
    with plain_server(tiny_model) as server:
        yield server
        server.wait_clean()


def check_min_tokens(server, **fields):
    answer = server.answer(**EAGER_TO_STOP, min_tokens=5, **fields)
    assert answer["token_ids"][5:] == [IM_END]
    assert not set(answer["token_ids"][:5]) & set(STOP_TOKENS)


@pytest.mark.parametrize("more_stops", [[], list(range(40))], ids=["few", "many"])
def test_no_stop_token_comes_before_min_tokens(plain, more_stops):
    check_min_tokens(plain, stop_token_ids=more_stops)


def test_allowed_ids_narrow_the_draw_but_not_the_logprobs(plain):
    fields = {"prompt": PROMPT, "temperature": 1, "seed": 1, "max_tokens": 30}
    answer = plain.answer(**fields, allowed_token_ids=[AB, CD, EF])
    assert set(answer["token_ids"]) <= {AB, CD, EF}
    scored = plain.answer(prompt=PROMPT + answer["token_ids"], echo=True, max_tokens=0)
    assert answer["logprobs"]["token_logprobs"] == scored["logprobs"]["token_logprobs"][-30:]


def check_bad_words(server):
    biases = {str(ord("x")): 100, str(ord("y")): 60}
    answer = server.answer(prompt="xx", logit_bias=biases, bad_words=["xxx"], max_tokens=7)
    assert answer["text"] == "xxyxxyx"


def test_a_bad_word_is_never_finished(plain):
    check_bad_words(plain)


def test_logprobs_are_those_of_what_a_grammar_allows(plain):
    answer = plain.answer(prompt=PROMPT, logprobs=20, **matching("[xyz]{4}"))
    assert re.fullmatch("[xyz]{4}", answer["text"])
    assert answer["finish_reason"] == "stop" and answer["token_ids"][4] in STOP_TOKENS
    for top in answer["logprobs"]["top_logprobs"][:4]:
        assert set(top) == set("xyz")
        assert sum(map(math.exp, top.values())) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("fields", [{"ignore_eos": True}, {"min_tokens": 8}], ids=str)
def test_a_complete_grammar_ends_without_a_stop_token(plain, fields):
    answer = plain.answer(prompt=PROMPT, **matching("xyz"), **fields)
    assert (answer["text"], answer["finish_reason"]) == ("xyz", "stop")
    assert answer["completion_tokens"] == 3


def failure(server, status=500, **fields):
    reply = server.post(COMPLETIONS, {"prompt": PROMPT} | fields)
    assert reply.status == status, reply.body
    return reply.json["error"]["message"]


def test_rules_that_leave_no_token_end_that_request(plain):
    message = failure(plain, 400, allowed_token_ids=[ord("x")], **matching("xxy"))
    assert "after 2 tokens of output, no token fits" in message


def mixed_batch(max_tokens):
    kinds = [matching(PATTERN), {}, {"allowed_token_ids": [AB, CD]}, matching(f"x{PATTERN}"), {}]
    batch = requests([3, 17, 40, 1, 9] * 2, "rules", max_tokens=max_tokens)
    return [request | kinds[index % len(kinds)] for index, request in enumerate(batch)]


def test_batching_splitting_and_preemption_change_no_bit(tiny_model, plain):
    batch = mixed_batch(200)
    pool = ["--block-size", 16, "--num-gpu-blocks-override", 40]
    with serve(tiny_model, "--split", "always", *pool) as server:
        assert at_once(server, batch) == in_turn(plain, batch)
        assert server.metric("vllm:num_preemptions_total") > 0
        server.wait_clean()


def test_a_grammar_goes_on_where_its_worker_died(tiny_model, plain):
    fields = ANSWER | {"prompt": PROMPT, "max_tokens": 60, "temperature": 1, "seed": 3}
    fields |= matching("[a-m]{15}[0-9]{15}[n-z]{15}")
    with Cluster(tiny_model) as cluster, ControlRelay(cluster.join_address) as relay:
        cluster.start_router()
        cluster.join_address = relay.address
        cluster.wait_members(cluster.start_decoded(), cluster.start_decoded())
        cut = relay.cut_at(TOKEN, 21)
        stream = cluster.stream(**fields)
        events = [next(stream) for _ in range(20)]
        cluster.process_of(cut()).kill()
        events += stream
        assert cluster.metric(RESUMED, reason="lost") == 1
    assert [e["choices"] for e in events] == [e["choices"] for e in plain.stream(**fields)]


def test_a_worker_needs_the_routers_tokenizer_only_for_grammars(tiny_model, tmp_path):
    copy = shutil.copytree(tiny_model, tmp_path / "copy")
    text = (copy / "tokenizer.json").read_text()
    (copy / "tokenizer.json").unlink()
    with Cluster(tiny_model) as cluster:
        cluster.start_router()
        cluster.wait_members(cluster.start_decoded(model=copy))
        assert "start it with the router's --tokenizer" in failure(cluster, **matching("x"))
        check_bad_words(cluster)
        (copy / "tokenizer.json").write_text(text.replace('"ef"', '"fe"').replace("e f", "f e"))
        assert "differs from the router's" in failure(cluster, **matching("x"))
        cluster.wait_clean()


def test_a_gpu_obeys_rules_that_depend_on_a_pending_token(tmp_path):
    with gpu_server(write_checkpoint(tmp_path, "qwen3", **SHAPE)) as server:
        check_min_tokens(server)
        check_bad_words(server)
        patterns = ["([a-c][x-z]){4}", "[0-9]{3}-[A-Z]{3}"]
        batch = [{"prompt": PROMPT, "max_tokens": 10} | matching(each) for each in patterns]
        answers = at_once(server, [*batch, {"prompt": PROMPT, "ignore_eos": True}])
    for pattern, answer in zip(patterns, answers, strict=False):
        assert re.fullmatch(pattern, answer["text"]) and answer["finish_reason"] == "stop"


def test_the_benchmark_compares_schemas_with_free_decode(plain):
    traffic = ["--num-prompts", 4, "--input-len", 8, "--output-len", 60, "--compare-schemas", 1]
    done = run("baton-bench", "serve", "--port", plain.port, "--model", plain.model, *traffic)
    assert done.returncode == 0, done.stderr
    free, held, ratio = map(float, re.search(r"tok/s\)(.*)", done.stdout)[1].split()[:3])
    assert ratio == pytest.approx(held / free, abs=2e-3)
