"""Workers of several emulated GPUs, against the CPU. tests/gpu/group.c has the ops one by one."""

import os
import re
import signal

import pytest
from checkpoints import write_checkpoint
from emulated import EMULATED_BIN, LIMITS, PAGE, SHAPE, assert_near, gpu_server, showing
from harness import Cluster, children, run
from marks import long
from quantized import Awq
from shapes import Shape
from workloads import at_once, moving, plain_server, requests

LENGTHS = [2, PAGE + 1, 2 * PAGE + 5]
# Every row takes every expert, so that no near tie can fall otherwise than on the CPU.
MIXTURE = {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 64}
MODELS = {
    "dense": ("qwen3", SHAPE),
    "awq": ("qwen3", SHAPE | {"quantization": Awq(32)}),
    "latent": ("deepseek_v3", {"max_position_embeddings": 7 * PAGE}),
    "mixture": ("qwen3_moe", SHAPE | MIXTURE),
}
PLAIN = {"env": {"BATON_CUDA": "plain"}}  # Starts sooner, with no tuned kernel to check.
EAGER = {"flags": ["--enforce-eager"]}


@pytest.mark.parametrize(
    ("name", "prefill", "decode", "cards", "setup"),
    [
        ("mixture", Shape(1, 2), Shape(2, experts=True), "H100,T4,T4,T4", PLAIN),
        long("mixture", Shape(1, 2), Shape(2, experts=True), "T4,H100,H100,T4", {}),
        long("dense", Shape(2), Shape(1, 2), "H100,H100,H100,H100", {}),
        long("dense", Shape(1), Shape(2, 2), "L4,L4,L4,L4,L4", {}),
        long("dense", Shape(2), Shape(2), "A100,T4,T4,H100", EAGER),
        long("mixture", Shape(2, 2, True), Shape(2), "H100,H100,H100,H100,H100,H100", {}),
        long("awq", Shape(2), Shape(1, 2), "T4,T4,T4,T4", {}),
        long("latent", Shape(1, 2), Shape(2, experts=True), "H100,H100,H100,H100", {}),
    ],
    ids=str,
)
def test_ranks_are_near_the_cpu(tmp_path, name, prefill, decode, cards, setup):
    family, options = MODELS[name]
    model = write_checkpoint(tmp_path, family, **options)
    flags = ["--split", "always", *prefill.flags("prefill-"), *decode.flags("decode-")]
    flags += setup.get("flags", [])
    batch = requests(LENGTHS, name, max_tokens=4)
    with (
        plain_server(model) as cpu,
        gpu_server(model, *flags, cards=cards, env=setup.get("env")) as server,
    ):
        assert prefill.is_that_of(*server.workers("prefill"))
        assert decode.is_that_of(*server.workers("decode"))
        with moving(server, sum(length - 1 for length in LENGTHS)):
            answers = at_once(server, batch)
        assert_near(cpu, batch, answers)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("dense"), "qwen3", **SHAPE)


@pytest.mark.long
@pytest.mark.parametrize("shape", [Shape(2), Shape(1, 2)], ids=str)
def test_masks_keep_the_ranks_in_step(model, shape):
    choices = ["abc", "xyz"]
    batch = [
        {"prompt": [5 + i] * (2 + i), "structured_outputs": {"choice": choices}} for i in range(3)
    ]
    with gpu_server(model, "--prefill", 0, *shape.flags(), cards="H100,H100") as server:
        assert all(answer["text"] in choices for answer in at_once(server, batch))


@pytest.mark.long
@pytest.mark.parametrize("shape", [Shape(2), Shape(1, 2)], ids=str)
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=lambda blow: blow.name)
def test_a_rank_that_is_lost_in_a_step_is_named(model, shape, blow):
    with Cluster(model, programs=EMULATED_BIN) as cluster:
        cluster.start_router()
        flags = [*LIMITS, *shape.flags(), "--stall-timeout", 5]
        worker = cluster.start_decoded(*flags, env=showing("T4,T4"))
        cluster.wait_ready()
        stream = cluster.stream(prompt=[1, 2], max_tokens=6 * PAGE, ignore_eos=True)
        assert next(stream)["choices"]
        [other] = children(worker)
        os.kill(other, blow)
        assert worker.wait() == 1
        assert re.search("error: .*rank 1", worker.log) and "Sanitizer" not in worker.log
        stream.close()


@pytest.mark.long
@pytest.mark.parametrize(
    ("setting", "message"),
    [("none", "needs NCCL 2.18 or later.*install libnccl2"), ("small-shm", "/dev/shm.*--shm-size")],
)
def test_a_host_on_which_nccl_fails_still_serves_with_one_rank(model, setting, message):
    env = showing("T4,T4") | {"EMULATED_NCCL": setting}
    flags = ["--port", 0, "--prefill", 0, *LIMITS, *Shape(2).flags()]
    failed = run(EMULATED_BIN / "baton", "serve", model, *flags, env=env)
    assert failed.returncode == 1 and re.search(f"error: .*{message}", failed.stderr)
    assert "Sanitizer" not in failed.stderr
    with gpu_server(model, env={"EMULATED_NCCL": setting}) as server:
        assert server.answer(prompt=[1, 2], max_tokens=1)["completion_tokens"] == 1
