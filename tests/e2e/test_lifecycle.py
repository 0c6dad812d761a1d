"""Programs that start in any order, die, come back, or do not belong together."""

import itertools
import re
import shutil
import signal
import socket
import time
from contextlib import contextmanager

import pytest
from checkpoints import write_checkpoint
from harness import TRANSPORTS, Cluster, free_port, run, wait_for
from marks import long, some_quick
from workloads import in_turn, requests, under_load

PROGRAMS = ("router", "prefilld", "decoded")
BATCH = requests([40, 300, 900])
ENDLESS = {"prompt": "x", "max_tokens": 60_000, "ignore_eos": True}
CONTEXT = 65_536  # Room for a reply that is still going when its router is killed.
UNCACHED = "--no-enable-prefix-caching"  # So that every request needs a hand-off.


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("long"), max_position_embeddings=CONTEXT)


@pytest.fixture(scope="module")
def expected(model):
    """The answers of a lone decode worker that nothing disturbs."""
    with Cluster(model) as cluster:
        cluster.start_router()
        cluster.start_decoded()
        cluster.wait_ready()
        return in_turn(cluster, BATCH)


def states(cluster, role):
    return [worker["state"] for worker in cluster.workers(role)]


def assert_unavailable(cluster):
    assert cluster.status("/live") == 200
    assert cluster.status("/health") == 503
    refusal = cluster.post("/v1/completions", BATCH[0])
    assert refusal.status == 503
    assert "decode worker" in refusal.json["error"]["message"]


class Trio(Cluster):
    """One of each program, always on the same ports."""

    def __init__(self, model, transport="auto"):
        super().__init__(model)
        self.transport = transport
        self.kv_address = f"127.0.0.1:{free_port()}"
        self.current = {}

    def launch(self, name):
        flags = {
            "router": ["--split", "always"],
            "prefilld": [UNCACHED, "--kv-transport", self.transport],
            "decoded": [UNCACHED, "--kv-transport", self.transport, "--kv-listen", self.kv_address],
        }
        self.current[name] = getattr(self, f"start_{name}")(*flags[name])

    def restart(self, name):
        self.current[name].kill()
        self.launch(name)

    def wait_whole(self):
        self.wait_status("/live", self.current["router"])
        self.wait_members(self.current["prefilld"], self.current["decoded"])

    def assert_splits(self, expected):
        before = self.metric("baton_kv_transfer_seconds_count")
        assert in_turn(self, BATCH) == expected
        assert self.metric("baton_kv_transfer_seconds_count") >= before + len(BATCH)


@contextmanager
def trio(model, transport="auto"):
    with Trio(model, transport) as cluster:
        for name in PROGRAMS:
            cluster.launch(name)
        cluster.wait_whole()
        yield cluster


@pytest.mark.parametrize("transport", some_quick(TRANSPORTS, ["tcp", "ucx"]))
@pytest.mark.parametrize("rounds", [2, long(20)])
def test_each_program_is_killed_and_restarted_under_load(model, expected, rounds, transport):
    allowed = {"prefilld": (), "decoded": (503,), "router": (None, 503)}
    with trio(model, transport) as cluster:
        for name, failures in allowed.items():
            with under_load(cluster, BATCH, expected, failures) as await_answers:
                for round_index in range(rounds):
                    cluster.restart(name)
                    if round_index % 2:  # Again, at some point of its loading or joining.
                        time.sleep(0.004 * round_index)
                        cluster.restart(name)
                    cluster.wait_whole()
                    cluster.assert_splits(expected)
                    await_answers()  # Or the next death could be a request's third in a row.
            cluster.wait_clean()
            cluster.assert_splits(expected)
            assert cluster.view()["pairs"][0]["transport"] == transport


@pytest.mark.parametrize(
    ("order", "gap_s"),
    [
        *(pytest.param(order, 0, id="-".join(order)) for order in itertools.permutations(PROGRAMS)),
        long(("prefilld", "router", "decoded"), 20, id="slowly"),
    ],
)
def test_any_start_order_gives_503_and_then_200(model, expected, order, gap_s):
    with Trio(model) as cluster:
        for name in order:
            cluster.launch(name)
            if "router" not in cluster.current:
                waiting = f"waiting for a router at {cluster.join_address}"
                wait_for(lambda n=name, w=waiting: w in cluster.current[n].log, f"{name} to load")
            elif "decoded" in cluster.current:
                cluster.wait_ready()
                assert in_turn(cluster, BATCH) == expected
            else:
                cluster.wait_live()
                if "prefilld" in cluster.current:
                    wait_for(lambda: states(cluster, "prefill") == ["ready"], "prefilld to join")
                assert_unavailable(cluster)
            time.sleep(gap_s)
        cluster.wait_whole()
        cluster.assert_splits(expected)


@pytest.mark.parametrize(
    ("change", "same_file", "complaint"),
    [
        pytest.param({"seed": 1}, "config.json", r"\(weights: \w+ .*, \w+ ", id="weights"),
        pytest.param(
            {"rope_theta": 500_000.0}, "model.safetensors", r"theta: 500000 .*, 10000 ", id="rope"
        ),
        pytest.param(
            {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
            "model.safetensors",
            r"rope\w*: linear .*, default ",
            id="rope scaling",
        ),
    ],
)
def test_another_model_is_refused_by_what_differs(
    model, expected, tmp_path, change, same_file, complaint
):
    other = write_checkpoint(tmp_path / model.name, max_position_embeddings=CONTEXT, **change)
    assert (other / same_file).read_bytes() == (model / same_file).read_bytes()
    with trio(model) as cluster:
        for newcomer in "prefilld", "decoded":
            refused = run(newcomer, other, "--router", cluster.join_address, "--threads", 1)
            assert refused.returncode == 1
            assert re.search(complaint, refused.stderr)
        assert re.search(complaint, cluster.current["router"].log)
        cluster.wait_whole()
        cluster.assert_splits(expected)


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--kv-cache-dtype", "(kv_type: fp8 here, bf16 there)"),
        ("--quantization", "(quantization: FP8, converted with a scale for each channel here, "),
    ],
)
def test_other_number_formats_are_refused_by_name(model, expected, flag, complaint):
    with trio(model) as cluster:
        for newcomer in "prefilld", "decoded":
            joining = ["--router", cluster.join_address, "--threads", 1]
            refused = run(newcomer, model, *joining, flag, "fp8")
            assert refused.returncode == 1
            assert complaint in refused.stderr and flag in refused.stderr
        assert complaint in cluster.current["router"].log
        cluster.wait_whole()
        cluster.assert_splits(expected)


def test_serve_ends_if_only_one_pool_converts_its_weights(model):
    ended = run("baton", "serve", model, "--port", 0, "--prefill-quantization", "fp8")
    assert (ended.returncode, ended.stdout) == (1, "")
    assert re.search(r"\(quantization: .*FP8, converted", ended.stderr)


def test_one_model_in_two_folders_is_accepted(model, expected, tmp_path):
    with Trio(model) as cluster:
        cluster.launch("router")
        cluster.launch("decoded")
        cluster.model = shutil.copytree(model, tmp_path / "copy")
        cluster.launch("prefilld")
        cluster.wait_whole()
        cluster.assert_splits(expected)


@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM", long("SIGSTOP")])
def test_the_server_answers_without_prefilld(model, expected, how):
    with trio(model) as cluster:
        prefilld = cluster.current["prefilld"]
        with under_load(cluster, BATCH, expected):
            cluster.assert_splits(expected)
            prefilld.signal(signal.Signals[how])
            assert in_turn(cluster, BATCH) == expected
            wait_for(lambda: not cluster.workers("prefill"), "the router to miss prefilld")
        assert cluster.status("/health") == 200
        cluster.wait_clean()
        if how == "SIGSTOP":
            prefilld.signal(signal.SIGCONT)
            cluster.wait_whole()
            cluster.assert_splits(expected)
        else:
            assert prefilld.wait() == (0 if how == "SIGTERM" else -signal.SIGKILL)


def test_workers_drop_the_requests_of_a_dead_router(model):
    with trio(model) as cluster:
        stream = cluster.stream(**ENDLESS)
        next(stream)
        cluster.restart("router")
        stream.close()
        cluster.wait_whole()
        decoded = cluster.workers("decode")[0]
        assert decoded["running"] == decoded["pages"]["held"] == 0


def test_workers_serve_two_routers_however_often_each_is_named(model, expected):
    with Trio(model) as first, Trio(model) as second:
        first.launch("router")
        second.launch("router")
        again = first.join_address.replace("127.0.0.1", "localhost")
        first.join_address += f",{second.join_address},{again}"
        for name in ("prefilld", "decoded"):
            first.launch(name)
            second.current[name] = first.current[name]
        first.wait_whole()
        second.wait_whole()
        with under_load(second, BATCH, expected):
            first.assert_splits(expected)
            assert first.current["decoded"].log.count("joined") == 2
            first.current["router"].kill()
            second.assert_splits(expected)
        second.wait_clean()
        assert second.metric("baton_kv_transfer_failures_total") == 0


def listening_command(model, flag, address):
    """A program that is told to listen there, and whose other addresses are free loopback ports."""
    if flag == "--cluster-listen":
        return ["baton", "router", model, "--port", 0, flag, address]
    return ["decoded", model, "--router", f"127.0.0.1:{free_port()}", "--threads", 1, flag, address]


@pytest.mark.parametrize("flag", ["--cluster-listen", "--kv-listen"])
@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_links_refuse_to_listen_off_loopback(model, flag, address):
    refused = run(*listening_command(model, flag, address))
    assert refused.returncode == 2
    assert f"{flag}: {address} is not a loopback address" in refused.stderr


@pytest.mark.parametrize("flag", ["--cluster-listen", "--kv-listen"])
def test_a_port_in_use_is_named(model, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        refused = run(*listening_command(model, flag, address))
    assert refused.returncode == 1
    assert address in refused.stderr
    assert "in use" in refused.stderr


@pytest.mark.long
def test_a_worker_sent_to_the_http_port_says_so(model):
    with Cluster(model) as cluster:
        cluster.start_router()
        cluster.wait_live()
        cluster.join_address = f"127.0.0.1:{cluster.port}"
        worker = cluster.start_decoded()
        wait_for(lambda: "HTTP port" in worker.log, "a hint")
        assert cluster.join_address in worker.log
        assert_unavailable(cluster)
