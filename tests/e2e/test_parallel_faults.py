"""A frame that is damaged or cut off on its way to a rank other than 0 never reaches an answer."""

import random
from contextlib import ExitStack, contextmanager

from api import KV_BYTES, KV_FAILURES
from checkpoints import write_checkpoint
from harness import Cluster, free_port, run, wait_for
from relay import DATA, PROVED, Relay, flip
from shapes import LIMITS, Shape

PROMPT = random.Random(0).choices(range(256), k=70)
LAYERS, HEAD_BYTES = 2, 2 * 16 * 2


def free_ports(count):
    """The first of so many in a row."""
    ports = []
    for _ in range(1000):
        ports.append(free_port())
        if ports[-count:] == list(range(ports[-1] - count + 1, ports[-1] + 1)):
            return ports[-count]
    raise AssertionError("no free ports in a row")


@contextmanager
def relayed(model, prefill, decode, count):
    """Each of the decode worker's ranks has a relay, and one command line names them all."""
    listen, advertise = free_ports(count), free_ports(count)
    with ExitStack() as stack:
        relays = [stack.enter_context(Relay(advertise + i, listen + i)) for i in range(count)]
        cluster = stack.enter_context(Cluster(model))
        cluster.start_router("--split", "always")
        link = ["--kv-transport", "tcp", "--kv-streams", 1, *relays[0].decoded_flags]
        cluster.start_decoded(*LIMITS, *decode.flags(), *link)
        cluster.start_prefilld(*LIMITS, *prefill.flags())
        cluster.wait_ready(pairs=1)
        yield cluster, relays


def cut(_):
    raise OSError


def test_a_fault_on_another_rank_ends_in_a_local_prefill(tmp_path):
    """Ranks 0 and 1 have one head, and ranks 2 and 3 the other."""
    model = write_checkpoint(tmp_path, num_hidden_layers=LAYERS, head_dim=16)
    with relayed(model, Shape(), Shape(4), 4) as (cluster, relays):
        rank = relays[2]

        def answer(salt):
            answer = cluster.answer(prompt=PROMPT, cache_salt=salt)
            cluster.wait_clean()
            return answer

        def moved(salt):
            before = [len(relay.seen) for relay in relays], cluster.metric(KV_BYTES)
            result = answer(salt)
            crossed = [
                sum(len(record.payload) for record in relay.seen[count:])
                for relay, count in zip(relays, before[0], strict=True)
            ]
            head = (len(PROMPT) - 1) * LAYERS * HEAD_BYTES
            assert crossed == [head, 0, head, 0]
            assert cluster.metric(KV_BYTES) - before[1] == 2 * head
            return result

        split = moved("first")
        rank.at(DATA, 2, lambda record: record.header + flip(record.payload, 0))
        local = answer("damaged")
        assert cluster.metric(KV_FAILURES) == cluster.metric(KV_FAILURES, reason="corrupt") == 1

        rank.at(DATA, 2, cut)
        assert answer("cut") == local
        assert cluster.metric(KV_FAILURES, reason="lost") == 1
        wait_for(lambda: len(rank.records(PROVED)) == 2, "a second proof")
        cluster.wait_ready(pairs=1)
        assert moved("mended") == split
        assert cluster.metric(KV_FAILURES) == 2

        # A prompt that is to be scored is never split.
        scored = cluster.answer(prompt=PROMPT, cache_salt="scored", prompt_logprobs=0)
        assert local["logprobs"] == scored["logprobs"]


def test_a_hosts_ranks_need_room_for_their_ports(tiny_model):
    flags = ["--router", "127.0.0.1:1", "--kv-listen", "127.0.0.1:65535", *Shape(2).flags()]
    refused = run("decoded", tiny_model, *flags)
    assert refused.returncode == 2
    assert "2 ranks take a port each from there on; give one of at most 65534" in refused.stderr
