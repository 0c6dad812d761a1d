import resource
import subprocess

import pytest

pytest.register_assert_rewrite("dry_runs", "emulated", "harness", "mortals", "workloads")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A random Llama checkpoint. Do not change its files."""
    from checkpoints import write_checkpoint

    folder = tmp_path_factory.mktemp("tiny")
    write_checkpoint(folder)
    return folder


@pytest.fixture(scope="session")
def long_model(tmp_path_factory):
    """One with room for a stream that outlasts a test. Do not change its files."""
    from checkpoints import write_checkpoint

    folder = tmp_path_factory.mktemp("long")
    return write_checkpoint(folder, max_position_embeddings=1 << 17, num_hidden_layers=1)


@pytest.fixture(scope="session")
def talker(tmp_path_factory):
    """One whose tokenizer has the marks of reasoning and tool calls. Do not change its files."""
    from scripted import write_talker

    return write_talker(tmp_path_factory.mktemp("talker"))


@pytest.fixture(scope="module")
def model(tiny_model):
    """A module that needs another has a fixture of this name."""
    return tiny_model


@pytest.fixture(scope="module")
def plain(model):
    """A server of the module's model that neither splits nor caches, to compare answers with."""
    from workloads import plain_server

    with plain_server(model) as server:
        yield server


@pytest.fixture
def many_files():
    """Lets the test open as many as the hard limit allows."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.fixture(scope="session")
def namespaces():
    """Skips unless baton-bench can make and shape links of its own."""
    from hosts import OWN_NAMESPACES

    trial = "mount -t sysfs sysfs /sys && ip link add lab0 type veth peer name lab1"
    trial += " && PATH=$PATH:/usr/sbin tc qdisc add dev lab0 root tbf rate 1gbit burst 64k limit 1m"
    tried = subprocess.run([*OWN_NAMESPACES, "sh", "-c", trial], capture_output=True, text=True)
    if tried.returncode:
        pytest.skip(f"needs user and network namespaces, and iproute2: {tried.stderr.strip()}")


@pytest.fixture
def key(tmp_path):
    """The flag that gives a program the cluster key SECRET."""
    from harness import SECRET

    (tmp_path / "key").write_text(SECRET + "\n")
    return ["--cluster-key-file", tmp_path / "key"]
