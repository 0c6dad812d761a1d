"""Seeded requests, and the answers that they get when nothing is split, cached or batched."""

import http.client
import json
import random
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import ANSWER, DEADLINE_S, answer_in, serve

SAMPLINGS = [
    {},
    {"temperature": 1, "seed": 7, "frequency_penalty": 1},
    {"temperature": 0.8, "seed": -(2**63), "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.3},
    {"temperature": 1.5, "seed": 1, "min_p": 0.02, "presence_penalty": 0.5, "logprobs": 5},
]


def tokens(name, count):
    """Ids that every vocabulary has. Under one name, a shorter prompt begins a longer one."""
    dice = random.Random(name)
    return [dice.randrange(256) for _ in range(count)]


def requests(lengths, name="", **fields):
    """One request of each length, with no page in common, under each way of sampling in turn."""
    return [
        {"prompt": tokens(f"{name}/{index}", length), "ignore_eos": True}
        | SAMPLINGS[index % len(SAMPLINGS)]
        | fields
        for index, length in enumerate(lengths)
    ]


def in_turn(server, batch):
    return [server.answer(**request) for request in batch]


def at_once(server, batch):
    with ThreadPoolExecutor(len(batch)) as pool:
        return list(pool.map(lambda request: server.answer(**request), batch))


@contextmanager
def under_load(server, batch, expected, failures=()):
    """Keeps a client busy with each request, under ever new salts so that no cache helps. It gets
    the expected answer, or one of the `failures`: a status, or None for a broken connection.

    Yields a function that waits until every client has had another answer."""
    finished, answered = threading.Event(), [threading.Event() for _ in batch]

    def await_answers():
        for event in answered:
            event.clear()
        assert all(event.wait(DEADLINE_S) for event in answered), "a client got no answer"

    def client(request, right, event):
        for _ in range(1_000_000):
            last = finished.is_set()
            body = ANSWER | request | {"cache_salt": uuid.uuid4().hex}
            try:
                reply = server.post("/v1/completions", body)
            except (ConnectionError, http.client.IncompleteRead):
                reply = None
            if reply and reply.status == 200:
                assert answer_in(reply.json) == right
                event.set()
            else:
                assert not last and (reply and reply.status) in failures, reply
                time.sleep(0.01)
            if last:
                break

    with ThreadPoolExecutor(len(batch)) as pool:
        cases = zip(batch, expected, answered, strict=True)
        clients = [pool.submit(client, *case) for case in cases]
        try:
            yield await_answers
        finally:
            finished.set()
            for each in clients:
                each.result()


def plain_server(model, *flags, env=None):
    plain = ["--split", "never", "--no-enable-prefix-caching", "--threads", 1]
    return serve(model, *plain, *flags, env=env)


def kv_bytes_per_token(model, value_bytes=2):
    config = json.loads((model / "config.json").read_text())
    if "kv_lora_rank" in config:
        row = config["kv_lora_rank"] + config["qk_rope_head_dim"]
    else:
        head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        row = 2 * config["num_key_value_heads"] * head
    return config["num_hidden_layers"] * row * value_bytes


@contextmanager
def moving(server, token_count, value_bytes=2, **labels):
    """The KV of exactly so many tokens is handed off within the block."""
    before = server.metric("baton_kv_transfer_bytes_total", **labels)
    yield
    moved = server.metric("baton_kv_transfer_bytes_total", **labels) - before
    assert moved == token_count * kv_bytes_per_token(server.model, value_bytes)
