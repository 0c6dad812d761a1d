"""Starts the real programs on loopback, and talks to them.

with serve(model, "--split", "always") as server:       # `baton serve`, once it is healthy
    reply = server.complete(prompt=[1, 2, 3], max_tokens=4)

with Cluster(model) as cluster:                         # the three programs, by hand
    cluster.start_router(); cluster.start_decoded(); cluster.start_prefilld()
    cluster.wait_ready(pairs=1)
"""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from signal import SIGCONT, SIGINT, SIGTERM

from procfs import child_pids

PROJECT = Path(__file__).resolve().parents[1]
BIN = Path(os.environ.get("BATON_BIN", PROJECT / "build/bin"))
SMOLLM2_135M = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEADLINE_S = 120
SECRET = "correct-horse-battery-staple"
TRANSPORTS = ["tcp", "shm", "ucx", "fabric"]
ANSWER = {"temperature": 0, "max_tokens": 8, "logprobs": 2, "return_token_ids": True}

# Only the CPU gives the same bits everywhere, so a test sees no GPU unless it asks for one.
os.environ["CUDA_VISIBLE_DEVICES"] = ""


def wait_for(condition, what, deadline_s=DEADLINE_S):
    """Returns the first true value of condition()."""
    end = time.monotonic() + deadline_s
    while time.monotonic() < end:
        if value := condition():
            return value
        time.sleep(0.02)
    raise AssertionError(f"gave up waiting for {what}")


_ports_given = set()


def free_port():
    """A port below the kernel's ephemeral range, so that no outgoing connection takes it."""
    for offset in range(10_000):
        port = 20_000 + (os.getpid() * 97 + offset) % 10_000
        if port not in _ports_given:
            _ports_given.add(port)
            with socket.socket() as probe:
                try:
                    probe.bind(("127.0.0.1", port))
                except OSError:
                    continue
            return port
    raise AssertionError("no free port")


def publishers_files(*parts):
    """A path under $BATON_TEST_DATA. Skips the test without it."""
    import pytest  # Here, so that tests/rdma needs only the standard library.

    if not os.environ.get("BATON_TEST_DATA"):
        pytest.skip("needs publishers' files: set BATON_TEST_DATA")
    return Path(os.environ["BATON_TEST_DATA"], *parts)


def run(program, *args, env=None, deadline_s=DEADLINE_S):
    """Runs one of the programs to its end."""
    return subprocess.run(
        [BIN / program, *map(str, args)],
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=deadline_s,
    )


def pull(name):
    """The folder of a model from the hub, downloaded if need be."""
    pulled = run("baton", "pull", name, deadline_s=900)
    assert pulled.returncode == 0, pulled.stderr
    return Path(pulled.stdout.strip())


class Process:
    """One of the programs, running, with both its outputs in `log`. A launcher is a command that
    changes the program's circumstances and then becomes it, as prlimit does."""

    def __init__(self, program, *args, env=None, launcher=()):
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - lives as long as the object
        self.popen = subprocess.Popen(
            [*launcher, BIN / program, *map(str, args)],
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )
        self.pid = self.popen.pid

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    @property
    def alive(self):
        return self.popen.poll() is None

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self):
        return self.popen.wait(DEADLINE_S)

    def kill(self):
        self.popen.kill()
        self.wait()

    def stop(self, number=SIGTERM):
        """Ends it politely, shows its log to pytest, and returns its exit status."""
        self.signal(SIGCONT)
        self.signal(number)
        try:
            return self.wait()
        except subprocess.TimeoutExpired:
            self.kill()
            return self.popen.returncode
        finally:
            print(self.log[-6000:], end="")


@contextmanager
def piped(program, *args, **options):
    """A Popen whose output is read as it comes. It is killed at the deadline, which ends a read."""
    words = [BIN / program, *map(str, args)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, **options) as process:
        killer = threading.Timer(DEADLINE_S, process.kill)
        killer.start()
        try:
            yield process
        finally:
            killer.cancel()
            process.kill()


def wait_log(process, text):
    """Fails as soon as the process has ended without saying it."""
    wait_for(lambda: text in process.log or not process.alive, repr(text))
    assert text in process.log, process.log


def core_of(cpu):
    return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()


def children(process):
    """The arguments of each worker, by its pid."""
    pids = child_pids(process.pid)
    return {pid: Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1] for pid in pids}


def arguments_of(process, program):
    return [words for words in children(process).values() if Path(words[0]).name == program]


def flag_value(words, flag):
    """The last one, which is the one that counts."""
    values = [word.split("=", 1)[1] for word in words if word.startswith(flag + "=")]
    return values[-1] if values else None


def answer_in(reply):
    counts = {name: reply["usage"][name] for name in ("prompt_tokens", "completion_tokens")}
    return reply["choices"][0] | counts


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Stream:
    """A streamed reply. Iterating yields each event's JSON; `done` says that [DONE] came."""

    def __init__(self, link):
        self._link = link
        self.response = link.getresponse()
        assert self.response.status == 200, self.response.read()
        self.done = False

    def __iter__(self):
        return self

    def __next__(self):
        for line in self.response:
            if line == b"data: [DONE]\n":
                self.done = True
            elif line.startswith(b"data: "):
                return json.loads(line[6:].decode())
        self.close()
        raise StopIteration

    def close(self):
        self.response.close()
        self._link.close()


class Client:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.headers = {"Content-Type": "application/json"}

    def send(self, method, path, body=None, headers=None):
        """Sends a request and returns its connection; closing that is a client leaving."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        link = http.client.HTTPConnection("127.0.0.1", self.port, timeout=5 * DEADLINE_S)
        link.request(method, path, body, self.headers | (headers or {}))
        return link

    def request(self, method, path, body=None, headers=None):
        link = self.send(method, path, body, headers)
        try:
            response = link.getresponse()
            return Response(response.status, response.headers, response.read())
        finally:
            link.close()

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def post(self, path, body, headers=None):
        return self.request("POST", path, body, headers)

    def call(self, path, **fields):
        """The JSON of a POST that must succeed."""
        response = self.post(path, fields)
        assert response.status == 200, response.body
        return response.json

    def complete(self, **fields):
        return self.call("/v1/completions", **fields)

    def chat(self, **fields):
        return self.call("/v1/chat/completions", **fields)

    def stream(self, path="/v1/completions", **fields):
        return Stream(self.send("POST", path, fields | {"stream": True}))

    def answer(self, **fields):
        """All that must be the same wherever a completion ran. Greedy unless told otherwise."""
        return answer_in(self.complete(**ANSWER | fields))

    def status(self, path):
        """The status of a GET, or None if nothing answers."""
        try:
            return self.get(path).status
        except ConnectionError:
            return None

    def scrape(self):
        return self.get("/metrics").body.decode()

    def metric(self, name, scrape=None, **labels):
        """The sum of the samples that have these labels. There must be one."""
        text = scrape or self.scrape()
        samples = [
            float(value)
            for found, value in re.findall(rf"^{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
            if all(f'{key}="{wanted}"' in found for key, wanted in labels.items())
        ]
        assert samples, f"no sample of {name} {labels}"
        return sum(samples)

    def view(self):
        return self.get("/cluster").json

    def workers(self, role):
        return [worker for worker in self.view()["workers"] if worker["role"] == role]

    def worker(self, process):
        """What the router knows of that worker, or None."""
        return next((w for w in self.view()["workers"] if w["pid"] == process.pid), None)

    def wait_members(self, *processes):
        """Waits until the router knows just these workers, all ready and paired."""

        def whole():
            for process in processes:
                assert process.alive, process.log
            if self.status("/live") != 200:
                return False
            view = self.view()
            known = sorted((worker["pid"], worker["state"]) for worker in view["workers"])
            roles = [worker["role"] for worker in view["workers"]]
            pairs = ["ready"] * roles.count("prefill") * roles.count("decode")
            return known == sorted((process.pid, "ready") for process in processes) and (
                [pair["state"] for pair in view["pairs"]] == pairs
            )

        wait_for(whole, "the workers to join and pair")

    def wait_clean(self):
        """Waits until no worker holds a request or a page."""

        def clean():
            return all(w["running"] == w["pages"]["held"] == 0 for w in self.view()["workers"])

        wait_for(clean, "every page to be released")


class Cluster(Client):
    """Programs started by hand. Each start returns its Process at once; leaving stops them all."""

    def __init__(self, model, programs=BIN, launcher=()):
        super().__init__(free_port())
        self.launcher = launcher
        self.programs = programs
        self.model = model
        self.join_address = f"127.0.0.1:{free_port()}"
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        running = [process for process in self.processes if process.alive]
        # SIGINT, so that none of them drains.
        statuses = {each.pid: each.stop(SIGINT) for each in reversed(self.processes)}
        assert error or all(statuses[process.pid] == 0 for process in running), statuses

    def start(self, program, *args, env=None):
        self.processes.append(
            Process(self.programs / program, *args, env=env, launcher=self.launcher)
        )
        return self.processes[-1]

    def start_router(self, *flags, env=None):
        where = ["--port", self.port, "--cluster-listen", self.join_address]
        return self.start("baton", "router", self.model, *where, *flags, env=env)

    def _start_worker(self, program, flags, model, env):
        common = ["--router", self.join_address, "--threads", 1]
        return self.start(program, model or self.model, *common, *flags, env=env)

    def start_prefilld(self, *flags, model=None, env=None):
        return self._start_worker("prefilld", flags, model, env)

    def start_decoded(self, *flags, model=None, env=None):
        return self._start_worker("decoded", flags, model, env)

    def process_of(self, pid):
        return next(each for each in reversed(self.processes) if each.pid == pid)

    def wait_live(self):
        self.wait_status("/live", self.processes[-1])

    def wait_status(self, path, process):
        def answered():
            assert process.alive, process.log
            return self.status(path) == 200

        wait_for(answered, f"{path} to be 200", 5 * DEADLINE_S)

    def wait_ready(self, pairs=0):
        """Waits until requests can be served, and at least so many pairs are ready."""
        self.wait_status("/health", self.processes[-1])
        wait_for(
            lambda: sum(pair["state"] == "ready" for pair in self.view()["pairs"]) >= pairs,
            f"{pairs} ready pairs",
        )


@contextmanager
def serve(model, *flags, env=None, programs=BIN, launcher=()):
    """`baton serve`, healthy. Its Process is `.process`."""
    with Cluster(model, programs, launcher) as cluster:
        cluster.process = cluster.start(
            "baton", "serve", model, "--port", cluster.port, *flags, env=env
        )
        cluster.wait_ready()
        yield cluster


@contextmanager
def router(model, *flags, env=None):
    """`baton router` with no worker, which is enough to tokenize."""
    with Cluster(model) as cluster:
        cluster.process = cluster.start_router(*flags, env=env)
        cluster.wait_live()
        yield cluster
