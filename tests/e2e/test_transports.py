"""Every transport gives the same answers, is named for what it is, and never stands in for another.

test_pressure.py, test_lifecycle.py and test_handoff_faults.py put each through its faults.
"""

import os
import re
import signal
from pathlib import Path

import pytest
from api import KV_BYTES
from harness import TRANSPORTS, Cluster, children, free_port, run, serve, wait_for
from procfs import has_ended
from workloads import at_once, in_turn, moving, plain_server, requests

LENGTHS = [1, 2, 16, 17, 18, 34, 513, 1100]
BATCH = requests(LENGTHS, "transports")
SPLIT = ["--split", "always", "--no-enable-prefix-caching", "--num-gpu-blocks-override", 256]
# Its root may mount, but may not lock more than the limit, as the host's root may.
OWN_NAMESPACE = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture(scope="module")
def unsplit(tiny_model):
    with plain_server(tiny_model) as server:
        return in_turn(server, BATCH)


def check_split(server, unsplit, transport):
    (pair,) = server.view()["pairs"]
    assert pair["transport"] == transport and pair["bytes_per_s"] > 0
    with moving(server, sum(LENGTHS) - len(LENGTHS), transport=transport):
        assert at_once(server, BATCH) == unsplit
    assert server.metric(KV_BYTES) == server.metric(KV_BYTES, transport=transport)
    assert server.metric("baton_kv_transfer_failures_total") == 0
    server.wait_clean()


@pytest.mark.parametrize(
    ("transport", "flags", "env", "via"),
    [
        pytest.param("tcp", ["--kv-streams", 1], {}, "lo", id="tcp-1"),
        pytest.param("tcp", ["--kv-streams", 3], {}, "3 streams", id="tcp-3"),
        pytest.param("shm", [], {}, "memfd", id="shm"),
        pytest.param("ucx", [], {}, "tcp/lo", id="ucx"),
        pytest.param("ucx", [], {"UCX_TLS": "tcp"}, "tcp/lo", id="ucx-tcp"),
        pytest.param("fabric", [], {}, "tcp/lo", id="fabric"),
    ],
)
def test_split_equals_unsplit(tiny_model, unsplit, transport, flags, env, via):
    env = env | {"BATON_POISON_KV": "1"}
    with serve(tiny_model, *SPLIT, "--kv-transport", transport, *flags, env=env) as server:
        check_split(server, unsplit, transport)
        assert via in server.view()["pairs"][0]["via"]


def test_auto_names_its_choice(tiny_model, unsplit):
    with serve(tiny_model, *SPLIT) as server:
        (pair,) = server.view()["pairs"]
        assert pair["transport"] in ("shm", "tcp")  # Timing decides, and loopback has no RDMA.
        check_split(server, unsplit, pair["transport"])
        log = server.process.log
        assert re.search(rf"over {pair['transport']} at [\d.]+ GB/s \({pair['via']}", log)
        assert re.search(r"Tried shm: [\d.]+ GB/s; tcp: [\d.]+ GB/s", log)
        assert server.metric("baton_kv_pair_bytes_per_second", transport=pair["transport"]) > 0


@pytest.mark.parametrize("demander", ["prefill", "decode"])
def test_auto_follows_the_demand_of_the_other_end(tiny_model, unsplit, demander):
    with serve(tiny_model, *SPLIT, f"--{demander}-kv-transport", "fabric") as server:
        check_split(server, unsplit, "fabric")


def test_workers_that_demand_different_transports_never_pair(tiny_model, unsplit):
    with Cluster(tiny_model) as cluster:
        cluster.start_router("--split", "always")
        cluster.start_decoded("--kv-transport", "shm")
        prefilld = cluster.start_prefilld("--kv-transport", "tcp")
        cluster.wait_ready()
        wait_for(lambda: "--kv-transport" in prefilld.log, "the complaint")
        (line,) = [line for line in prefilld.log.splitlines() if "--kv-transport" in line]
        assert "tcp" in line and "shm" in line
        assert in_turn(cluster, BATCH) == unsplit
        assert cluster.metric(KV_BYTES) == 0


@pytest.mark.parametrize("program", ["prefilld", "decoded"])
@pytest.mark.parametrize(
    ("flags", "env", "reason"),
    [
        (["ucx", "--kv-device", "mlx5_99"], {}, "this host has no 'mlx5_99'"),
        (["tcp", "--kv-device", "eth99"], {}, "this host has no 'eth99'"),
        # The workers are on loopback, where there is no RDMA whatever the host has.
        (["ucx"], {"UCX_TLS": "rc"}, "UCX_TLS"),
        (["fabric"], {"FI_PROVIDER": "verbs"}, "FI_PROVIDER"),
    ],
)
def test_a_demand_that_cannot_work_stops_the_start(tiny_model, program, flags, env, reason):
    router = f"127.0.0.1:{free_port()}"
    failed = run(program, tiny_model, "--router", router, "--kv-transport", *flags, env=env)
    assert failed.returncode == 1
    assert reason in failed.stderr


def test_serve_does_not_fall_back(tiny_model):
    flags = ["--port", 0, "--kv-transport", "ucx"]
    failed = run("baton", "serve", tiny_model, *flags, env={"UCX_TLS": "rc"})
    assert failed.returncode == 1
    assert "UCX_TLS" in failed.stderr


@pytest.mark.parametrize("transport", ["tcp", "shm"])
def test_no_memory_need_be_locked(tiny_model, unsplit, transport):
    launcher = ["prlimit", f"--memlock={64 << 10}", *OWN_NAMESPACE]
    with serve(tiny_model, *SPLIT, "--kv-transport", transport, launcher=launcher) as server:
        for pid in children(server.process):
            assert f"{64 << 10} " in Path(f"/proc/{pid}/limits").read_text()
        check_split(server, unsplit, transport)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_small_dev_shm_is_enough_and_is_empty_after_sigkill(tiny_model, unsplit, transport):
    mount = 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$@"'
    launcher = [*OWN_NAMESPACE, "sh", "-c", mount, "sh"]
    with serve(tiny_model, *SPLIT, "--kv-transport", transport, launcher=launcher) as server:
        check_split(server, unsplit, transport)
        folder = os.open(f"/proc/{server.process.pid}/root/dev/shm", os.O_DIRECTORY)
        everyone = [server.process.pid, *children(server.process)]
        for number in signal.SIGSTOP, signal.SIGKILL:  # So that none tidies up after another.
            for pid in reversed(everyone):
                os.kill(pid, number)
        server.process.wait()
    wait_for(lambda: all(map(has_ended, everyone)), "the workers to end")
    space = os.statvfs(folder)
    assert space.f_blocks * space.f_frsize == 1 << 20
    assert os.listdir(folder) == []
    os.close(folder)
