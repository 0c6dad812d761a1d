"""Two prefill and two decode workers, each on a host of its own, serve seeded requests while one
after another is killed, stopped or cut off."""

import itertools
import random
import re
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from api import KV_FAILURES, RESUMED, joined
from checkpoints import write_checkpoint
from harness import DEADLINE_S, Cluster, Process, wait_for
from hosts import Host, switched_hosts
from marks import long
from workloads import SAMPLINGS, plain_server, tokens

PATIENCE_S = 4  # For so long a router bears with a silent worker.
MAX_TRIES = 12  # A fault that finds nothing under way is tried again.
MAX_GROWTH_KB = 4096
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
LONG_STREAMS = 2  # One for each decode worker.

# The pool is so small that it is soon full, which makes for evictions and preemptions, and leaves
# no untouched memory to grow into. A fixed number of streams is a fixed number of descriptors.
WORKER_FLAGS = [
    *("--block-size", 16, "--num-gpu-blocks-override", 256, "--max-model-len", 1024),
    *("--max-num-batched-tokens", 128, "--kv-transport", "tcp", "--kv-streams", 2),
]


@dataclass(frozen=True)
class Fault:
    role: str
    kind: str  # kill, stop or cut
    is_brief: bool = False  # Over before the router gives the worker up.


EVERY_FAULT = [
    Fault(role, kind, is_brief)
    for role in ("prefill", "decode")
    for kind in ("kill", "stop", "cut")
    for is_brief in ([False] if kind == "kill" else [False, True])
]
EACH_KIND = [
    Fault("decode", "kill"),
    Fault("prefill", "stop", is_brief=True),
    Fault("decode", "cut"),
    Fault("prefill", "kill"),
    Fault("decode", "cut", is_brief=True),
    Fault("prefill", "stop"),
]


def make_request(dice, index):
    shared = tokens(f"prefix {dice.randrange(6)}", dice.choice([0, 0, 16, 100, 250]))
    own = tokens(f"request {index}", dice.choice([1, 15, 40, 130, dice.randint(1, 450)]))
    request = {
        "prompt": shared + own,
        "max_tokens": dice.choice([1, 8, 60, 120, dice.randint(1, 300)]),
        "ignore_eos": dice.random() < 0.8,
        "temperature": 0,
        "return_token_ids": True,
    } | dice.choice(SAMPLINGS)
    if "seed" in request:
        request["seed"] = dice.getrandbits(63)
    request |= dice.choice([{}, {}, {}, {"logprobs": 2}, {"stop": ["a", "e"]}])
    if dice.random() < 0.05:
        request |= {"echo": True, "logprobs": 1}
    if dice.random() < 0.6:
        request |= STREAMED
    return request


def make_long_stream(dice, index):
    """It all but fills the context, so that it is still flowing when a fault comes."""
    fields = {"prompt": tokens(f"long {index}", 20), "max_tokens": 1000, "ignore_eos": True}
    return make_request(dice, index) | fields | STREAMED | {"stop": None}


@dataclass
class Reply:
    id: str
    answer: dict


def ask(server, request, flowing=None):
    """Sets `flowing` when a stream has begun."""
    if request.get("stream"):
        stream = server.stream(**request)
        events = [next(stream)]
        if flowing:
            flowing.set()
        events += stream
        assert stream.done and "error" not in events[-1], events[-1]
        choice, last = joined(events), events[-1]
    else:
        last = server.complete(**request)
        choice = last["choices"][0]
    counts = {name: last["usage"][name] for name in ("prompt_tokens", "completion_tokens")}
    return Reply(last["id"], choice | counts)


class Traffic:
    """Sends the requests in turn, round again if need be, and waits for no reply."""

    def __init__(self, server, batch, pool):
        self.server, self.pool, self.sent = server, pool, []
        numbered = list(enumerate(batch))
        self.long, self.turns = numbered[:LONG_STREAMS], itertools.cycle(numbered[LONG_STREAMS:])

    def send(self, count, over_s=0):
        for index, request in itertools.islice(self.turns, count):
            self.sent.append((index, self.pool.submit(ask, self.server, request)))
            time.sleep(over_s / count)

    def begin_long_streams(self):
        """Returns their replies to come, once each has had a token."""
        flowing = [threading.Event() for _ in self.long]
        for (index, request), event in zip(self.long, flowing, strict=True):
            self.sent.append((index, self.pool.submit(ask, self.server, request, event)))
        assert all(event.wait(DEADLINE_S) for event in flowing)
        return [reply for _, reply in self.sent[-LONG_STREAMS:]]

    def is_done(self):
        return all(reply.done() for _, reply in self.sent)


@dataclass
class Seat:
    role: str
    host: Host
    process: Process = None


class Lab:
    """The router is on the switch's host, and so is the test."""

    def __init__(self, cluster, switch, hosts, key):
        self.cluster, self.switch, self.key = cluster, switch, key
        cluster.join_address = f"{switch.ip}:7000"
        self.router = cluster.start_router(*self.key, "--split", "always")
        self.seats = [Seat(*seat) for seat in zip(["prefill", "decode"] * 2, hosts, strict=True)]
        for seat in self.seats:
            self.start(seat)
        self.wait_whole()

    def start(self, seat):
        start = (
            self.cluster.start_prefilld if seat.role == "prefill" else self.cluster.start_decoded
        )
        with seat.host:
            seat.process = start(*self.key, *WORKER_FLAGS)

    def seen(self, seat):
        return self.cluster.worker(seat.process)

    def wait_whole(self):
        assert self.router.alive, self.router.log
        self.cluster.wait_members(*(seat.process for seat in self.seats))

    def begin(self, kind, seat):
        if kind == "cut":
            self.switch.unplug(seat.host)
        else:
            seat.process.signal(signal.SIGKILL if kind == "kill" else signal.SIGSTOP)

    def end(self, kind, seat):
        if kind == "cut":
            self.switch.plug(seat.host)
        elif kind == "stop":
            seat.process.signal(signal.SIGCONT)
        else:
            seat.process.wait()
            self.start(seat)

    def count_redone(self, role):
        """How often work has been done again for the loss of a worker of that role."""
        return self.cluster.metric(RESUMED, reason="lost" if role == "decode" else "prefill_lost")

    def was_resumed(self, reply):
        line = rf" request {reply.result().id} .* resumes=(\d+)"
        return wait_for(lambda: re.search(line, self.router.log), "the request's line")[1] != "0"


def inflict(lab, traffic, dice, fault, seat, request_count, longest_s):
    """Strikes a worker in a burst of requests, and spreads as many again over the spell. Returns
    whether the fault did what it was meant to, which for the loss of a decode worker is to strike
    a stream between two of its tokens."""
    redone = lab.count_redone(fault.role)
    streams = traffic.begin_long_streams() if fault.role == "decode" and not fault.is_brief else []
    traffic.send(request_count // 2)
    wait_for(lambda: lab.seen(seat)["running"] or traffic.is_done(), "the victim to have work")

    lab.begin(fault.kind, seat)
    if fault.is_brief or fault.kind == "kill":
        traffic.send(request_count // 2, dice.uniform(0.3, longest_s))
    else:
        traffic.send(request_count // 2, PATIENCE_S + dice.uniform(0, longest_s))
    if not fault.is_brief:
        wait_for(lambda: not lab.seen(seat), "the router to give the worker up", 30)
    lab.end(fault.kind, seat)
    lab.wait_whole()
    was_redone = lab.count_redone(fault.role) > redone
    return was_redone != fault.is_brief and (not streams or any(map(lab.was_resumed, streams)))


def memory_kb(process):
    """What it has written to. The code that it has run so far is left out."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status)))


def descriptors(process):
    """The least of a few counts, as the router may be about to close our last connection."""
    counts = []
    for _ in range(5):
        counts.append(len(list(Path(f"/proc/{process.pid}/fd").iterdir())))
        time.sleep(0.02)
    return min(counts)


def settle(lab, traffic):
    wait_for(traffic.is_done, "every reply")
    lab.wait_whole()
    lab.cluster.wait_clean()


@pytest.mark.parametrize(
    ("request_count", "faults", "longest_s"),
    [
        pytest.param(160, EACH_KIND, 0.6, id="short"),
        long(2000, EVERY_FAULT * 4, 3.0, id="long"),
    ],
)
def test_no_answer_changes(tmp_path, key, request_count, faults, longest_s):
    dice = random.Random(request_count)
    batch = [make_long_stream(dice, index) for index in range(LONG_STREAMS)]
    batch += [make_request(dice, index) for index in range(LONG_STREAMS, request_count)]
    faults = dice.sample(faults, len(faults))
    share = request_count // len(faults)
    model = write_checkpoint(tmp_path / "model", num_hidden_layers=4)

    with (
        switched_hosts(4) as (switch, hosts),
        switch,
        ThreadPoolExecutor(4 * share) as pool,
        Cluster(model) as cluster,
    ):
        with plain_server(model) as server, ThreadPoolExecutor(8) as few:
            expected = [reply.answer for reply in few.map(lambda r: ask(server, r), batch)]

        lab, traffic = Lab(cluster, switch, hosts, key), Traffic(cluster, batch, pool)
        # One worker of each pool is never killed, so that a leak has the whole run to show in.
        survivors = [lab.router, *(seat.process for seat in lab.seats[:2])]
        traffic.begin_long_streams()
        traffic.send(4 * share)
        settle(lab, traffic)
        first_descriptors = list(map(descriptors, survivors))
        first_kb = list(map(memory_kb, survivors))

        tries = Counter()
        for fault in faults:
            seats = [seat for seat in lab.seats if seat.role == fault.role]
            for _ in range(MAX_TRIES):
                seat = seats[1] if fault.kind == "kill" else dice.choice(seats)
                tries[fault.kind] += 1
                if inflict(lab, traffic, dice, fault, seat, share, longest_s):
                    break
            else:
                pytest.fail(f"{fault} never had its effect")
        settle(lab, traffic)

        replies = [(index, reply.result()) for index, reply in traffic.sent]
        assert len({index for index, _ in replies}) == request_count
        for index, reply in replies:
            assert reply.answer == expected[index], batch[index]

        lines = re.findall(r" request (\S+) finish=(\w+) .* resumes=(\d+)", lab.router.log)
        assert sorted(name for name, _, _ in lines) == sorted(reply.id for _, reply in replies)
        assert {finish for _, finish, _ in lines} == {"stop", "length"}
        resumed = {name for name, _, count in lines if int(count)}
        assert cluster.metric("vllm:prefix_cache_hits_total") > 0
        assert cluster.metric("baton_requests_placed_total", placement="split") > len(replies) / 2

        growth_kb = [memory_kb(p) - kb for p, kb in zip(survivors, first_kb, strict=True)]
        print(
            f"{len(replies)} requests, faults {dict(tries)}, {len(resumed)} resumed, "
            f"{cluster.metric(KV_FAILURES):.0f} hand-offs failed; "
            f"router, prefilld and decoded had {first_kb} kB, and grew by {growth_kb}"
        )
        assert max(growth_kb) < MAX_GROWTH_KB
        wait_for(
            lambda: list(map(descriptors, survivors)) == first_descriptors,
            f"the descriptors to number {first_descriptors} again",
            30,
        )
