"""The Dockerfile's steps, its entry point and the Compose file, without a container engine."""

import http.client
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from dockerfile import Builder
from harness import DEADLINE_S, PROJECT, SMOLLM2_135M, Client, Process, run, wait_for
from hosts import switched_hosts
from hub_cache import read_files
from mock_hub import NAME, MockHub
from procfs import child_pids

HF_HOME = "/root/.cache/huggingface"
PROMPT = {"prompt": "ab" * 100, "ignore_eos": True}
LONG_REPLY = 1800  # It is still running when a signal comes.


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    with Builder(tmp_path_factory.mktemp("stages"), {"RAY_BASE": "cpu"}) as builder:
        yield builder


@pytest.fixture(scope="module")
def image(builder):
    return builder.build("cpu")


@pytest.fixture
def cache(tiny_model, tmp_path, monkeypatch):
    """A user's ~/.cache/huggingface, with the tiny model."""
    hub = MockHub()
    hub.publish(read_files(tiny_model))
    with monkeypatch.context() as patch:
        hub.become_default(tmp_path / "huggingface", patch)
        assert run("baton", "pull", NAME).returncode == 0
    hub.close()
    return tmp_path / "huggingface"


class Container(Process):
    """On a host, which is its network."""

    def __init__(self, words, host):
        self.host = host
        with host:
            super().__init__(shutil.which(words[0]), *words[1:])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log[-6000:])

    def terminate(self):
        """As `docker stop` begins: with a SIGTERM to its process 1."""
        os.kill(*child_pids(self.pid), signal.SIGTERM)


class Remote(Client):
    """Reaches a container as a published port does: at its own address, from outside."""

    def __init__(self, outside, container, port=8000):
        super().__init__(port)
        self.outside, self.container = outside, container

    def send(self, method, path, body=None, headers=None):
        link = http.client.HTTPConnection(self.container.host.ip, self.port, timeout=DEADLINE_S)
        with self.outside:
            link.request(method, path, body and json.dumps(body), self.headers | (headers or {}))
        return link

    def wait_healthy(self):
        def is_healthy():
            assert self.container.alive, self.container.log
            return self.status("/health") == 200

        wait_for(is_healthy, "the container to serve")


def finish(words, status=0):
    done = subprocess.run(words, capture_output=True, text=True, timeout=DEADLINE_S)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_cpu_image_is_small_and_is_the_default(builder, image):
    size = image.size_bytes()
    print(f"The CPU image's files take {size / 1e6:.1f} MB.")
    assert size < 150e6
    assert builder.stages[None] == ("cpu", [])


@pytest.mark.parametrize(
    "arguments",
    [[NAME, "--api-key=K"], ["--model", NAME, "--api-key", "K"], ["--config", "/c/vllm.yaml"]],
)
def test_it_serves_as_vllms_image_does(image, cache, tmp_path, arguments):
    (tmp_path / "vllm.yaml").write_text(f"model: {NAME}\napi-key: K\n")
    words = image.run(*arguments, mounts=[(cache, HF_HOME, "ro"), (tmp_path, "/c", "ro")])
    with switched_hosts(1) as (outside, [host]), Container(words, host) as container:
        server = Remote(outside, container, *image.ports)
        server.wait_healthy()
        assert server.post("/v1/completions", PROMPT).status == 401
        server.headers["Authorization"] = "Bearer K"
        assert [pair["state"] for pair in server.view()["pairs"]] == ["ready"]
        stream = server.stream(**PROMPT, max_tokens=LONG_REPLY)
        next(stream)
        container.terminate()
        assert list(stream)[-1]["choices"][0]["finish_reason"] == "length"
        assert container.wait() == 0
        assert "draining on SIGTERM: 1 request" in container.log


def test_a_host_in_the_config_file_is_kept(image, cache, tmp_path):
    (tmp_path / "vllm.yaml").write_text("host: 127.0.0.1\n")
    mounts = [(cache, HF_HOME, "ro"), (tmp_path, "/c", "ro")]
    words = image.run(NAME, "--config", "/c/vllm.yaml", mounts=mounts)
    with switched_hosts(1) as (outside, [host]), Container(words, host) as container:
        wait_for(lambda: "startup complete" in container.log, "the start")
        assert Remote(outside, container).status("/health") is None
        with host:
            assert Client(8000).status("/health") == 200


def test_the_entry_point_runs_every_command_and_program(image):
    commands = re.findall(r"^  ([a-z]+)  +[A-Z]", finish(image.run("baton", "--help")), re.M)
    assert {"serve", "router", "doctor"} < set(commands)
    for command in commands:
        assert re.match(rf"Usage: baton.{command}\b", finish(image.run(command, "--help")))
    for program in "prefilld", "decoded", "baton-bench":
        assert finish(image.run(program, "--help")).startswith(f"Usage: {program} ")
    assert finish(image.run("sh", "-c", "echo $BATON_HOST")) == "0.0.0.0\n"
    assert "MODEL is missing" in finish(image.run(), status=2)


def test_doctor_loads_the_transports_and_they_have_their_rdma_drivers(image):
    with switched_hosts(1) as (_, [host]), Container(image.run("doctor"), host) as doctor:
        doctor.wait()
    assert re.findall(r"(\w+): absent", doctor.log) == ["cuda"]
    assert "64 of 64 MiB free" in doctor.log
    drivers = "ucx/libuct_ib.so.0 ucx/libuct_rdmacm.so.0 libibverbs/libmlx5-rdmav*.so"
    assert "not found" not in image.root.run(f"cd /usr/lib/x86_64-linux-gnu; ldd {drivers}").stdout


def test_it_reaches_the_real_hub(image):
    assert "LlamaForCausalLM" in finish(image.run(SMOLLM2_135M, "--dry-run"))


def test_the_ray_target_has_what_kuberay_runs(builder):
    ray = builder.build("ray")
    manifest = (PROJECT / "deploy/ray/rayservice.yaml").read_text()
    version = re.search(r'rayVersion: "(.*)"', manifest)[1]
    script = "ray --version && wget --version && baton-ray --help && decoded --version && "
    script += "python -c 'from baton_ray import build_openai_app'"
    said = finish(ray.run("-lc", "--", script, entrypoint=["/bin/bash"]))
    assert f"ray, version {version}\n" in said
    assert "launch" in finish(ray.run("baton-ray", "--help"))


def put_this_hosts_toolkit(root):
    """Where NVIDIA's image has its own."""
    toolkit = Path(shutil.which("nvcc")).resolve().parents[1]
    subprocess.run(["cp", "--archive", toolkit, root / "usr/local/cuda"], check=True)
    [nccl, *_] = [*toolkit.glob("lib64/libnccl.so.2"), *Path("/usr/lib").glob("*/libnccl.so.2")]
    root.put(nccl, "/usr/lib/x86_64-linux-gnu/libnccl.so.2")
    (root / "NGC-DL-CONTAINER-LICENSE").touch()


@pytest.mark.skipif(
    not os.environ.get("BATON_TEST_CUDA_IMAGE"),
    reason="takes minutes, 10 GB, nvcc and NCCL: set BATON_TEST_CUDA_IMAGE=1",
)
def test_the_cuda_targets_steps_give_a_plug_in_that_loads(tmp_path):
    arguments = {"CUDA_TOOLKIT": "here", "CUDA_ARCHS": "75"}
    with Builder(tmp_path, arguments, {"here": put_this_hosts_toolkit}) as builder:
        cuda = builder.build("cuda")
        with switched_hosts(1) as (_, [host]), Container(cuda.run("doctor"), host) as doctor:
            doctor.wait()
        assert "cuda: loads" in doctor.log
        said = finish(cuda.run("sh", "-c", "LD_PRELOAD=libnccl.so.2 ldd /bin/sh"))
        assert "libnccl.so.2 => /usr/local/cuda/lib64/" in said and "not found" not in said


# Compose


def compose_services(*files, **env):
    """As docker-compose understands them."""
    path = f"{os.environ['PATH']}:{PROJECT}/build/deploy/compose/bin"
    words = ["docker-compose", *(f"--file={PROJECT}/deploy/{name}" for name in files)]
    env |= {"PATH": path, "HOME": "/home/user"}
    done = subprocess.run([*words, "config", "--format=json"], env=env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout.replace(b"$$", b"$"))["services"]


def test_the_compose_files_take_their_variables():
    version = run("baton", "--version").stdout.split()[1]
    plain = compose_services("compose.yaml")
    assert {service["image"] for service in plain.values()} == {f"baton:{version}"}
    assert plain["decode"]["volumes"][0]["source"] == "/home/user/.cache/huggingface"
    assert "cpus" not in plain["decode"] and "mem_limit" not in plain["decode"]

    settings = {
        "DECODE_CPUS": "1.5",
        "PREFILL_MEMORY": "2g",
        "PORT": "127.0.0.1:9",
        "DECODE_GPU": "3",
    }
    cuda = compose_services("compose.yaml", "compose.cuda.yaml", **settings)
    assert {service["image"] for service in cuda.values()} == {f"baton:{version}-cuda"}
    assert (cuda["decode"]["cpus"], int(cuda["prefill"]["mem_limit"])) == (1.5, 2 << 30)
    [port] = cuda["router"]["ports"]
    assert (port["host_ip"], port["published"], port["target"]) == ("127.0.0.1", "9", 8000)
    for pool, gpu in ("prefill", "1"), ("decode", "3"):
        [device] = cuda[pool]["deploy"]["resources"]["reservations"]["devices"]
        assert device["device_ids"] == [gpu]


def test_the_compose_files_commands_form_a_cluster(image, cache, tmp_path):
    services = compose_services("compose.yaml", MODEL=NAME, HF_HOME=str(cache), VLLM_API_KEY="K")
    (tmp_path / "key").mkdir()

    def words_of(name):
        service = services[name]
        mounts = [
            (tmp_path / each["source"], each["target"], "ro" if each.get("read_only") else "rw")
            for each in service["volumes"]
        ]
        env = {k: v for k, v in service.get("environment", {}).items() if v is not None}
        return image.run(*service["command"], env=env, mounts=mounts)

    def is_healthy(name):
        form, *test = services[name]["healthcheck"]["test"]
        assert form == "CMD" and up[name].alive, up[name].log
        with up[name].host:
            words = image.run(entrypoint=test)
            return subprocess.run(words, capture_output=True, timeout=DEADLINE_S).returncode == 0

    finish(words_of("key"))
    key = (key_file := tmp_path / "key/cluster.key").read_bytes()
    finish(words_of("key"))
    assert key_file.read_bytes() == key and key_file.stat().st_mode & 0o777 == 0o600

    with switched_hosts(3) as (outside, hosts), ExitStack() as stack:
        (image.root / "etc/hosts").write_text(
            f"{(image.root / 'etc/hosts').read_text()}\n{hosts[0].ip} router\n"
        )
        up = {"router": stack.enter_context(Container(words_of("router"), hosts[0]))}
        server = Remote(outside, up["router"], services["router"]["ports"][0]["target"])
        wait_for(lambda: server.status("/health") == 503, "the router to listen")
        assert not is_healthy("router")
        for name, host in ("prefill", hosts[1]), ("decode", hosts[2]):
            up[name] = stack.enter_context(Container(words_of(name), host))
        wait_for(lambda: all(map(is_healthy, up)), "every health check to pass")

        assert server.get("/cluster").status == 401
        server.headers["Authorization"] = "Bearer K"
        wait_for(lambda: [p["state"] for p in server.view()["pairs"]] == ["ready"], "the pair")
        assert server.answer(**PROMPT)["completion_tokens"] == 8

        # `down` stops the workers first, as they depend on the router.
        def stop(name):
            assert services[name]["stop_grace_period"] == "40s"
            up[name].terminate()
            assert up[name].wait() == 0

        stop("prefill")
        stream = server.stream(**PROMPT, max_tokens=LONG_REPLY)
        next(stream)
        stop("decode")
        assert list(stream)[-1]["choices"][0]["finish_reason"] == "length"
        stop("router")
