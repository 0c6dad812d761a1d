"""What the tests of the HTTP API share."""

import json
import socket
import uuid

from harness import DEADLINE_S, wait_for

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
FINISHED = "vllm:request_success_total"
RESUMED = "baton_requests_resumed_total"
KV_BYTES, KV_FAILURES = "baton_kv_transfer_bytes_total", "baton_kv_transfer_failures_total"
RUNNING, WAITING = "vllm:num_requests_running", "vllm:num_requests_waiting"
HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"prompt": "x", "max_tokens": 1_000_000, "ignore_eos": True}


def forced(*tokens):
    """Fields that make a random model say up to four different tokens, none in its prompt.

    The biases rank them, and the penalty sinks each once it has been said.
    """
    return {
        "logit_bias": {str(token): 100 - 20 * place for place, token in enumerate(tokens)},
        "repetition_penalty": 1000,
        "temperature": 0,
        "max_tokens": len(tokens),
    }


def joined(events):
    """The choice that a stream's events add up to, in the shape of a whole reply's."""

    def add(total, part):
        if isinstance(total, dict) and isinstance(part, dict):
            return total | {key: add(total.get(key), value) for key, value in part.items()}
        return total + part if isinstance(total, str | list) else part

    choice = {}
    for event in events:
        for part in event["choices"]:
            choice = add(choice, part)
    if "delta" in choice:
        choice["message"] = choice.pop("delta") | {"refusal": None, "reasoning": None}
    return choice


def joined_choices(events):
    """Every choice of a stream, in order."""
    own = {}
    for event in events:
        for part in event["choices"]:
            own.setdefault(part["index"], []).append(event)
    return [joined(own[index]) for index in range(len(own))]


def all_ways(server, path=COMPLETIONS, **fields):
    """A whole reply, having checked that a stream gives the same choices and usage."""
    reply = server.call(path, cache_salt=uuid.uuid4().hex, **fields)
    options = {"cache_salt": uuid.uuid4().hex, "stream_options": {"include_usage": True}}
    *events, last = stream = server.stream(path, **options, **fields)
    assert stream.done
    assert joined_choices(events) == reply["choices"]
    assert (last["choices"], last["usage"]) == ([], reply["usage"])
    return reply


def both_ways(server, path=COMPLETIONS, **fields):
    """A reply's choice, having checked that a stream gives the same."""
    choice = server.call(path, **fields)["choices"][0]
    stream = server.stream(path, **fields)
    events = list(stream)
    assert stream.done
    assert len({event["id"] for event in events}) == 1
    assert joined(events) == choice
    return choice


def busy_decoded(cluster):
    """The one decode worker that has a request."""
    (busy,) = wait_for(lambda: [w for w in cluster.workers("decode") if w["running"]], "a request")
    return cluster.process_of(busy["pid"])


def assert_goes_on(stream, fields, server, plain):
    """An endless stream passes all that the server has made so far, and equals the plain one."""
    count = int(server.metric("vllm:generation_tokens_total")) + 20
    expected = plain.stream(**fields)
    for _, event, right in zip(range(count), stream, expected, strict=False):
        assert event.get("choices") == right["choices"], event
    assert next(stream)["choices"] == next(expected)["choices"]
    expected.close()


def rendered(server, **fields):
    """The prompt that the template makes of these fields."""
    return server.call("/detokenize", tokens=server.call("/tokenize", **fields)["tokens"])["prompt"]


def refusal(response, status=400):
    """The error object of a response, having checked its shape."""
    assert response.status == status, response.body
    assert response.headers["Content-Type"] == "application/json"
    error = response.json["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert error["code"] == status
    return error


def raw_post(fields, *headers, path=COMPLETIONS, version="1.1"):
    body = json.dumps(fields).encode()
    lines = [f"POST {path} HTTP/{version}", "Host: x", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), DEADLINE_S)


def wait_metric(server, name, value, **labels):
    wait_for(lambda: server.metric(name, **labels) == value, f"{name} to be {value}")
