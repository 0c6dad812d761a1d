"""KV that is damaged, repeated, late or cut off never reaches an answer."""

import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from api import KV_BYTES, KV_FAILURES
from harness import DEADLINE_S, TRANSPORTS, Cluster, serve, wait_for
from marks import long
from relay import DATA, FRAME, HEARTBEAT, NOTE, PROVED, Relay, flip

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
        failures, moved = self.metric(KV_FAILURES), self.metric(KV_BYTES)
        self.check(prompt)
        assert self.metric(KV_FAILURES) == failures
        assert self.metric(KV_BYTES) > moved
        self.wait_clean()

    def wait_paired_again(self):
        """A proof on the new connection means that the prefill worker has reported the break."""
        wait_for(lambda: len(self.relay.records(PROVED)) == 2, "a second proof")
        self.wait_ready(pairs=1)


@pytest.fixture
def env():
    """The workers' variables, unless a test has a parameter of this name."""
    return {}


@pytest.fixture
def relayed(tiny_model, unsplit, env):
    @contextmanager
    def start(transport, *decoded_flags, tamper=bytes):
        with Relay() as relay, RelayedCluster(tiny_model) as cluster:
            relay.tamper = tamper
            cluster.relay, cluster.unsplit = relay, unsplit
            cluster.start_router("--split", "always")
            flags = ["--kv-transport", transport, "--kv-streams", 1, *relay.decoded_flags]
            cluster.decoded = cluster.start_decoded(*TINY_POOL, *flags, *decoded_flags, env=env)
            cluster.prefilld = cluster.start_prefilld(
                *TINY_POOL, "--max-num-batched-tokens", 32, env=env
            )
            cluster.wait_ready(pairs=1)
            yield cluster

    return start


def hang_up(*_):
    raise OSError


# What to send for a record, given the same one of an earlier transfer; the reason that is counted;
# and whether the pair has to dial again.
DAMAGE = {
    "flipped size": (lambda now, _: flip(bytes(now), 5), "corrupt", True),
    "flipped slot": (lambda now, _: flip(bytes(now), 20), "corrupt", True),
    "truncated header": (lambda now, _: now.header[:-1] + now.payload, "corrupt", True),
    "dropped": (lambda *_: b"", "corrupt", True),
    "repeated": (lambda now, _: bytes(now) * 2, "corrupt", True),
    "replayed": (lambda _, earlier: bytes(earlier), "corrupt", True),
    "hung up": (hang_up, "lost", True),
}
PAYLOAD_DAMAGE = {
    "flipped first byte": (lambda now, _: now.header + flip(now.payload, 0), "corrupt", False),
    "flipped last byte": (lambda now, _: flip(bytes(now), len(bytes(now)) - 1), "corrupt", False),
    "truncated payload": (lambda now, _: bytes(now)[:-100], "corrupt", True),
    "replayed payload": (lambda now, earlier: now.header + earlier.payload, "corrupt", False),
}


@pytest.mark.parametrize(
    ("transport", "kind", "case"),
    [
        *(pytest.param("shm", FRAME, case, id=f"label {name}") for name, case in DAMAGE.items()),
        *(
            pytest.param("tcp", DATA, case, id=f"bytes {name}")
            for name, case in (DAMAGE | PAYLOAD_DAMAGE).items()
        ),
    ],
)
def test_a_damaged_frame_is_counted_and_the_prompt_is_redone(relayed, transport, kind, case):
    damage, reason, redials = case
    with relayed(transport) as cluster:
        third = len(cluster.relay.records(kind)) + 2
        cluster.check_split(X)
        earlier = cluster.relay.records(kind)[third]
        cluster.relay.at(kind, 3, lambda now: damage(now, earlier))
        cluster.check(Y)
        assert cluster.metric(KV_FAILURES) == cluster.metric(KV_FAILURES, reason=reason) == 1
        cluster.wait_clean()
        cluster.check(Y)  # From the prefix cache, which must hold nothing of the bad transfer.

        if redials:
            cluster.wait_paired_again()
        cluster.check_split(Z)
        assert cluster.relay.dial_count == 1 + redials


def test_a_whole_earlier_transfer_is_not_taken_for_this_one(relayed):
    with relayed("shm") as cluster:
        cluster.check_split(X)
        earlier = cluster.relay.records(FRAME) + [r for r in cluster.relay.seen if r.is_commit]
        cluster.relay.at(FRAME, 1, lambda _: b"".join(map(bytes, earlier)))
        cluster.check(Y)
        assert cluster.metric(KV_FAILURES, reason="corrupt") == 1
        cluster.wait_clean()


def test_a_replayed_connection_or_lane_does_not_disturb_the_pair(relayed):
    with relayed("tcp") as cluster:
        cluster.check_split(X)
        for connection in 0, 1:
            records = [record for record in cluster.relay.seen if record.connection == connection]
            assert len(records) > 8
            replay = socket.create_connection(cluster.relay.target, DEADLINE_S)
            with replay, suppress(ConnectionError):
                replay.sendall(b"".join(map(bytes, records)))
                replay.makefile("rb").read()
        cluster.check_split(Y)
        assert cluster.relay.dial_count == 1


def test_pages_are_not_used_without_a_commit(relayed):
    with relayed("tcp", "--kv-transfer-timeout", 0.3) as cluster:
        cluster.relay.tamper = lambda record: b"" if record.is_commit else bytes(record)
        cluster.check(X)
        assert cluster.metric(KV_FAILURES) == 1
        cluster.wait_clean()


def holding(*quick):
    """Where the relay cannot see the bytes, they lie in the ring while it holds their label."""
    cases = [pytest.param("tcp", DATA, {}, id="tcp bytes")]
    for name in TRANSPORTS:
        cases.append((pytest.param if name in quick else long)(name, FRAME, {}, id=f"{name} label"))
    cases.append(long("ucx", FRAME, {"UCX_TLS": "tcp"}, id="ucx-tcp label"))
    return pytest.mark.parametrize(("transport", "kind", "env"), cases)


@holding(*TRANSPORTS)
@pytest.mark.parametrize("held", [long(1), 4])
def test_bytes_that_come_after_a_cancel_miss_the_next_request(relayed, transport, kind, held):
    with relayed(transport) as cluster, ThreadPoolExecutor() as pool:
        wait_held = cluster.relay.hold(kind, held)
        client = cluster.send("POST", "/v1/completions", {"prompt": X})
        wait_held()
        client.close()
        cluster.wait_clean()

        next_request = pool.submit(cluster.check, Y)
        wait_for(lambda: cluster.workers("decode")[0]["pages"]["held"], "the pages to be reused")
        cluster.relay.release()
        next_request.result()
        assert cluster.metric(KV_FAILURES) == 0
        assert cluster.metric(KV_BYTES, transport=transport) > 0
        cluster.wait_clean()


@holding("shm")
def test_bytes_that_come_after_the_timeout_miss_the_next_request(relayed, transport, kind):
    with relayed(transport, "--kv-transfer-timeout", 0.3) as cluster:
        cluster.relay.hold(kind, 2)
        cluster.check(X)
        cluster.check(Y)
        assert cluster.metric(KV_FAILURES, reason="timeout") == 2
        cluster.wait_clean()

        cluster.relay.release()
        beats = len(cluster.relay.records(HEARTBEAT))
        wait_for(lambda: len(cluster.relay.records(HEARTBEAT)) > beats, "the link to fall quiet")
        cluster.check(Y)  # Its cached pages are those that the late frames were meant for.
        cluster.wait_clean()


@pytest.mark.long
@holding()
def test_bytes_held_until_the_pair_breaks(relayed, transport, kind):
    with relayed(transport) as cluster:
        cluster.relay.hold(kind, 2)
        cluster.check(X)
        assert cluster.metric(KV_FAILURES, reason="timeout") == 1
        cluster.wait_paired_again()
        cluster.check_split(Y)
        cluster.relay.release()
        cluster.check(Y)
        cluster.check_split(Z)


@pytest.mark.long
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_prefilld_wakes_in_mid_transfer_after_every_timeout(relayed, transport):
    def stop(record):
        if record.kind == FRAME:
            cluster.prefilld.signal(signal.SIGSTOP)
        return b"" if record.kind == NOTE else bytes(record)

    with relayed(transport) as cluster:
        cluster.relay.tamper = stop
        cluster.check(X)
        assert cluster.metric(KV_FAILURES) == 1
        wait_for(lambda: not cluster.workers("prefill"), "the router to miss prefilld")
        wait_for(lambda: "nothing was heard" in cluster.decoded.log, "the pair to break")
        cluster.check(Y)

        cluster.relay.tamper = bytes
        cluster.prefilld.signal(signal.SIGCONT)
        cluster.wait_paired_again()
        cluster.check(Y)
        cluster.check_split(Z)


@pytest.mark.long
def test_heartbeats_do_not_keep_a_cut_frame_open(relayed):
    with relayed("tcp", "--kv-transfer-timeout", 1000) as cluster:
        first = len(cluster.relay.records(DATA))

        def cut(record):
            if record.connection != 1:  # The first pair's lane.
                return bytes(record)
            return record.header if record is cluster.relay.records(DATA)[first] else b""

        cluster.relay.tamper = cut
        cluster.check(X)
        assert cluster.metric(KV_FAILURES, reason="timeout") == 1
        cluster.wait_paired_again()
        cluster.check_split(Y)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_prefilld_is_killed_in_mid_transfer(relayed, transport):
    with relayed(transport) as cluster, ThreadPoolExecutor() as pool:
        # Forwarding stops after two frames, but the relay still sees the worker go.
        cluster.relay.tamper = lambda r: bytes(r) if len(cluster.relay.records(FRAME)) < 3 else b""
        request = pool.submit(cluster.check, X)
        wait_for(lambda: len(cluster.relay.records(FRAME)) >= 3, "the transfer to be under way")
        cluster.prefilld.kill()
        request.result()
        assert cluster.metric(KV_FAILURES) == cluster.metric(KV_FAILURES, reason="lost") == 1
        cluster.wait_clean()

        cluster.relay.tamper = bytes
        cluster.start_prefilld(*TINY_POOL)
        cluster.wait_paired_again()
        cluster.check_split(Y)


def test_a_link_that_damages_the_proof_is_not_used(relayed):
    damaged = []

    def damage_twice(record):
        if record.kind != DATA or len(damaged) == 2:
            return bytes(record)
        damaged.append(record)
        return flip(bytes(record), 5000)

    with relayed("tcp", tamper=damage_twice) as cluster:
        assert cluster.relay.dial_count == 3
        cluster.check_split(X)


def test_a_slow_link_gets_a_short_proof_and_then_only_heartbeats(relayed):
    bytes_per_s = 10e6 / 8

    def throttle(record):
        time.sleep(len(bytes(record)) / bytes_per_s)
        return bytes(record)

    with relayed("tcp", tamper=throttle) as cluster:
        assert 0 < cluster.view()["pairs"][0]["bytes_per_s"] <= bytes_per_s
        assert sum(len(record.payload) for record in cluster.relay.records(DATA)) < 1 << 20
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
