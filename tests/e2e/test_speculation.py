"""Speculation on against off: the same bits, whether drafts are accepted or not."""

import json
from contextlib import closing, contextmanager, nullcontext

import pytest
from checkpoints import write_checkpoint
from control_relay import TOKEN, ControlRelay
from emulated import PAGE, SHAPE, assert_near, gpu_server
from harness import ANSWER, Cluster, serve, wait_for
from marks import long
from reference.cases import CASES
from shapes import Shape
from workloads import at_once, in_turn, plain_server, requests, tokens

CONFIG = {"method": "ngram", "num_speculative_tokens": 4}
ON = ["--speculative-config", json.dumps(CONFIG | {"prompt_lookup_min": 1, "prompt_lookup_max": 3})]
SMALL = ["--threads", 1, "--block-size", 16, "--max-model-len", 112]
POISON = {"BATON_POISON_KV": "1"}

# A random model repeats itself now and then if it has only a few tokens to choose from.
X, Y, Z = map(ord, "xyz")
FEW = {"logit_bias": {X: 100, Y: 100, Z: 97}, "max_tokens": 60}
BATCH = requests([3, 40, 17, 30], **FEW)
ENDINGS = [
    FEW | {"prompt": [X, Y, Z] * 4, "stop_token_ids": [Z], "min_tokens": 21, "temperature": 2},
    FEW | {"prompt": [X, Y, Z] * 5, "stop": "zx", "min_tokens": 9, "temperature": 2},
    FEW | {"prompt": tokens("to the end", 52)},
    FEW | {"prompt": [X] * 9, "max_tokens": 2},
    FEW | {"prompt": tokens("scored", 20), "echo": True},
    FEW | {"prompt": [X, Y] * 4, "structured_outputs": {"regex": "(xy|z){20}"}},
]
ENDINGS = [request | {"seed": 3} for request in ENDINGS]
CHOICES = ANSWER | FEW | {"prompt": [X, Y, X], "n": 3, "temperature": 1, "seed": 5}
CROWD = ANSWER | FEW | {"prompt": [[X], [Y], [Z], [1]], "max_tokens": 80, "ignore_eos": True}


@pytest.fixture(scope="module")
def plain(tiny_model):
    with plain_server(tiny_model, "--prefill", 0, "-sc", "None", *SMALL) as server:
        yield server
        assert "spec_decode" not in server.scrape()


def counts(server):
    """Drafts, their tokens, and those of them that were accepted."""
    text = wait_for(lambda: "spec_decode" in (t := server.scrape()) and t, "the counters")
    name = "vllm:spec_decode_num_{}_total".format
    found = [server.metric(name(k), text) for k in ("drafts", "draft_tokens", "accepted_tokens")]
    assert server.metric(name("accepted_tokens_per_pos"), text) == found[2]
    assert server.metric(name("accepted_tokens_per_pos"), text, position=0) <= found[0]
    return found


@contextmanager
def guessing(server):
    """Within the block, tokens of drafts are both accepted and rejected."""
    _, drafted_before, accepted_before = counts(server)
    yield

    def has_both():
        _, drafted, accepted = counts(server)
        return 0 < accepted - accepted_before < drafted - drafted_before

    wait_for(has_both, "drafts that were accepted and drafts that were not")


def test_a_split_request_has_the_bits_of_plain_decoding(tiny_model, plain):
    batch = BATCH + ENDINGS
    expected = in_turn(plain, batch)
    assert [answer["finish_reason"] for answer in expected[4:7]] == ["stop", "stop", "length"]
    with serve(tiny_model, *ON, *SMALL, "--split", "always", env=POISON) as server:
        server.wait_ready(pairs=1)
        with guessing(server):
            assert in_turn(server, batch) == expected
        assert at_once(server, batch) == expected
        assert server.complete(**CHOICES)["choices"] == plain.complete(**CHOICES)["choices"]
        assert server.metric("baton_kv_transfer_bytes_total") > 0

        # These read the pages that drafts were written to.
        hits = server.metric("vllm:prefix_cache_hits_total")
        sequels = [
            {"prompt": request["prompt"] + answer["token_ids"]}
            for request, answer in zip(BATCH, expected, strict=False)
        ]
        assert in_turn(server, sequels) == in_turn(plain, sequels)
        assert server.metric("vllm:prefix_cache_hits_total") - hits >= 48 * len(sequels)
        server.wait_clean()


@pytest.mark.parametrize(
    ("name", "threads"),
    [("v2-lite", 8), long("awq-moe", 8), ("fp8-kv", 2), long("fp8-kv-latent", 2)],
)
def test_other_pools_and_experts_keep_their_bits(tmp_path, name, threads):
    """The long prompt has a stream's attention shared out by segments, and with many threads a
    draft's too."""
    model = CASES[name].write(tmp_path)
    flags = ["--prefill", 0, "--threads", threads, "--num-gpu-blocks-override", 16]
    flags += CASES[name].flags()
    batch = requests([3, 40, 17, 240], **FEW)
    with serve(model, *flags) as off:
        expected = in_turn(off, batch)
    with serve(model, *flags, *ON, env=POISON) as server, guessing(server):
        assert in_turn(server, batch) == expected
        assert at_once(server, batch) == expected


@pytest.mark.parametrize("shape", [Shape(1, 2), Shape(2)], ids=repr)
def test_ranks_that_are_short_of_pages_keep_their_bits(tiny_model, plain, shape):
    flags = ["--prefill", 0, *SMALL, "--num-gpu-blocks-override", 10, *shape.flags()]
    with serve(tiny_model, *flags) if shape.tensor > 1 else nullcontext(plain) as off:
        expected, choices = in_turn(off, BATCH), off.complete(**CROWD)["choices"]
    with serve(tiny_model, *flags, *ON, env=POISON) as server, guessing(server):
        assert in_turn(server, BATCH) == expected
        assert server.complete(**CROWD)["choices"] == choices
        assert server.metric("vllm:num_preemptions_total") > 0
        server.wait_clean()


def test_a_reply_outlives_a_worker_that_speculates(tiny_model, plain):
    request = ANSWER | BATCH[1]
    expected = [event["choices"] for event in plain.stream(**request)]
    with Cluster(tiny_model) as cluster, ControlRelay(cluster.join_address) as relay:
        cluster.start_router()
        cluster.join_address = relay.address
        first = cluster.start_decoded(*ON, *SMALL)
        cluster.wait_members(first)
        cut = relay.cut_at(TOKEN, 21)
        with guessing(cluster), closing(cluster.stream(**request)) as stream:
            assert cut() == first.pid
            cluster.start_decoded(*ON, *SMALL)
            first.kill()
            assert [event["choices"] for event in stream] == expected
        assert cluster.metric("baton_requests_resumed_total", reason="lost") == 1


def test_a_gpu_checks_drafts_between_steps_that_are_planned_ahead(tmp_path):
    model = write_checkpoint(tmp_path, "qwen3", **SHAPE)
    batch = requests([3, PAGE + 1], **FEW | {"max_tokens": PAGE})
    with plain_server(model, "--prefill", 0) as cpu, gpu_server(model, *ON) as gpu, guessing(gpu):
        assert_near(cpu, batch, at_once(gpu, batch))
        assert_near(cpu, batch, in_turn(gpu, batch))
