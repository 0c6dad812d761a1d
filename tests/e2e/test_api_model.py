"""What the router takes from a checkpoint: its tokenizer, chat template and defaults."""

import json
import shutil

import pytest
from api import CHAT, COMPLETIONS, HELLO, forced, refusal, rendered
from checkpoints import AB, IM_END, IM_START, VOCAB_SIZE, write_json, write_tokenizer
from harness import free_port, router, run, serve

MIRROR = """{%- if messages[0].role == 'bad' %}{{ raise_exception('no such role') }}{% endif -%}
{{- {'messages': messages, 'tools': tools or none, 'mood': mood or none,
     'prompt': add_generation_prompt} | tojson }}"""
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"maximum": 1.0}}}


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    """A router with no worker, for an unknown architecture whose template shows its input."""
    folder = tmp_path_factory.mktemp("mirror")
    write_tokenizer(folder, MIRROR)
    config = {"model_type": "unheard_of", "max_position_embeddings": 777, "vocab_size": VOCAB_SIZE}
    write_json(folder / "config.json", config)
    with router(folder) as server:
        yield server


@pytest.fixture
def model(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def test_tokenizing_needs_no_worker(mirror):
    reply = mirror.call("/tokenize", prompt="<|im_start|>ab\0")
    assert reply == {"count": 3, "max_model_len": 777, "tokens": [IM_START, AB, 0]}
    assert mirror.call("/tokenize", prompt="")["tokens"] == []
    assert mirror.call("/tokenize", prompt="x" * 300_000)["count"] == 300_000
    tokens = [IM_START, AB, 0, VOCAB_SIZE - 1, 0xC3]
    assert mirror.call("/detokenize", tokens=tokens) == {"prompt": "<|im_start|>ab\0\ufffd"}
    assert refusal(mirror.post("/tokenize", {}))["param"] == "prompt"
    for tokens in (None, [-1], [VOCAB_SIZE], "a"):
        assert refusal(mirror.post("/detokenize", {"tokens": tokens}))["param"] == "tokens"


def test_generating_needs_a_worker(mirror):
    response = mirror.post(COMPLETIONS, {"prompt": "x", "stream": True})
    assert "decode worker" in refusal(response, 503)["message"]
    assert refusal(mirror.post(COMPLETIONS, {"prompt": "x", "top_p": 2}))["param"] == "top_p"
    assert mirror.get("/version").json["version"] in run("baton", "--version").stdout


def test_messages_are_normalised(mirror):
    def call(arguments):
        return {"id": "1", "function": {"name": "f", "arguments": arguments}}

    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b\0"}]
    thought = {"reasoning": "hm", "reasoning_content": "hm"}
    pairs = [
        ({"role": "developer", "content": "x", "foo": 1}, {"role": "system", "content": "x"}),
        ({"role": "user", "content": parts, "name": None}, {"role": "user", "content": "a\nb\0"}),
        ({"role": "assistant", "tool_calls": []}, {"role": "assistant", "content": ""}),
        ({"role": "assistant", "reasoning": "hm"}, {"role": "assistant", "content": "", **thought}),
        ({"role": "x", "reasoning_content": "hm"}, {"role": "x", "content": "", **thought}),
        (
            {"role": "assistant", "content": None, "tool_calls": [call('{"n": 1}'), call("")]},
            {"role": "assistant", "content": "", "tool_calls": [call({"n": 1}), call({})]},
        ),
        ({"role": "tool", "content": "2", "tool_call_id": "1"},) * 2,
    ]
    seen = json.loads(rendered(mirror, messages=[sent for sent, _ in pairs]))
    assert seen["messages"] == [wanted for _, wanted in pairs]
    assert (seen["tools"], seen["prompt"]) == (None, True)


def test_chat_options_reach_the_template(mirror):
    options = {"add_generation_prompt": False, "chat_template_kwargs": {"mood": "calm"}}
    seen = json.loads(rendered(mirror, messages=HELLO, tools=[TOOL], **options))
    assert seen == {"messages": HELLO, "tools": [TOOL], "mood": "calm", "prompt": False}

    assert rendered(mirror, messages=HELLO, continue_final_message=True).endswith('"Hello')
    both = {"messages": HELLO, "continue_final_message": True, "add_generation_prompt": True}
    assert refusal(mirror.post("/tokenize", both))["param"] == "continue_final_message"
    assert "no such role" in refusal(mirror.post(CHAT, {"messages": [{"role": "bad"}]}))["message"]
    refusal(mirror.post(CHAT, {"messages": HELLO, "tools": [TOOL], "tool_choice": "none"}), 503)


def test_without_a_template_only_chat_is_refused(model):
    write_tokenizer(model, None)
    with serve(model, "--prefill", 0) as server:
        assert "--chat-template" in refusal(server.post(CHAT, {"messages": HELLO}))["message"]
        assert server.complete(prompt="x", **forced(AB))["choices"][0]["text"] == "ab"


def stops_at(server, token, **fields):
    reply = server.complete(prompt="x", **forced(token, AB), **fields)
    return reply["choices"][0]["finish_reason"] == "stop"


def varies(server, **fields):
    fields = {"prompt": "x", "max_tokens": 24, "ignore_eos": True, **fields}
    return len({server.complete(seed=seed, **fields)["choices"][0]["text"] for seed in (1, 2)}) > 1


@pytest.mark.parametrize("source", ["auto", "vllm", "folder"])
def test_generation_config(model, tmp_path, source):
    defaults = {"top_k": 1, "temperature": 1.5, "max_new_tokens": 5}
    own = {"top_k": 0} if source == "folder" else defaults
    write_json(model / "generation_config.json", {"eos_token_id": [5, 9], **own})
    write_json(tmp_path / "generation_config.json", defaults)
    flag = tmp_path if source == "folder" else source
    with serve(model, "--prefill", 0, "--generation-config", flag) as server:
        assert [stops_at(server, token) for token in (5, 9, IM_END, 7)] == [True, True, True, False]
        assert not any(stops_at(server, token, ignore_eos=True) for token in (5, 9, IM_END))

        applied = source != "vllm"
        assert ("temperature 1.5, top_k 1" in server.process.log) == applied
        assert varies(server) != applied
        assert varies(server, top_k=-1)
        reply = server.complete(prompt="x", ignore_eos=True)
        assert reply["usage"]["completion_tokens"] == (5 if applied else 16)


def test_eos_from_config_json(model):
    (model / "generation_config.json").unlink()
    config = json.loads((model / "config.json").read_text())
    write_json(model / "config.json", config | {"eos_token_id": 5})
    with serve(model, "--prefill", 0) as server:
        assert [stops_at(server, token) for token in (5, IM_END, 9)] == [True, True, False]


@pytest.mark.parametrize("bad", [{"top_p": 7}, {"eos_token_id": "end"}])
def test_a_bad_default_stops_the_start(model, bad):
    write_json(model / "generation_config.json", bad)
    where = ["--port", free_port(), "--cluster-listen", f"127.0.0.1:{free_port()}"]
    result = run("baton", "router", model, *where)
    assert result.returncode == 1
    assert f"generation_config.json: '{next(iter(bad))}'" in result.stderr
