"""baton-bench cluster, at tiny sizes. Its figures must agree with one another; none is a speed."""

import json

import pytest
from checkpoints import make_config, write_json, write_tokenizer
from harness import run

TOKEN_BYTES = 2 * 2 * 2 * 32 * 2  # Layers, K and V, heads, values, bytes.
REQUESTS = 6
TINY = ["--load-format", "dummy", "--short", "8/24", "--long", "200/4", "--longest", "401/4"]
TINY += ["--requests", REQUESTS, "--rounds", 1]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A folder without weights."""
    folder = tmp_path_factory.mktemp("shapes")
    write_json(folder / "config.json", make_config())
    write_tokenizer(folder)
    return folder


def measure(model, only, *flags):
    done = run("baton-bench", "cluster", model, *TINY, "--only", only, "--json", *flags)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["format"] == 1
    return report["cells"]


def test_each_mode_gets_the_same_load_and_limits(model):
    cells = measure(model, "split/mixed/loopback")
    assert list(cells) == [f"split/mixed/loopback/{mode}" for mode in ("always", "never", "auto")]
    always, never, auto = cells.values()
    for cell in cells.values():
        assert cell["offered_per_s"] == pytest.approx(0.7 * never["saturation_per_s"])
        assert cell["good_per_s"] == pytest.approx(cell["good_share"] * cell["offered_per_s"])
        assert 0 <= round(cell["good_share"] * REQUESTS) <= REQUESTS - cell["unfinished"]
        limits = [key for key in cell if key.endswith("_limit_ms")]
        assert len(limits) == 4
        assert all(cell[key] == never[key] > 0 for key in limits)
    assert (always["split_share"], never["split_share"]) == (1, 0)
    best = max(always["good_share"], never["good_share"])
    assert auto["ratio_to_best"] == (pytest.approx(auto["good_share"] / best) if best else None)


@pytest.mark.usefixtures("namespaces")
def test_a_hopeless_cell_ends_and_its_requests_are_misses(model):
    """A prompt's KV needs 0.4 s on this link, so the 40 of them cannot all finish."""
    flags = ["--link-mbit", 4, "--long", "400/4", "--requests", 40]
    (cell,) = measure(model, "split/long/shaped/always", *flags).values()
    least_ms = (399 * TOKEN_BYTES - (16 << 10)) * 8 / 4e3
    span_ms = 40e3 / cell["offered_per_s"] + cell["long_first_token_limit_ms"]
    span_ms += 4 * cell["long_gap_limit_ms"]
    assert 40 - cell["unfinished"] <= span_ms / least_ms + 2
    assert cell["good_share"] == 0 or cell["long_first_token_limit_ms"] > least_ms


def test_a_killed_worker_is_missed_and_its_stream_goes_on(model):
    (cell,) = measure(model, "failover/killed", "--short", "8/3000").values()
    assert cell["noticed_ms"] == cell["noticed_slowest_ms"] > 0
    assert cell["gap_in_prefills"] == pytest.approx(cell["gap_ms"] / cell["prefill_ms"])


@pytest.mark.long
@pytest.mark.usefixtures("namespaces")
@pytest.mark.parametrize("fault", ["stopped", "cut"])
def test_a_silent_worker_is_missed_only_after_its_silence(model, fault):
    (cell,) = measure(model, f"failover/{fault}", "--short", "8/3000").values()
    assert cell["noticed_ms"] > 3000
    assert cell["gap_ms"] is None


def test_every_request_of_an_overload_is_accounted_for(model):
    flags = ["--overload-seconds", 0.3, "--short", "8/400"]
    (cell,) = measure(model, "overload", *flags).values()
    assert cell["sent"] == pytest.approx(3 * cell["capacity_per_s"] + 0.5, abs=0.51)
    assert cell["completed"] + cell["timed_out"] + cell["refused"] == cell["sent"]
    assert cell["refused"] > 0
    assert 0 < cell["refusal_ms"] <= cell["refusal_p99_ms"]
    assert cell["held_pages"] == 0


def test_an_aged_pool_moves_the_whole_prompt_in_as_many_frames(model):
    (cell,) = measure(model, "aged", "--aging-requests", 200).values()
    assert cell["kv_bytes"] == 400 * TOKEN_BYTES
    assert cell["aged_frames"] == cell["fresh_frames"] == 2
    assert cell["ratio"] == pytest.approx(cell["aged_ms"] / cell["fresh_ms"])


def test_the_table_has_a_line_for_each_cell(model):
    only = "Equal/longest/always, equal/l*/unsplit"
    done = run("baton-bench", "cluster", model, *TINY, "--only", only)
    assert done.returncode == 0, done.stderr
    unsplit, always = (line.split() for line in done.stdout.splitlines()[-2:])
    assert (unsplit[0], *unsplit[-2:]) == ("equal/longest/unsplit", "1.00", "0.00")
    assert (always[0], always[-1]) == ("equal/longest/always", "1.00")
    assert float(always[-2]) == pytest.approx(float(always[-3]) / float(unsplit[-3]), abs=0.02)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--only", "aged,split/tall"], 2, "no cell matches 'split/tall'"),
        (["--only", "aged,"], 2, "split/{short,long,mixed}/{loopback,shaped}"),
        (["--short", "32"], 2, "as in 2048/64"),
        (["--long", "2048/0"], 2, "--long 2048/0"),
        (["--only", "equal/short", "--max-model-len", 300, "--short", "280/24"], 1, "20 of its 24"),
        (["--only", "aged", "--load-format", "auto"], 1, "safetensors"),
    ],
)
def test_a_mistake_is_named(model, flags, status, message):
    done = run("baton-bench", "cluster", model, *TINY, *flags)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
