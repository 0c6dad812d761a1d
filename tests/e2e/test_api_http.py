"""HTTP itself: odd clients, and clients that leave or do not read."""

import http.client
import json
import re
import socket
import struct
from contextlib import ExitStack

import pytest
from api import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    FINISHED,
    HELLO,
    RUNNING,
    WAITING,
    connect,
    forced,
    raw_post,
    refusal,
    wait_metric,
)
from checkpoints import AB, CD
from harness import DEADLINE_S, Cluster, router, wait_for
from procfs import resident_bytes
from sdks import MESSAGES, RESPONSES

ABCD = {"prompt": "x", **forced(AB, CD)}


@pytest.fixture(scope="module")
def server(long_model):
    """It runs one request and queues two."""
    with Cluster(long_model) as cluster:
        cluster.start_router("--max-num-queued-reqs", 2)
        cluster.start_decoded("--max-num-seqs", 1)
        cluster.wait_ready()
        yield cluster


def read_response(link):
    response = http.client.HTTPResponse(link)
    response.begin()
    return response


def read_to_end(link):
    with link.makefile("rb") as file:
        return file.read()


def test_a_key_from_a_file_may_keep_its_line_ending(tiny_model):
    with router(tiny_model, env={"VLLM_API_KEY": " one\r\n"}) as server:
        assert server.get("/version", {"Authorization": "Bearer one"}).status == 200
        refusal(server.get("/version", {"Authorization": "Bearer on"}), 401)
    with router(tiny_model, env={"VLLM_API_KEY": "\n"}) as server:
        for headers in ({}, {"x-api-key": " "}, {"Authorization": "Bearer \t"}):
            refusal(server.get("/version", headers), 401)


def test_a_connection_outlives_streams_and_errors(server):
    with connect(server) as link:
        for fields, status, ending in (
            (ABCD | {"stream": True}, 200, b"data: [DONE]\n\n"),
            ({"prompt": 5}, 400, b"400}}"),
            (ABCD, 200, b"}}}"),
        ):
            link.sendall(raw_post(fields))
            response = read_response(link)
            assert (response.status, response.read()[-len(ending) :]) == (status, ending)


def test_pipelined_requests_are_answered_in_order(server):
    long = ABCD | {"padding": "x" * 200_000}
    with connect(server) as link:
        link.sendall(raw_post(ABCD | {"stream": True}, "X-Request-Id: 1"))
        link.sendall(raw_post(long, "X-Request-Id: 2") + b"HEAD /version HTTP/1.1\r\n\r\n")
        link.sendall(raw_post(ABCD, "X-Request-Id: 3", "Connection: close"))
        replies = read_to_end(link)
    assert re.findall(rb'"cmpl-(\d)"', replies) == [b"1", b"1", b"2", b"3"]
    assert replies.count(b"HTTP/1.1 200 OK") == 4
    assert b'"version"' not in replies


@pytest.mark.parametrize("headers", [[], ["Connection: keep-alive"]])
def test_an_http_1_0_stream_ends_by_closing(server, headers):
    with connect(server) as link:
        link.sendall(raw_post(ABCD | {"stream": True}, *headers, version="1.0"))
        head, body = read_to_end(link).split(b"\r\n\r\n")
    assert b"content-length" not in head.lower()
    assert re.fullmatch(rb"(data: \{.*\}\n\n){2}data: \[DONE\]\n\n", body)


def test_a_chunked_body_after_100_continue(server):
    body = json.dumps(ABCD).encode()
    with connect(server) as link:
        link.sendall(
            b"POST /v1/completions?api-version=1 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n"
            b"Expect: 100-continue\r\nContent-Type: Application/JSON; charset=utf-8\r\n"
            b"Cookie: " + b"x" * 6000 + b"\r\n\r\n"
        )
        assert link.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        for piece in (body[:9], body[9:], b""):
            link.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
        assert json.load(read_response(link))["choices"][0]["text"] == "abcd"


def test_stray_slashes_change_no_route(tiny_model):
    with router(tiny_model, "--served-model-name", "/models//r1/", "--api-key", "k") as server:
        assert [server.status(path) for path in ("//live", "/live/", "//v1//models/")] == [
            200,
            200,
            401,
        ]
        server.headers["x-api-key"] = "k"
        listed = server.get("/v1/models").json
        for path in ("//v1/models", "/v1//models?a=/b", "/v1/models/", f"{server.url}/v1/models"):
            assert server.get(path).json == listed
        assert server.get("//v1/models//models//r1/").json == listed["data"][0]
        assert server.call("//tokenize/", prompt="x")["tokens"] == [120]
        assert "//v1/nowhere" in refusal(server.get("//v1/nowhere"), 404)["message"]
        refusal(server.get("/live/x"), 404)


def test_a_body_saved_on_windows(server):
    body = json.dumps(ABCD, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert server.post(COMPLETIONS, body).json["choices"][0]["text"] == "abcd"


def test_only_json_is_taken(server):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert "application/json" in refusal(server.post(COMPLETIONS, ABCD, form))["message"]


def reset(link):
    link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    link.close()


@pytest.mark.parametrize("leave", [socket.socket.close, reset])
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_its_request(server, stream, leave):
    aborted = server.metric(FINISHED, finished_reason="abort")
    running, queued = connect(server), connect(server)
    running.sendall(raw_post(ENDLESS | {"stream": stream}))
    wait_metric(server, RUNNING, 1)
    queued.sendall(raw_post(ENDLESS | {"stream": stream}))
    wait_metric(server, WAITING, 1)

    leave(queued)
    wait_metric(server, WAITING, 0)
    leave(running)
    wait_metric(server, FINISHED, aborted + 2, finished_reason="abort")
    server.wait_clean()


def test_clients_that_leave_while_their_bodies_are_parsed(server):
    request = raw_post(ENDLESS | {"padding": [0] * 50_000})
    for index in range(40):
        link = connect(server)
        link.sendall(request[: None if index % 4 else -1])
        (reset if index % 3 else socket.socket.close)(link)
    wait_for(lambda: server.post(COMPLETIONS, ABCD).status == 200, "room in the queue")
    server.wait_clean()


def test_a_full_queue_is_429(server):
    with ExitStack() as streams:
        for metric, count in ((RUNNING, 1), (WAITING, 1), (WAITING, 2)):
            streams.callback(server.stream(**ENDLESS).close)
            wait_metric(server, metric, count)
        wait_for(lambda: server.get("/load").json == {"server_load": 3}, "a load of 3")
        response = server.post(CHAT, {"messages": HELLO, "stream": True})
        assert refusal(response, 429)["type"] == "RateLimitError"
        assert int(response.headers["Retry-After"]) > 0
    server.wait_clean()
    wait_for(lambda: server.get("/load").json == {"server_load": 0}, "a load of 0")


def test_a_client_that_does_not_read_costs_little_and_loses_nothing(long_model):
    count, fat = 3000, "m" * 10_000
    with Cluster(long_model) as server:
        process = server.start_router("--served-model-name", fat)
        server.start_decoded()
        server.wait_ready()
        server.complete(**ABCD)
        before = resident_bytes(process.pid)
        stream = server.stream(**ENDLESS | {"max_tokens": count})
        wait_metric(server, FINISHED, 2)
        assert resident_bytes(process.pid) - before < count * len(fat) / 4
        assert len(list(stream)) == count
        assert stream.done


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES])
def test_a_dialects_events_wait_for_their_reader(server, path):
    """The tokens that pile up meanwhile then come in few events."""
    count, finished = 3000, server.metric(FINISHED)
    fields = {"input": "x", "messages": HELLO, "max_tokens": count, "max_output_tokens": count}
    with socket.socket() as link:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        link.settimeout(DEADLINE_S)
        link.connect(("127.0.0.1", server.port))
        link.sendall(raw_post(fields | {"stream": True, "logit_bias": {AB: 100}}, path=path))
        wait_metric(server, FINISHED, finished + 1)
        body = read_response(link).read()
    deltas = re.findall(rb'"(?:delta|text_delta","text)":"(\w+)"', body)
    assert b"".join(deltas) == b"ab" * count
    assert len(deltas) < count / 2
