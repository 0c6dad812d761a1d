"""The .deb and `make install`, each in a fresh Debian root."""

import re
import shlex
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from booted import booted
from harness import PROJECT, Client, Cluster, free_port, serve, wait_for
from hub_cache import read_files
from mock_hub import NAME, MockHub
from root import fresh_root

CHAT = {"messages": [{"role": "user", "content": "Hello"}], "temperature": 0, "max_tokens": 8}
UNITS = ["baton-serve", "baton-router", "baton-prefilld@0", "baton-decoded@1"]
INSTALL = "apt-get update; apt-get install -y --no-install-recommends"
LEFTOVERS = "find / -xdev -iname '*baton*' -o -name 'prefilld*' -o -name 'decoded.*'"


def reply_of(client):
    return client.chat(**CHAT)["choices"][0]["message"]["content"]


@pytest.fixture(scope="module")
def expected(tiny_model):
    """The reply of the programs in the checkout."""
    with serve(tiny_model) as server:
        assert (reply := reply_of(server))
        return reply


@pytest.fixture(scope="module")
def deb():
    built = subprocess.check_output(["make", "deb"], cwd=PROJECT, text=True, timeout=3600)
    return Path(re.search(r"'(.*/build/baton_[\d.]+_amd64\.deb)'", built.split(" in ")[-1])[1])


@pytest.fixture
def root(tmp_path, tiny_model):
    with fresh_root(tmp_path) as root:
        root.put(tiny_model, "/srv/model")
        yield root


def test_lintian_finds_no_fault(deb):
    subprocess.run([PROJECT / ".ci/packages", "lintian"], check=True, timeout=900)
    # These judge the name and the host of whoever ran make.
    builder = "bogus-mail-host,bogus-mail-host-in-debian-changelog,root-in-contact"
    judged = subprocess.run(
        ["lintian", "--allow-root", "--fail-on=error,warning", f"--suppress-tags={builder}", deb],
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert judged.returncode == 0, judged.stdout + judged.stderr


def test_the_deb_serves_with_only_what_it_depends_on(root, deb, expected):
    root.put(deb, "/tmp/new.deb")
    root.run(f"{INSTALL} /tmp/new.deb")

    unit = (root / "/lib/systemd/system/baton-serve.service").read_text()
    program, *words = shlex.split(re.search(r"^ExecStart=(.*)", unit, re.MULTILINE)[1])
    launcher = root.command(user="nobody", cwd="/srv")
    with Cluster(None, Path("/usr/bin"), launcher) as server:
        config = f"model: /srv/model\nport: {server.port}\nsplit: always\n"
        (root / "/srv/serve.yaml").write_text(config)
        (root / "/srv/serve.yaml").chmod(0o644)
        process = server.start(program, *words)
        server.wait_ready(pairs=1)
        assert reply_of(server) == expected
        assert server.metric("baton_requests_placed_total", placement="split") == 1
        assert Path(f"/proc/{process.pid}").stat().st_uid != 0

    assert re.search(r"ucx: absent.*install UCX \(libucx0\)", root.run("baton doctor").stdout)
    recommended = root.run("dpkg-query -W -f '${Recommends}' baton").stdout
    root.run(f"apt-get satisfy -y --no-install-recommends '{recommended}'")
    assert not re.search("(ucx|fabric): absent", root.run("baton doctor").stdout)

    assert "/usr/bin/baton\n" in root.run(LEFTOVERS).stdout
    root.run("apt-get purge -y baton")
    assert root.run(LEFTOVERS).stdout == ""


def wait_healthy(system, client, units):
    def healthy():
        assert all(system.show(unit, "ActiveState") != "failed" for unit in units)
        return client.status("/health") == 200

    wait_for(healthy, "the units to serve")


def check_serve_unit(system, root, expected):
    """It downloads with a token that only root can read, and an upgrade restarts it."""
    client = Client(free_port())
    (root / "/etc/baton/serve.yaml").write_text(f"model: {NAME}\nport: {client.port}\n")
    with closing(MockHub()) as hub:
        hub.token = "secret"
        hub.publish(read_files(root / "/srv/model"))
        (root / "/etc/baton/environment").write_text(f"HF_ENDPOINT={hub.url}\nHF_TOKEN=secret\n")
        system.run("systemctl enable --now baton-serve")
        wait_healthy(system, client, ["baton-serve"])
        assert reply_of(client) == expected
        assert "org--model" in system.run("ls /var/cache/baton/huggingface/hub")
        assert system.run("stat -c '%U %a' /etc/baton/environment") == "root 600\n"

        pid = system.show("baton-serve", "MainPID")
        assert re.search(
            r"^Uid:(\s[1-9]\d*){4}$", system.run(f"cat /proc/{pid}/status"), re.MULTILINE
        )
        assert system.show("baton-serve", "LimitMEMLOCK") == "infinity"

        system.run("dpkg --install /srv/new.deb")
        assert system.show("baton-serve", "MainPID") not in (pid, "0")
        wait_healthy(system, client, ["baton-serve"])

    assert system.show("baton-serve", "KillMode") == "mixed"
    system.run("systemctl stop baton-serve")
    assert system.show("baton-serve", "Result") == "success"


def check_wrong_flag(system, root):
    (root / "/etc/baton/serve.yaml").write_text("model: /srv/model\nprot: 1\n")
    system.run("systemctl start baton-serve", check=False)
    wait_for(lambda: system.show("baton-serve", "ActiveState") == "failed", "the unit to fail")
    assert system.show("baton-serve", "NRestarts") == "0"
    wait_for(lambda: "did you mean --port?" in system.run("journalctl -u baton-serve"), "its log")


def check_cluster_units(system, root, expected):
    """The files as they are shipped, with the key switched on and this test's model and ports."""
    client, units = Client(free_port()), UNITS[1:]
    edits = [
        "s|^model: .*|model: /srv/model|",
        f"s|8000|{client.port}|; s|7000|{free_port()}|",
        "s|^# cluster-key-file|cluster-key-file|",
    ]
    system.run(f"cd /etc/baton; sed -i '{'; '.join(edits)}' router.yaml prefilld.yaml decoded.yaml")
    system.run("umask 077; head -c 32 /dev/urandom >/etc/baton/cluster.key")
    system.run("systemctl enable --now " + " ".join(units))
    wait_healthy(system, client, units)
    ready = [("ready", "shm")]
    wait_for(lambda: [(p["state"], p["transport"]) for p in client.view()["pairs"]] == ready, "shm")
    assert reply_of(client) == expected

    [first] = client.workers("decode")
    system.run("systemctl kill --signal=KILL baton-decoded@1")
    wait_for(lambda: {w["id"] for w in client.workers("decode")} - {first["id"]}, "a new worker")
    wait_healthy(system, client, units)
    assert reply_of(client) == expected
    system.run("rm /etc/baton/cluster.key")


def test_the_units_under_systemd(root, deb, expected):
    root.put(deb, "/srv/new.deb")
    root.run(f"{INSTALL} systemd dbus /srv/new.deb")
    with booted(root) as system:
        for unit in UNITS:
            assert system.run(f"systemd-analyze verify --man=no {unit}.service") == ""
            assert system.show(unit, "UnitFileState") == "disabled"
            assert system.show(unit, "ActiveState") == "inactive"
        check_serve_unit(system, root, expected)
        check_wrong_flag(system, root)
        check_cluster_units(system, root, expected)

        system.run("dpkg --purge baton")
        assert "baton" not in system.run("systemctl list-units --state=running")
        assert system.run(LEFTOVERS) == ""
        assert system.run("getent passwd baton", check=False) == ""


@pytest.fixture
def clone(root):
    """A root with git and make, and a clone in /work of the checkout as it is now."""
    listing = "git ls-files -z --cached --others --exclude-standard"
    pack = f'{listing} | tar -c --null --ignore-failed-read -T - | tar -x --no-same-owner -C "$0"'
    (root / "/srv/source").mkdir()
    subprocess.run(["sh", "-c", pack, root / "/srv/source"], cwd=PROJECT, check=True, timeout=300)
    root.run(f"{INSTALL} git make")
    commit = "git init; git add .; git -c user.name=test -c user.email=test commit -m Test"
    root.run(commit, cwd="/srv/source")
    root.run("git clone file:///srv/source /work")
    return root


def test_a_clone_installs_and_serves(clone, expected):
    clone.run("make install", cwd="/work", deadline_s=3600)
    clone.run("mv /work /gone")
    assert clone.run("baton --version").stdout.endswith("\nplug-ins: fabric ucx\n")
    launcher = clone.command(user="nobody")
    with serve("/srv/model", programs=Path("/usr/local/bin"), launcher=launcher) as server:
        assert reply_of(server) == expected
    clone.run("make uninstall", cwd="/gone")
    assert clone.run("find /usr/local -type f ! -name '*.crt'").stdout == ""


@pytest.mark.long
def test_make_run_works_from_nothing(clone):
    server = Cluster(None, Path("/usr/bin"), clone.command(cwd="/work"))
    process = server.start("make", "run", f"ARGS=--port {server.port}")

    def healthy():
        assert process.alive, process.log[-4000:]
        return server.status("/health") == 200

    try:
        wait_for(healthy, "the build and the download", 3600)
        question = [{"role": "user", "content": "What is the capital of France?"}]
        reply = server.chat(messages=question, temperature=0, max_tokens=20)
        assert "Paris" in reply["choices"][0]["message"]["content"]
    finally:
        process.stop()
    assert server.status("/live") is None


@pytest.mark.long
def test_make_test_works_from_nothing(clone):
    done = clone.run("make test", cwd="/work", deadline_s=4 * 3600)
    assert re.search(r"^=+ \d+ passed", done.stdout, re.MULTILINE)
