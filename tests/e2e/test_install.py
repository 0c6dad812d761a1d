"""`make install` and `uninstall`, and what the programs tell man and the shells."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import PROJECT, children, run, serve

PROGRAMS = ["baton", "baton-bench", "decoded", "prefilld"]
PREFIX = '/opt/it\'s "my" [baton] & co'


def make(goal, *settings, check=True):
    done = subprocess.run(
        ["make", "--old-file=all", goal, *settings],
        cwd=PROJECT,
        capture_output=True,
        text=True,
        timeout=300,
        umask=0o077,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def offers(line):
    """What a shell would be offered with its cursor at the end of the line."""
    *words, begun = line.split(" ")
    shown = run(*words, f"--help=complete:{begun}")
    assert (shown.returncode, shown.stderr) == (0, "")
    return [offer.split("\t")[0] for offer in shown.stdout.splitlines()]


def commands_of(program):
    return re.findall(r"^  ([a-z]+) *[A-Z]", run(program, "--help").stdout, re.MULTILINE)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """Installed, and then moved. Do not change its files."""
    stage = tmp_path_factory.mktemp("a stage")
    make("install", f"DESTDIR={stage}", f"PREFIX={PREFIX}")
    moved = Path(f"{stage}{PREFIX}").rename(tmp_path_factory.mktemp("moved") / "[else] where")
    assert files_in(stage) == []
    return moved


def test_a_moved_tree_serves_with_its_own_plug_ins_through_a_link(tree, tiny_model, tmp_path):
    (tmp_path / "baton").symlink_to(tree / "bin/baton")
    flags = ["--kv-transport", "ucx", "--split", "always"]
    with serve(tiny_model, *flags, programs=tmp_path) as server:
        assert server.answer(prompt=list(range(3, 60)), ignore_eos=True)["completion_tokens"] == 8
        assert server.metric("baton_kv_transfer_bytes_total", transport="ucx") > 0
        for pid in children(server.process):
            assert f"{tree}/lib/baton/ucx.so" in Path(f"/proc/{pid}/maps").read_text()


def test_every_user_can_read_it_whatever_the_umask(tree):
    for path in tree.rglob("*"):
        runs = path.is_dir() or path.parent.name == "bin"
        assert path.stat().st_mode & 0o777 == (0o755 if runs else 0o644), path


def test_it_has_the_files_for_prometheus_and_grafana(tree):
    assert files_in(tree / "share/doc/baton/monitoring") == ["alerts.yml", "grafana.json"]


def test_the_cpu_programs_and_plug_ins_are_under_5_mb(tree):
    names = [f"bin/{name}" for name in PROGRAMS] + ["lib/baton/ucx.so", "lib/baton/fabric.so"]
    assert sum((tree / name).stat().st_size for name in names) < 5_000_000


def test_uninstall_removes_what_was_installed_and_no_more(tree, tmp_path):
    copy = shutil.copytree(tree, tmp_path / "a copy")
    others = ["bin/baton-ray", "share/man/man1/baton-ray.1"]
    for name in others:
        (copy / name).touch()
    make("uninstall", f"PREFIX={copy}")
    assert files_in(copy) == others
    assert list(copy.rglob("baton")) == []

    again = make("uninstall", f"PREFIX={copy}", check=False)
    assert again.returncode != 0
    assert f"baton is not installed in {copy}" in again.stderr


def test_a_new_install_leaves_no_plug_in_of_the_last(tree, tmp_path):
    copy = shutil.copytree(tree, tmp_path / "a copy")
    make("install", f"PREFIX={copy}", "PLUGINS=")
    assert files_in(copy / "lib/baton") == ["installed-files"]
    assert run(copy / "bin/baton", "--version").stdout.endswith("\nplug-ins: none\n")


def test_version_names_the_plug_ins_and_loads_none(tree):
    shown = run(tree / "bin/baton", "--version", env={"LD_DEBUG": "files"})
    names = sorted(path.stem for path in tree.glob("lib/baton/*.so"))
    assert {"fabric", "ucx"} <= set(names)
    assert shown.stdout.splitlines()[1:] == ["plug-ins: " + " ".join(names)]
    assert "libzmq" in shown.stderr
    assert "lib/baton/" not in shown.stderr


def test_a_plug_in_of_this_release_but_of_other_headers_is_refused(tree, tmp_path):
    copy = shutil.copytree(tree, tmp_path / "a copy")
    plugin = copy / "lib/baton/ucx.so"
    release = run("baton", "--version").stdout.split()[1].encode()
    changed, count = re.subn(re.escape(release) + rb"\+\d", release + b"+x", plugin.read_bytes())
    assert count == 1
    plugin.write_bytes(changed)
    shown = run(copy / "bin/baton", "doctor")
    assert shown.returncode == 1
    assert "ucx.so is not from this build of baton" in shown.stdout


def test_a_changed_header_rebuilds_both_sides_of_that_check():
    both = ["build/bin/decoded", "build/lib/baton/ucx.so"]
    plan = make("--dry-run", "--what-if=kvtransfer/pair.h", *both).stdout
    for source in ["common/base/plugin.c", "kvtransfer/ucx/carrier.c"]:
        assert f"-c {source}" in plan


def test_each_command_has_a_page_and_completions_with_all_its_flags(tree):
    commands = ["decoded", "prefilld"]
    commands += [f"{p} {c}" for p in ("baton", "baton-bench") for c in commands_of(p)]
    commands.remove("baton bench")
    pages = {path.stem: path.read_text() for path in tree.glob("share/man/man1/*.1")}
    assert set(pages) == {c.replace(" ", "-") for c in commands} | {"baton", "baton-bench"}
    for command in commands:
        shown = run(*command.split(), "--help").stdout
        flags = re.findall(
            r"^  (?:-h, )?(--(?:\[no-\])?[a-z0-9-]+)\b(?!FLAG)(?=[ ,\n])", shown, re.M
        )
        page = pages[command.replace(" ", "-")].replace("\\-", "-")
        offered = offers(command + " -")
        assert "--help" in flags
        for flag in flags:
            assert flag in page, command
            assert flag.replace("[no-]", "") in offered, command


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("baton s", "serve status"),
        ("baton --v", "--version"),
        ("baton bench k", "kernels kv"),
        ("baton bench kv --transport=t", "--transport=tcp"),
        ("baton serve ", ""),
        ("baton serve m --split ", "auto always never"),
        ("baton serve m --kv_transport u", "ucx"),
        ("baton serve m --split=a", "--split=auto --split=always"),
        ("baton serve m --split=auto ", ""),
        ("baton serve m --max-model-len ", "auto"),
        ("baton serve m --config ", ""),
        ("baton serve m --no-such-flag ", ""),
        ("baton serve m --help --prefill-thr", "--prefill-threads"),
        ("baton serve m --decode-device c", "cpu cuda"),
        ("decoded m --no-enable-pre", "--no-enable-prefix-caching"),
        ("decoded m --enable-lor", ""),
    ],
)
def test_completion(line, expected):
    assert offers(line) == expected.split()
