"""What can befall a request while steps are under way on several ranks."""

import pytest
from api import refusal
from checkpoints import write_checkpoint
from harness import serve
from marks import long
from shapes import Shape
from workloads import at_once, in_turn, plain_server, requests

RULED = {"structured_outputs": {"regex": "[a-m]{30}[n-z]{200}"}}
BATCH = requests([3, 40, 17, 70, 9, 25], max_tokens=60)
BATCH += requests([5, 33], "ruled", max_tokens=60, **RULED)
BATCH += requests([50], "scored", max_tokens=20, echo=True)

# These arrive together, and together they outgrow the pool.
CROWD = {"prompt": [[token] for token in range(6)], "max_tokens": 80, "ignore_eos": True}
CROWD |= {"temperature": 0, "logprobs": 1}


@pytest.mark.parametrize("stages", [3, long(2)])
def test_a_pipeline_that_is_short_of_pages_gives_a_single_ranks_bits(tmp_path, stages):
    model = write_checkpoint(tmp_path, num_hidden_layers=3)
    with plain_server(model, "--prefill", 0) as single:
        expected = in_turn(single, BATCH)
        choices = single.complete(**CROWD)["choices"]
    limits = ["--block-size", 16, "--max-num-batched-tokens", 16, "--num-gpu-blocks-override", 14]
    flags = ["--prefill", 0, "--threads", 1, *limits, *Shape(1, stages).flags()]
    with serve(model, *flags) as server:
        leaver = server.stream(prompt=[1], max_tokens=200, ignore_eos=True)
        next(leaver)
        leaver.close()
        assert at_once(server, BATCH) == expected
        assert server.complete(**CROWD)["choices"] == choices
        server.wait_clean()
        assert server.metric("vllm:num_preemptions_total") > 0


def test_an_overflow_that_rank_0_cannot_see_stops_the_hand_off(tmp_path):
    def spoil_the_last_head(tensors):
        tensors["model.layers.0.self_attn.v_proj.weight"][-1] = float("inf")

    model = write_checkpoint(tmp_path, "qwen2", num_hidden_layers=1, edit=spoil_the_last_head)
    flags = ["--split", "always", "--threads", 1, *Shape(2).flags("prefill-")]
    with serve(model, *flags) as server:
        server.wait_ready(pairs=1)
        refusal(server.post("/v1/completions", {"prompt": list(range(40))}), 500)
        assert server.metric("baton_kv_transfer_failures_total", reason="refused") == 1
        server.wait_clean()
        assert [worker["pages"]["cached"] for worker in server.view()["workers"]] == [0, 0]
