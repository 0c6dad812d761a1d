"""The real programs on emulated GPUs: answers, against the CPU's and against each other.

A GPU rounds to 16 bits, so two runs may part ways at a close call. An answer is therefore judged by
having another server score the same tokens.
"""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checkpoints import DENSE_FAMILIES, IM_END, write_checkpoint
from emulated import PAGE, SHAPE, assert_near, gpu_server
from harness import SMOLLM2_135M, pull, wait_for
from marks import long
from workloads import at_once, in_turn, moving, plain_server, requests, tokens

LENGTHS = [1, PAGE, PAGE + 1, 3 * PAGE + 5]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("gpu"), "qwen3", **SHAPE)


@pytest.fixture(scope="module")
def cpu(model):
    with plain_server(model) as server:
        yield server


@pytest.fixture(scope="module")
def unsplit(model):
    with gpu_server(model) as server:
        yield server
        assert server.workers("prefill") == []


@pytest.fixture(scope="module")
def split(model):
    """Two kinds of card, so that both kernels for prompts have their turn."""
    with gpu_server(model, "--split", "always", cards="L4,H100") as server:
        yield server


def check_hand_off(server, judges, name):
    batch = requests(LENGTHS, name, max_tokens=4)
    needed = [length - 1 for length in LENGTHS]
    for moved in sum(needed), sum(count % PAGE for count in needed):
        with moving(server, moved):
            answers = at_once(server, batch)
        for judge in judges:
            assert_near(judge, batch, answers)


def test_split_is_near_unsplit_and_the_cpu(split, unsplit, cpu):
    assert "prefill on GPU 1; decode on GPU 0\n" in split.process.log
    check_hand_off(split, [unsplit, cpu], "split")


@pytest.mark.parametrize(
    "transport",
    ["ucx", *(long(name) for name in ("tcp", "shm", "fabric"))],
)
def test_kv_moves_between_gpus_over_each_transport(model, cpu, transport):
    flags = ["--split", "always", "--kv-transport", transport]
    with gpu_server(model, *flags, cards="T4,T4") as server:
        check_hand_off(server, [cpu], transport)
        assert server.metric("baton_kv_transfer_bytes_total", transport=transport) > 0
        assert server.metric("baton_kv_transfer_failures_total") == 0


@pytest.mark.parametrize("on_cpu", ["prefill", "decode"])
def test_kv_moves_between_a_gpu_and_the_cpu(model, cpu, on_cpu):
    with gpu_server(model, "--split", "always", f"--{on_cpu}-device", "cpu") as server:
        check_hand_off(server, [cpu], on_cpu)
        assert f"{on_cpu} on the CPU" in server.process.log
        assert len(re.findall("Emulated H100", server.process.log)) == 1


def test_graphs_change_nothing(model, unsplit, cpu):
    """A request that runs alone meets the same kernels either way, so even the bits agree."""
    batch = requests([5, PAGE - 2, 7, 9], "graphs", max_tokens=5)
    answers = in_turn(unsplit, batch)
    assert_near(cpu, batch, answers)
    with gpu_server(model, "--enforce-eager") as eager:
        assert in_turn(eager, batch) == answers


def test_the_next_token_is_penalized_before_the_host_has_seen_it(unsplit):
    first, second, third = map(ord, "xyz")
    answer = unsplit.answer(
        prompt=tokens("pending", 3),
        logit_bias={first: 100, second: 70, third: 40},
        repetition_penalty=100,
        max_tokens=3,
    )
    assert answer["token_ids"] == [first, second, third]


def leave_early(server, request):
    stream = server.stream(**request | {"max_tokens": 6 * PAGE})
    assert next(stream)["choices"]
    stream.close()


@pytest.mark.parametrize("prefill_count", [long(0), 1])
def test_streams_stop_leave_and_are_preempted_together(model, cpu, prefill_count):
    flags = ["--prefill", prefill_count, "--split", "always", "--num-gpu-blocks-override", 7]
    lasting = requests([2, 3, 4, 5], "lasting", max_tokens=5 * PAGE)  # No two of them fit.
    stopping = [
        {"prompt": tokens("stop token", 5), "logit_bias": {IM_END: 100}},
        {"prompt": tokens("stop text", 6), "logit_bias": {ord("x"): 100}, "stop": "xxx"},
    ]
    with gpu_server(model, *flags) as server, ThreadPoolExecutor(2) as pool:
        leaving = [pool.submit(leave_early, server, body) for body in requests([4, 9], "leaving")]
        answers = at_once(server, lasting + stopping)
        for client in leaving:
            client.result()
        assert_near(cpu, lasting + stopping, answers)
        ends = [(answer["finish_reason"], answer["completion_tokens"]) for answer in answers]
        assert ends == [("length", 5 * PAGE)] * 4 + [("stop", 1), ("stop", 3)]
        assert server.metric("vllm:num_preemptions_total") > 0
        wait_for(
            lambda: server.metric("vllm:request_success_total", finished_reason="abort") > 0,
            "a client to be missed",
        )


@pytest.mark.parametrize(
    "limits",
    [
        "--max-num-seqs 1 --max-num-batched-tokens 1 --num-gpu-blocks-override 3",
        long("--max-num-batched-tokens 3"),
    ],
)
def test_the_narrowest_limits_only_slow_it(model, cpu, limits):
    batch = requests([1, 2, PAGE, PAGE + 1, 2 * PAGE + 1], "narrow", max_tokens=4)
    with gpu_server(model, "--split", "always", *limits.split(), cards="H100,T4") as server:
        assert_near(cpu, batch, at_once(server, batch))


def test_a_kernel_that_disagrees_is_switched_off(model, cpu):
    batch = requests([3, PAGE + 5], "disagrees", max_tokens=3)
    with gpu_server(model, env={"EMULATED_FAULT": "mma"}, sound=False) as server:
        assert re.search("warning: A TUNED KERNEL IS SWITCHED OFF: .* H100", server.process.log)
        assert_near(cpu, batch, at_once(server, batch))


@pytest.mark.long
@pytest.mark.parametrize("card", ["T4", "A100", "A10", "L4", "H100", "RTX5090"])
@pytest.mark.parametrize("family", DENSE_FAMILIES)
def test_every_family_on_every_card(tmp_path, family, card):
    model = write_checkpoint(tmp_path, family)
    flags = ["--prefill", 1, "--split", "always"]
    with plain_server(model) as cpu, gpu_server(model, *flags, cards=card) as server:
        check_hand_off(server, [cpu], family)


@pytest.mark.long
@pytest.mark.parametrize("card", ["H100", "T4"])
def test_real_weights(card):
    """Trained activations have outliers, which random ones lack. With -s it prints the errors."""
    model = pull(SMOLLM2_135M)
    text = "The capital of France is Paris.\nIn 1969, Apollo 11 landed on the"
    flags = ["--max-num-seqs", 1, "--max-model-len", 4 * PAGE]
    env = {"EMULATED_MEMORY_MIB": "512"}
    with plain_server(model) as cpu, gpu_server(model, *flags, cards=card, env=env) as gpu:
        wanted, found = (s.answer(prompt=text, echo=True, max_tokens=3) for s in (cpu, gpu))
        assert "has fallen silent" not in gpu.process.log, "a step held up the worker's loop"
    assert found["text"] == wanted["text"] and "on the moon" in found["text"]
    errors = np.abs(np.subtract(*(a["logprobs"]["token_logprobs"][1:] for a in (found, wanted))))
    print(f"\n{card}: {len(errors)} tokens, median {np.median(errors):.3f}, max {errors.max():.3f}")
    assert np.median(errors) < 0.03 and errors.max() < 0.15
