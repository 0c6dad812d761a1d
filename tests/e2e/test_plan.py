"""baton plan. What it predicts for GPUs is the same on every run, so nothing here is timed."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from checkpoints import make_config, write_json
from harness import BIN, DEADLINE_S, publishers_files, run, serve

REPORT = Path(__file__).parents[1] / "fuzz/seeds/gpu_report/made-up.txt"
LAYERS, HIDDEN, MIDDLE, VOCABULARY = 32, 4096, 14336, 128256
LAYER_PARAMETERS = HIDDEN * (2 * HIDDEN + 2 * 1024 + 3 * MIDDLE)
TOKEN_BYTES = LAYERS * 2 * 1024 * 2
DAY_S = 24 * 3600
ALONE = "--input-len 2048 --output-len 8 --num-prompts 1"
BUSY = "--input-len 4096 --output-len 32 --num-prompts 100"


def write_model(folder, layers=LAYERS):
    """The config of a dense model, of 8 billion parameters by default."""
    folder.mkdir(exist_ok=True)
    config = make_config(
        "llama",
        hidden_size=HIDDEN,
        intermediate_size=MIDDLE,
        num_attention_heads=32,
        num_key_value_heads=8,
        num_hidden_layers=layers,
        vocab_size=VOCABULARY,
        max_position_embeddings=32768,
    )
    write_json(folder / "config.json", config)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("plan") / "it's $HOME; a `model`")


def text_of(model, flags, *more):
    done = run("baton", "plan", model, *flags.split(), *more)
    assert done.returncode == 0, done.stderr
    return done.stdout


def plan(model, flags, *more):
    return json.loads(text_of(model, flags, *more, "--json"))


def refusal(model, flags, *more, status=1):
    done = run("baton", "plan", model, *flags.split(), *more, env={"HF_HUB_OFFLINE": "1"})
    assert (done.returncode, done.stdout) == (status, "")
    return done.stderr


def shape(pool):
    keys = "count", "tensor_parallel_size", "pipeline_parallel_size"
    return pool and tuple(pool[key] for key in keys)


def by_shapes(made):
    return {(shape(e["prefill"]), shape(e["decode"])): e["predicted"] for e in made["layouts"]}


def step_ms(bytes_per_s, context=2048):
    weight_bytes = 2 * (LAYERS * LAYER_PARAMETERS + HIDDEN * VOCABULARY)
    return 1e3 * (weight_bytes + context * TOKEN_BYTES) / bytes_per_s


def prompt_ms(flops_per_s, tokens=2048):
    return 1e3 * 2 * LAYERS * tokens * (LAYER_PARAMETERS + tokens * HIDDEN) / flops_per_s


# Times


@pytest.mark.parametrize(
    ("flags", "flops_per_s", "bytes_per_s"),
    [
        ("--devices H100", 0.6 * 989e12, 0.8 * 3350e9),
        ("--devices 1xH200", 0.6 * 989e12, 0.8 * 4800e9),
        ("--devices L4 --compute-efficiency 0.3 --memory-efficiency 1", 0.3 * 121e12, 300e9),
    ],
)
def test_a_lone_request_takes_what_the_data_sheet_says(model, flags, flops_per_s, bytes_per_s):
    [only] = by_shapes(plan(model, f"{flags} {ALONE}")).values()
    assert only["median_tpot_ms"] == pytest.approx(step_ms(bytes_per_s) + LAYERS * 0.01, rel=0.01)
    assert only["median_ttft_ms"] == pytest.approx(prompt_ms(flops_per_s), rel=0.03)


def test_a_report_replaces_the_data_sheet(model, tmp_path):
    made = plan(model, f"--devices 1 {ALONE} --gpu-report", REPORT)
    [only] = by_shapes(made).values()
    assert made["device"] == "Made-up card"
    assert only["median_tpot_ms"] == pytest.approx(step_ms(1000e9), rel=0.01)
    assert only["median_ttft_ms"] == pytest.approx(prompt_ms(200e12), rel=0.03)
    assert "the report's 30 us and 20 GB/s" in text_of(
        model, f"--devices 2 {ALONE} --gpu-report", REPORT
    )

    saved = tmp_path / "saved.txt"
    saved.write_bytes(b"\xef\xbb\xbf$ make\r\n" + REPORT.read_bytes().replace(b"\n", b"\r\n"))
    assert plan(model, f"--devices 1 {ALONE} --gpu-report", saved) == made


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1000 GB/s", "nan GB/s", "line 12: it has no figure"),
        ("PASS  speed-steps", "FAIL  speed-steps", "no speed-steps that passed"),
        ("format 1", "format 2", "needs a later baton"),
        ("baton gpu-check", "notes", "give the report.txt"),
    ],
)
def test_a_bad_report_is_refused(model, tmp_path, old, new, message):
    (tmp_path / "report.txt").write_text(REPORT.read_text().replace(old, new))
    assert message in refusal(model, "--devices 1 --gpu-report", tmp_path / "report.txt")


def test_every_layout_of_two_gpus_is_compared(model):
    runs = by_shapes(plan(model, f"--devices 2xH100 --split always {ALONE}"))
    copies, tensor, pipeline = ((None, each) for each in [(2, 1, 1), (1, 2, 1), (1, 1, 2)])
    assert set(runs) == {copies, tensor, pipeline, ((1, 1, 1), (1, 1, 1))}
    gap, first = (
        {key: run[f"median_{m}_ms"] for key, run in runs.items()} for m in ("tpot", "ttft")
    )
    assert 0.5 < gap[tensor] / gap[copies] < 0.7
    assert gap[pipeline] == pytest.approx(gap[copies], rel=0.01)  # Stages take a token in turn...
    assert 0.5 < first[pipeline] / first[copies] < 0.7  # ...and a prompt's chunks at once.


def test_hosts_share_a_link_among_their_workers(model):
    flags = f"--devices 4xH100 --gpus-per-host 2 --link 1gbit --split always --shortlist 99 {BUSY}"
    made = plan(model, flags)
    across = by_shapes(made)[(2, 1, 1), (2, 1, 1)]
    link_s = 100 * 4095 * TOKEN_BYTES / (1e9 / 8 * 1448 / 1538)
    assert across["duration"] == pytest.approx(link_s, rel=0.02)
    assert (across["bottleneck"], made["layouts"][0]["prefill"]) == ("link", None)


def test_shared_prefixes_are_computed_once(model):
    flags = "--devices H100 --input-len 64 --random-prefix-len 4096 --output-len 1"
    flags += " --num-prompts 9 --max-concurrency 1"
    cached, cold = (
        plan(model, flags, f"--{no}enable-prefix-caching")["layouts"][0]["predicted"]
        for no in ("", "no-")
    )
    assert cached["median_ttft_ms"] < cold["median_ttft_ms"] / 10


# Verdicts


def test_splitting_wins_where_prompts_would_stall_streams(model):
    flags = "--devices 2xL4 --compute-efficiency 0.1 --output-len 32 --num-prompts 60"
    text = text_of(model, flags, "--goodput", "tpot:75")
    assert "Predicted" in text and "\nSplitting is predicted to win" in text
    assert "On a GPU only single steps have been checked" in text


def test_it_says_when_not_splitting_wins(model):
    flags = "--devices 2xH100 --input-len 16 --output-len 64 --num-prompts 600"
    assert "\nNot splitting is predicted to win" in text_of(model, flags)
    assert "no room for two workers" in text_of(model, f"--devices H100 {ALONE}")


def test_the_rate_that_is_found_keeps_the_limits_and_a_higher_one_does_not(model):
    flags = "--devices H100 --input-len 1024 --output-len 8 --num-prompts 200 --goodput ttft:200"
    found = plan(model, flags)["layouts"][0]["predicted"]

    def good_share(factor):
        rate = found["request_rate"] * factor
        return plan(model, flags, "--request-rate", rate)["layouts"][0]["predicted"]["good_share"]

    assert good_share(1) >= 0.9 > good_share(1.1)
    assert "keep only 0% of the requests" in text_of(model, flags, "tpot:1")


def test_the_search_for_a_rate_stops_at_a_day_of_requests(model):
    flags = "--devices L4 --compute-efficiency 0.001 --output-len 2 --num-prompts 40"
    [only] = by_shapes(plan(model, flags, "--goodput", "ttft:1")).values()
    assert only["good_share"] == 0
    assert only["request_rate"] == pytest.approx(40 / DAY_S, rel=1e-4)


def test_a_run_is_cut_short_after_two_days(model):
    flags = "--devices L4 --compute-efficiency 0.001 --input-len 2048 --output-len 1"
    made = plan(model, flags, "--num-prompts", 5000, "--max-concurrency", 1)
    [only] = by_shapes(made).values()
    each_s = prompt_ms(0.001 * 121e12) / 1e3
    assert only["duration"] == 2 * DAY_S
    assert only["request_throughput"] == pytest.approx(1 / each_s, rel=0.03)
    assert only["good_share"] == pytest.approx(2 * DAY_S / each_s / 5000, rel=0.03)
    assert any("cut short at 48 hours" in line for line in made["basis"])


@pytest.mark.parametrize(
    ("flags", "bottleneck"),
    [
        ("--input-len 8 --output-len 64 --max-num-seqs 4", "places"),
        ("--input-len 1000 --output-len 64 --kv-cache-memory-bytes 1G", "pages"),
        ("--input-len 4096 --output-len 16", "prompts"),
        ("--input-len 8 --output-len 64 --max-concurrency 4", "steps"),
        ("--input-len 8 --output-len 8 --request-rate 1", "none"),
    ],
)
def test_the_bottleneck_is_named(model, flags, bottleneck):
    [only] = by_shapes(plan(model, f"--devices H100 --num-prompts 40 {flags}")).values()
    assert only["bottleneck"] == bottleneck


def test_prefill_workers_can_be_the_bottleneck(model):
    runs = by_shapes(plan(model, f"--devices 2xH100 --split always {BUSY}"))
    assert runs[(1, 1, 1), (1, 1, 1)]["bottleneck"] == "prefill"


def test_a_plan_is_the_same_on_one_core(model):
    flags = f"--devices 4xH100 --gpus-per-host 2 --goodput ttft:500 tpot:10 --shortlist 4 {BUSY}"
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    command = [*one_core, BIN / "baton", "plan", model, *flags.split()]
    assert subprocess.check_output(command, text=True, timeout=DEADLINE_S) == text_of(model, flags)


def test_the_shortlist_holds_the_best_of_all(model):
    few, every = (plan(model, f"--devices 4xH100 {BUSY} --shortlist", n) for n in (4, 99))
    assert len(few["layouts"]) == 4 < len(every["layouts"]) == every["layouts_that_fit"]
    best_of_few, best = (m["layouts"][0]["predicted"]["request_goodput"] for m in (few, every))
    assert best_of_few > 0.95 * best


# Commands


def commands_in(script, **variables):
    """The words of each command that a shell would run for it."""
    names = "baton", "prefilld", "decoded"
    stubs = "".join(f'{n}() {{ printf "%s\\0" {n} "$@" ""; }}\n' for n in names)
    env = {f"HOST{n}": f"127.0.0.{n + 1}" for n in range(8)} | variables
    script = stubs + re.sub(r" &( done)?$", r";\1", script, flags=re.MULTILINE)
    printed = subprocess.check_output(["/bin/sh", "-uc", script], env=env, timeout=DEADLINE_S)
    return [command.split("\0") for command in printed.decode().split("\0\0")[:-1]]


def number_after(flag, words, default):
    return int(words[words.index(flag) + 1]) if flag in words else default


def test_every_command_parses_and_no_gpu_is_given_twice(model, tmp_path):
    key = tmp_path / "cluster.key"
    key.write_text("sixteen bytes or more")
    flags = f"--devices 6xH100 --gpus-per-host 2 --max-num-seqs 7 --shortlist 999 {ALONE}"
    distinct = set()
    for layout in plan(model, flags, "--hf-overrides", '{"rope_theta": 5e5}')["layouts"]:
        taken, script = [], layout["start"].replace(" cluster.key", f" {key}")
        for first, last, lines in re.findall(r"# On hosts? (\d)(?: to (\d))?:\n([^#]+)", script):
            for words in commands_in(lines):
                ranks = number_after("--tensor-parallel-size", words, 1)
                ranks *= number_after("--pipeline-parallel-size", words, 1)
                gpus = range(ranks // number_after("--nnodes", words, 1))
                gpu = number_after("--gpu", words, 0)
                hosts = range(int(first), int(last or first) + 1)
                taken += [(words[0], host, gpu + i) for host in hosts for i in gpus]
                distinct.add(tuple(words))
        assert len({place[1:] for place in taken}) == len(taken)
        assert {place[1:] for place in taken} <= {(h, g) for h in range(3) for g in range(2)}
        for program, pool in ("prefilld", layout["prefill"]), ("decoded", layout["decode"]):
            count, tensor, stages = shape(pool) or (0, 0, 0)
            assert sum(place[0] == program for place in taken) == count * tensor * stages

    for words in distinct:
        assert words[1] == str(model) and "--max-num-seqs=7" in words
        checked = run(*words, "--dry-run", "--load-format", "dummy", "--devices", "2xH100")
        assert checked.returncode == 0, (words, checked.stderr)
    router = run(*commands_in(script)[0], "--port", 0)
    assert router.returncode == 1 and "tokenizer.json" in router.stderr  # It gets that far.


def test_one_host_needs_one_command(model):
    for layout in plan(model / "config.json", f"--devices 3xL4 {ALONE}")["layouts"]:
        [words] = commands_in(layout["start"], MODEL=str(model))
        shown = run(*words, "--print-plan")
        assert shown.returncode == 0, shown.stderr
        for role, pool in json.loads(shown.stdout)["pools"].items():
            given = pool["count"], pool["tensor_size"], pool["stage_count"]
            assert shape(layout[role]) == (given if pool["count"] else None)


def test_this_host_is_timed_and_its_commands_run(tiny_model):
    made = plan(tiny_model, "--input-len 200 --output-len 9 --num-prompts 1 --split always")
    best = made["layouts"][0]
    with serve(*shlex.split(best["start"])[2:]) as server:
        measured = run(*shlex.split(best["measure"]), "--port", server.port)
    assert re.search(r"Total generated tokens: +9\b", measured.stdout), measured.stderr

    # A lone stream borrows every core, however many workers there are.
    gaps = [layout["predicted"]["median_itl_ms"] for layout in made["layouts"]]
    assert len(gaps) >= min(made["device_count"], 2) ** 2 - 1
    assert gaps == pytest.approx([gaps[0]] * len(gaps), rel=0.01)

    # It pays for the server's own work, beyond the step that was timed.
    timed_ms = re.search(r"and ([\d.]+) ms a step", " ".join(made["basis"]))[1]
    assert gaps[0] > 0.99 * float(timed_ms) + 0.37


def one_at_a_time(model, flags):
    """The plan for this host, and its figures for one unsplit worker."""
    made = plan(model, f"{flags} --max-concurrency 1 --split never")
    return made, by_shapes(made)[None, (1, 1, 1)]


def test_a_request_to_this_host_waits_for_the_router_and_for_the_worker(tiny_model):
    _, one = one_at_a_time(tiny_model, "--input-len 1 --output-len 2 --num-prompts 31")
    # Its two steps are alike, and each wait is up to 2 ms.
    assert one["median_ttft_ms"] - one["median_itl_ms"] == pytest.approx(2, abs=0.4)


def test_a_ttft_that_chance_decides_is_given_with_its_range(tiny_model):
    pattern = r"do not rely on the TTFT: .* from ([\d.]+) ms to ([\d.]+) ms"
    made, _ = one_at_a_time(tiny_model, "--input-len 1 --output-len 2 --num-prompts 600")
    assert not re.search(pattern, " ".join(made["basis"]))

    made, one = one_at_a_time(tiny_model, "--input-len 1 --output-len 2 --num-prompts 1")
    if one["median_ttft_ms"] > 6:
        pytest.skip("the host is so busy that the steps outweigh the waits")
    least_ms, most_ms = map(float, re.search(pattern, " ".join(made["basis"])).groups())
    assert most_ms - least_ms == pytest.approx(3.5, abs=0.6)  # Of the 4 that two waits can make.


@pytest.mark.parametrize(("flag", "new_pages"), [("", 1), ("--no-enable-prefix-caching", 0)])
def test_this_host_pays_for_each_new_page(tiny_model, flag, new_pages):
    made, one = one_at_a_time(tiny_model, f"--input-len 120 --output-len 10 --num-prompts 3 {flag}")
    touch_ms = float(re.search(r"a new page takes ([\d.]+) us", " ".join(made["basis"]))[1]) / 1e3
    # The last of a reply's nine gaps begins a second page. The first stays in the cache, if any.
    extra_ms = 9 * (one["median_tpot_ms"] - one["median_itl_ms"])
    rounding_ms = 2e-4 * one["median_itl_ms"]  # Figures have six digits.
    assert extra_ms == pytest.approx(new_pages * touch_ms, abs=rounding_ms + 0.01 * touch_ms)


# Bad input


def test_a_trace_is_replayed_and_a_bad_line_is_named(model, tmp_path):
    trace = tmp_path / "trace.jsonl"
    lines = [f'{{"timestamp": {t}, "input_length": 9, "output_length": 1}}' for t in (0, 7000)]
    trace.write_text("\n".join(lines))
    [only] = by_shapes(plan(model, "--devices H100 --dataset-path", trace)).values()
    assert only["duration"] == pytest.approx(7 + step_ms(0.8 * 3350e9, 9) / 1e3, abs=0.001)

    trace.write_text("\n".join([*lines, "", lines[0].replace("9", "-9")]))
    assert 'line 4: "input_length"' in refusal(model, "--devices H100 --dataset-path", trace)

    trace.write_text("\n".join([lines[1], lines[0].replace("9", "50000"), lines[0]]))
    assert "line 2: the longest request" in refusal(model, "--devices H100 --dataset-path", trace)


def test_a_pool_that_is_too_small_rules_out_only_its_shape(model):
    flags = "--devices 2xH100 --kv-cache-memory-bytes 1G --input-len 12000 --num-prompts 2"
    pools = [layout["decode"]["pool_tokens"] for layout in plan(model, flags)["layouts"]]
    assert pools and min(pools) > 12000


def test_it_says_how_much_memory_is_missing(model, tmp_path):
    found = re.search(r"([\d.]+) GB are missing", refusal(model, f"--devices T4 {ALONE}"))
    sized = run("decoded", model, "--dry-run", "--load-format", "dummy", "--devices", "T4")
    needed, room = map(float, re.search(r"needs (\S+) GB .* has (\S+) GB", sized.stderr).groups())
    assert float(found[1]) == pytest.approx(needed - room + 2304 * TOKEN_BYTES / 1e9, abs=0.02)

    huge = write_model(tmp_path, layers=1000)
    assert "GB are missing" in refusal(huge, "--devices 4xH100")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--devices 8xH900", 2, "figures only for T4"),
        ("--devices 12xH100", 2, "give --gpus-per-host"),
        ("--devices H100 --link 12GB/s", 2, "--link 12GB/s: give one link"),
        ("--devices H100 --goodput 500", 2, "--goodput ttft:500"),
        ("--gpu-report r.txt", 2, "give --devices only their number"),
        ("--devices H100 --input-len 40000", 1, "the model's context is 32,768"),
        ("--devices H100 --compute-efficiency 0.000001", 2, "at least 0.001"),
        ("--devices H100 --num-prompts 300000", 1, "lower --num-prompts"),
        ("--devices H100 --request-rate 0.001", 1, "span 277.8 hours"),
        ("--devices H100 --kv-cache-memory-bytes 64M", 1, "raise --kv-cache-memory-bytes"),
    ],
)
def test_bad_flags_get_a_remedy(model, flags, status, message):
    assert message in refusal(model, flags, status=status)


def test_r1_needs_sixteen_h100s_and_a_pipeline_on_ethernet():
    r1 = publishers_files("configs", "deepseek-ai--DeepSeek-R1.json")
    assert "nothing fits" in refusal(r1, "--devices 8xH100")
    made = plan(r1, "--devices 16xH100 --link 25gbit --num-prompts 20 --output-len 16")
    assert not any(layout["prefill"] for layout in made["layouts"])
    assert made["layouts"][0]["decode"]["tensor_parallel_size"] <= 8
