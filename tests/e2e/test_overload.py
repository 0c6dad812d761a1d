"""A wave of clients that give up leaves nothing behind."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from api import COMPLETIONS, ENDLESS, FINISHED, RUNNING, WAITING, wait_metric
from harness import serve
from marks import long
from workloads import at_once, in_turn, moving, plain_server, requests, tokens

PLACES, QUEUE = 2, 3
CLIENTS = 10 * (PLACES + QUEUE)


def try_once(server, name, patience_s):
    """What becomes of a request that cannot finish in time."""
    with closing(server.send("POST", COMPLETIONS, ENDLESS | {"prompt": tokens(name, 300)})) as link:
        link.sock.settimeout(patience_s)
        try:
            response = link.getresponse()
        except TimeoutError:
            return "gave up"
        assert int(response.headers["Retry-After"]) > 0
    time.sleep(patience_s)
    return response.status


@pytest.mark.parametrize(("rounds", "patience_s"), [(4, 0.25), long(30, 1)])
def test_ten_times_the_capacity_is_refused_at_the_door(long_model, rounds, patience_s):
    flags = ["--split", "always", "--max-num-seqs", PLACES, "--max-num-queued-reqs", QUEUE]
    with serve(long_model, *flags) as server, ThreadPoolExecutor(CLIENTS) as pool:

        def client(index):
            outcomes, deepest = Counter(), 0
            for round_index in range(rounds):
                outcomes[try_once(server, f"{index}/{round_index}", patience_s)] += 1
                deepest = max(deepest, server.view()["queue"]["waiting"])
            return outcomes, deepest

        counters, depths = zip(*pool.map(client, range(CLIENTS)), strict=True)
        outcomes = sum(counters, Counter())
        assert set(outcomes) == {429, "gave up"}
        assert QUEUE <= max(depths) <= QUEUE + PLACES
        assert server.metric("baton_requests_refused_total", reason="overload") >= outcomes[429]

        for gauge in WAITING, RUNNING:
            wait_metric(server, gauge, 0)
        server.wait_clean()
        assert server.metric(FINISHED) == server.metric(FINISHED, finished_reason="abort") > 0

        batch = requests([300] * (PLACES + QUEUE), "after")
        made = server.metric("vllm:generation_tokens_total")
        with plain_server(long_model) as plain, moving(server, 299 * len(batch)):
            assert at_once(server, batch) == in_turn(plain, batch)
        assert server.metric("vllm:generation_tokens_total") == made + 8 * len(batch)
