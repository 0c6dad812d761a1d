"""A split cluster whose decode workers are killed at a chosen token."""

from contextlib import contextmanager

from control_relay import TOKEN, ControlRelay
from harness import Cluster

POOL = ["--block-size", 16, "--num-gpu-blocks-override", 256]
POISON = {"BATON_POISON_KV": "1"}


class Mortals(Cluster):
    """Its workers reach the router through `relay`."""

    def add_decoded(self):
        self.start_decoded(*POOL, env=POISON)

    def wait_whole(self):
        self.wait_members(*(worker for worker in self.processes[1:] if worker.alive))

    def kill_in_turn(self, cut, *numbers):
        """Kills the worker at that cut, and then each that sends the token of the next number. Each
        has a successor."""
        for number in [*numbers, None]:
            victim = self.process_of(cut())
            cut = number and self.relay.cut_at(TOKEN, number)
            victim.kill()
            self.add_decoded()


@contextmanager
def mortals(model, decode_count, *router_flags):
    with Mortals(model) as cluster, ControlRelay(cluster.join_address) as relay:
        cluster.router = cluster.start_router("--split", "always", *router_flags)
        cluster.relay, cluster.join_address = relay, relay.address
        cluster.start_prefilld(*POOL, env=POISON)
        for _ in range(decode_count):
            cluster.add_decoded()
        cluster.wait_whole()
        yield cluster
        cluster.wait_clean()


def content(events):
    """All but what names a reply."""
    assert len({event.get("id") for event in events}) == 1, events[-1]
    return [(event["choices"], event.get("usage")) for event in events]
