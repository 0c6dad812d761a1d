"""`baton serve` as one command on each of two hosts, which here are both on loopback."""

import os
import re
import signal
import socket
from contextlib import closing, contextmanager

import pytest
from api import ENDLESS
from checkpoints import write_checkpoint
from emulated import EMULATED_BIN, showing
from harness import Cluster, children, flag_value, free_port, run, wait_for, wait_log
from hosts import two_hosts
from marks import long

PROMPT = "one two three " * 4


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("long"), max_position_embeddings=1 << 17)


class Hosts(Cluster):
    def __init__(self, model, *flags):
        super().__init__(model)
        ports = [free_port() for _ in range(12)]
        self.master_port = next(p for p in ports if p - 1 in ports and p + 1 in ports)
        self.flags = ["-pp", 2, "--threads", 1, "--nnodes", 2, "--port", self.port, *flags]
        self.flags += ["--master-port", self.master_port]

    def start_host(self, number, *flags):
        return self.start("baton", "serve", self.model, *self.flags, "--node-rank", number, *flags)


@contextmanager
def both(model, *flags):
    with Hosts(model, *flags) as hosts:
        first, second = hosts.start_host(0), hosts.start_host(1)
        hosts.wait_status("/health", first)
        yield hosts, first, second


def replace(hosts, victim, number):
    [before] = hosts.workers("decode")
    os.kill(victim, number)
    wait_for(
        lambda: any(
            w["id"] != before["id"] and w["state"] == "ready" for w in hosts.workers("decode")
        ),
        "a new worker",
    )


def test_the_second_host_may_come_first_and_ends_with_the_first(model):
    with Hosts(model, "--decode", 2) as hosts:
        second = hosts.start_host(1)
        wait_log(second, "waiting for host 0")
        assert hosts.status("/live") is None
        first = hosts.start_host(0)
        wait_log(first, "Application startup complete.")
        assert "2 decode workers: TP1 PP2\nKV cache size" in first.log
        assert hosts.workers("prefill") == []
        for host in first, second:
            ports = [flag_value(words, "--master-port") for words in children(host).values()]
            assert sorted(map(int, ports)) == [hosts.master_port, hosts.master_port + 1]
        assert hosts.answer(prompt=PROMPT)["completion_tokens"] > 0
        assert (first.stop(), second.wait()) == (0, 0)
        assert not re.search("warning:|error:", first.log + second.log)


def test_a_group_that_dies_is_started_again_on_both(model):
    with both(model) as (hosts, first, second):
        expected = hosts.answer(prompt=PROMPT)
        for host, number in (second, signal.SIGKILL), (first, signal.SIGTERM):
            replace(hosts, *children(host), number)
            assert hosts.answer(prompt=PROMPT) == expected
        assert second.alive


@pytest.mark.long
def test_ranks_that_are_stopped_are_replaced(model):
    with both(model) as (hosts, first, second):
        expected = hosts.answer(prompt=PROMPT)
        for host in second, first:
            [victim] = children(host)
            replace(hosts, victim, signal.SIGSTOP)
            assert victim not in children(host)
            assert hosts.answer(prompt=PROMPT) == expected


@pytest.mark.long
def test_either_command_may_be_killed_and_typed_again(model):
    with both(model) as (hosts, first, second):
        expected = hosts.answer(prompt=PROMPT)
        second.kill()
        wait_for(lambda: hosts.status("/health") == 503, "the group to end")
        second = hosts.start_host(1)
        hosts.wait_status("/health", second)
        first.kill()
        hosts.wait_status("/health", hosts.start_host(0))
        assert second.alive and hosts.answer(prompt=PROMPT) == expected


def test_a_host_that_is_told_to_stop_lets_the_streams_finish(model):
    with both(model) as (hosts, first, second):
        with closing(hosts.stream(**ENDLESS)) as stream:
            next(stream)
            second.signal(signal.SIGTERM)
            wait_log(second, "draining")
            tokens = hosts.metric("vllm:generation_tokens_total") + 200
            wait_for(lambda: hosts.metric("vllm:generation_tokens_total") > tokens, "more tokens")
            assert second.alive
        assert second.wait() == 0
        assert "--shutdown-timeout is over" not in second.log and first.alive


def test_a_host_that_does_not_belong_is_turned_away(model):
    with both(model) as (hosts, _, _):
        [before] = hosts.workers("decode")
        for flags, words in [
            (["--decode", 2], "--decode 2 (-tp 1 -pp 2), but host 0 has"),
            ([], "two hosts have --node-rank 1"),
        ]:
            stranger = hosts.start_host(1, *flags)
            assert stranger.wait() == 2 and words in stranger.log, stranger.log
        assert hosts.answer(prompt=PROMPT) and hosts.workers("decode")[0]["id"] == before["id"]


def test_a_failure_on_host_0_ends_both(model):
    with Hosts(model, "--hf-overrides.num_hidden_layers", 1) as hosts:
        second = hosts.start_host(1)
        wait_log(second, "waiting for host 0")
        first = hosts.start_host(0)
        assert (first.wait(), second.wait()) == (1, 1)
        assert "host 0 has ended with status 1" in second.log


@pytest.mark.long
def test_a_failure_on_the_other_host_ends_both(model):
    with Hosts(model) as hosts:
        first, second = hosts.start_host(0), hosts.start_host(1, "--kv-device", "absent0")
        assert (first.wait(), second.wait()) == (1, 1)
        assert "lost its ranks on host 1" in first.log and "absent0" in second.log


@pytest.mark.parametrize(
    ("number", "words"),
    [long(0, "--join-timeout"), (1, "host 0 has not answered")],
)
def test_a_host_does_not_wait_for_ever(model, number, words):
    with Hosts(model, "--join-timeout", 0.1) as hosts:
        host = hosts.start_host(number)
        assert host.wait() == 1 and words in host.log, host.log


@pytest.mark.parametrize("flags", ["-tp 4", "-tp 8 --nnodes 2 --node-rank 1"])
def test_a_host_with_too_few_gpus_says_so_at_once(model, flags):
    words = ["serve", model, "--port", 0, *flags.split()]
    failed = run(EMULATED_BIN / "baton", *words, env=showing("T4,T4"))
    assert failed.returncode == 1
    assert "need 4 GPUs on this host, but 2 are visible" in failed.stderr
    assert f"--nnodes {int(flags.split()[1]) // 2} --node-rank N" in failed.stderr


def test_a_port_in_use_is_named(model):
    with Hosts(model) as hosts, socket.create_server(("127.0.0.1", hosts.master_port - 1)):
        first = hosts.start_host(0)
        assert first.wait() == 1 and "the port below it" in first.log


@pytest.mark.long
def test_host_0s_name_may_come_late_and_move(model, key, tmp_path):
    names = tmp_path / "hosts"
    names.write_text("")
    (tmp_path / "nsswitch.conf").write_text("hosts: files\n")
    mounts = [f"mount --bind {tmp_path}/{name} /etc/{name}" for name in ("hosts", "nsswitch.conf")]
    script = " && ".join([*mounts, 'exec "$@"'])
    with Hosts(model, "--master-addr", "first", *key) as hosts:
        hosts.launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
        second = hosts.start_host(1)
        wait_log(second, "still trying")
        names.write_text("127.0.0.2 first\n")
        wait_log(second, "waiting for host 0 at 127.0.0.2")
        names.write_text("127.0.0.3 first\n")
        hosts.wait_status("/health", hosts.start_host(0))
        assert "host 0 is now at 127.0.0.3" in second.log


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["--cluster-listen", "0.0.0.0:7000"]])
def test_kv_crosses_between_hosts(model, key, flags):
    """Prefill's ranks divide the heads and decode's the layers, so each host sends to the other."""
    flags = [*flags, *key, "--split", "always", "--prefill", 1]
    flags += ["--prefill-tensor-parallel-size", 2, "--prefill-pipeline-parallel-size", 1]
    with two_hosts() as (near, far), near, Hosts(model, *flags, "--master-addr", near.ip) as hosts:
        with far:
            hosts.start_host(1)
        hosts.start_host(0)
        hosts.wait_ready(pairs=1)
        hosts.answer(prompt=PROMPT)
        assert hosts.metric("baton_kv_transfer_bytes_total") > 0
        assert hosts.metric("baton_kv_transfer_failures_total") == 0
