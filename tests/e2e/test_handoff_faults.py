"""KV that is damaged, repeated, late or cut off never reaches an answer."""

import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from harness import DEADLINE_S, Cluster, serve, wait_for
from relay import FRAME, HEARTBEAT, NOTE, PROOF, PROVED, Relay

BYTES = "baton_kv_transfer_bytes_total"
FAILURES = "baton_kv_transfer_failures_total"
# Prompts of one length, so that the frames of one fit the grant of another.
X, Y, Z = ([random.Random(f"{name}{i}").randrange(256) for i in range(100)] for name in "XYZ")
# A prompt takes seven of the eight pages, so the next one gets the very same ones.
TINY_POOL = ["--block-size", 16, "--num-gpu-blocks-override", 8, "--max-model-len", 128]


@pytest.fixture(scope="module")
def unsplit(tiny_model):
    with serve(tiny_model, "--prefill", 0, "--threads", 1, *TINY_POOL) as server:
        answers = {tuple(prompt): server.answer(prompt=prompt) for prompt in (X, Y, Z)}
    assert answers[tuple(X)]["logprobs"] != answers[tuple(Y)]["logprobs"]
    return answers


class RelayedCluster(Cluster):
    def check(self, prompt):
        assert self.answer(prompt=prompt) == self.unsplit[tuple(prompt)]

    def check_split(self, prompt):
        """The prompt's KV really moves, and gives the right answer."""
        failures, moved = self.metric(FAILURES), self.metric(BYTES)
        self.check(prompt)
        assert self.metric(FAILURES) == failures
        assert self.metric(BYTES) > moved
        self.wait_clean()

    def wait_paired_again(self):
        """A proof on the new connection means that the prefill worker has reported the break."""
        wait_for(lambda: len(self.relay.records(PROVED)) == 2, "a second proof")
        self.wait_ready(pairs=1)


@pytest.fixture
def relayed(tiny_model, unsplit):
    @contextmanager
    def start(*decoded_flags, tamper=bytes):
        with Relay() as relay, RelayedCluster(tiny_model) as cluster:
            relay.tamper = tamper
            cluster.relay, cluster.unsplit = relay, unsplit
            cluster.start_router("--split", "always")
            cluster.start_decoded(*TINY_POOL, *relay.decoded_flags, *decoded_flags)
            cluster.prefilld = cluster.start_prefilld(*TINY_POOL, "--max-num-batched-tokens", 32)
            cluster.wait_ready(pairs=1)
            yield cluster

    return start


def flip(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


def hang_up(*_):
    raise OSError


# What to send for a frame, given the same frame of an earlier transfer; the reason that is
# counted; and whether the pair has to dial again.
DAMAGE = {
    "flipped size": (lambda now, _: flip(bytes(now), 5), "corrupt", True),
    "flipped layer": (lambda now, _: flip(bytes(now), 24), "corrupt", True),
    "flipped first byte": (lambda now, _: now.header + flip(now.payload, 0), "corrupt", False),
    "flipped last byte": (lambda now, _: flip(bytes(now), len(bytes(now)) - 1), "corrupt", False),
    "truncated header": (lambda now, _: now.header[:-1] + now.payload, "corrupt", True),
    "truncated payload": (lambda now, _: bytes(now)[:-100], "corrupt", True),
    "dropped": (lambda *_: b"", "corrupt", True),
    "repeated": (lambda now, _: bytes(now) * 2, "corrupt", True),
    "replayed frame": (lambda _, earlier: bytes(earlier), "corrupt", True),
    "replayed payload": (lambda now, earlier: now.header + earlier.payload, "corrupt", False),
    "hung up": (hang_up, "lost", True),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_frame_is_counted_and_the_prompt_is_redone(relayed, name):
    damage, reason, redials = DAMAGE[name]
    with relayed() as cluster:
        cluster.check_split(X)
        earlier = cluster.relay.records(FRAME)[2]
        cluster.relay.at_frame(3, lambda now: damage(now, earlier))
        cluster.check(Y)
        assert cluster.metric(FAILURES) == cluster.metric(FAILURES, reason=reason) == 1
        cluster.wait_clean()
        cluster.check(Y)  # From the prefix cache, which must hold nothing of the bad transfer.

        if redials:
            cluster.wait_paired_again()
        cluster.check_split(Z)
        assert cluster.relay.connection_count == 1 + redials


def test_a_whole_earlier_transfer_is_not_taken_for_this_one(relayed):
    with relayed() as cluster:
        cluster.check_split(X)
        earlier = cluster.relay.records(FRAME) + [r for r in cluster.relay.seen if r.is_commit]
        cluster.relay.at_frame(1, lambda _: b"".join(map(bytes, earlier)))
        cluster.check(Y)
        assert cluster.metric(FAILURES, reason="corrupt") == 1
        cluster.wait_clean()


def test_a_replayed_connection_does_not_disturb_the_pair(relayed):
    with relayed() as cluster:
        cluster.check_split(X)
        replay = socket.create_connection(cluster.relay.target, DEADLINE_S)
        with replay, suppress(ConnectionError):
            replay.sendall(b"".join(map(bytes, cluster.relay.seen)))
            replay.makefile("rb").read()
        cluster.check_split(Y)
        assert cluster.relay.connection_count == 1


def test_pages_are_not_used_without_a_commit(relayed):
    with relayed("--kv-transfer-timeout", 0.3) as cluster:
        cluster.relay.tamper = lambda record: b"" if record.is_commit else bytes(record)
        cluster.check(X)
        assert cluster.metric(FAILURES) == 1
        cluster.wait_clean()


@pytest.mark.parametrize("held_frame", [1, 4])
def test_bytes_that_come_after_a_cancel_miss_the_next_request(relayed, held_frame):
    with relayed() as cluster, ThreadPoolExecutor() as pool:
        wait_held = cluster.relay.hold_frame(held_frame)
        client = cluster.send("POST", "/v1/completions", {"prompt": X})
        wait_held()
        client.close()
        cluster.wait_clean()

        next_request = pool.submit(cluster.check, Y)
        wait_for(lambda: cluster.workers("decode")[0]["pages"]["held"], "the pages to be reused")
        cluster.relay.release()
        next_request.result()
        assert cluster.metric(FAILURES) == 0
        cluster.wait_clean()


def test_bytes_that_come_after_the_timeout_miss_the_next_request(relayed):
    with relayed("--kv-transfer-timeout", 0.3) as cluster:
        cluster.relay.hold_frame(2)
        cluster.check(X)
        cluster.check(Y)
        assert cluster.metric(FAILURES, reason="timeout") == 2
        cluster.wait_clean()

        cluster.relay.release()
        wait_for(lambda: cluster.relay.records(HEARTBEAT)[-1:] == cluster.relay.seen[-1:], "quiet")
        cluster.check(Y)  # Its cached pages are those that the late frames were meant for.
        cluster.wait_clean()


@pytest.mark.long
def test_bytes_held_until_the_pair_breaks(relayed):
    with relayed() as cluster:
        cluster.relay.hold_frame(2)
        cluster.check(X)
        assert cluster.metric(FAILURES, reason="timeout") == 1
        cluster.wait_paired_again()
        cluster.check_split(Y)
        cluster.relay.release()
        cluster.check(Y)
        cluster.check_split(Z)


@pytest.mark.long
def test_heartbeats_do_not_keep_a_cut_frame_open(relayed):
    def cut(record):
        if record.kind == FRAME and len(cluster.relay.records(FRAME)) == 1:
            return record.header
        return b"" if record.kind in (FRAME, NOTE) else bytes(record)

    with relayed("--kv-transfer-timeout", 1000) as cluster:
        cluster.relay.tamper = cut
        cluster.check(X)
        assert cluster.metric(FAILURES, reason="timeout") == 1
        cluster.relay.tamper = bytes
        cluster.wait_paired_again()
        cluster.check_split(Y)


def test_prefilld_is_killed_in_mid_transfer(relayed):
    with relayed() as cluster, ThreadPoolExecutor() as pool:
        # Forwarding stops after two frames, but the relay still sees the worker go.
        cluster.relay.tamper = lambda r: bytes(r) if len(cluster.relay.records(FRAME)) < 3 else b""
        request = pool.submit(cluster.check, X)
        wait_for(lambda: len(cluster.relay.records(FRAME)) >= 3, "the transfer to be under way")
        cluster.prefilld.kill()
        request.result()
        assert cluster.metric(FAILURES) == cluster.metric(FAILURES, reason="lost") == 1
        cluster.wait_clean()

        cluster.relay.tamper = bytes
        cluster.start_prefilld(*TINY_POOL)
        cluster.wait_paired_again()
        cluster.check_split(Y)


def test_a_link_that_damages_the_proof_is_not_used(relayed):
    damaged = []

    def damage_twice(record):
        if record.kind != PROOF or len(damaged) == 2:
            return bytes(record)
        damaged.append(record)
        return flip(bytes(record), 5000)

    with relayed(tamper=damage_twice) as cluster:
        assert cluster.relay.connection_count == 3
        cluster.check_split(X)


def test_a_slow_link_gets_a_short_proof_and_then_only_heartbeats(relayed):
    bytes_per_s = 10e6 / 8

    def throttle(record):
        time.sleep(len(bytes(record)) / bytes_per_s)
        return bytes(record)

    with relayed(tamper=throttle) as cluster:
        assert 0 < cluster.view()["pairs"][0]["bytes_per_s"] <= bytes_per_s
        assert sum(len(record.payload) for record in cluster.relay.records(PROOF)) < 400_000
        proved = len(cluster.relay.seen)
        wait_for(lambda: cluster.relay.seen[proved:], "the idle pair to speak")
        assert {record.kind for record in cluster.relay.seen[proved:]} == {HEARTBEAT}


def test_an_address_that_leads_nowhere_is_named_with_its_flag(tiny_model, unsplit):
    with socket.socket() as deaf, Cluster(tiny_model) as cluster:
        deaf.bind(("127.0.0.1", 0))
        advertised = f"127.0.0.1:{deaf.getsockname()[1]}"
        cluster.start_router("--split", "always")
        cluster.start_decoded(*TINY_POOL, "--kv-advertise", advertised)
        prefilld = cluster.start_prefilld(*TINY_POOL)
        cluster.wait_ready()
        wait_for(lambda: "--kv-advertise" in prefilld.log, "the complaint")

        assert cluster.answer(prompt=X) == unsplit[tuple(X)]
        assert cluster.metric("baton_requests_placed_total", placement="local") == 1
        assert "ready" not in [pair["state"] for pair in cluster.view()["pairs"]]
        assert prefilld.log.count("--kv-advertise") == prefilld.log.count(advertised) == 1
