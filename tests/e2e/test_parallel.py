"""Tensor, pipeline and expert parallelism on one host: any prefill shape feeds any decode shape."""

from contextlib import ExitStack, contextmanager
from itertools import product

import pytest
from checkpoints import write_checkpoint
from harness import serve
from marks import long, some_quick
from quantized import Awq, Fp8Blocks, Fp8Tensors
from shapes import LIMITS, Shape, answers_of, assert_like, assert_split
from workloads import plain_server

# Four ranks get whole blocks and groups of these.
WIDE = {"num_attention_heads": 4, "intermediate_size": 640, "num_hidden_layers": 3}
ONE_GROUP = {"n_group": 1, "topk_group": 1}
MODELS = {
    "grouped": ("qwen2", {"num_hidden_layers": 3, "vocab_size": 301}),
    "latent": ("deepseek_v3", {}),
    # Every expert is chosen, so that no near tie can decide.
    "unrouted": ("deepseek_v3", {"n_routed_experts": 4, "num_experts_per_tok": 4} | ONE_GROUP),
    "biased": ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "tied-twice": ("qwen3", {"head_twice": True}),
    "mixture": ("qwen3_moe", {}),
    "v2": ("deepseek_v2", {}),
    "awq": ("qwen3", WIDE | {"quantization": Awq(64)}),
    "awq-mixture": ("qwen3_moe", {"quantization": Awq(32, skipped=("mlp.gate",))}),
    "fp8-blocks": ("qwen3", WIDE | {"quantization": Fp8Blocks(), "head_dim": 128}),
    "fp8-tensors": ("llama", {"quantization": Fp8Tensors("static")}),
    "fp8-latent": (
        "deepseek_v3",
        WIDE
        | {"quantization": Fp8Blocks(), "moe_intermediate_size": 256}
        | {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128},
    ),
}


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    """Gives a server of one rank for a model's name."""
    servers = {}
    with ExitStack() as stack:

        def find(name, *flags):
            if (name, flags) not in servers:
                family, options = MODELS[name]
                model = write_checkpoint(tmp_path_factory.mktemp(name), family, **options)
                server = plain_server(model, "--prefill", 0, *flags)
                servers[name, flags] = stack.enter_context(server)
            return servers[name, flags]

        yield find


@contextmanager
def split_server(model, prefill, decode, *flags):
    shapes = [*prefill.flags("prefill-"), *decode.flags("decode-")]
    with serve(model, "--split", "always", "--threads", 1, *LIMITS, *shapes, *flags) as server:
        assert prefill.is_that_of(*server.workers("prefill"))
        assert decode.is_that_of(*server.workers("decode"))
        yield server


def check(judge, prefill, decode, *flags, value_bytes=2):
    with split_server(judge.model, prefill, decode, *flags) as server:
        assert_like(judge, assert_split(server, value_bytes), prefill, decode)


SHAPES = [Shape(tensor, pipeline) for tensor in (1, 2, 4) for pipeline in (1, 2)]
QUICK = [
    ("grouped", Shape(1, 2), Shape(1, 2)),
    ("grouped", Shape(4, 1), Shape(1, 2)),
    ("grouped", Shape(1, 1), Shape(4, 1)),
    ("latent", Shape(2, 2), Shape(4, 1)),
]


@pytest.mark.parametrize(
    ("name", "prefill", "decode"),
    some_quick(list(product(["grouped", "latent"], SHAPES, SHAPES)), QUICK),
    ids=str,
)
def test_any_shape_feeds_any(single, name, prefill, decode):
    check(single(name), prefill, decode)


FORMATS = [
    ("awq", Shape(4), Shape(2, 2)),
    ("fp8-latent", Shape(2), Shape(2, 1, experts=True)),
    ("biased", Shape(1, 2), Shape(2, 2)),
    ("biased", Shape(1, 2), Shape(1, 2)),
    ("tied-twice", Shape(1, 1), Shape(1, 2)),
    ("tied-twice", Shape(2, 1), Shape(4, 2)),
    ("latent", Shape(4, 1, experts=True), Shape(2, 2, experts=True)),
    ("mixture", Shape(4, 1, experts=True), Shape(2, 2)),
    ("v2", Shape(2, 1), Shape(4, 1, experts=True)),
    ("awq", Shape(1, 3), Shape(1, 2)),
    ("awq-mixture", Shape(2), Shape(2, 2, experts=True)),
    ("fp8-blocks", Shape(2, 2), Shape(4)),
    ("fp8-blocks", Shape(1, 2), Shape(1, 3)),
    ("fp8-tensors", Shape(4), Shape(2)),
]


@pytest.mark.parametrize(("name", "prefill", "decode"), some_quick(FORMATS, FORMATS[:3]), ids=str)
def test_each_family_and_format_divides(single, name, prefill, decode):
    check(single(name), prefill, decode)


@pytest.mark.long
@pytest.mark.parametrize("name", ["grouped", "unrouted"])
def test_weights_and_kv_that_are_rounded_to_fp8(single, name):
    flags = "--quantization", "fp8", "--kv-cache-dtype", "fp8"
    check(single(name, *flags), Shape(1, 2), Shape(1, 3), *flags, value_bytes=1)
    check(single(name, *flags[:2]), Shape(2), Shape(4), *flags[:2])


@pytest.mark.parametrize(
    ("name", "shape"),
    [("latent", Shape(2, experts=True)), long("grouped", Shape(4))],
    ids=str,
)
def test_a_tensor_shape_repeats_whatever_its_stages_and_links(single, name, shape):
    model, staged = single(name).model, Shape(shape.tensor, 2, shape.experts)
    with serve(model, "--prefill", 0, *shape.flags()) as server:
        unsplit = answers_of(server)
    with split_server(model, staged, staged, "--kv-transport", "tcp") as server:
        assert assert_split(server) == unsplit
