"""The ranks of a worker meet, take their parts of a host, and end together. Most hosts here are
only commands on loopback."""

import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import pytest
from api import ENDLESS, RESUMED, assert_goes_on, busy_decoded, wait_metric
from checkpoints import write_checkpoint
from emulated import EMULATED_BIN, SHAPE, showing
from freezing import engine_thread, frozen, wait_exit
from harness import (
    ANSWER,
    SECRET,
    Cluster,
    children,
    flag_value,
    free_port,
    run,
    wait_for,
    wait_log,
)
from hosts import switched_hosts, two_hosts
from marks import long
from procfs import has_ended
from workloads import SAMPLINGS, plain_server, tokens

SAMPLED = ANSWER | ENDLESS | SAMPLINGS[1]
OPTIONS = {"max_position_embeddings": 1 << 17, "num_hidden_layers": 4}
STAGES, SQUARE = ["-pp", 4], ["-tp", 2, "-pp", 2]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("model"), **OPTIONS)


@pytest.fixture(scope="module")
def plain(model):
    with plain_server(model, "--prefill", 0) as server:
        yield server


@dataclass
class Child:
    pid: int


def ranks_of(*commands):
    ranks = []
    for command in commands:
        started = {int(flag_value(w, "--as-rank")): pid for pid, w in children(command).items()}
        ranks += [command, *(Child(started[rank]) for rank in sorted(started))]
    return ranks


def errors_of(command):
    return re.findall(r" error: (.*)", command.log)


def story_of(*commands):
    """They all exit with 1, and give one reason, once."""
    assert [command.wait() for command in commands] == [1] * len(commands)
    (story,) = errors_of(commands[0])
    assert all(errors_of(command) == [story] for command in commands)
    return story


class Group:
    """The commands of one decode worker on two hosts."""

    def __init__(self, cluster, *flags):
        self.cluster, self.port = cluster, free_port()
        self.flags = ["--nnodes", 2, "--master-port", self.port, "--threads", 1, *flags]

    def start(self, host, *flags, model=None, program="decoded", env=None):
        where = ["--node-rank", host] if host else ["--router", self.cluster.join_address]
        words = [model or self.cluster.model, *self.flags, *where, *flags]
        return self.cluster.start(program, *words, env=env)


@contextmanager
def running(model, *flags):
    """A router, the two hosts' commands, and all the ranks. None of those may be left."""
    with Cluster(model) as cluster:
        cluster.start_router()
        group = Group(cluster, *flags)
        commands = group.start(0), group.start(1)
        cluster.wait_members(commands[0])
        ranks = ranks_of(*commands)
        yield cluster, commands, ranks
        wait_for(lambda: all(has_ended(rank.pid) for rank in ranks), "every rank to be gone", 20)


# The command line


@pytest.mark.parametrize(
    ("flags", "cause", "remedy"),
    [
        ("-tp 3 --nnodes 2", "3 ranks cannot be spread evenly", "a multiple of 2"),
        ("--nnodes 2", "1 rank cannot be spread evenly", "--pipeline-parallel-size 2"),
        ("-tp 16 -pp 8", "128 ranks, and a worker has at most 64", "lower one"),
        ("-pp 2 --nnodes 2 --node-rank 2", "--node-rank 2 is not below", "count from 0"),
        ("-pp 2 --nnodes 2 --master-addr 192.0.2.1", "not a loopback", "--cluster-key-file"),
        ("-pp 2 --nnodes 2 --master-addr 0.0.0.0", "cannot be dialled", "reach host 0"),
        ("-pp 2 --nnodes 2 --master-addr 127.0.0.1:7", "not one name", "--master-port"),
        ("-pp 2 --cpus 1-", "not a list of CPUs", "0-3,8"),
        ("-pp 2 --as-rank 2", "baton's own use", "--node-rank"),
    ],
)
def test_a_wrong_command_line_is_refused(model, flags, cause, remedy):
    refused = run("decoded", model, "--router", f"127.0.0.1:{free_port()}", *flags.split())
    assert refused.returncode == 2
    assert cause in refused.stderr and remedy in refused.stderr


def test_a_shape_that_the_model_cannot_take_is_refused_once_and_without_waiting(model):
    where = ["--nnodes", 2, "--node-rank", 1, "--master-port", free_port()]
    refused = run("prefilld", model, "-tp", 6, *where)
    assert refused.returncode == 1
    assert len(refused.stderr.splitlines()) == 1 and "--tensor-parallel-size" in refused.stderr


def test_each_rank_needs_a_gpu(model):
    flags = ["--router", f"127.0.0.1:{free_port()}", "-pp", 2, "--gpu", 1]
    refused = run(EMULATED_BIN / "decoded", model, *flags, env=showing("T4,T4"))
    assert refused.returncode == 2
    assert "need GPUs 1 to 2, but it shows only 2" in refused.stderr


# A rank's part of its host


@pytest.mark.long
@pytest.mark.parametrize(("env", "gpus"), [({}, "12"), ({"BATON_SHARE_GPU": "1"}, "11")])
def test_ranks_take_the_gpus_from_the_one_given(tmp_path, env, gpus):
    cards = ["A100", "T4", "L4"]
    with Cluster(write_checkpoint(tmp_path, **SHAPE), EMULATED_BIN) as cluster:
        flags = ["-pp", 2, "--gpu", 1, "--max-num-seqs", 2, "--num-gpu-blocks-override", 4]
        worker = cluster.start_decoded(*flags, env=showing(",".join(cards)) | env)
        for rank, gpu in enumerate(gpus):
            wait_log(worker, f"(rank {rank}) info: loaded")
            assert re.search(rf"rank {rank}\) info: loaded .*{cards[int(gpu)]}", worker.log)


def test_ranks_divide_the_cores_and_the_pool_and_get_the_key_from_a_pipe(model, key, tmp_path):
    listed = subprocess.check_output(["lscpu", "--parse=cpu,core"], text=True)
    places = [map(int, line.split(",")) for line in listed.splitlines() if line[0] != "#"]
    cpus = list({core: cpu for cpu, core in places if cpu in os.sched_getaffinity(0)}.values())[:2]
    os.mkfifo(tmp_path / "pipe")
    with Cluster(model) as cluster:
        cluster.start_router(*key)
        alone = cluster.start_decoded(*key)
        flags = ["--cpus", ",".join(map(str, cpus)), "--cluster-key-file", tmp_path / "pipe"]
        worker = cluster.start_decoded("-pp", 2, *flags, "--master-addr", "192.0.2.1")
        (tmp_path / "pipe").write_text(SECRET)
        cluster.wait_members(alone, worker)
        taken = [os.sched_getaffinity(engine_thread(rank)) for rank in ranks_of(worker)]
        assert sorted(map(sorted, taken)) == sorted([[cpus[0]], [cpus[-1]]])
        # Each has half of the layers, and half of the bytes.
        assert cluster.worker(worker)["pages"] == cluster.worker(alone)["pages"]
        assert "as rank 0 of tensor 1, pipeline 2; the KV pool" in worker.log


# Meeting


def test_hosts_that_do_not_belong_are_refused_and_harm_nobody(model, plain):
    def assert_refused(host, reason):
        assert reason in story_of(host)
        wait_log(first, reason)

    uneven = {"VLLM_PP_LAYER_PARTITION": "3,1"}
    with Cluster(model) as cluster:
        cluster.start_router()
        group = Group(cluster, "-pp", 2, "--num-gpu-blocks-override", 9)
        other = group.start(1, "-pp", 4)
        first = group.start(0, env=uneven)
        assert_refused(other, "--pipeline-parallel-size: 4 here, 2 there")
        assert_refused(group.start(1, "--block-size", 16), "--block-size: 16 here, 128 there")
        assert_refused(group.start(1), "VLLM_PP_LAYER_PARTITION: unset here, 3,1 there")
        assert_refused(group.start(1, program="prefilld"), "the program: prefilld")

        second = group.start(1, "--num-gpu-blocks-override", 7, env=uneven)
        cluster.wait_members(first)
        assert "loaded its part of layers 0 to 2" in second.log
        assert cluster.worker(first)["pages"]["total"] == 7
        assert_refused(group.start(1, env=uneven), f"pid {second.pid}) already")
        assert "choose another port" in story_of(group.start(0, env=uneven))
        lost = cluster.start("decoded", model, "--router", f"127.0.0.1:{group.port}")
        assert "no router, but a worker's --master-port" in story_of(lost)
        assert cluster.answer(prompt=[1, 2, 3]) == plain.answer(prompt=[1, 2, 3])

        second.signal(signal.SIGINT)
        assert (first.wait(), second.wait()) == (0, 0)


@pytest.mark.long
def test_a_host_with_another_key_is_named_in_both_logs(model, key):
    with Cluster(model) as cluster:
        group = Group(cluster, "-pp", 2)
        first, second = group.start(0, *key), group.start(1)
        wait_log(first, "refused a rank that has no cluster key; give rank 0 and every rank")
        wait_log(second, "turns this rank away. If it is rank 0, it wants a cluster key")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"seed": 1}, "--node-rank 1 has other weights than --node-rank 0"),
        long({"rope_theta": 77}, "rank 1 on host 1 differs in rope_theta"),
        (None, r"^rank 1 on host 1 \(.*\) failed: .*safetensors"),
    ],
    ids=["weights", "config", "no weights"],
)
def test_a_host_with_another_model_ends_the_worker(model, tmp_path, change, reason):
    write_checkpoint(tmp_path, **OPTIONS | (change or {}))
    if not change:
        (tmp_path / "model.safetensors").unlink()
    with Cluster(model) as cluster:
        group = Group(cluster, "-pp", 2)
        assert re.search(reason, story_of(group.start(0), group.start(1, model=tmp_path)))


def test_a_host_that_never_comes_is_named(model):
    with Cluster(model) as cluster:
        group = Group(cluster, "-pp", 3, "--nnodes", 3)
        commands = group.start(0, "--join-timeout", 0.9), group.start(2)
        orphan = Group(cluster, "-pp", 2).start(1, "--join-timeout", 0.9)
        assert "rank 1 on host 1 did not come to" in story_of(*commands)
        assert "waiting for rank 1 on host 1" in commands[0].log
        assert "rank 0 on host 0 did not answer" in story_of(orphan)


@pytest.mark.long
def test_a_name_is_waited_for_and_followed_and_the_cost_of_the_link_is_told(model, key, tmp_path):
    names = tmp_path / "names"
    names.write_text("")
    script = f'mount --bind {names} /etc/hosts && exec "$@"'
    with two_hosts() as (near, far), near, Cluster(model) as cluster:
        cluster.launcher = ["unshare", "--mount", "sh", "-c", script, "-"]
        group = Group(cluster, "-tp", 2, "--master-addr", "first.test", *key)
        with far:
            flags = ["-tp", 2, "--nnodes", 2, "--node-rank", 1, "--master-addr", "first.test"]
            assert "--cluster-key-file is required" in run("decoded", model, *flags).stderr
            second = group.start(1)
        wait_log(second, "cannot find the host 'first.test'")
        names.write_text("10.9.0.7 first.test\n")
        wait_log(second, "waiting for rank 0 on host 0, at 10.9.0.7")
        names.write_text(f"{near.ip} first.test\n")
        cluster.start_router(*key)
        first = group.start(0)
        cluster.wait_members(first)
        cost = re.search(r"a token waits ([\d.]+) ms for its 9 reduces of (\d+) us", first.log)
        assert float(cost[1]) == pytest.approx(9 * int(cost[2]) / 1000, abs=0.06)
        assert "With --tensor-parallel-size 1 --pipeline-parallel-size 2" in first.log


# Ending


@pytest.mark.parametrize("rank", [long(0), 2, long(3)])
def test_sigterm_to_any_rank_drains_the_worker(model, rank):
    with running(model, *SQUARE, "--shutdown-timeout", 1000) as (cluster, commands, ranks):
        with closing(cluster.stream(**ENDLESS)) as stream:
            busy_decoded(cluster)
            os.kill(ranks[rank].pid, signal.SIGTERM)
            wait_log(commands[0], "draining for up to")
            made = cluster.metric("vllm:generation_tokens_total")
            assert len(list(zip(range(int(made) + 20), stream, strict=False))) == made + 20
        assert [command.wait() for command in commands] == [0, 0]
        assert "drained" in commands[0].log
        assert not errors_of(commands[0]) + errors_of(commands[1])


@pytest.mark.long
def test_only_a_second_signal_to_one_rank_cuts_a_drain_short(model):
    with (
        running(model, *SQUARE, "--shutdown-timeout", 1000) as (cluster, commands, ranks),
        closing(cluster.stream(**ENDLESS)),
    ):
        busy_decoded(cluster)
        for rank in reversed(ranks):
            os.kill(rank.pid, signal.SIGTERM)
            time.sleep(0.6)
        assert cluster.worker(commands[0])["state"] == "draining"
        commands[1].signal(signal.SIGTERM)
        assert [command.wait() for command in commands] == [0, 0]


def assert_named(story, ranks, rank):
    assert re.search(rf"rank {rank} on host {rank // 2} \([^()]*, pid {ranks[rank].pid}\)", story)


@pytest.mark.parametrize("rank", [*(long(rank) for rank in range(3)), 3])
def test_a_rank_that_is_killed_is_named_and_its_stream_goes_on(model, plain, rank):
    with (
        running(model, *STAGES) as (cluster, commands, ranks),
        closing(cluster.stream(**SAMPLED)) as stream,
    ):
        busy_decoded(cluster)
        cluster.start_decoded()
        os.kill(ranks[rank].pid, signal.SIGKILL)
        story = story_of(*(command for command in commands if command is not ranks[rank]))
        assert_named(story, ranks, rank)
        assert rank != 1 or "was ended by signal 9" in story
        wait_metric(cluster, RESUMED, 1, reason="lost")
        assert_goes_on(stream, SAMPLED, cluster, plain)


@pytest.mark.long
@pytest.mark.parametrize("is_busy", [False, True])
@pytest.mark.parametrize("rank", range(4))
def test_a_rank_that_is_stopped_is_named(model, rank, is_busy):
    with running(model, *SQUARE) as (cluster, commands, ranks), ExitStack() as stack:
        if is_busy:
            stack.enter_context(closing(cluster.stream(**ENDLESS)))
            busy_decoded(cluster)
        os.kill(ranks[rank].pid, signal.SIGSTOP)
        assert_named(story_of(*(c for c in commands if c is not ranks[rank])), ranks, rank)
        wait_for(lambda: cluster.status("/health") == 503, "the router to miss it")
        if ranks[rank] in commands:
            ranks[rank].signal(signal.SIGCONT)
            assert ranks[rank].wait() == 1


@pytest.mark.long
@pytest.mark.parametrize("rank", range(4))
def test_a_rank_that_is_stuck_is_named_and_not_those_that_wait_for_it(model, rank):
    with running(model, *SQUARE, "--stall-timeout", 1) as (cluster, commands, ranks):
        with frozen(ranks[rank]), closing(cluster.send("POST", "/v1/completions", ENDLESS)):
            wait_exit(ranks[rank])
        story = story_of(*commands)
        assert_named(story, ranks, rank)
        assert "a step has made no progress for 1 s" in story


@pytest.mark.long
def test_a_step_in_which_every_rank_waits_ends_the_worker(model):
    with running(model, "-pp", 2, "--stall-timeout", 3) as (cluster, (last, first), _):
        with ExitStack() as stack:
            with frozen(first):
                stack.enter_context(closing(cluster.send("POST", "/v1/completions", ENDLESS)))
                busy_decoded(cluster)
                time.sleep(0.5)  # For the last stage to start waiting.
                stack.enter_context(frozen(last))
            wait_exit(last)
        assert "each rank in it waits for another (rank 0 on host 0)" in story_of(last, first)


@pytest.mark.long
def test_a_rank_whose_loop_is_stuck_is_named(model):
    with running(model, *SQUARE, "--stall-timeout", 1) as (_, commands, ranks):
        with frozen(ranks[3], thread=ranks[3].pid):
            wait_log(commands[1], " error: ")
        story = story_of(*commands)
        assert_named(story, ranks, 3)
        assert "has been silent" in story


@pytest.mark.long
def test_a_rank_that_is_stuck_in_loading_is_named(model):
    with Cluster(model) as cluster:
        group = Group(cluster, "-pp", 2, "--join-timeout", 3)
        first = group.start(0)
        wait_log(first, "waiting for rank 1")
        with frozen(first):
            second = group.start(1)
            wait_exit(first)
        assert re.match(
            r"rank 0 on host 0 .* no progress in loading for 3 s", story_of(first, second)
        )


@pytest.mark.long
def test_ranks_that_are_all_stuck_in_loading_end_the_worker(model):
    with Cluster(model) as cluster:
        group = Group(cluster, "-pp", 2, "--join-timeout", 4)
        second = group.start(1)
        wait_log(second, "waiting for rank 0")
        second.signal(signal.SIGSTOP)
        first = group.start(0)
        wait_log(first, "waiting for rank 1")
        with frozen(first), frozen(second):
            second.signal(signal.SIGCONT)
            wait_exit(first)
            wait_exit(second)
        assert "no progress in loading for 4 s" in story_of(first, second)


@pytest.mark.long
def test_a_slow_stage_is_not_stuck(tmp_path):
    """With the plain kernels, the first stage takes minutes over this step."""
    length = 50_000
    model = write_checkpoint(tmp_path, max_position_embeddings=1 << 16)
    with Cluster(model) as cluster:
        cluster.start_router()
        flags = ["-pp", 2, "--max-num-batched-tokens", length, "--stall-timeout", 0.5]
        worker = cluster.start_decoded(*flags, env={"BATON_CPU": "scalar"})
        cluster.wait_members(worker)
        with closing(cluster.send("POST", "/v1/completions", {"prompt": tokens("long", length)})):
            busy_decoded(cluster)
            time.sleep(7)
            assert worker.alive, worker.log
            assert cluster.metric("vllm:generation_tokens_total") == 0


@pytest.mark.long
def test_hosts_that_are_cut_off_name_each_other(model, key):
    with switched_hosts(1) as (switch, [far]), switch, Cluster(model) as cluster:
        cluster.start_router(*key)
        group = Group(cluster, *SQUARE, "--master-addr", switch.ip, *key)
        first = group.start(0)
        with far:
            second = group.start(1)
        cluster.wait_members(first)
        ranks = ranks_of(first, second)
        with closing(cluster.stream(**ENDLESS)):
            busy_decoded(cluster)
            switch.unplug(far)
            assert_named(story_of(first), ranks, 2)
            assert_named(story_of(second), ranks, 0)
        assert all(has_ended(rank.pid) for rank in ranks)
