"""Short prompts pass long ones inside a worker, and long ones still finish. Only the order of the
replies is asserted: a long prompt here is a hundred steps or more, and a short one just one."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from checkpoints import write_checkpoint
from harness import serve, wait_for
from workloads import in_turn, plain_server, requests

ROWS = 32
LONG = requests([4000, 3900], name="long", max_tokens=2)
SHORT = requests([20, 9, 24], name="short", max_tokens=2)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("deep"), num_hidden_layers=4)


@pytest.fixture(scope="module")
def answers(model):
    with plain_server(model) as server:
        return in_turn(server, LONG), in_turn(server, SHORT)


@pytest.fixture(scope="module", params=["always", "never"])
def server(model, request):
    flags = ["--max-num-batched-tokens", ROWS, "--no-enable-prefix-caching", "--threads", 1]
    with serve(model, "--split", request.param, *flags) as server:
        yield server


def start(server, pool, batch):
    """Returns once the decode worker holds them all."""
    server.wait_clean()
    replies = [pool.submit(server.answer, **request) for request in batch]
    wait_for(lambda: server.workers("decode")[0]["running"] == len(batch), "the long prompts")
    return replies


def test_short_prompts_finish_before_long_ones_that_came_first(server, answers):
    with ThreadPoolExecutor() as pool:
        long = start(server, pool, LONG)
        short = in_turn(server, SHORT)
        assert not any(reply.done() for reply in long)
        assert ([reply.result() for reply in long], short) == answers


def test_a_long_prompt_finishes_while_short_ones_keep_coming(server, answers):
    with ThreadPoolExecutor(9) as pool:
        (long,) = start(server, pool, LONG[:1])

        def crowd():
            """Eight of these would keep every step full for ten times as long as it needs."""
            for count in range(200):
                if long.done():
                    return count
                server.answer(**requests([4 * ROWS], name="crowd", max_tokens=1)[0])
            raise AssertionError("the long prompt starves")

        counts = [client.result() for client in [pool.submit(crowd) for _ in range(8)]]
        assert sum(counts) > 2 * 8
        assert long.result() == answers[0][0]
