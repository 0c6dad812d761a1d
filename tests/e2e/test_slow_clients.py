"""Clients that read late or never: they hold little, lose nothing, and hold nobody up."""

import http.client
import json
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from api import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    FINISHED,
    HELLO,
    connect,
    joined,
    raw_post,
    wait_metric,
)
from harness import DEADLINE_S, Cluster, wait_for
from marks import long
from procfs import resident_bytes

GREEDY = {"temperature": 0, "ignore_eos": True}
# Every event repeats it, so a few fill a socket. An event also dwarfs the 8 kB that ZeroMQ may hold
# for each token that arrives while the router has no core.
NAME = "m" * 24_000
KERNEL_BYTES = 128 << 10


@pytest.fixture(scope="module")
def server(long_model):
    with Cluster(long_model) as cluster:
        cluster.router = cluster.start_router(
            "--served-model-name", NAME, "--max-num-queued-reqs", 8192
        )
        cluster.start_decoded()
        cluster.wait_ready()
        yield cluster


def ask(server, fields, path=COMPLETIONS, version="1.1"):
    """Asks for a stream, on a socket that takes little of it."""
    link = socket.socket()
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    link.settimeout(5 * DEADLINE_S)
    link.connect(("127.0.0.1", server.port))
    link.sendall(raw_post(fields | {"stream": True}, path=path, version=version))
    return link


def read_events(link):
    with http.client.HTTPResponse(link) as response:
        response.begin()
        assert response.status == 200
        *events, done, nothing = response.read().split(b"\n\n")
    assert (done, nothing) == (b"data: [DONE]", b"")
    return [json.loads(event.removeprefix(b"data: ")) for event in events]


def unsent_bytes(port):
    """What the kernel holds for each connection that was accepted on a port."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {
        peer: int(queues.split(":")[0], 16)
        for _, local, peer, state, queues, *_ in rows
        if local.endswith(f":{port:04X}") and state == "01"
    }


def worker_connections(server):
    return set(unsent_bytes(int(server.join_address.split(":")[1])))


@pytest.mark.parametrize(
    ("path", "version", "fields"),
    [
        (COMPLETIONS, "1.1", {"prompt": "x"}),
        (COMPLETIONS, "1.0", {"prompt": "x"}),
        (COMPLETIONS, "1.1", {"prompt": "xyz" * 200, "echo": True, "logprobs": 20}),
        (CHAT, "1.1", {"messages": HELLO, "logprobs": True, "top_logprobs": 20}),
    ],
    ids=["text", "http-1.0", "scored-prompt", "logprobs"],
)
def test_a_late_reader_holds_little_and_loses_nothing(server, path, version, fields):
    fields = fields | GREEDY | {"max_tokens": 500}
    whole = server.call(path, **fields)["choices"][0]

    def count_finished():
        """Not from /metrics, which repeats the name so often that it would show in the memory."""
        return server.router.log.count(" finish=length ")

    server.wait_clean()
    finished, before = count_finished(), resident_bytes(server.router.pid)
    with ask(server, fields, path, version) as link:
        wait_for(lambda: count_finished() > finished, "the reply to be generated")
        server.wait_clean()
        assert resident_bytes(server.router.pid) - before < fields["max_tokens"] * len(NAME) / 2
        assert 0 < max(unsent_bytes(server.port).values()) < KERNEL_BYTES
        assert joined(read_events(link)) == whole


def test_a_connection_serves_on_after_its_client_has_caught_up(server):
    fields = GREEDY | {"prompt": "x", "max_tokens": 100}
    finished = server.metric(FINISHED)
    with ask(server, fields) as link:
        wait_metric(server, FINISHED, finished + 1)
        late = joined(read_events(link))
        link.sendall(raw_post(fields | {"stream": True}))
        assert joined(read_events(link)) == late


def wait_behind(server):
    wait_for(lambda: max(unsent_bytes(server.port).values(), default=0) > 8192, "a full socket")


def test_a_client_that_leaves_while_behind_cancels_its_request(server):
    aborted = server.metric(FINISHED, finished_reason="abort")
    with ask(server, ENDLESS):
        wait_behind(server)
    wait_metric(server, FINISHED, aborted + 1, finished_reason="abort")
    server.wait_clean()


@pytest.mark.parametrize("count", [200, long(5000)])
def test_many_streams_end_though_some_are_never_read(server, many_files, count):
    fields = GREEDY | {"prompt": "x", "max_tokens": 4}
    whole = server.complete(**fields)["choices"][0]
    connections, finished = worker_connections(server), server.metric(FINISHED)
    assert len(connections) == 1
    with ExitStack() as stack:
        for _ in range(count // 10):
            stack.enter_context(ask(server, fields | {"max_tokens": 16}))
        links = [stack.enter_context(connect(server)) for _ in range(count - count // 10)]
        for link in links:
            link.sendall(raw_post(fields | {"stream": True}))
        for link in links:
            assert joined(read_events(link)) == whole
        wait_metric(server, FINISHED, finished + count)
        server.wait_clean()
        held = [size for size in unsent_bytes(server.port).values() if size > 8192]
        assert len(held) == count // 10
        assert max(held) < KERNEL_BYTES
        assert worker_connections(server) == connections


@pytest.mark.long
def test_a_client_that_takes_nothing_is_dropped(server):
    with ask(server, GREEDY | {"prompt": "x", "max_tokens": 100}) as link:
        wait_behind(server)
        peer = f"0100007F:{link.getsockname()[1]:04X}"
        assert peer in unsent_bytes(server.port)
        wait_for(lambda: peer not in unsent_bytes(server.port), "the drop", 120 + DEADLINE_S)
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            read_events(link)
