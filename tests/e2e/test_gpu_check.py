"""gpu-check passes a sound back end and fails a faulty one, here over the emulation."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from emulated import EMULATED_BIN, showing
from harness import DEADLINE_S, wait_for
from marks import long

PACKED = EMULATED_BIN.parents[1] / "gpu-check"
PASSES = "echo '[  PASSED  ] 2 test(s).'"


def write_script(path, text):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


class Folder:
    """Laid out like the real one, with the emulated programs and a stand-in for the tests."""

    def __init__(self, path):
        self.path = path
        for name in ("bin", "gpu", "tmp", "tools"):
            (path / name).mkdir(parents=True)
        shutil.copy(EMULATED_BIN / "gpu-check", path / "bin")
        for name in ("baton", "baton-bench"):
            (path / "bin" / name).symlink_to(EMULATED_BIN / name)
        (path / "lib").symlink_to(EMULATED_BIN.parent / "lib")
        write_script(path / "gpu/sound", PASSES)

    def start(self, *flags, **environment):
        own = {"BATON_TEST_SMALL": "1", "TMPDIR": self.path / "tmp", "PATH": self.path / "tools"}
        return subprocess.Popen(
            [self.path / "bin/gpu-check", "--toolkit=emulated", *flags],
            cwd=self.path,
            env=os.environ | showing("H100") | own | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process):
        """Returns each step's verdict."""
        self.report, self.errors = process.communicate(timeout=DEADLINE_S)
        print(self.report, self.errors)
        found = re.findall(r"^(PASS|FAIL|SKIP)  (\S+)", self.report, re.MULTILINE)
        verdicts = {name: verdict for verdict, name in found}
        assert (process.returncode == 0) == (bool(verdicts) and "FAIL" not in verdicts.values())
        assert not verdicts or (self.path / "report.txt").read_text() == self.report
        assert not list((self.path / "tmp").iterdir())
        return verdicts

    def run(self, *flags, **environment):
        return self.finish(self.start(*flags, **environment))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "a folder")


def test_a_sound_card_is_timed_and_passes(folder):
    steps = ["speed-steps", "speed-server", "speed-load"]
    assert folder.run("--only", *steps) == dict.fromkeys(steps, "PASS")
    assert folder.report.startswith("baton gpu-check, report format 1\n")
    assert "Emulated H100, sm_90" in folder.report
    assert re.search(r"decode, 2 x 4 tokens +[\d.]+ ms", folder.report)
    assert "target" not in folder.report  # These are not the shapes that have them.


def test_single_ops_are_timed(folder):
    steps = ["speed-products", "speed-attention", "speed-experts"]
    assert folder.run("--only", *steps) == dict.fromkeys(steps, "PASS")
    plain, int4, gain = (
        float(re.search(rf"^ +{name}, 2 x a layer +([\d.]+)", folder.report, re.MULTILINE)[1])
        for name in ("16 bits", "INT4", "INT4 against 16 bits")
    )
    assert gain == pytest.approx(plain / int4, abs=0.01)
    assert re.search(r"latent, 128 heads +[\d.]+ us", folder.report)
    assert re.search(r"a prompt of 20 +[\d.]+ us", folder.report)
    assert "target" not in folder.report


@pytest.mark.long
@pytest.mark.parametrize("card", ["H100", "L4", "T4"])
def test_every_family_passes(folder, card):
    verdicts = folder.run("--only", "split-*", "--jobs", "2", EMULATED_GPU=card)
    assert list(verdicts.values()) == 6 * ["PASS"]


def test_a_sum_is_timed_on_one_card_unless_nccl_is_absent(folder):
    assert folder.run("--only", "speed-reduce") == {"speed-reduce": "PASS"}
    assert re.search(r"2 ranks on one card.*\n +one row +[\d.]+ us", folder.report)
    verdicts = folder.run("--only", "ranks-qwen3", EMULATED_NCCL="none")
    assert verdicts == {"ranks-qwen3": "SKIP"} and "NCCL is absent" in folder.report


@pytest.mark.long
@pytest.mark.parametrize("cards", ["H100", "L4,L4,L4,L4"])
def test_several_ranks_pass(folder, cards):
    assert folder.run("--only", "ranks-qwen3-moe", **showing(cards)) == {"ranks-qwen3-moe": "PASS"}
    assert ("tensor 2, pipeline 2" in folder.report) == ("," in cards)


@pytest.mark.parametrize("step", ["speed-load", "speed-experts"])
def test_a_tuned_kernel_that_is_switched_off_fails(folder, step):
    assert folder.run("--only", step, EMULATED_FAULT="mma") == {step: "FAIL"}
    assert "a tuned kernel was switched off" in folder.report


@pytest.mark.parametrize("step", ["split-llama", long("split-deepseek-fp8")])
def test_other_answers_from_the_card_fail(folder, step):
    write_script(
        folder.path / "bin/baton",
        f'case "$*" in *cuda*) {shutil.which("sed")} -i s/1000000/100000/ model/config.json; esac\n'
        f'exec "{EMULATED_BIN}/baton" "$@"',
    )
    assert folder.run("--only", step) == {step: "FAIL"}
    assert "unsplit: the log-probabilities differ too much" in folder.report


def test_a_program_passes_only_by_passing_its_tests(folder):
    write_script(folder.path / "gpu/failing", f"{PASSES}; echo 'the cause' >&2; exit 1")
    write_script(folder.path / "gpu/crashing", f"{PASSES}; kill -SEGV $$")
    write_script(folder.path / "gpu/empty", PASSES.replace("2", "0"))
    verdicts = folder.run("--only", "test-*", "memcheck-sound", "--jobs", "3")
    failed = dict.fromkeys(["test-failing", "test-crashing", "test-empty"], "FAIL")
    assert verdicts == failed | {"test-sound": "PASS", "memcheck-sound": "SKIP"}
    assert "      | the cause\n" in folder.report


@pytest.mark.parametrize(
    ("sanitizer", "verdict"),
    [
        (PASSES, "PASS"),
        (f"{PASSES}; exit 1", "FAIL"),
        ("echo '========= Error: Device not supported.'; exit 1", "SKIP"),
        ("echo 'application terminated before first instrumented API call'; exit 255", "SKIP"),
    ],
)
def test_the_sanitizer_decides_its_steps(folder, sanitizer, verdict):
    write_script(folder.path / "tools/compute-sanitizer", sanitizer)
    assert folder.run("--only", "racecheck-*") == {"racecheck-sound": verdict}


@pytest.mark.parametrize("cause", ["interrupted", "out of time"])
def test_a_step_that_hangs_fails_and_leaves_nothing_running(folder, cause):
    note = folder.path / "pid"
    write_script(
        folder.path / "gpu/hanging", f'echo $$ >"{note}"; exec {shutil.which("sleep")} 600'
    )
    limit = "600" if cause == "interrupted" else "2"
    process = folder.start("--only", "test-hanging", "--timeout", limit)
    pid = wait_for(lambda: note.exists() and note.read_text().strip(), "the step")
    if cause == "interrupted":
        process.send_signal(signal.SIGINT)
    assert folder.finish(process) == {"test-hanging": "FAIL"}
    assert cause in folder.report
    assert not Path("/proc", pid).exists()


@pytest.mark.parametrize(
    ("flags", "environment", "words"),
    [
        ([], {"EMULATED_GPU": "none"}, "no GPU to check"),
        (["--only", "test-sound", "sped-*"], {}, "no step is called 'sped-*'"),
        (["--skip", "*"], {}, "leaves no step"),
        (["--report", "absent/report.txt"], {}, "name another file with --report"),
    ],
)
def test_it_says_why_it_checks_nothing(folder, flags, environment, words):
    assert folder.run(*flags, **environment) == {}
    assert words in folder.errors


@pytest.mark.skipif(not PACKED.exists(), reason="the gpu-check folder needs nvcc")
def test_the_folder_needs_only_glibc_and_the_toolkit(tmp_path):
    copy = shutil.copytree(PACKED, tmp_path / "a copy", symlinks=True)
    programs = copy.glob("bin/*")
    needs = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
    found = re.findall(r"lib(\S+)\.so\S* => (.*)", needs)
    from_host = {name for name, path in found if not path.startswith(str(copy))}
    glibc, toolkit = {"c", "m", "dl", "rt", "pthread", "resolv"}, {"cublasLt", "gcc_s"}
    assert {"c"} <= from_host <= glibc | toolkit

    plan = subprocess.run([copy / "gpu/streams_plan"], capture_output=True, text=True, check=True)
    assert "[  PASSED  ]" in plan.stderr  # One that needs no card.

    hidden = {"PATH": os.defpath, "CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run([copy / "run"], env=hidden, capture_output=True, text=True, timeout=90)
    assert run.returncode == 1
    assert "no GPU to check" in run.stderr
