"""Reasoning, told apart from the answer. A stand-in worker plays the model."""

import pytest
from api import CHAT, COMPLETIONS, HELLO, refusal
from chats import Said, ask, create, streamed, whole
from harness import publishers_files
from published import write_published
from scripted import scripted

OPENED = {"chat_template_kwargs": {"opens_thinking": True}}
THINKING_OFF = {"chat_template_kwargs": {"enable_thinking": False}}
SPLIT = Said("b", "a")


@pytest.fixture(scope="module")
def r1(talker):
    with scripted(talker, "--reasoning-parser", "deepseek_r1") as server:
        yield server


@pytest.fixture(scope="module")
def qwen3(talker):
    with scripted(talker, "--reasoning-parser", "qwen3") as server:
        yield server


def check_split(server, text, **fields):
    """Cut early, it is all reasoning."""
    for script in text, [id for letter in text for id in server.encode(letter)]:
        server.say(script)
        assert ask(server, **fields) == SPLIT
    server.say(text)
    before_end = len(server.encode(text.split("</think>")[0]))
    assert ask(server, max_tokens=before_end, **fields) == Said("", "a", finish="length")
    assert create(server, max_tokens=before_end, **fields).choices[0].message.content is None


def test_whether_or_not_the_prompt_opens_the_reasoning(r1, qwen3):
    for server in r1, qwen3:
        check_split(server, "<think>a</think>b")
        check_split(server, "a</think>b", **OPENED)
        server.say("a")
        assert ask(server, **THINKING_OFF) == Said("a")
    check_split(r1, "a</think>b")
    assert ask(qwen3) == Said("a")


def test_old_and_new_r1_templates(tmp_path):
    model = write_published("deepseek-ai--DeepSeek-R1", tmp_path)
    cases = [("R1.first", "<think>", "<｜Assistant｜>"), ("R1", "", "<｜Assistant｜><think>\n")]
    for name, opening, prompt_end in cases:
        template = publishers_files("templates", f"deepseek-ai--DeepSeek-{name}.jinja")
        flags = "--reasoning-parser", "deepseek_r1", "--chat-template", template
        with scripted(model, *flags) as server:
            check_split(server, f"{opening}a</think>b")
            assert server.prompt().endswith(prompt_end)


def test_qwen3s_own_tokens_and_template(tmp_path):
    model = write_published("Qwen--Qwen3-0.6B", tmp_path)
    with scripted(model, "--reasoning-parser", "qwen3") as server:
        check_split(server, "<think>a</think>b")
        server.say("a b")
        assert ask(server, **THINKING_OFF) == Said("a b")
        for name in "reasoning", "reasoning_content":
            create(server, [*HELLO, {"role": "assistant", "content": "b", name: "a"}])
            assert "<think>\na\n</think>\n\nb<|im_end|>" in server.prompt()


def test_both_names_go_out_and_either_comes_back(r1):
    r1.say("a</think>b")
    message = r1.chat(messages=HELLO)["choices"][0]["message"]
    assert message["reasoning"] == message["reasoning_content"] == "a"
    deltas = [event["choices"][0]["delta"] for event in r1.stream(CHAT, messages=HELLO)]
    assert deltas[1:] == [{"reasoning": "a", "reasoning_content": "a"}, {}, {"content": "b"}, {}]
    for left_out in "reasoning", "reasoning_content", "refusal":
        create(r1, [*HELLO, {k: v for k, v in message.items() if k != left_out}, *HELLO])
        assert "assistant\n<think>a</think>b<|im_end|>" in r1.prompt()
    assert create(r1, **THINKING_OFF).choices[0].message.reasoning_content is None


def test_a_users_tags_are_only_text(r1, qwen3):
    for server, tag, expected in (r1, "</think>", Said("", "a")), (qwen3, "<think>", Said("a")):
        server.say("a")
        assert ask(server, messages=[{"role": "user", "content": tag}]) == expected


@pytest.mark.parametrize(
    ("begun", "expected"),
    [("So", Said("a</think>b")), ("<think>So", SPLIT), ("<think>x</think>", Said("a</think>b"))],
)
def test_a_continued_message_goes_on_where_it_is(r1, begun, expected):
    r1.say("a</think>b")
    messages = [*HELLO, {"role": "assistant", "content": begun}]
    assert ask(r1, messages=messages, continue_final_message=True) == expected


def test_r1_answers_a_tools_result_without_thinking(r1):
    r1.say("b")
    assert ask(r1, messages=[*HELLO, {"role": "tool", "content": "1"}]) == Said("b")


def test_reasoning_can_be_hidden_and_stopped(r1):
    r1.say("a</think>b")
    assert ask(r1, include_reasoning=False) == Said("b")
    assert ask(r1, stop=["</think>c", "a<x"]) == SPLIT
    assert ask(r1, stop="think>") == Said("", "a</")
    error = refusal(r1.post(CHAT, {"messages": HELLO, "include_reasoning": 0}))
    assert error["param"] == "include_reasoning"


def test_each_choice_is_parsed_apart(qwen3):
    scripts, expected = ["<think>a</think>b", "c"], [SPLIT, Said("c")]
    qwen3.say(*scripts)
    assert [whole(choice) for choice in create(qwen3, n=2).choices] == expected
    qwen3.say(*scripts)
    choices = [chunk.choices[0] for chunk in create(qwen3, n=2, stream=True)]
    assert [streamed([c for c in choices if c.index == i]) for i in (0, 1)] == expected


def test_without_the_flag_and_in_completions_it_is_all_text(talker, r1):
    r1.say("a</think>b")
    assert r1.call(COMPLETIONS, prompt="<think>")["choices"][0]["text"] == "a</think>b"
    with scripted(talker) as server:
        server.say("<think>a</think>b")
        assert ask(server) == Said("<think>a</think>b")


def test_a_template_variable_comes_from_the_nearest_source(talker):
    template = "{{ [enable_thinking, reasoning_effort, mood, documents]|tojson }}"
    defaults = '{"enable_thinking": false, "reasoning_effort": "-", "mood": "calm"}'
    flags = "--chat-template", template, "--default-chat-template-kwargs", defaults
    own = {"enable_thinking": True, "mood": None}
    cases = [
        ({}, '[false, "-", "calm", null]'),
        (
            {"reasoning_effort": "high", "documents": [{"a": 1}]},
            '[true, "high", "calm", [{"a": 1}]]',
        ),
        ({"reasoning_effort": "none"}, '[false, "none", "calm", null]'),
        ({"reasoning_effort": "none", "chat_template_kwargs": own}, '[true, "none", "calm", null]'),
    ]
    with scripted(talker, *flags) as server:
        for fields, prompt in cases:
            create(server, **fields)
            assert server.prompt() == prompt
        for name, wrong in ("reasoning_effort", 1), ("documents", "a"), ("messages", HELLO * 65537):
            assert refusal(server.post(CHAT, {"messages": HELLO, name: wrong}))["param"] == name
        assert server.post(CHAT, {"messages": HELLO * 65536}).status == 200
