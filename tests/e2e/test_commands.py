"""The command lines of the programs, and how `baton serve` looks after its workers."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from harness import (
    BIN,
    DEADLINE_S,
    PROJECT,
    Client,
    Cluster,
    arguments_of,
    children,
    core_of,
    flag_value,
    piped,
    run,
    serve,
    wait_for,
)
from procfs import has_ended

COMMANDS = [
    "baton",
    "baton serve",
    "baton router",
    "baton doctor",
    "baton plan",
    "baton pull",
    "prefilld",
    "decoded",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_version(command):
    shown = run(*command.split(), "--help")
    assert (shown.returncode, shown.stderr) == (0, "")
    assert re.match(rf"Usage: {command}\s", shown.stdout)
    assert max(map(len, shown.stdout.splitlines())) <= 100
    version = run(*command.split(), "--version")
    plugins = "plug-ins: .+\n" if command == "baton" else ""
    assert re.fullmatch(rf"{command.split()[0]} \d+\.\d+\.\d+\n{plugins}", version.stdout)


@pytest.mark.parametrize("program", ["baton", "baton-bench"])
def test_the_help_and_the_manual_list_each_command(program):
    lines = run(program, "--help").stdout.split("Commands:\n")[1].split("\n\n")[0].splitlines()
    names = [re.match(r"  ([a-z]+)  +(?=[A-Z])", line) for line in lines]
    assert all(names), lines
    assert len({name.end() for name in names}) == 1
    page = (PROJECT / "docs/commands.md").read_text()
    assert [name[1] for name in names if f"`{program} {name[1]}" not in page] == []


def test_serve_takes_the_flags_of_all_three():
    def flags(*command):
        return set(re.findall(r"^  (--\S+)", run(*command, "--help").stdout, re.MULTILINE))

    others = flags("baton", "router") | flags("prefilld") | flags("decoded")
    assert others - flags("baton", "serve") == {"--router", "--probe-listen"}
    assert re.search(r"--port N .*\[default: 8000\]", run("baton", "serve", "--help").stdout)


def test_bench_runs_baton_bench():
    shown = run("baton", "bench", "--help")
    assert shown.returncode == 0
    assert "baton-bench" in shown.stdout
    assert shown.stdout == run("baton-bench", "--help").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("baton", "Usage: baton COMMAND"),
        ("baton sevre m", "did you mean serve?"),
        ("baton --port 1 serve m", "the command comes first"),
        ("baton pull", "MODEL is missing"),
        ("baton serve --api-key k m", "put it before --api-key"),
        ("baton serve m --prot 1", "did you mean --port?"),
        ("baton serve m --port 65536", "--port 65536: give a whole number from 0 to 65535"),
        ("baton serve m --decode 0", "--decode 0"),
        ("baton serve m --max-model-len -2", "from 2 to 16777216, or auto"),
        ("baton serve m --split sometimes", "auto|always|never"),
        ("baton serve m --prefill-block-size 20", "--prefill-block-size 20: give one of 16|"),
        ("baton serve m --prefill-kv-listen 127.0.0.1:1", "unknown flag --prefill-kv-listen"),
        ("baton serve m --decode 2 --kv-listen 127.0.0.1:7000", "cannot share one --kv-listen"),
        ("baton serve m -tp 3 --nnodes 2", "3 ranks cannot be spread evenly"),
        ("baton serve m -tp 16 --prefill-pp 8", "prefill workers: --tensor-parallel-size 16 times"),
        ("baton serve m -tp 2 --nnodes 2 --node-rank 2", "not below --nnodes 2"),
        ("baton serve m -tp 2 --nnodes 2 --headless", "needs a --node-rank above 0"),
        ("baton serve m -tp 2 --decode-nnodes 2", "--nnodes holds for both pools"),
        ("baton serve m -tp 2 --nnodes 2 --master-port 1", "give 2 to 65535"),
        ("baton serve m -tp 2 --nnodes 2 --master-addr 192.0.2.1", "--cluster-key-file"),
        ("baton router m -tp 2", "prefilld and decoded"),
        ("baton-bench steps m -tp 2", "unknown flag -tp"),
        ("baton router m", "--cluster-listen is missing"),
        ("baton router m --cluster-listen 7000", "--cluster-listen: '7000' is not HOST:PORT"),
        ("baton router m --cluster-listen 127.0.0.1:0 --threads 2", "unknown flag --threads"),
        ("prefilld m", "--router is missing"),
        ("prefilld m --router 127.0.0.1:0", "--router: 127.0.0.1:0 cannot be dialled"),
        (
            "baton serve m --prefill-kv-transport shm --kv-transport tcp",
            "shm and decode workers tcp",
        ),
        ("decoded m --router 127.0.0.1:1 --kv-listen here", "--kv-listen"),
    ],
)
def test_a_wrong_command_line_is_status_2(line, message):
    refused = run(*line.split(), env={"HF_HUB_OFFLINE": "1"})
    assert (refused.returncode, refused.stdout) == (2, "")
    assert message in refused.stderr


def test_pull_prints_the_folder(tiny_model):
    pulled = run("baton", "pull", tiny_model)
    assert pulled.returncode == 0
    assert Path(pulled.stdout.removesuffix("\n")).samefile(tiny_model)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--kv-listen", "here"], 2, "--kv-listen"),
        (["--prefill-kv-device", "absent0"], 1, "this host has no 'absent0'"),
        (["--chat-template", "absent.jinja"], 1, "absent.jinja"),
    ],
)
def test_serve_ends_when_a_part_cannot_start(tiny_model, flags, status, message):
    # The pipes close, and so `run` returns, only when the workers have ended too.
    failed = run("baton", "serve", tiny_model, "--port", 0, *flags)
    assert (failed.returncode, failed.stdout) == (status, "")
    assert message in failed.stderr


@pytest.mark.parametrize("program", ["baton serve --port 0", "prefilld --router 127.0.0.1:1"])
def test_a_demand_that_cannot_work_stops_the_start_before_the_weights(tiny_model, program):
    failed = run(*program.split(), tiny_model, "--kv-transport", "ucx", env={"UCX_TLS": "rc"})
    assert failed.returncode == 1
    assert "error: --kv-transport ucx" in failed.stderr and "info: loaded" not in failed.stderr


def test_a_port_in_use_is_named(tiny_model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        failed = run("baton", "serve", tiny_model, "--port", port)
    assert failed.returncode == 1
    assert re.search(rf"error: .*{port}.*--port", failed.stderr)


def test_a_missing_worker_program_is_named(tiny_model, tmp_path):
    failed = run(shutil.copy(BIN / "baton", tmp_path), "serve", tiny_model, "--port", 0)
    assert failed.returncode == 1
    assert f"{tmp_path}/prefilld" in failed.stderr


def test_the_curl_line_works_and_no_key_is_shown(tiny_model):
    name = 'it\'s "$(false)" \\'
    with Cluster(tiny_model) as cluster:
        flags = ["--port=0", "--served_model_name", name, "--api-key", "s3cret", "--threads=1"]
        process = cluster.start("baton", "serve", "--model", tiny_model, *flags)
        wait_for(lambda: "Application startup complete.\n" in process.log, "the welcome")
        port = int(re.search(r"listening on http://127.0.0.1:(\d+)", process.log)[1])
        assert re.search(r"workers join at 127.0.0.1:[1-9]", process.log)
        assert "s3cret" not in process.log + str(children(process))

        # The shell splits the line, and the request is made from the words that curl would get.
        line = re.search(r"^curl (.*)", process.log, re.MULTILINE)[1]
        script = f"VLLM_API_KEY=s3cret; printf '%s\\n' {line}"
        url, *words = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
        assert words[::2] == ["-H", "-H", "-d"]
        client = Client(port)
        path, body = url.removeprefix(client.url), json.loads(words[5])
        headers = dict(header.split(": ") for header in (words[1], words[3]))
        assert client.post(path, body).status == 401
        assert client.post(path, body, headers).json["model"] == name


def test_the_key_may_come_from_the_environment(tiny_model):
    with Cluster(tiny_model) as cluster:
        cluster.start_router(env={"VLLM_API_KEY": "s3cret"})
        cluster.wait_live()
        assert cluster.get("/v1/models").status == 401
        assert cluster.get("/v1/models", {"Authorization": "Bearer s3cret"}).status == 200


def test_flags_reach_their_pools(tiny_model):
    flags = "--decode 2 --block_size=16 --prefill-num-gpu-blocks-override 30 --threads 1"
    with serve(tiny_model, *flags.split(), "--num-gpu-blocks-override", 20) as server:
        pools = [(w["role"], w["pages"]["total"], w["state"]) for w in server.view()["workers"]]
        assert sorted(pools) == [("decode", 20, "ready")] * 2 + [("prefill", 30, "ready")]
        assert [pair["state"] for pair in server.view()["pairs"]] == ["ready"] * 2
        assert {w["pid"] for w in server.view()["workers"]} == set(children(server.process))
        assert "--no-share-weights" not in str(children(server.process))


@pytest.fixture(scope="module")
def allowed():
    """The CPUs that workers are pinned to."""
    cpus, doctor = os.sched_getaffinity(0), run("baton", "doctor")
    if len(set(map(core_of, cpus))) < 2 or "CPU limit: none" not in doctor.stdout:
        pytest.skip("needs two cores, and no CPU quota")
    return cpus


def test_workers_get_cores_of_their_own(tiny_model, allowed):
    with serve(tiny_model) as server:
        lists = [flag_value(words, "--cpus") for words in children(server.process).values()]
    first, second = ({int(cpu) for cpu in cpus.split(",")} for cpus in lists)
    assert first | second == allowed
    assert not set(map(core_of, first)) & set(map(core_of, second))


def test_a_worker_gets_the_cores_of_all_its_ranks(tiny_model, allowed):
    with serve(tiny_model, "--prefill", 0, "-pp", 2) as server:
        [words] = children(server.process).values()
    assert set(map(int, flag_value(words, "--cpus").split(","))) == allowed


def test_workers_are_not_pinned_against_the_flags(tiny_model):
    cpu, core_count = min(os.sched_getaffinity(0)), len(set(map(core_of, os.sched_getaffinity(0))))
    for flags, decode_cpus in [
        (["--prefill-threads", core_count], None),
        (["--decode-cpus", cpu], str(cpu)),
    ]:
        with serve(tiny_model, *flags) as server:
            [prefill] = arguments_of(server.process, "prefilld")
            [decode] = arguments_of(server.process, "decoded")
        assert (flag_value(prefill, "--cpus"), flag_value(decode, "--cpus")) == (None, decode_cpus)


def test_workers_get_the_routers_shutdown_timeout_or_their_own(tiny_model):
    with serve(tiny_model, "--shutdown-timeout", 300, "--decode-shutdown-timeout", 5) as server:
        workers = [arguments_of(server.process, name)[0] for name in ("prefilld", "decoded")]
    assert [float(flag_value(words, "--shutdown-timeout")) for words in workers] == [300, 5]


def test_workers_that_outnumber_the_cores_get_a_thread_each(tiny_model):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        with serve(tiny_model) as server:
            workers = children(server.process).values()
    finally:
        os.sched_setaffinity(0, allowed)
    assert [(flag_value(w, "--cpus"), flag_value(w, "--threads")) for w in workers] == [
        (None, "1")
    ] * 2


def test_a_lone_worker_keeps_its_weights_to_itself(tiny_model):
    with serve(tiny_model, "--prefill", 0) as server:
        [words] = children(server.process).values()
        assert Path(words[0]).name == "decoded"
        assert "--no-share-weights" in words


def test_a_worker_that_dies_is_started_again(tiny_model):
    with serve(tiny_model, "--split", "always") as server:
        expected = server.answer(prompt="one two three")
        for role in "decode", "prefill":
            [victim] = server.workers(role)
            os.kill(victim["pid"], signal.SIGKILL)
            wait_for(
                lambda: [w for w in server.workers(role) if w["id"] != victim["id"]],  # noqa: B023
                "its successor",
            )
            server.wait_ready(pairs=1)
            assert server.answer(prompt="one two three") == expected
        assert len(children(server.process)) == 2
        assert server.process.log.count("Application startup complete.") == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_serve(tiny_model, number):
    with serve(tiny_model) as server:
        pids = list(children(server.process))
        os.kill(pids[0], signal.SIGSTOP)
        server.process.signal(number)
        assert server.process.wait() == (-number if number == signal.SIGKILL else 0)
        wait_for(lambda: all(map(has_ended, pids)), "the workers to end")


@pytest.mark.parametrize("moment", ["listening on", "workers join at", "startup complete"])
def test_ctrl_c_is_a_clean_exit(tiny_model, moment):
    """A terminal signals the whole process group."""
    how = {"stderr": subprocess.STDOUT, "start_new_session": True}
    with piped("baton", "serve", tiny_model, "--port", 0, **how) as process:
        assert any(moment in line for line in process.stdout)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 0
        assert not re.search("error:|again", process.stdout.read())


@pytest.mark.parametrize("command", ["serve --port 0", "pull"])
def test_a_signal_ends_a_download(tmp_path, command):
    with socket.create_server(("127.0.0.1", 0)) as hub, Cluster(None) as cluster:
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "*",
        }
        process = cluster.start("baton", *command.split(), "some/model", env=env)
        hub.settimeout(DEADLINE_S)
        with hub.accept()[0]:
            process.signal(signal.SIGTERM)
            assert process.wait() == 0
