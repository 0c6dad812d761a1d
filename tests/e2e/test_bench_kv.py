"""`baton-bench kv` moves what it says, finds wrong bytes, and leaves nothing behind."""

import csv
import json
import os
import re
import signal
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from checkpoints import REAL_LATENT, make_config
from emulated import EMULATED_BIN, showing
from harness import BIN, Process, run, wait_for
from hosts import two_hosts
from marks import long
from procfs import descendants, has_ended

MIB = 1 << 20
QUICK = ["--pool-bytes", "4M", "--handoff-bytes", "1M", "--passes", 2, "--kv-streams", 1]
ONE_ROW = ["--transport", "tcp", "--page-bytes", "8K"]
ENDLESS = [*ONE_ROW, "--pool-bytes", "46M", "--passes", 1000, "--kv-streams", 1, "--json"]


def kv(*flags):
    return run("baton-bench", "kv", *flags)


def figures(*flags):
    done = kv(*flags, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_fails(done, status, words):
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


def find_pool(pid):
    """The address of the pool of ENDLESS, which no other mapping resembles in size."""
    with suppress(OSError):
        for mapping in Path(f"/proc/{pid}/smaps").read_text().split("VmFlags"):
            if re.search(r"^Rss: +47104 kB", mapping, re.M):
                return int(re.search(r"^([0-9a-f]+)-", mapping, re.M)[1], 16)
    return None


@contextmanager
def endless_run():
    """Gives the command, and the pid of its receiver, once that has its pool."""
    process = Process("baton-bench", "kv", *ENDLESS)
    try:
        receiver = wait_for(lambda: next(filter(find_pool, descendants(process.pid)), None), "it")
        yield process, receiver
    finally:
        process.kill()


@contextmanager
def listener(*flags, host="127.0.0.1"):
    process = Process("baton-bench", "kv", "--listen", f"{host}:0", *flags)
    try:
        yield process, wait_for(lambda: re.search(r"listening at (\S+);", process.log), "a port")[1]
    finally:
        assert process.stop() == 0


@pytest.mark.parametrize("transport", ["tcp", "shm"])
def test_one_row_is_one_object_whose_figures_agree(transport):
    found = figures("--transport", transport, "--page-bytes", 65536, *QUICK)
    (row,) = found["rows"]
    assert row.items() <= found.items()
    assert (found["format"], found["transport"], found["verified"]) == (1, transport, True)
    assert (row["page_tokens"], row["heads"], row["head_size"]) == (16, 8, 128)
    assert (row["handoffs"], row["handoff_bytes"], row["handoff_tokens"]) == (8, MIB, 256)
    assert row["moved_bytes"] == row["compared_bytes"] == 8 * MIB
    assert 0 < row["slowest_bytes_per_s"] <= row["bytes_per_s"] <= row["fastest_bytes_per_s"]
    assert 0 < row["p50_s"] <= row["p90_s"] <= row["p99_s"] <= 4 * MIB / row["slowest_bytes_per_s"]
    assert min(row["sender_cpu_s_per_gb"], row["receiver_cpu_s_per_gb"]) > 0


def test_a_pass_has_as_many_hand_offs_as_are_in_flight():
    found = figures(*ONE_ROW, *QUICK, "--handoff-bytes", "4M", "--in-flight", 3)
    assert (found["verified"], found["handoffs"]) == (True, 2 * 3)


def test_the_sweep_accounts_for_every_transport():
    found = figures("--page-bytes", "1M", *QUICK)
    timed = [row["transport"] for row in found["rows"]]
    assert timed[:2] == ["tcp", "shm"]
    for name in ("ucx", "fabric"):
        is_built = (BIN.parent / f"lib/baton/{name}.so").exists()
        assert (name in timed) == is_built
        assert any(each["transport"] == name for each in found["skipped"]) != is_built
    assert found["bytes_per_s"] == max(row["bytes_per_s"] for row in found["rows"])


def test_ucx_over_tcp_is_timed_beside_our_own_tcp(monkeypatch):
    monkeypatch.setenv("UCX_TLS", "tcp")
    ours, ucx = figures("--transport", "tcp,ucx", "--page-bytes", "64K", *QUICK)["rows"]
    assert (ours["transport"], ucx["transport"]) == ("tcp", "ucx")
    assert "tcp/lo" in ucx["via"]
    for row in ours, ucx:
        assert row["verified"] and row["compared_bytes"] == 8 * MIB and row["bytes_per_s"] > 0


def test_csv_and_the_table_have_a_line_for_each_page_size():
    done = kv("--kv-transport", "tcp", *QUICK, "--kv-streams", 2, "--csv")
    rows = list(csv.DictReader(done.stdout.splitlines()))
    shapes = [[int(row[key]) for key in ("page_bytes", "page_tokens", "heads")] for row in rows]
    assert shapes == [[8192, 16, 1], [65536, 16, 8], [MIB, 128, 16]]
    assert {(row["format"], row["verified"], row["via"]) for row in rows} == {
        ("1", "true", "lo, 2 streams")
    }

    done = kv("--transport", "shm", "--page-bytes", "4096,", "3kb", *QUICK, "--pass-bytes", "8M")
    lines = [line.split() for line in done.stdout.splitlines() if line.startswith("shm")]
    assert [(line[1], line[10]) for line in lines] == [("4", "sums"), ("3", "sums")]


@pytest.mark.parametrize("name", ["", "config.json"])
def test_a_model_gives_the_shapes_without_weights(tmp_path, name):
    config = make_config(num_hidden_layers=5, num_key_value_heads=2, head_dim=32)
    (tmp_path / "config.json").write_text("\ufeff" + json.dumps(config))
    flags = ["--transport", "shm", "--passes", 1, "--pool-bytes", "1280K", "--block-size", 32]
    short, long = figures(tmp_path / name, *flags, "--input-len", "100,2K")["rows"]
    token_bytes = 5 * 2 * 2 * 32 * 2
    assert (short["page_bytes"], short["handoff_bytes"]) == (32 * 256, 100 * token_bytes)
    assert short["compared_bytes"] == short["moved_bytes"] == 8 * 100 * token_bytes
    assert (long["moved_bytes"], long["compared_bytes"]) == (2048 * token_bytes, 1280 << 10)


@pytest.mark.parametrize(
    ("family", "dtype", "row_bytes"),
    [("deepseek_v3", "bfloat16", 2 * 576), ("deepseek_v3", "fp8", 576), ("llama", "fp8", 128)],
)
def test_latent_and_fp8_kv_move_in_their_own_sizes(tmp_path, family, dtype, row_bytes):
    config = make_config(family, num_hidden_layers=5, **REAL_LATENT)
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = ["--transport", "shm", "--passes", 1, "--pool-bytes", "1M", "--input-len", 100]
    found = figures(tmp_path, *flags, "--kv-cache-dtype", dtype)
    assert (found["kv_cache_dtype"], found["handoff_bytes"]) == (dtype, 5 * 100 * row_bytes)
    assert found["head_size"] == (32 if family == "llama" else 576)
    assert found["verified"] and found["compared_bytes"] == found["moved_bytes"] > 0


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--page-bytes 8000", 2, "the nearest are 7168 and 8192"),
        ("--page-bytes 512", 2, "from 1K to 16M"),
        ("--page-bytes 8Q", 2, "give a size such as"),
        ("--transport rdma", 2, "auto|tcp|shm|ucx|fabric"),
        ("--input-len 128", 2, "needs a MODEL"),
        ("--kv-cache-dtype fp8", 2, "needs a MODEL"),
        ("some/model --page-bytes 8K", 2, "give --block-size"),
        ("--json --csv", 2, "not both"),
        ("--listen 127.0.0.1:0 --passes 3", 2, "does not go with --listen"),
        ("--transport ucx --kv-device nosuch0", 1, "nosuch0"),
        ("--listen 127.0.0.1:0 --kv-device nosuch0", 1, "nosuch0"),
        ("--page-bytes 1M --pool-bytes 64K", 1, "--pool-bytes 1M or more"),
        ("--pool-bytes 100T", 1, "too large"),
        ("--transport shm --pool-bytes 1M --pass-bytes 100T", 1, "at most"),
        ("--cores 1024", 1, "may use only"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(flags, status, words):
    assert_fails(kv(*flags.split()), status, words)


@pytest.mark.parametrize("host", [long("10.9.0.2"), "0.0.0.0"])
def test_between_two_hosts_which_need_the_key(key, host):
    with two_hosts() as (near, far), far:
        assert_fails(kv("--listen", f"{host}:0"), 2, "--cluster-key-file")
        with listener(*key, host=host) as (_, at), near:
            peer = ["--peer", at.replace(host, far.ip)]
            assert_fails(kv(*peer), 2, "--cluster-key-file")
            found = figures(*peer, *key, "--page-bytes", "64K", *QUICK)
            named = figures(*peer, *key, "--page-bytes", "64K", *QUICK, "--transport", "fabric")
    assert found["verified"] and named["via"] == "tcp/lab0"
    assert (found["rows"][0]["transport"], found["rows"][0]["via"]) == ("tcp", "lab0")
    skipped = {each["transport"]: each["reason"] for each in found["skipped"]}
    assert "another host" in skipped["shm"]
    assert not any(row["via"].startswith("tcp/") for row in found["rows"])
    if not any(Path("/sys/class/infiniband").glob("*")):
        assert all("asks for no key" in skipped[name] for name in ("ucx", "fabric"))


def test_a_listener_serves_those_with_its_key_within_its_limits(tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    ours.write_text("a secret that both ends have\n")
    theirs.write_text("some other cluster's secret\n")
    limits = ["--pool-bytes", "4M", "--transport", "tcp"]
    with listener("--cluster-key-file", ours, *limits) as (process, at):
        flags = ["--peer", at, *ONE_ROW, *QUICK]
        assert_fails(kv(*flags), 1, "--cluster-key-file")
        assert_fails(kv(*flags, "--cluster-key-file", theirs), 1, "--cluster-key-file")
        flags = ["--peer", at, "--cluster-key-file", ours, "--page-bytes", "8K", *QUICK]
        assert_fails(kv(*flags, "--pool-bytes", "8M"), 1, "4 MiB that the listener allows")
        assert_fails(kv(*flags, "--transport", "shm"), 1, "for tcp alone; ask for that with")

        port = ("127.0.0.1", int(at.split(":")[1]))
        with socket.create_connection(port), socket.create_connection(port) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n" * 8)
            found = figures(*flags, "--transport", "auto")
        assert (found["verified"], found["transport"], found["peer"]) == (True, "tcp", at)
        wait_for(lambda: all(map(has_ended, descendants(process.pid))), "its children to end")
    assert_fails(kv(*flags), 1, "running there with --listen")


@pytest.mark.long
def test_a_listener_that_does_not_answer_is_called_busy():
    with socket.create_server(("127.0.0.1", 0)) as full:
        assert_fails(kv("--peer", f"127.0.0.1:{full.getsockname()[1]}"), 1, "busy or silent")


def test_bytes_that_change_in_the_receivers_pages_are_not_verified():
    with endless_run() as (process, receiver), open(f"/proc/{receiver}/mem", "wb", 0) as memory:
        pool = find_pool(receiver)

        def spoil_until_noticed():
            with suppress(OSError):
                for page in range(0, 46 * MIB, MIB):
                    os.pwrite(memory.fileno(), b"\0\0", pool + page)
            return not process.alive

        wait_for(spoil_until_noticed, "the end")
        assert process.wait() == 1
        assert "is not what the sender had" in process.log
        found = json.loads(re.search(r"^\{.*", process.log, re.M)[0])
        assert (found["verified"], found["bytes_per_s"]) == (False, 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_each_end_has_one_cpu_and_no_process_outlives_a_signal(number):
    with endless_run() as (process, receiver):
        allowed = os.sched_getaffinity(0)
        for pid, cpu in ((process.pid, min(allowed)), (receiver, max(allowed))):
            for thread in Path(f"/proc/{pid}/task").iterdir():
                with suppress(ProcessLookupError):
                    assert os.sched_getaffinity(int(thread.name)) == {cpu}
        family = descendants(process.pid)
        process.signal(number)
        assert process.wait() == (0 if number == signal.SIGINT else -number)
        wait_for(lambda: all(map(has_ended, family)), "the far end to go")


def test_a_receiver_that_dies_is_a_failure():
    with endless_run() as (process, receiver):
        os.kill(receiver, signal.SIGKILL)
        assert process.wait() == 1
        assert "error: tcp: " in process.log
        assert "bytes_per_s" not in process.log


@pytest.mark.parametrize("card", ["H100", "T4"])
def test_pools_on_emulated_gpus(card):
    """A T4 keeps KV in f16, which must hold the pattern exactly."""
    small = "--device cuda --transport tcp --kv-streams 1 --page-bytes 2K --pool-bytes 16K"
    flags = [*small.split(), "--handoff-bytes", "8K", "--passes", 1, "--json"]
    env = showing(card) | {"BATON_CUDA": "plain"}
    done = run(EMULATED_BIN / "baton-bench", "kv", *flags, env=env)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["verified"]
    assert found["compared_bytes"] == 16 << 10
    assert card in found["device"]
