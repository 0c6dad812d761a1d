"""Every query of deploy/monitoring and of the manual, on a real Prometheus."""

import json
import math
import re
import subprocess
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from api import COMPLETIONS, ENDLESS, RUNNING, WAITING, wait_metric
from harness import DEADLINE_S, PROJECT, Cluster, free_port, serve, wait_for
from prometheus import ALERTS, JOB, PROGRAMS, prometheus
from workloads import tokens

GRAFANA = json.loads((PROJECT / "deploy/monitoring/grafana.json").read_text())
TARGETS = [
    (panel["title"], each) for panel in GRAFANA["panels"] for each in panel.get("targets", [])
]
CASES = Path(__file__).with_name("alert_cases.yml")


def expand(text):
    """As Grafana does."""
    return text.replace("$job", JOB).replace("$instance", ".*").replace("$__rate_interval", "10m")


def load(server):
    """One request that is split, and one that finds its prompt cached."""
    fields = {"prompt": tokens("load", 65), "cache_salt": uuid.uuid4().hex}
    for _ in range(2):
        server.complete(**fields, max_tokens=8, ignore_eos=True)


@pytest.fixture(scope="module")
def loaded(tiny_model, tmp_path_factory):
    """Prometheus, at a scrape that saw the counters risen. Its `router` is the server."""
    flags = ["--split", "always", "--kv-transport", "tcp", "--block-size", 16]
    with (
        serve(tiny_model, *flags) as router,
        prometheus(tmp_path_factory.mktemp("prometheus"), router) as server,
    ):
        server.router = router
        wait_for(lambda: server.query("baton_workers"), "the first scrape")
        for _ in range(10):
            load(router)
        # On a busy host a later scrape may time out, and that empties every query.
        ended = "vllm:request_success_total"
        scraped_at = f"max(timestamp({ended})) and sum({ended}) == 20"
        ((_, server.at),) = wait_for(lambda: server.query(scraped_at), "the load")
        yield server


def values_of(server, title):
    targets = [target for its_title, target in TARGETS if its_title == title]
    return [value for each in targets for _, value in server.query(expand(each["expr"]))]


@pytest.mark.parametrize(("title", "target"), TARGETS, ids=[title for title, _ in TARGETS])
def test_a_panel_gets_numbers_and_the_labels_of_its_legend(loaded, title, target):
    samples = loaded.query(expand(target["expr"]))
    assert samples
    for labels, value in samples:
        assert math.isfinite(value)
        assert set(labels) == set(re.findall(r"{{(\w+)}}", target["legendFormat"]))


def test_panels_show_what_happened(loaded):
    assert values_of(loaded, "Decode workers") == values_of(loaded, "Ready pairs") == [1]
    assert values_of(loaded, "Cache hits") == [pytest.approx(64 / 130, rel=0.05)]
    moved = loaded.router.metric("baton_kv_transfer_bytes_total")
    assert values_of(loaded, "KV in a hand-off, on average") == [
        pytest.approx(moved / 10, rel=0.05)
    ]


def test_the_variables_offer_the_job_and_its_router(loaded):
    offers = {}
    for variable in GRAFANA["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        offers[variable["name"]] = loaded.api(
            f"label/{label}/values", **{"match[]": expand(series)}
        )
    assert offers == {"job": [JOB], "instance": [f"127.0.0.1:{loaded.router.port}"]}


def test_the_manual_s_queries_get_numbers(loaded):
    manual = (PROJECT / "docs/monitoring.md").read_text()
    queries = re.findall(r"```promql\n(.*?)```", manual, re.DOTALL)
    queries += re.findall(r"`(baton_\w+(?:{| / ).*?)`", manual)
    assert len(queries) >= 4
    for query in queries:
        ((_, value),) = loaded.query(query)
        assert math.isfinite(value), query


def test_every_alert_reads_real_series(loaded):
    """A misspelt name or label, or two sides that do not match, would only keep an alert quiet."""
    rules = loaded.rules()
    assert len(rules) == ALERTS.read_text().count("- alert:")
    for rule in rules:
        selectors = re.findall(r"(?:baton_|vllm:)\w+(?:{.*?})?", rule["query"])
        assert selectors and all(map(loaded.query, selectors)), rule["name"]
        if measure := re.fullmatch(r"(.*) > [\d.]+", rule["query"], re.DOTALL):
            values = [value for _, value in loaded.query(measure[1].replace(" == 0", ""))]
            assert values and all(map(math.isfinite, values)), rule["name"]


def test_a_sound_server_raises_no_alert(loaded):
    # How fast it was depends on the host.
    rules = [rule for rule in loaded.rules() if not rule["name"].startswith("BatonSlow")]
    assert [rule["name"] for rule in rules if loaded.query(rule["query"])] == []


def test_real_trouble_raises_its_alert(long_model, tmp_path):
    with Cluster(long_model) as cluster, prometheus(tmp_path, cluster) as server:
        server.wait_alert("BatonNoRouter")
        router = cluster.start_router("--max-num-queued-reqs", 1)
        server.wait_alert("BatonNoDecodeWorker")
        server.wait_alert("BatonNoRouter", False)

        nowhere = f"127.0.0.1:{free_port()}"
        cluster.start_decoded("--max-num-seqs", 1, "--kv-advertise", nowhere)
        prefill = cluster.start_prefilld()
        server.wait_alert("BatonPairsNotReady")
        server.wait_alert("BatonNoDecodeWorker", False)
        prefill.kill()
        server.wait_alert("BatonNoPrefillWorker")
        server.wait_alert("BatonPairsNotReady", False)

        with closing(cluster.send("POST", COMPLETIONS, ENDLESS)):
            wait_metric(cluster, RUNNING, 1)
            with closing(cluster.send("POST", COMPLETIONS, ENDLESS)):
                wait_metric(cluster, WAITING, 1)
                assert cluster.post(COMPLETIONS, ENDLESS).status == 429
                server.wait_alert("BatonPoolFull")
                server.wait_alert("BatonRequestsRefused")

        router.kill()
        server.wait_alert("BatonRouterDown")


def test_promtool_finds_each_alert_firing_when_it_should():
    for words in ["check", "rules", "--lint-fatal", ALERTS], ["test", "rules", CASES]:
        done = subprocess.run(
            [PROGRAMS / "promtool", *words], capture_output=True, text=True, timeout=DEADLINE_S
        )
        assert done.returncode == 0, done.stdout + done.stderr
    tried = set(re.findall(r'alertname="(\w+)"', CASES.read_text()))
    assert tried == set(re.findall(r"- alert: (\w+)", ALERTS.read_text()))
