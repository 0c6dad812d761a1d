import resource

import pytest

pytest.register_assert_rewrite("emulated", "harness", "workloads")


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
    from api import write_long_checkpoint

    return write_long_checkpoint(tmp_path_factory.mktemp("long"))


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
