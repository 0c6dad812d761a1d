"""The cluster key, and clusters that span two hosts."""

import contextlib
import json
import os
import re
import signal
import threading
import time

import pytest
from harness import SECRET, Cluster, children, free_port, run, serve, wait_for
from hosts import join, two_hosts
from workloads import moving, plain_server, tokens

PROMPT = tokens("two hosts", 40)
ALWAYS = ["--split", "always", "--no-enable-prefix-caching"]


def key_flag(path, text):
    path.write_bytes(text.encode())
    return ["--cluster-key-file", path]


@pytest.fixture(scope="module")
def expected(tiny_model):
    with plain_server(tiny_model) as server:
        return server.answer(prompt=PROMPT)


@pytest.fixture
def hosts():
    """The test runs on the first."""
    with two_hosts() as (near, far), near:
        yield near, far


def assert_splits(cluster, expected):
    with moving(cluster, len(PROMPT) - 1):
        assert cluster.answer(prompt=PROMPT) == expected


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("baton serve m --cluster-listen 192.0.2.99:7000", "--cluster-listen"),
        ("prefilld m --router 127.0.0.1:1,192.0.2.99:7000", "--router"),
        ("decoded m --router 192.0.2.99:7000", "--router"),
        ("decoded m --router 127.0.0.1:1 --kv-advertise 192.0.2.99:7000", "--kv-advertise"),
    ],
)
def test_leaving_loopback_needs_a_key(line, flag):
    refused = run(*line.split(), env={"HF_HUB_OFFLINE": "1"})
    assert refused.returncode == 2
    assert re.search(f"{flag}: 192.0.2.99:7000 .* --cluster-key-file", refused.stderr)


@pytest.mark.parametrize("line", ["baton serve m", "decoded m --router 127.0.0.1:1"])
def test_a_short_key_is_refused_and_not_shown(line, tmp_path):
    flag = key_flag(tmp_path / "key", "hunter2")
    refused = run(*line.split(), *flag, env={"HF_HUB_OFFLINE": "1"})
    assert refused.returncode == 2
    assert "/dev/urandom" in refused.stderr and "hunter2" not in refused.stderr


def test_only_workers_with_the_key_join(tiny_model, key, tmp_path):
    with Cluster(tiny_model) as cluster:
        router = cluster.start_router(*key)
        other = cluster.start_decoded(*key_flag(tmp_path / "other", SECRET.upper()))
        keyless = cluster.start_prefilld()
        wait_for(lambda: "has another cluster key, or none" in other.log, "one worker's hint")
        wait_for(lambda: "wants a cluster key" in keyless.log, "the other's")
        wait_for(lambda: router.log.count("refused a worker") == 2, "the router's")
        assert "another cluster key" in router.log and "no cluster key" in router.log

        right = cluster.start_decoded(*key_flag(tmp_path / "saved", f"\ufeff {SECRET}\r\n"))
        cluster.wait_ready()
        time.sleep(1.2)  # Each has been refused again by now.
        assert [worker["pid"] for worker in cluster.view()["workers"]] == [right.pid]
        assert [p.log.count("--cluster-key-file") for p in (router, other, keyless)] == [2, 1, 1]
        assert not any(SECRET in process.log.lower() for process in cluster.processes)


def test_a_refused_worker_joins_once_the_router_has_the_key(tiny_model, key):
    with Cluster(tiny_model) as cluster:
        router, worker = cluster.start_router(), cluster.start_decoded(*key)
        wait_for(lambda: "this router has none" in router.log, "the router's hint")
        wait_for(lambda: "--cluster-key-file" in worker.log, "the worker's")
        assert router.stop() == 0
        cluster.start_router(*key)
        cluster.wait_ready()


def test_serve_hands_down_a_key_that_can_be_read_only_once(tiny_model, tmp_path, expected):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_text, args=[SECRET], daemon=True).start()
    with serve(tiny_model, *ALWAYS, "--cluster-key-file", pipe) as server:
        assert SECRET not in str(children(server.process))
        [victim] = server.workers("prefill")
        os.kill(victim["pid"], signal.SIGKILL)
        wait_for(lambda: {w["id"] for w in server.workers("prefill")} - {victim["id"]}, "another")
        server.wait_ready(pairs=1)
        assert_splits(server, expected)


def test_a_worker_that_waits_for_its_key_can_be_stopped(tiny_model, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)

    def open_once_it_is_read():
        with contextlib.suppress(OSError):
            return os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)

    with Cluster(tiny_model) as cluster:
        worker = cluster.start_decoded("--cluster-key-file", pipe)
        with open(wait_for(open_once_it_is_read, "the worker to read its key")):
            assert worker.stop() == 0


@pytest.mark.parametrize(
    ("family", "flags", "host", "link"),
    [
        ("ip", [], "10.9.0.2", "lab0"),
        ("ip", ["--kv-listen", "0.0.0.0:0"], "10.9.0.2", "lab0"),
        ("ip", ["--kv-listen", "[::]:0", "--kv-advertise", "10.9.1.2:0"], "10.9.1.2", "lab1"),
        ("ip", ["--kv-device", "lab1"], "10.9.1.2", "lab1"),
        ("ip6", ["--kv-listen", "[::]:0"], "[fd09::2]", "lab0"),
    ],
)
def test_a_decode_worker_on_another_host(
    tiny_model, key, hosts, expected, family, flags, host, link
):
    near, far = hosts
    join(near, far, 1)
    with Cluster(tiny_model) as cluster:
        cluster.join_address = f"{getattr(near, family)}:7000"
        router = cluster.start_router(*key, "--split", "always")
        prefill = cluster.start_prefilld(*key)
        with far:
            decode = cluster.start_decoded(*key, *flags)
        cluster.wait_ready(pairs=1)
        assert_splits(cluster, expected)
        assert re.search(rf"will dial {re.escape(host)}:[1-9]", decode.log)

        [pair] = cluster.view()["pairs"]
        assert (pair["transport"], pair["via"].split(",")[0]) == ("tcp", link)
        assert pair["rings"] == {"prefill": "host", "decode": "host"}
        labels = {name: pair[name] for name in ("prefill", "decode", "transport", "via")}
        assert cluster.metric("baton_kv_pair_bytes_per_second", **labels) == pair["bytes_per_s"] > 0
        layer_count = json.loads((tiny_model / "config.json").read_text())["num_hidden_layers"]
        assert cluster.metric("baton_kv_transfer_frames_total", transport="tcp") == layer_count
        assert f"({pair['via']}; host to host memory)" in router.log
        assert re.search(r"over tcp .* Tried .*tcp: [\d.]+ GB/s", prefill.log)


@pytest.mark.parametrize("listen", ["0.0.0.0", "[::]", "10.9.0.1"])
def test_workers_of_another_host_join_serve(tiny_model, key, hosts, expected, listen):
    near, far = hosts
    with serve(tiny_model, *key, *ALWAYS, "--cluster-listen", f"{listen}:7000") as server:
        server.join_address = f"{near.ip}:7000"
        with far:
            server.start_prefilld(*key)
            server.start_decoded(*key)
        server.wait_ready(pairs=4)
        assert_splits(server, expected)


def test_a_loopback_port_is_of_no_use_to_another_host(tiny_model, key, hosts, expected):
    near, far = hosts
    port = f"127.0.0.1:{free_port()}"
    with Cluster(tiny_model) as cluster:
        cluster.join_address = f"{near.ip}:7000"
        cluster.start_router(*key, "--split", "always")
        prefill = cluster.start_prefilld(*key)
        with far:
            decode = cluster.start_decoded(*key, "--kv-listen", port)
        cluster.wait_ready()
        assert re.search(f"warning: .*{port}.*--kv-listen", decode.log)
        wait_for(lambda: re.search(f"{port}.*--kv-advertise", prefill.log), "a hint")
        assert [pair["state"] for pair in cluster.view()["pairs"]] == ["connecting"]
        assert cluster.answer(prompt=PROMPT) == expected


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("baton router --port 0 --cluster-listen 10.9.0.2:7000", 1, "one of this host's addresses"),
        ("decoded --router 10.8.0.1:7000", 1, "--router: this host has no way to 10.8.0.1:7000"),
        ("decoded --router [fd09::2]:7000 --kv-listen 0.0.0.0:0", 2, "listen on [::]"),
        ("prefilld --router 10.9.0.2:7000 --kv-device eth9", 1, "These can be used:"),
    ],
)
def test_an_address_that_cannot_work_is_named(tiny_model, key, hosts, line, status, message):
    refused = run(*line.split(), tiny_model, *key)
    assert refused.returncode == status
    assert message in refused.stderr
