"""A worker's --probe-listen."""

import socket
from contextlib import closing
from signal import SIGTERM

import pytest
from freezing import frozen
from harness import Client, Cluster, children, free_port, run, wait_for
from hub_cache import read_files
from mock_hub import NAME, MockHub

STARTING, SERVING = (200, 503, "starting"), (200, 200, "serving")
DRAINING, STUCK = (200, 503, "draining"), (503, 503, "stuck")


class Probes(Client):
    def __init__(self):
        super().__init__(free_port())
        self.flag = f"--probe-listen=127.0.0.1:{self.port}"

    def read(self):
        """The status of /live, that of /health, and its word."""
        if live := self.status("/live"):
            health = self.get("/health")
            return live, health.status, health.body.decode().strip()

    def first(self):
        return wait_for(self.read, "the probes to answer")

    def wait(self, wanted):
        wait_for(lambda: self.read() == wanted, wanted)


def test_a_worker_is_live_while_it_downloads_and_healthy_once_it_has_joined(tiny_model, tmp_path):
    probes = Probes()
    with closing(MockHub()) as hub, Cluster(tiny_model) as cluster:
        hub.publish(read_files(tiny_model))
        hub.faults["model.safetensors"] = ["hold"]
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        worker = cluster.start_prefilld(probes.flag, model=NAME, env=env)
        wait_for(lambda: hub.transfers("model.safetensors"), "the download to begin")
        assert probes.read() == STARTING

        hub.release.set()
        wait_for(lambda: "waiting for a router" in worker.log, "the worker to load")
        assert probes.read() == STARTING

        router = cluster.start_router()
        probes.wait(SERVING)
        router.kill()
        wait_for(lambda: "left the router" in worker.log, "the worker to miss its router")
        assert probes.read() == SERVING


def test_a_draining_worker_is_live_but_not_healthy(tiny_model):
    probes = Probes()
    with Cluster(tiny_model) as cluster:
        cluster.start_router()
        worker = cluster.start_decoded(probes.flag, "--shutdown-timeout=600", "--stall-timeout=600")
        cluster.wait_ready()
        probes.wait(SERVING)
        with frozen(worker):
            link = cluster.send("POST", "/v1/completions", {"prompt": [1, 2], "max_tokens": 2})
            wait_for(lambda: cluster.worker(worker)["running"], "the request to arrive")
            worker.signal(SIGTERM)
            probes.wait(DRAINING)
        assert link.getresponse().status == 200
        assert worker.wait() == 0


def test_a_stuck_loop_fails_both_probes(tiny_model):
    probes = Probes()
    with Cluster(tiny_model) as cluster:
        cluster.start_router()
        worker = cluster.start_decoded(probes.flag, "--stall-timeout=1")
        probes.wait(SERVING)
        with frozen(worker, thread=worker.pid):
            probes.wait(STUCK)
        probes.wait(SERVING)


def test_each_host_of_a_worker_answers_once_for_all_its_ranks(tiny_model):
    near, far = Probes(), Probes()
    shape = ["-tp=2", "-pp=2", "--nnodes=2", f"--master-port={free_port()}"]
    with Cluster(tiny_model) as cluster:
        cluster.start_router()
        second = cluster.start_decoded(*shape, "--node-rank=1", far.flag)
        assert far.first() == STARTING
        first = cluster.start_decoded(*shape, near.flag)
        near.wait(SERVING)
        far.wait(SERVING)
        assert len(children(first)) == len(children(second)) == 1
        second.signal(SIGTERM)
        assert first.wait() == second.wait() == 0


def test_other_callers_do_not_keep_the_probes_out(tiny_model):
    probes = Probes()
    with Cluster(tiny_model) as cluster:
        cluster.start_decoded(probes.flag)
        assert probes.first() == STARTING
        with socket.create_connection(("127.0.0.1", probes.port)) as halfway:
            halfway.sendall(b"GET /li")
            assert probes.get("/live?from=kubelet").status == 200
        assert probes.request("HEAD", "/health").status == 503
        other = probes.get("/v1/models")
        assert other.status == 404 and b"router" in other.body


@pytest.mark.parametrize(
    "address, status, words",
    [("{port}", 2, "is not HOST:PORT"), ("127.0.0.1:{port}", 1, "Address already in use")],
)
def test_a_wrong_or_taken_address_is_named(tiny_model, address, status, words):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flags = [f"--router=127.0.0.1:{port}", "--probe-listen", address.format(port=port)]
        result = run("decoded", tiny_model, *flags)
    assert result.returncode == status
    assert words in result.stderr and "--probe-listen" in result.stderr
