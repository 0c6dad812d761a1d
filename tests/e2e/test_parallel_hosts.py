"""The deployments of docs/parallel.md, scaled down, with network namespaces for hosts."""

from contextlib import contextmanager

import pytest
from checkpoints import write_checkpoint
from harness import Cluster, serve
from hosts import two_hosts
from marks import long
from quantized import Awq, Fp8Blocks
from shapes import LIMITS, Shape, answers_of, assert_like, assert_split
from workloads import plain_server

DISTILL = "qwen2", {"num_hidden_layers": 3, "hidden_size": 192, "num_attention_heads": 6}
QWEN = {"num_hidden_layers": 3, "hidden_size": 640, "num_attention_heads": 40}
QWEN |= {"num_key_value_heads": 8}
DISTILL_AWQ = "qwen2", QWEN | {"quantization": Awq(128), "storage": "f16"}

# Sixteen ranks get a whole block of each matrix that they divide.
R1 = {"quantization": Fp8Blocks(), "num_hidden_layers": 2, "num_nextn_predict_layers": 0}
R1 |= {"num_attention_heads": 32, "num_key_value_heads": 32, "q_lora_rank": 128}
R1 |= {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
R1 |= {"intermediate_size": 2048, "moe_intermediate_size": 2048}


@contextmanager
def deployed(tmp_path, family, options):
    """A single rank to judge by, a Cluster that has yet to start, the other host, and the flags
    that every program needs. The caller is on the first host."""
    model = write_checkpoint(tmp_path / "model", family, **options)
    key = tmp_path / "key"
    key.write_text("a secret that the two hosts share, and no other\n")
    key.chmod(0o600)
    with (
        two_hosts() as (near, far),
        near,
        plain_server(model, "--prefill", 0) as single,
        Cluster(model) as cluster,
    ):
        yield single, cluster, near, far, ["--cluster-key-file", key]


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (DISTILL, Shape(1, 2)),
        long(DISTILL_AWQ, Shape(1, 2)),
        long(("deepseek_v3", R1), Shape(16)),
        long(("deepseek_v3", R1), Shape(8, 2, experts=True)),
    ],
    ids=["distill", "distill-awq", "r1-tensor", "r1-pipeline"],
)
def test_one_worker_on_two_hosts(tmp_path, model, shape):
    with deployed(tmp_path, *model) as (single, cluster, near, far, flags):
        flags += [*shape.flags(), *LIMITS, "--threads", 1, "--nnodes", 2, "--master-addr", near.ip]
        with far:
            cluster.start("baton", "serve", cluster.model, *flags, "--node-rank", 1)
        cluster.start("baton", "serve", cluster.model, *flags, "--port", cluster.port)
        cluster.wait_ready()
        assert shape.is_that_of(*cluster.workers("decode"))
        assert_like(single, answers_of(cluster), shape)


@pytest.mark.parametrize(
    ("model", "shape"),
    [long(DISTILL, Shape()), long(("deepseek_v3", R1), Shape(8, experts=True))],
    ids=["distill", "r1"],
)
def test_a_worker_of_each_kind_on_its_own_host(tmp_path, model, shape):
    with deployed(tmp_path, *model) as (single, cluster, near, far, flags):
        cluster.join_address = f"{near.ip}:7000"
        cluster.start_router("--split", "always", *flags)
        cluster.start_decoded(*flags, *shape.flags(), *LIMITS)
        with far:
            cluster.start_prefilld(*flags, *shape.flags(), *LIMITS, "--kv-transport", "tcp")
        cluster.wait_ready(pairs=1)
        assert_like(single, assert_split(cluster), shape)


@pytest.mark.long
def test_four_devices_of_one_host(tmp_path):
    model = write_checkpoint(tmp_path, "qwen2", **QWEN)
    with (
        plain_server(model, "--prefill", 0) as single,
        serve(model, "--prefill", 0, "-tp", 4, *LIMITS) as server,
    ):
        assert_like(single, answers_of(server), Shape(4))
