"""Runs deploy/Dockerfile's instructions in fresh roots, where an engine would use layers.

with Builder(folder, {"RAY_BASE": "cpu"}) as builder:
    image = builder.build("cpu")
    subprocess.Popen(image.run("doctor"))

It knows only the forms that the file uses, and fails on any other.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch

from harness import PROJECT
from root import Root, fresh_root

SLIM = "debian:12-slim"
NOT_IN_SLIM = ["doc", "groff", "info", "linda", "lintian/overrides", "locale", "man"]

# As a container has them: its own process 1, and 64 MiB of /dev/shm.
CONTAIN = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec"]
CONTAIN += ['mount -t tmpfs -o size=64m tmpfs /dev/shm; exec "$@"', "sh"]


def read_instructions():
    lines = (PROJECT / "deploy/Dockerfile").read_text().splitlines()
    text = "\n".join(line for line in lines if line.strip() and not line.lstrip().startswith("#"))
    return [line.split(None, 1) for line in text.replace("\\\n", "").splitlines()]


def expand(text, variables):
    return re.sub(r"\$\{(\w+)\}", lambda found: variables[found[1]], text)


def is_in_context(name):
    """Whether .dockerignore lets a name at the top of the checkout through."""
    lines = (PROJECT / ".dockerignore").read_text().splitlines()
    patterns = [line for line in lines if line and not line.startswith("#")]
    assert not any("/" in pattern for pattern in patterns)
    matches = [pattern for pattern in patterns if fnmatch(name, pattern.removeprefix("!"))]
    return not matches or matches[-1].startswith("!")


def copy(source, target):
    """A folder's contents are merged into the target."""
    target.parent.mkdir(parents=True, exist_ok=True)
    words = ["--archive", "--no-target-directory", source.resolve(strict=True), target]
    subprocess.run(["cp", *words], check=True)


def slim_down(root):
    """Leaves out what debian:12-slim does, now and when packages are installed."""
    rules = [f"path-exclude /usr/share/{name}/*" for name in NOT_IN_SLIM]
    rules.append("path-include /usr/share/doc/*/copyright")
    (root / "etc/dpkg/dpkg.cfg.d/slim").write_text("\n".join(rules) + "\n")
    (root / "etc/apt/apt.conf.d/slim").write_text(
        'DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb"; };\n'
        'Dir::Cache::pkgcache "";\nDir::Cache::srcpkgcache "";\n'
    )
    for name in NOT_IN_SLIM:
        for path in list((root / f"usr/share/{name}").rglob("*")):
            if not path.is_dir() and path.name != "copyright":
                path.unlink()
    root.run("rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/log/bootstrap.log")


@dataclass
class Image:
    root: Root
    env: dict = field(default_factory=dict)
    workdir: str = "/"
    entrypoint: tuple = ()
    ports: tuple = ()

    def run(self, *arguments, entrypoint=None, env=None, mounts=()):
        """The words for `docker run IMAGE ARGUMENTS`. The network is the caller's."""
        words = [*(self.entrypoint if entrypoint is None else entrypoint), *arguments]
        how = {"env": self.env | (env or {}), "cwd": self.workdir, "mounts": mounts}
        return [*CONTAIN, *self.root.command(*words, **how)]

    def size_bytes(self):
        """Of its files, with a hard link counted once."""
        words = ["find", self.root.path, "-type", "f", "-printf", "%i %s\\n"]
        return sum(
            int(line.split()[1]) for line in set(subprocess.check_output(words).splitlines())
        )


class Builder(ExitStack):
    """`arguments` are as for --build-arg. `bases` maps the name of another image than SLIM to a
    function that makes a slim root stand in for it."""

    def __init__(self, folder, arguments=(), bases=()):
        super().__init__()
        self.folder, self.given, self.bases = folder, dict(arguments), dict(bases)
        self.globals, self.stages, self.built = {}, {}, {}
        steps = None
        for keyword, rest in read_instructions():
            if keyword == "FROM":
                base, _, name = expand(rest, self.globals).partition(" AS ")
                self.stages[name or None] = (base, steps := [])
            elif steps is None:
                assert keyword == "ARG"
                self.globals |= self._read_argument(rest)
            else:
                steps.append((keyword, rest))

    def _read_argument(self, text):
        [word] = shlex.split(text)
        name, value = word.split("=", 1)
        return {name: self.given.get(name, value)}

    def _start(self, base, name):
        folder = self.folder / str(name)
        if base in self.stages:
            parent = self.build(base)
            self.callback(shutil.rmtree, folder)
            copy(parent.root.path, folder)
            return replace(parent, root=Root(folder), env=dict(parent.env))
        root = self.enter_context(fresh_root(folder))
        slim_down(root)
        if base != SLIM:
            self.bases[base](root)
        return Image(root)

    def _copy(self, image, words):
        *flags, source, target = words
        target = image.root / os.path.join(image.workdir, target)
        if flags:
            [flag] = flags
            copy(self.build(flag.removeprefix("--from=")).root / source, target)
        elif source == ".":
            for name in filter(is_in_context, os.listdir(PROJECT)):
                copy(PROJECT / name, target / name)
        else:
            assert is_in_context(source.split("/")[0])
            copy(PROJECT / source, target)

    def build(self, target=None):
        if target in self.built:
            return self.built[target]
        base, steps = self.stages[target]
        image, arguments = self._start(base, target), {}
        for keyword, rest in steps:
            if keyword == "RUN":
                image.root.run(rest, env=arguments | image.env, cwd=image.workdir)
            elif keyword == "COPY":
                self._copy(image, rest.split())
            elif keyword == "ARG":
                arguments |= self._read_argument(rest)
            elif keyword == "ENV":
                assert "$" not in rest
                image.env |= dict(word.split("=", 1) for word in shlex.split(rest))
            elif keyword == "WORKDIR":
                image.workdir = rest
                (image.root / rest).mkdir(parents=True, exist_ok=True)
            elif keyword == "ENTRYPOINT":
                image.entrypoint = tuple(json.loads(rest))
            elif keyword == "EXPOSE":
                image.ports += (int(rest),)
            else:
                raise AssertionError(f"{keyword} is not known here")
        self.built[target] = image
        return image
