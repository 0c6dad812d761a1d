"""vLLM's metrics, by name, label and bucket, and its line in the log."""

import re
from contextlib import closing

import pytest
from api import ENDLESS
from harness import serve, wait_for
from workloads import tokens

GAUGES = ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]
COUNTERS = ["prompt_tokens", "generation_tokens", "prefix_cache_queries", "prefix_cache_hits"]
COUNTERS += ["num_preemptions", "request_success", "prompt_tokens_by_source"]
WHOLE = ".3 .5 .8 1 1.5 2 2.5 5 10 15 20 30 40 50 60 120 240 480 960 1920 7680"
GAP = ".01 .025 .05 .075 .1 .15 .2 .3 .4 .5 .75 1 2.5 5 7.5 10 20 40 80"
LENGTH = " ".join(f"{digit}e{power}" for power in range(6) for digit in (1, 2, 5)) + " 1e6"
PHASES = ["queue", "prefill", "decode", "inference"]
HISTOGRAMS = {
    "time_to_first_token_seconds": ".001 .005 .01 .02 .04 .06 .08 .1 .25 .5 .75 1 2.5 5 7.5 10 20 "
    "40 80 160 640 2560",
    "inter_token_latency_seconds": GAP,
    "request_time_per_output_token_seconds": GAP,
    "e2e_request_latency_seconds": WHOLE,
    **{f"request_{phase}_time_seconds": WHOLE for phase in PHASES},
    "request_prompt_tokens": LENGTH,
    "request_generation_tokens": LENGTH,
    "request_params_max_tokens": LENGTH,
    "request_params_n": "1 2 5 10 20",
    "iteration_tokens_total": "1 8 16 32 64 128 256 512 1024 2048 4096 8192 16384",
}


@pytest.fixture
def server(tiny_model):
    flags = ["--split", "always", "--block-size", 16, "--num-gpu-blocks-override", 300]
    with serve(tiny_model, *flags, "--served-model-name", "m") as server:
        yield server


def test_all_are_there_from_the_start(server):
    def metric(name, **labels):
        return server.metric(f"vllm:{name}", engine=0, model_name="m", **labels)

    for name in [*GAUGES, "gpu_cache_usage_perc", *(f"{name}_total" for name in COUNTERS)]:
        assert metric(name) == 0
    assert metric("cache_config_info", block_size=16, num_gpu_blocks=300) == 1
    text = server.get("/metrics").body.decode()
    for name, bounds in HISTOGRAMS.items():
        found = re.findall(rf'^vllm:{name}_bucket{{.*le="([^"]+)"', text, re.MULTILINE)
        assert found == [*(str(float(bound)) for bound in bounds.split()), "+Inf"]
        assert metric(f"{name}_count") == 0


def test_what_two_requests_add(server):
    for _ in range(2):
        server.complete(prompt=tokens("counted", 33), max_tokens=5, ignore_eos=True)

    sources = ["external_kv_transfer", "local_cache_hit", "local_compute"]
    by_source = "vllm:prompt_tokens_by_source_total"
    assert [server.metric(by_source, source=source) for source in sources] == [32, 32, 2]
    sums = {"prompt_tokens": 66, "generation_tokens": 10, "params_max_tokens": 10, "params_n": 2}
    assert {name: server.metric(f"vllm:request_{name}_sum") for name in sums} == sums

    queue, prefill, decode, inference = (
        server.metric(f"vllm:request_{phase}_time_seconds_sum") for phase in PHASES
    )
    assert min(queue, prefill, decode) > 0
    assert prefill + decode == pytest.approx(inference)
    assert queue + inference == pytest.approx(server.metric("vllm:e2e_request_latency_seconds_sum"))
    mean_gaps = server.metric("vllm:request_time_per_output_token_seconds_sum")
    assert 4 * mean_gaps == pytest.approx(decode)

    steps = "vllm:iteration_tokens_total"
    wait_for(lambda: server.metric(f"{steps}_sum") == 32 + 10, "both workers' steps")
    assert [server.metric(f"{steps}_bucket", le=le) for le in (1.0, 16.0, 32.0)] == [10, 10, 11]


@pytest.mark.long
def test_a_busy_server_logs_a_summary(long_model):
    line = r"generation throughput: [1-9]\d*\.\d tokens/s, Running: 1 reqs, Waiting: 0 reqs"
    with (
        serve(long_model, "--prefill", 0, env={"BATON_CPU": "scalar"}) as server,
        closing(server.stream(**ENDLESS)),
    ):
        wait_for(lambda: re.search(line, server.process.log), "the summary")
