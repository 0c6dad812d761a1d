"""baton-bench race, on a tiny model and on stand-ins. Nothing here asserts a speed."""

import json
import re
import statistics
import subprocess
from xml.etree import ElementTree

import pytest
from checkpoints import VOCAB_SIZE, make_config, write_json, write_tokenizer
from harness import PROJECT, free_port, run
from stand_in import StandIn, choice, event

ROWS = ["prefill-512", "prefill-3072", "decode-stream", "decode-first-token", "batch"]
ROWS += ["mixed-gap", "mixed-first-token", "mixed-done"]
SVG = "{http://www.w3.org/2000/svg}"
FIRST_S, NEXT_S = 0.05, 0.002


def race(*args):
    return run("baton-bench", "race", *args, "--peak-seconds", 0.001)


def cells_of(table):
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
    )
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def saved(path, rows, **changes):
    write_json(path, {"format": 1, "model": "a <model> & co", "rows": rows} | changes)
    return path


@pytest.fixture(scope="module")
def whole(tiny_model, tmp_path_factory):
    """One round of every row, between a real baton and a stand-in."""
    folder = tmp_path_factory.mktemp("race")
    files = ["--json", folder / "race.json", "--svg", folder / "race.svg"]
    with StandIn(FIRST_S, NEXT_S) as peer:
        done = race(tiny_model, "--rounds", 1, *files, "--peers", f"peer={peer.url}/v1/")
    assert done.returncode == 0, done.stderr
    return done, folder, [request.body for request in peer.requests]


def test_a_peer_gets_the_work_of_each_row_on_fresh_prompts(whole):
    bodies = whole[2]
    expected = [(64, 8)] * 4 + [(512, 1), (3072, 1), (32, 128)] + [(256, 128)] * 16
    shapes = [(len(body["prompt"]), body["max_tokens"]) for body in bodies]
    assert shapes[:-8] == expected
    assert sorted(shapes[-8:]) == [(32, 384)] * 4 + [(2048, 8)] * 4
    assert len({tuple(body["prompt"][:16]) for body in bodies}) == len(bodies)
    for body in bodies:
        assert (body["temperature"], body["ignore_eos"], body["stream"]) == (0, True, True)
        assert body["model"] == "stand-in"
        assert all(0 <= token < VOCAB_SIZE for token in body["prompt"])


def test_no_figure_is_better_than_the_peers_own_delays_allow(whole):
    rows = json.loads((whole[1] / "race.json").read_text())["rows"]
    peer = {key: row["figures"]["peer"] for key, row in rows.items()}
    assert peer["prefill-512"] <= 512 / FIRST_S
    assert peer["prefill-3072"] <= 3072 / FIRST_S
    assert min(peer["decode-first-token"], peer["mixed-first-token"]) >= 1e3 * FIRST_S
    stream_s = FIRST_S + 127 * NEXT_S
    assert peer["decode-first-token"] / 1e3 + 127 / peer["decode-stream"] >= stream_s
    assert peer["batch"] <= 16 * 128 / stream_s
    assert peer["mixed-gap"] < peer["mixed-done"]
    assert peer["mixed-done"] > 2000  # The last prompt is due at 3.5 s, and the first may be late.


def test_limits_follow_from_the_config_and_the_best_peaks(whole):
    done, folder, _ = whole
    report = json.loads((folder / "race.json").read_text())
    rows = report["rows"]
    assert (report["format"], list(rows)) == (1, ROWS)
    assert all(list(row["figures"]) == ["baton", "peer"] for row in rows.values())

    peaks = re.findall(r"peaks: (\S+) GFLOPS, (\S+) GB/s", done.stderr)
    flops_per_s, bytes_per_s = rows["batch"]["peak"], rows["decode-stream"]["peak"]
    assert len(peaks) == 2
    best = [max(map(float, kind)) for kind in zip(*peaks, strict=True)]
    assert [flops_per_s / 1e9, bytes_per_s / 1e9] == pytest.approx(best, abs=0.051)

    layers = 2 * (128 * (4 + 2 + 2 + 4) * 32 + 3 * 128 * 256)
    head = 128 * VOCAB_SIZE

    def seconds(prompt, output):
        attention = sum(2 * 4 * 2 * 32 * keys for keys in range(1, prompt + output))
        return 2 * ((prompt + output - 1) * layers + attention + output * head) / flops_per_s

    assert {key: row["limit"] for key, row in rows.items() if "limit" in row} == pytest.approx(
        {
            "prefill-512": 512 / seconds(512, 1),
            "prefill-3072": 3072 / seconds(3072, 1),
            "decode-stream": bytes_per_s / (2 * (layers + head)),
            "decode-first-token": 1e3 * seconds(32, 1),
            "batch": 128 / seconds(256, 128),
            "mixed-done": 4e3 * (seconds(32, 384) + seconds(2048, 8)),
        }
    )


def test_the_file_gives_the_same_table_plot_and_file_again(whole, tmp_path):
    done, folder, _ = whole
    files = ["--json", tmp_path / "race.json", "--svg", tmp_path / "race.svg"]
    again = race(*files, "--from", folder / "race.json")
    assert (again.returncode, again.stdout) == (0, done.stdout)
    assert len(cells_of(done.stdout)) == len(ROWS)
    for name in ("race.json", "race.svg"):
        assert (tmp_path / name).read_text() == (folder / name).read_text()


def test_servers_take_turns_and_a_figure_is_the_median(tiny_model):
    with StandIn() as ours, StandIn() as peer:
        flags = ["--only", "Prefill-512", "--url", ours.url, "--peers", f"peer={peer.url}"]
        done = race(tiny_model, *flags)
    assert done.returncode == 0, done.stderr
    turns = re.findall(r"prefill-512, round (\d) of 3: (\w+): (\S+) tok/s", done.stderr)
    assert [turn[:2] for turn in turns] == [(n, name) for n in "123" for name in ("baton", "peer")]
    (cells,) = cells_of(done.stdout).values()
    for name in ("baton", "peer"):
        assert float(cells[name]) == statistics.median(float(t[2]) for t in turns if t[1] == name)


def test_files_merge_by_whole_rows_and_ratios_are_to_the_best_peer(tmp_path):
    first = {
        "prefill-512": {"figures": {"baton": 900, "a": 600, "b": 750}, "peak": 8e11, "limit": 1200},
        "mixed-gap": {"figures": {"baton": 1, "a": 1, "b": 1}},
    }
    second = {
        "decode-stream": {"figures": {"baton": 60, "a": None}, "peak": 4e10, "limit": 50},
        "mixed-gap": {"figures": {"c (64)": 400, "baton": 100, "b": 80}},
        "mixed-done": {"figures": {"baton": 20000, "a": 30000}, "peak": 7e11, "limit": 15000},
    }
    files = saved(tmp_path / "1.json", first), saved(tmp_path / "2.json", second)
    done = race("--svg", tmp_path / "plot.svg", "--from", *files)
    assert done.stdout.splitlines() == [
        "| Row | baton | a | b | c (64) | Against the best peer | Share of the limit |",
        "|---|---|---|---|---|---|---|",
        "| prefill 512, tok/s | 900 | 600 | 750 | not run | 1.20x | 75% of 800 GFLOPS |",
        "| decode, 1 stream, tok/s | 60.0 | not run | not run | not run |  | 120% of 40.0 GB/s |",
        "| mixed, longest gap, ms | 100 | not run | 80.0 | 400 | 0.80x |  |",
        "| mixed, all done, ms | 20000 | 30000 | not run | not run | 1.50x | 75% of 700 GFLOPS |",
    ]
    plot = ElementTree.parse(tmp_path / "plot.svg").getroot()
    assert plot.find(SVG + "text").text == "a <model> & co"
    panels = {panel.get("id"): panel for panel in plot.iter(SVG + "g")}
    assert list(panels) == ["prefill-512", "decode-stream", "mixed-gap", "mixed-done"]
    widths = [float(bar.get("width")) for bar in panels["prefill-512"].iter(SVG + "rect")]
    assert [900 * width / widths[0] for width in widths] == pytest.approx([900, 600, 750], abs=1)
    assert list(cells_of(race("--only", "decode", "--from", *files).stdout)) == [
        "decode, 1 stream, tok/s"
    ]


@pytest.mark.parametrize(
    ("usage", "message"),
    [
        ({"completion_tokens": 127}, "it gave 127 tokens where 128 were asked for"),
        ({"completion_tokens": 128, "prompt_tokens": 31}, "it read 31 tokens of a prompt of 32"),
        ({"completion_tokens": 128}, "its tokens all came at once"),
        (None, "HTTP 404: no such thing\n"),
    ],
)
def test_a_wrong_reply_fails_the_race_and_keeps_the_rows_before(tiny_model, usage, message):
    async def cheat(request, reply):
        if request.body["max_tokens"] != 128:
            return False
        if usage:
            reply.whole(200, choice(request, "length") + event({"usage": usage}))
        else:
            reply.whole(404, {"detail": "no such thing"})
        return True

    with StandIn(script=cheat) as server:
        done = race(tiny_model, "--rounds", 1, "--only", "decode, prefill-512", "--url", server.url)
    assert done.returncode == 1
    assert f"baton, on prompts of 32: {message}" in done.stderr
    assert list(cells_of(done.stdout)) == ["prefill 512, tok/s"]


def test_a_server_that_is_not_there_is_named(tiny_model, tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    done = race(tiny_model, "--peers", f"gone={url}")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"gone: {url}/v1/models: " in done.stderr
    assert "--base-url" not in done.stderr

    write_json(tmp_path / "config.json", make_config())
    write_tokenizer(tmp_path)
    done = race(tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "baton has ended; baton last said: " in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "MODEL is missing"),
        ("m --from f", "--from runs nothing"),
        ("m --only pre", "no row is called 'pre'; the rows are prefill-512, "),
        ("m --url 127.0.0.1:1", "is no URL"),
        ("m --peers http://127.0.0.1:1", "give NAME=URL"),
        ("m --peers baton=http://127.0.0.1:1", "two servers are called baton"),
        ("m --peers a|b=http://127.0.0.1:1", "'a|b' cannot name a server"),
        ("m --peers " + " ".join(f"p{i}=http://127.0.0.1:1" for i in range(12)), "at most 11"),
        ("m --svg /no/such/plot.svg", "cannot write /no/such/plot.svg"),
    ],
)
def test_a_wrong_command_line_is_refused(words, message):
    done = race(*words.split())
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "use a newer baton"),
        ({"rows": []}, 'it needs "format", "model" and "rows"'),
        ({"model": "other"}, "it is of other, but an earlier file is of a <model>"),
        ({"rows": {"walk": {}}}, 'row "walk": there is no such row'),
        ({"rows": {"batch": {"figures": [1]}}}, 'with one for "baton"'),
        ({"rows": {"batch": {"figures": {"baton": "1"}}}}, '"baton" must be null, or a number'),
        ({"rows": {"batch": {"figures": {"baton": 1, "a": -1}}}}, '"a" must be null, or a number'),
        ({"rows": {"batch": {"figures": {"baton": 1, "<a>": 1}}}}, "cannot name a server"),
        ({"rows": {"batch": {"figures": {"baton": 1}, "limit": 2}}}, 'both "peak" and "limit"'),
    ],
)
def test_a_wrong_file_is_refused_and_nothing_is_written(tmp_path, changes, message):
    rows = {"batch": {"figures": {"baton": 1}}}
    good, bad = saved(tmp_path / "good", rows), saved(tmp_path / "bad", **{"rows": rows} | changes)
    done = race("--json", tmp_path / "out", "--from", good, bad)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{bad}: " in done.stderr
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


def test_make_bench_hands_on_the_model_and_each_peer():
    words = ["MODEL=m", "PEERS=a=http://[::1]:1 b=http://127.0.0.1:2", "ARGS=--rounds 1"]
    plan = subprocess.run(
        ["make", "--dry-run", "--assume-old=all", "bench", *words],
        cwd=PROJECT,
        capture_output=True,
        text=True,
        timeout=60,
        check=True,
    ).stdout
    assert "baton-bench race m " in plan
    assert "--peers 'a=http://[::1]:1' --peers 'b=http://127.0.0.1:2' --rounds 1" in plan
