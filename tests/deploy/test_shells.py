"""Completion as `make install` leaves it, with Tab typed into real shells."""

import os
import pty
import select
import subprocess

import pytest
from harness import PROJECT, wait_for

SHELLS = {
    "bash": ("bash --norc", ". /usr/share/bash-completion/bash_completion"),
    "zsh": ("zsh -f", "fpath+=($XDG_DATA_DIRS/zsh/site-functions); autoload compinit; compinit -u"),
    "fish": ("fish", "true"),
}
LINES = {
    "baton ser\tm --kv-cache-dt\tau\t": "baton serve m --kv-cache-dtype auto",
    "baton bench ker\t": "baton bench kernels",
    "decoded m --router h:1 --device=cu\t": "decoded m --router h:1 --device=cuda",
    "prefilld m --config my-fl\t": "prefilld m --config my-flags.yaml",
    "baton-bench tok\t": "baton-bench tokenizer",
}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    for command in [".ci/packages bash-completion zsh fish", f"make install PREFIX={folder}"]:
        subprocess.run(command.split(), cwd=PROJECT, check=True, timeout=3600)
    return folder


@pytest.mark.parametrize("name", SHELLS)
def test_tab_completes_commands_flags_values_and_files(name, prefix, tmp_path):
    command, setup = SHELLS[name]
    (tmp_path / "my-flags.yaml").touch()
    # Else fish starts a process that reads every man page, and outlives it.
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True)
    keyboard, terminal = pty.openpty()
    shell = subprocess.Popen(
        ["setsid", "--ctty", *command.split()],
        cwd=tmp_path,
        env={
            "HOME": tmp_path,
            "PATH": f"{prefix}/bin:/usr/bin",
            "TERM": "xterm",
            "XDG_DATA_DIRS": prefix / "share",
        },
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    )

    def echo(keys):
        """Types them, then turns the line into an echo of itself."""
        out = tmp_path / "line"
        out.write_text("")
        os.write(keyboard, f"{keys} >line\x01echo \n".encode())

        def echoed():
            if select.select([keyboard], [], [], 0)[0]:
                print(os.read(keyboard, 1 << 16).decode(errors="replace"), end="")
            return out.read_text().strip()

        return wait_for(echoed, f"the echo of {keys!r}")

    try:
        os.write(keyboard, f"{setup}\n".encode())
        for keys, line in LINES.items():
            assert echo(keys) == line
    finally:
        shell.kill()
        shell.wait()
        os.close(keyboard)
        os.close(terminal)
