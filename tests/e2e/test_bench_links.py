"""baton-bench links, with small shapes. A shaped link can only be slower than its rate, so that is
the one bound on time that is checked."""

import json
import os
import re
import shutil
import signal
import subprocess
import xml.etree.ElementTree as ET
from contextlib import contextmanager
from html.parser import HTMLParser

import pytest
from checkpoints import REAL_LATENT, make_config, write_json
from harness import BIN, Process, free_port, run, wait_for
from hosts import OWN_NAMESPACES, join, two_hosts
from procfs import descendants

TOKEN_BYTES = 2 * 2 * 2 * 32 * 2  # Of the tiny model: layers, K and V, heads, values, bytes.
BURST_BYTES = 256 << 10
QUICK = ["--rounds", 1, "--serve-lengths", 40, "--serve-requests", 2, "--threads", 1]
QUICK += ["--case-seconds", 0.05]


def compare(folder, *flags):
    """The finished process, and the JSON that it wrote."""
    done = run("baton-bench", "links", *flags, *QUICK, "--output", folder / "out.html")
    assert done.returncode == 0, done.stderr
    return done, json.loads((folder / "out.json").read_text())


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data.replace("\N{NO-BREAK SPACE}", " "))


@pytest.fixture(scope="module")
def shaped(namespaces, tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shaped")
    links = ["--rates", "0.2,9000", "--computed", "infiniband:400", "--lengths", "8K,512"]
    return folder, *compare(folder, tiny_model, *links, "--pace-tokens-per-s", "100k")


def test_a_shaped_link_is_no_faster_than_its_rate(shaped):
    _, _, report = shaped
    slow = report["links"][0]
    assert (report["format"], report["congestion_control"]) == (1, "reno")
    assert (slow["source"], slow["transport"], slow["rate_bits_per_s"]) == ("shaped", "tcp", 2e8)
    assert [row["tokens"] for row in slow["prompts"]] == [512, 8192]
    for row in slow["prompts"]:
        least_s = 8 * (row["tokens"] * TOKEN_BYTES - BURST_BYTES) / 2e8
        transfer_s, late_s = row["transfer"]["median_s"], row["not_hidden"]["median_s"]
        paced_s = row["modelled_prefill_s"] + late_s
        assert row["kv_bytes"] == row["tokens"] * TOKEN_BYTES
        assert row["modelled_prefill_s"] == pytest.approx(row["tokens"] / 1e5)
        assert transfer_s > least_s and paced_s > least_s and late_s > 0
        assert row["first_token_s"] == pytest.approx(paced_s + row["modelled_step_s"])
        # One hand-off of 512 tokens fits the burst, and so crosses at any speed.
        assert 0 < 8 * row["kv_bytes"] * row["saturation_requests_per_s"] < 2e8
    assert slow["reached_share"] < 1


def test_no_link_passes_for_what_it_is_not(shaped):
    folder, done, report = shaped
    _, unfilled, absent = report["links"]
    assert unfilled["reached_share"] < 0.1
    assert absent["source"] == "computed" and absent["served"] == []
    assert all(row["computed"] and row["transfer"]["rounds"] == 0 for row in absent["prompts"])

    plot = ET.parse(folder / "out.svg").getroot()
    page = "".join(Page(folder / "out.html").texts)
    for text in done.stdout, page, "".join(plot.itertext()), report["answer"]:
        assert set(re.findall(r"400 Gb/s InfiniBand(.{0,11})", text)) == {" (computed)"}
    for text in done.stdout, page, "".join(plot.itertext()):
        assert re.search(r"9000 Gb/s Ethernet \(shaped, only \d% filled\)", text)
        assert "modelled" in text
    dashed = ["".join(group.itertext()) for group in plot.iterfind(".//*[@class='computed']")]
    assert len(dashed) == 1 and "InfiniBand" in dashed[0]


def test_each_link_has_the_cost_of_a_worker_across_it(shaped):
    folder, done, report = shaped
    page = Page(folder / "out.html").texts
    sources = [link["latency_source"] for link in report["links"]]
    assert sources == ["measured", "measured", "assumed"]
    for link in report["links"]:
        ours, r1 = link["modelled_parallelism"]
        assert (ours["reduces"], r1["model"], r1["ranks"]) == (4, "DeepSeek-R1", 16)
        assert link["latency_s"] > 0
        ring_s = 122 * 30 * (link["latency_s"] + 8 * 896 / link["reached_bits_per_s"])
        expected = {"token_s": ring_s, "max_tokens_per_s": 1 / ring_s}
        assert r1["tensor_ring"] == pytest.approx(expected)
        assert r1["pipeline"]["token_s"] < r1["tensor_tree"]["token_s"] < ring_s
    cells = ["3.00 us*", "11.0 ms", "90.5", "802 us", "1,246", "6.58 us", "152,043"]
    assert "|".join(cells) in "|".join(page)
    assert " ".join(cells) in " ".join(done.stdout.split())


def test_a_model_is_served_over_each_link(shaped):
    _, _, report = shaped
    for link in report["links"][:2]:
        (served,) = link["served"]
        assert served["kv_bytes"] == 39 * TOKEN_BYTES
        assert served["first_token"]["rounds"] == 2 and served["first_token"]["fastest_s"] > 0


def test_latent_kv_in_fp8_is_paced_at_its_own_size(namespaces, tmp_path):
    write_json(tmp_path / "config.json", make_config("deepseek_v3", **REAL_LATENT))
    flags = ["--rates", 1, "--computed", "ethernet:100", "--lengths", 256]
    _, report = compare(tmp_path, "--shape", tmp_path, "--kv-cache-dtype", "fp8", *flags)
    assert report["kv_cache_dtype"] == "fp8"
    assert [link["prompts"][0]["kv_bytes"] for link in report["links"]] == [256 * 3 * 576] * 2


def test_kv_is_paced_at_a_share_of_the_link(namespaces, tiny_model, tmp_path):
    transports = ["tcp", "ucx", "fabric"]
    flags = ["--rates", 1, "--transports", ",".join(transports), "--computed", "none"]
    _, report = compare(
        tmp_path, tiny_model / "config.json", *flags, "--lengths", "4K", "--pace-share", 0.8
    )
    assert [link["transport"] for link in report["links"]] == transports
    for link in report["links"]:
        (row,) = link["prompts"]
        assert link["served"] == []
        assert row["modelled_prefill_s"] == pytest.approx(4096 * TOKEN_BYTES / 1e8)
        assert row["transfer"]["median_s"] > (4096 * TOKEN_BYTES - BURST_BYTES) / 1.25e8


def network_of(pid):
    try:
        return os.readlink(f"/proc/{pid}/ns/net")
    except OSError:
        return None


def test_sigkill_leaves_no_process_and_no_namespace(namespaces, tiny_model, tmp_path):
    flags = ["--shape", tiny_model, "--rates", "50mbit", "--output", tmp_path / "out"]
    bench = Process("baton-bench", "links", *flags)
    try:
        wait_for(lambda: "length 1 of" in bench.log or not bench.alive, "the first hand-off")
        family = [bench.pid, *descendants(bench.pid)]
        networks = {network_of(pid) for pid in family} - {None}
    finally:
        bench.kill()
    assert len(networks) == 2 and network_of("self") not in networks, bench.log
    wait_for(lambda: not any(map(network_of, family)), "its processes to end", 10)
    assert list(tmp_path.iterdir()) == []


def test_an_interrupted_run_says_that_it_wrote_nothing(namespaces, tiny_model, tmp_path):
    flags = ["--shape", tiny_model, "--rates", "1mbit", "--output", tmp_path / "out"]
    bench = Process("baton-bench", "links", *flags)
    try:
        wait_for(lambda: network_of(bench.pid) != network_of("self"), "its namespaces")
    finally:
        assert bench.stop() == 0
    assert bench.log.count("interrupted; nothing was written") == 1
    assert list(tmp_path.iterdir()) == []


def test_a_host_without_namespaces_is_told_the_remedy(namespaces, tmp_path):
    forbid = 'echo 0 > /proc/sys/user/max_net_namespaces && exec "$@"'
    command = [BIN / "baton-bench", "links", "--output", tmp_path / "out"]
    done = subprocess.run(
        [*OWN_NAMESPACES, "sh", "-c", forbid, "sh", *command], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "cannot make a network namespace" in done.stderr and "--peer" in done.stderr


@contextmanager
def listener(*flags, host="127.0.0.1"):
    port = free_port()
    far = Process("baton-bench", "links", "--listen", f"{host}:{port}", *flags)
    try:
        wait_for(lambda: "listening on" in far.log or not far.alive, "the listener")
        yield ["--peer", f"{host}:{port}"]
    finally:
        far.signal(signal.SIGTERM)
        assert far.wait() == 0, far.log


def test_names_stay_text_between_two_ends(tiny_model, tmp_path, key):
    name = '<script>"a" & (b</script>'
    model = shutil.copytree(tiny_model, tmp_path / "<i>&")
    links = [
        "--link",
        f"{name},transport=tcp,streams=2,rate=100000mbit",
        "--link",
        "b,transport=tcp",
    ]
    with listener(tiny_model, *key, "--threads", 1) as peer:
        _, report = compare(tmp_path, model, *peer, *key, *links, "--lengths", 64)
    first, second = report["links"][:2]
    assert (first["name"], first["source"], first["rate_bits_per_s"]) == (name, "real", 1e11)
    assert first["via"] == "lo, 2 streams" and second["reached_share"] is None
    assert second["label"] == "b (measured, tcp)"
    assert first["served"][0]["kv_bytes"] == second["served"][0]["kv_bytes"] == 39 * TOKEN_BYTES

    page = Page(tmp_path / "out.html")
    assert not page.tags & {"script", "i", "link", "img"} and not page.attributes & {"src", "href"}
    for texts in page.texts, list(ET.parse(tmp_path / "out.svg").getroot().itertext()):
        assert any(name in text for text in texts) and any("<i>&" in text for text in texts)


def test_each_link_between_two_hosts_takes_its_own_way(tmp_path, key):
    links = ["--link", "a,transport=tcp", "--link", "b,transport=tcp,address=10.9.1.2"]
    with two_hosts() as (near, far):
        join(near, far, 1)
        with far, listener(*key, host="0.0.0.0") as (_, at), near:
            peer = ["--peer", at.replace("0.0.0.0", far.ip)]
            _, report = compare(tmp_path, *peer, *key, *links, "--lengths", 16)
    assert [link["via"].split(",")[0] for link in report["links"][:2]] == ["lab0", "lab1"]
    assert report["modelled_prefill"]["model"] == "Qwen3-8B"
    assert [link["prompts"][0]["kv_bytes"] for link in report["links"]] == 5 * [16 * 147_456]


def test_a_listener_refuses_what_it_was_not_started_for(tiny_model, tmp_path, key):
    flags = ["links", "--lengths", 64, "--output", tmp_path / "out", *QUICK]
    with listener(*key) as peer:
        for more, words in [
            ([tiny_model, *key], "the listener has no weights"),
            (["--shape", tiny_model], "--cluster-key-file"),
            (["--shape", tiny_model, *key, "--link", "a,peer-device=absent0"], "absent0"),
            (["--shape", tiny_model, *key], "shared memory, which crosses no link"),
        ]:
            done = run("baton-bench", *flags, *peer, *more)
            assert done.returncode == 1 and words in done.stderr, done.stderr
        assert not (tmp_path / "out.json").exists()
        links = ["--link", "a,transport=ucx", "--link", "b,transport=fabric"]
        _, report = compare(tmp_path, *peer, "--shape", tiny_model, *key, *links, "--lengths", 64)
    labels = [link["label"] for link in report["links"][:2]]
    assert labels == ["a (measured, ucx over TCP)", "b (measured, fabric over TCP)"]


def test_a_far_worker_that_ends_is_quoted(tiny_model, tmp_path):
    with listener(tiny_model, "--cpus", "first") as peer:
        flags = ["--lengths", 64, "--output", tmp_path / "out", *QUICK]
        done = run("baton-bench", "links", tiny_model, *peer, *flags, "--link", "a,transport=tcp")
    assert done.returncode == 1
    assert "decoded has ended" in done.stderr and "such as 0-3,8" in done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--rates 10GB/s", "gigabits a second"),
        ("--transports shm", "does not cross a link"),
        ("--lengths 4,,8", "--lengths: '': give a whole number"),
        ("--computed 400", "as in ethernet:100"),
        ("--computed ethernet:25:1ms", "is not a latency"),
        ("--ranks 3", "an even number"),
        ("-tp 2", "unknown flag -tp"),
        ("--pace-gpu V100", "T4, L4"),
        ("--pace-gpu T4 --pace-share 0.8", "only one of"),
        ("--link a", "add --peer"),
        ("--peer 127.0.0.1:1 --rates 1", "are for shaped links"),
        ("--peer 127.0.0.1:1 --link transport=tcp", "begin with a name"),
        ("--peer 127.0.0.1:1 --link a,device=x,y", "repeat device="),
        ("--peer 127.0.0.1:1 --link a --link a", "two links are called"),
        ("--listen 192.0.2.1:1", "--cluster-key-file is required"),
    ],
)
def test_mistakes_are_named(flags, words):
    done = run("baton-bench", "links", *flags.split())
    assert done.returncode == 2 and words in done.stderr, done.stderr
