"""A real Ray cluster whose nodes are network namespaces with no route out.

with ray_lab() as lab:          # a head without CPUs, and two nodes of two
    with lab.head.host:         # this thread's sockets and new processes are now there
        subprocess.run([PYTHON, "driver.py"], env=os.environ | lab.env)
    lab.nodes[0].kill()
    lab.add_node()

Each node also has process ids of its own, so all that it ran dies with it, and with the test.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import BIN, PROJECT, wait_for
from hosts import Host, switched_hosts

PYTHON = sys.executable
RAY = Path(PYTHON).with_name("ray")
PACKAGE = PROJECT / "deploy/ray"
START_S = 300
# Ray's defaults take 15 s and more to give a node up.
HEALTH = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
HEALTH |= {"health_check_timeout_ms": 60_000}
# A raylet aborts if its agents take 15 s to choose ports of their own, as on a busy machine.
AGENT_PORTS = ["--dashboard-agent-grpc-port=6380", "--metrics-export-port=6381"]
AGENT_PORTS += ["--runtime-env-agent-port=6382", "--dashboard-agent-listen-port=6383"]


class Node:
    def __init__(self, lab, host, flags, env, prelude=""):
        self.host, self.ip = host, host.ip
        # Nodes that shared a folder would race for the names of their sockets.
        self.folder = lab.folder / ("ray" if host is lab.switch else str(host.number))
        self._lab, self._id = lab, secrets.token_hex(28)
        env = {"PYTHONUNBUFFERED": "1", "RAY_OVERRIDE_NODE_ID_FOR_TESTING": self._id} | env
        self._publish_agent_port()
        self._log = lab.folder / f"node-{host.number}.log"
        command = ["setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--kill-child"]
        command += ["--mount-proc", "sh", "-ec", f'{prelude}\n"$@"', "sh"]
        command += [
            RAY,
            "start",
            "--block",
            "--disable-usage-stats",
            f"--node-ip-address={self.ip}",
        ]
        command += ["--object-store-memory=80000000", f"--temp-dir={self.folder}", *AGENT_PORTS]
        command += map(str, flags)
        with host, self._log.open("w") as log:
            self._popen = subprocess.Popen(
                command,
                env=os.environ | lab.env | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _publish_agent_port(self):
        """The raylet waits for the agent to write this one even if it was given."""
        for session in self._lab.folder.glob("ray/session_2*"):
            path = self.folder / session.name / f"dashboard_agent_listen_port_{self._id}"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text("6383")

    def wait_started(self):
        def started():
            self._publish_agent_port()
            assert self._popen.poll() is None, self._log.read_text()
            return "Ray runtime started" in self._log.read_text()

        try:
            wait_for(started, f"Ray to start on {self.ip}", START_S)
        except AssertionError:
            for path in self.folder.glob("session_latest/logs/*.err"):
                print(path.name, path.read_text()[:500])
            print(self._log.read_text(), *self.processes().values(), sep="\n")
            raise

    def processes(self):
        """The arguments of everything that runs in its network namespace, by pid."""
        found, namespace = {}, os.fstat(self.host.namespace).st_ino
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                words = (folder / "cmdline").read_text(errors="replace").rstrip("\0").split("\0")
                if (folder / "ns/net").stat().st_ino == namespace and words[0]:
                    found[int(folder.name)] = words
        found.pop(os.getpid(), None)
        return found

    def running(self, program):
        return {pid: w for pid, w in self.processes().items() if Path(w[0]).name == program}

    @property
    def alive(self):
        return self._popen.poll() is None

    def kill(self):
        """SIGKILL for all that Ray ran there, at once."""
        self._popen.kill()
        self._popen.wait()


class Lab:
    def __init__(self, switch, folder):
        self.switch, self.folder = switch, folder
        self.nodes = []
        self.address = f"{switch.ip}:6379"
        launcher = folder / "bin/baton-ray"
        launcher.parent.mkdir()
        launcher.write_text(
            f'#!/bin/sh\nPYTHONPATH="{PACKAGE}" exec "{PYTHON}" -m baton_ray "$@"\n'
        )
        launcher.chmod(0o755)
        self.env = {
            "RAY_ADDRESS": self.address,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": str(folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_raylet_start_wait_time_s": str(START_S),
            "RAY_agent_register_timeout_ms": str(START_S * 1000),
            "RAY_worker_register_timeout_seconds": str(START_S),
            "PYTHONPATH": str(PACKAGE),
            "PATH": f"{launcher.parent}:{BIN}:{os.environ['PATH']}",
        }

    def start_head(self, flags, env):
        own = ["--head", "--include-dashboard=false", f"--system-config={json.dumps(HEALTH)}"]
        self.head = Node(self, self.switch, [*own, *flags], env)

    def add_node(self, *flags, env=None, prelude="", wait=True):
        """`prelude` is shell that runs first, in a mount namespace of the node's own."""
        host = Host(2 + len(self.nodes))
        self.switch.wire(host)
        flags = [f"--address={self.address}", "--num-cpus=2", "--num-gpus=0", *flags]
        self.nodes.append(Node(self, host, flags, env or {}, prelude))
        if wait:
            self.nodes[-1].wait_started()
        return self.nodes[-1]

    def run(self, *command):
        """The output of a command on the head."""
        with self.switch:
            done = subprocess.run(
                command, env=os.environ | self.env, capture_output=True, text=True, timeout=START_S
            )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def status(self):
        return self.run(RAY, "status")


@contextmanager
def ray_lab(nodes=((), ()), head=("--num-cpus=0",), env=None):
    """`head` and each of `nodes` are flags of `ray start`, and `env` is for them all."""
    # Not pytest's folder, as the path of Ray's sockets would be too long.
    folder = Path(tempfile.mkdtemp(prefix="ray"))
    with switched_hosts(0) as (switch, _):
        lab = Lab(switch, folder)
        lab.start_head(["--num-gpus=0", *head], env or {})
        try:
            lab.head.wait_started()
            for node in [lab.add_node(*flags, env=env, wait=False) for flags in nodes]:
                node.wait_started()
            yield lab
        finally:
            for node in *lab.nodes, lab.head:
                node.kill()
            for node in lab.nodes:
                os.close(node.host.namespace)
            shutil.rmtree(folder, ignore_errors=True)
