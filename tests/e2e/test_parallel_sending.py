"""A prefill worker's other ranks mend their routes, and follow decode workers that come and go."""

import random

from api import KV_BYTES, KV_FAILURES
from checkpoints import write_checkpoint
from harness import Cluster, wait_for
from relay import DATA, PROVED, Relay
from shapes import LIMITS, Shape

PROMPT = random.Random(0).choices(range(256), k=70)
LAYERS, ROW_BYTES = 2, 2 * 2 * 16 * 2


def test_a_route_of_another_rank_breaks_and_then_its_decode_worker_is_replaced(tmp_path):
    model = write_checkpoint(tmp_path, num_hidden_layers=LAYERS, head_dim=16)
    with Relay() as relay, Cluster(model) as cluster:
        router = cluster.start_router("--split", "always")
        link = ["--kv-transport", "tcp", "--kv-streams", 1, *relay.decoded_flags]
        decoded = cluster.start_decoded(*LIMITS, *link)
        prefilld = cluster.start_prefilld(*LIMITS, *Shape(1, 2).flags())
        cluster.wait_members(decoded, prefilld)
        assert cluster.view()["pairs"][0]["via"].endswith("; slowest of 2 routes")

        def answer(salt):
            answer = cluster.answer(prompt=PROMPT, cache_salt=salt)
            cluster.wait_clean()
            return answer

        first = answer("first")
        last_dialled = max(record.connection for record in relay.records(DATA))

        def cut(record):
            if record.kind == DATA and record.connection == last_dialled:
                raise OSError
            return bytes(record)

        relay.tamper = cut
        assert answer("cut") == first
        assert cluster.metric(KV_FAILURES) == cluster.metric(KV_FAILURES, reason="lost") == 1
        wait_for(lambda: router.log.count("KV moves from") == 2, "the pair to mend")
        assert len(relay.records(PROVED)) == 3  # Rank 0's route was left alone.
        assert answer("mended") == first

        decoded.kill()
        cluster.wait_members(cluster.start_decoded(*LIMITS, *Shape(1, 2).flags()), prefilld)
        assert answer("replaced") == first
        assert cluster.metric(KV_BYTES) == 3 * (len(PROMPT) - 1) * LAYERS * ROW_BYTES
        assert cluster.metric(KV_FAILURES) == 1
