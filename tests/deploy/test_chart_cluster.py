"""The pods that Kubernetes' own controllers make of the chart, run as local processes."""

import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from harness import serve
from hub_cache import read_files
from kube import Release, control_plane, example
from kube_node import Node
from mock_hub import NAME, MockHub

PROMPT = list(range(3, 203))
SMALL = {"device": "cpu", "threads": 1, "max-model-len": 512, "kv-cache-memory-bytes": 8_000_000}
MAX_REQUESTS = 100_000


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("plane")) as running:
        yield running


@pytest.fixture(scope="module")
def expected(plane, tiny_model):
    with serve(tiny_model, "--prefill=0", "--threads=1") as server:
        return server.answer(prompt=PROMPT)


@pytest.fixture
def node(plane, tmp_path):
    namespace = tmp_path.name.replace("_", "-")
    with Node(Release(plane, namespace), tmp_path) as running:
        yield running


@pytest.fixture
def local(tiny_model):
    """Values for the tiny model, in a volume."""
    return {
        "model": "/models/tiny",
        "volumes": [{"name": "model", "hostPath": {"path": str(tiny_model)}}],
        "volumeMounts": [{"name": "model", "mountPath": "/models/tiny", "readOnly": True}],
        "workers": {"flags": dict(SMALL)},
    }


@contextmanager
def traffic(client, expected, callers=1, pause_s=0.1, length=8):
    """Asks again and again. Every answer must be whole, and begin as `expected`, if given, does."""
    stop = threading.Event()

    def call():
        for _ in range(MAX_REQUESTS):
            tokens = client.answer(prompt=PROMPT, ignore_eos=True, max_tokens=length)["token_ids"]
            assert len(tokens) == length
            assert not expected or tokens[: len(expected["token_ids"])] == expected["token_ids"]
            if stop.wait(pause_s):
                return

    with ThreadPoolExecutor(callers) as pool:
        calls = [pool.submit(call) for _ in range(callers)]
        try:
            yield
        finally:
            stop.set()
        for each in calls:
            each.result()


def wait_serving(node, condition, what, decoders="baton-decode"):
    """Traffic alone can miss a short gap, as a router holds a request over it."""

    def is_done():
        assert node.endpoints["baton"] and any(pod.is_ready for pod in node.named(decoders))
        return condition()

    node.wait(is_done, what)


def wait_paired(node, client, count):
    def is_paired():
        return [pair["state"] for pair in client.view()["pairs"]] == ["ready"] * count

    node.wait(is_paired, "the workers to pair")


def wait_budget(node, name):
    def allows_one():
        return node.release.list("poddisruptionbudgets")[name]["status"]["disruptionsAllowed"] == 1

    node.wait(allows_one, "the budget to count every pod")


def test_the_defaults_download_once_serve_and_outlive_a_router(node, tiny_model, expected):
    name = "a $(POD_IP) $$ 'b': <no value>"
    node.release.add_secret("mine", {"token": "hf_secret\n"})
    values = {
        "model": NAME,
        "env": {"HF_ENDPOINT": f"http://{node.plane.switch.ip}:8080"},
        "apiKey": {"value": "sk-$(POD_IP)"},
        "hfToken": {"existingSecret": "mine", "existingKey": "token"},
        "cache": {"size": "1Gi"},
        "router": {"flags": {"split": "always", "served-model-name": [name, "--port=1"]}},
        "workers": {"flags": SMALL},
    }
    with closing(MockHub()) as hub:
        hub.publish(read_files(tiny_model))
        hub.token, hub.redirects, hub.faults["model.safetensors"] = "hf_secret", False, ["hold"]
        node.forward((node.plane.switch.ip, 8080), [("127.0.0.1", urlsplit(hub.url).port)])
        node.release.install(values)

        def are_live():
            return sum(pod.passes("livenessProbe") for pod in node.pods.values()) == 4

        node.wait(lambda: hub.transfers("model.safetensors") and are_live(), "the download")
        assert not any(pod.passes("readinessProbe") for pod in node.pods.values())
        hub.release.set()
        node.wait(node.is_settled, "the release to start")
        assert len(hub.transfers("model.safetensors")) == len(hub.transfers("tokenizer.json")) == 1

    key = node.release.secret("baton")["cluster-key"]
    for pod in node.pods.values():
        words = Path(f"/proc/{pod.pid()}/cmdline").read_bytes()
        assert b"--model" in words and not any(s in words for s in (key, b"sk-", b"hf_secret"))

    client = node.client()
    assert client.get("/v1/models").status == 401
    client.headers["Authorization"] = "Bearer sk-$(POD_IP)"
    assert [model["id"] for model in client.get("/v1/models").json["data"]] == [name, "--port=1"]
    assert client.answer(prompt=PROMPT) == expected

    before = node.pods["baton-router-0"]
    wait_budget(node, "baton-router")
    with traffic(client, expected):
        assert node.release.evict("baton-router-0") == 201
        assert node.release.evict("baton-router-1") == 429
        wait_serving(node, lambda: node.gone and node.is_settled(), "the router to come back")
    after = node.pods["baton-router-0"]
    assert node.gone == [before] and after.ip != before.ip
    assert not any(pod.statuses for pod in node.pods.values())

    router = node.client(after.ip)
    router.headers = client.headers
    wait_paired(node, router, 1)
    assert router.answer(prompt=PROMPT, cache_salt="new") == expected
    assert router.metric("baton_kv_transfer_bytes_total", transport="tcp") > 0


def test_an_upgrade_of_every_pod_fails_no_request(node, local, expected):
    node.release.install(local)
    node.wait(node.is_settled, "the release to start")

    refused = node.release.helm("upgrade", local, ["--set=workers.flags.kv-cache-dtype=fp8"])
    assert 'kv-cache-dtype would change from "auto" to "fp8"' in refused.stderr

    before = set(node.pods.values())
    with traffic(node.client(), expected):
        node.release.upgrade(local | {"image": {"tag": "next"}, "router": {"replicas": 3}})
        wait_serving(node, node.is_settled, "the upgrade")
    assert set(node.gone) == before and len(node.pods) == 5
    assert all(pod.statuses == [0] for pod in before)


def test_the_t4_example_splits_a_prompt(node, local, expected):
    node.release.add_secret(
        "mine", {"cluster-key": "a key that its owner made\n", "api-key": "k\n"}
    )
    local |= {key: {"existingSecret": "mine"} for key in ("clusterKey", "apiKey")}
    local["router"] = {"flags": {"split": "always", "reasoning-parser": "none"}}
    node.release.install(local, example("two-t4"))
    node.wait(node.is_settled, "the release to start")
    router = node.client(node.pods["baton-router-1"].ip)
    assert "baton" not in node.release.list("secrets") and router.status("/cluster") == 401
    router.headers["Authorization"] = "Bearer k"
    wait_paired(node, router, 1)
    assert router.answer(prompt=PROMPT) == expected
    assert router.metric("baton_kv_transfer_bytes_total", transport="tcp") > 0


def test_workers_that_span_hosts_roll_whole_and_survive_an_eviction(node, local, expected):
    local["cache"] = {"hostPath": str(node.folder / "cache")}
    local["router"] = {"replicas": 1, "flags": {"reasoning-parser": "none"}}
    shape = {"tensor-parallel-size": 1, "enable-expert-parallel": False}
    local["decode"] = {"replicas": 2, "flags": SMALL | shape}
    node.release.install(local, example("two-h100-hosts"))
    client = node.client()

    def has_workers(tensor_size):
        wanted = [("ready", tensor_size, 2)] * 2
        return node.is_settled() and wanted == [
            (each["state"], each["tensor_parallel_size"], each["pipeline_parallel_size"])
            for each in client.workers("decode")
        ]

    node.wait(lambda: has_workers(1), "both workers")
    assert client.answer(prompt=PROMPT) == expected

    # A host of the new shape is refused by one of the old.
    local["decode"]["flags"]["tensor-parallel-size"] = 2
    local["decode"]["hostNetwork"] = False
    with traffic(client, expected=None):
        node.release.upgrade(local, example("two-h100-hosts"))
        wait_serving(node, lambda: has_workers(2), "the upgrade", "baton-decode-h0")
    assert len(node.gone) == 4

    wait_budget(node, "baton-decode")
    with traffic(client, client.answer(prompt=PROMPT)):
        assert node.release.evict("baton-decode-h0-0") == 201
        assert node.release.evict("baton-decode-h1-1") == 429
        node.wait(lambda: len(node.gone) == 5 and has_workers(2), "host 0 to come back")
    assert node.pods["baton-decode-h1-0"].statuses[-1:] == [0]


class Adapter(BaseHTTPRequestHandler):
    """Stands in for Prometheus and its adapter, with the rule of docs/kubernetes.md."""

    GROUP = "external.metrics.k8s.io/v1beta1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        reply = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": self.GROUP}
        if selector := parse_qs(url.query).get("labelSelector"):
            labels = dict(pair.split("=") for pair in selector[0].split(","))
            metric, routers = url.path.split("/")[-1], self.server.routers[labels.pop("service")]
            value = max(router.metric(metric, **labels) for router in routers)
            item = {"metricName": metric, "value": f"{value:.3f}"}
            reply = {"kind": "ExternalMetricValueList", "apiVersion": self.GROUP, "items": [item]}
        self.send_response(200 if self.GROUP in url.path else 404)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


@contextmanager
def metrics_adapter(node):
    plane, release = node.plane, node.release
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.certificate, plane.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Adapter) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.routers = {"baton": [node.client(ip) for ip in node.endpoints["baton"]]}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        spec = {"type": "ExternalName", "externalName": "127.0.0.1"}
        service = {"metadata": {"name": release.namespace}, "spec": spec}
        plane.call("POST", "/api/v1/namespaces/default/services", service)
        group, version = Adapter.GROUP.split("/")
        spec = {
            "service": {
                "namespace": "default",
                "name": release.namespace,
                "port": server.server_port,
            },
            "group": group,
            "version": version,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "insecureSkipTLSVerify": True,
        }
        path, name = "/apis/apiregistration.k8s.io/v1/apiservices", f"{version}.{group}"
        plane.call("POST", path, {"metadata": {"name": name}, "spec": spec})
        try:
            yield
        finally:
            plane.call("DELETE", f"{path}/{name}")
            server.shutdown()


def test_each_pool_scales_on_its_own_load(node, local, expected):
    local["router"] = {"replicas": 1, "flags": {"split": "never"}}
    local["workers"]["autoscaling"] = {"enabled": True, "maxReplicas": 2, "scaleDownSeconds": 2}
    local["decode"] = {"flags": {"max-num-seqs": 1}}
    node.release.install(local)
    node.wait(node.is_settled, "the release to start")
    client = node.client()

    def has_decoders(count):
        return len(node.named("baton-decode")) == count and node.is_settled()

    def prefill_load():
        status = node.release.list("horizontalpodautoscalers")["baton-prefill"]["status"]
        return (status["currentMetrics"] or [{}])[0].get("external", {}).get("current")

    with metrics_adapter(node):
        with traffic(client, expected, callers=4, pause_s=0, length=256):
            node.wait(lambda: has_decoders(2) and prefill_load(), "a second decode worker")
            assert prefill_load() == {"value": "0"} and len(node.named("baton-prefill")) == 1
        with traffic(client, expected, pause_s=0.5):
            node.wait(lambda: has_decoders(1), "the decode pool to shrink")
    assert node.gone and all(pod.statuses == [0] for pod in node.gone)
