"""A fresh Debian 12, with nothing in it but what `debootstrap --variant=minbase` puts there.

with fresh_root(tmp_path) as root:
    root.put(model, "/srv/model")
    root.run("apt-get update && apt-get install -y make")
    subprocess.Popen(root.command("baton", "serve", "/srv/model", user="nobody"))

It shares the host's network and processes. It needs root.
"""

import fcntl
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from harness import PROJECT

ARCHIVE = PROJECT / "build/deploy/root.tar"
SUITE = "bookworm"

# How this host reaches its mirrors and the hub.
HOST_FILES = ["/etc/hosts", "/etc/resolv.conf", "/etc/pip.conf", "/usr/local/share/ca-certificates"]
HOST_VARIABLES = r"PIP_\w+|HF_ENDPOINT|HF_HUB_\w+_TIMEOUT|HF_HUB_DISABLE_XET|(?i:\w+_proxy)"
HOST_VARIABLES += "|SSL_CERT_FILE|REQUESTS_CA_BUNDLE"

# Not chroot, under which the kernel refuses the user namespaces that baton's own tests make.
ENTER = """set -e
mount --bind "$0" "$0"
cd "$0"
for folder in dev proc sys; do mount --rbind /$folder $folder; done
while [ "$1" != -- ]; do mkdir -p ".$2"; mount --bind -o "$3" "$1" ".$2"; shift 3; done
pivot_root . mnt
umount --lazy /mnt
exec /usr/bin/env "$@"
"""


def _output(*words):
    return subprocess.check_output(words, text=True, timeout=900)


def _bootstrap(folder):
    """From the host's own Debian mirror, if it has one."""
    _output(PROJECT / ".ci/packages", "debootstrap", "debian-archive-keyring")
    wanted = ["Origin: Debian", f"Codename: {SUITE}"]
    mirror = _output("apt-get", "indextargets", "--format", "$(REPO_URI)", *wanted).split()
    # In a namespace, so that an interrupted run leaves nothing mounted in the folder.
    _output("unshare", "--mount", "debootstrap", "--variant=minbase", SUITE, folder, *mirror[:1])


def _unpack(folder):
    """The first call makes the archive, and later ones only read it."""
    ARCHIVE.parent.mkdir(parents=True, exist_ok=True)
    with open(ARCHIVE.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ARCHIVE.exists():
            _bootstrap(folder)
            draft = ARCHIVE.with_suffix(".draft")
            _output("tar", "-cf", draft, "--numeric-owner", "--exclude=*.deb", "-C", folder, ".")
            draft.rename(ARCHIVE)
            shutil.rmtree(folder)
    folder.mkdir(parents=True)
    _output("tar", "-xf", ARCHIVE, "--numeric-owner", "-C", folder)


class Root:
    def __init__(self, path):
        self.path = Path(path)

    def __truediv__(self, inside):
        """The host's name for a path inside."""
        return self.path / str(inside).lstrip("/")

    def put(self, source, inside):
        """Copies a file or folder in, with links followed, for every user to read."""
        target = self / inside
        target.parent.mkdir(parents=True, exist_ok=True)
        _output("cp", "--recursive", "--dereference", "--no-target-directory", source, target)
        _output("chmod", "--recursive", "a+rX", target)

    def command(self, *words, user=None, env=None, cwd="/", mounts=()):
        """The words that run a command inside. The process becomes that command, so signals reach
        it. `mounts` holds (host's folder, folder inside, "ro" or "rw")."""
        variables = {k: v for k, v in os.environ.items() if re.fullmatch(HOST_VARIABLES, k)}
        variables |= {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
        variables |= {"DEBIAN_FRONTEND": "noninteractive"} | ({} if user else {"HOME": "/root"})
        group = user and self.run(f"id -g {user}").stdout.strip()
        become = ["setpriv", f"--reuid={user}", f"--regid={group}", "--init-groups"]
        whole = [
            *["unshare", "--mount", "sh", "-c", ENTER, self.path],
            *[word for mount in mounts for word in mount],
            *["--", "env", "--ignore-environment", f"--chdir={cwd}"],
            *[f"{name}={value}" for name, value in (variables | (env or {})).items()],
            *(become if user else []),
            *words,
        ]
        return list(map(str, whole))

    def run(self, script, check=True, deadline_s=1800, **how):
        """Runs a shell script inside, to its end. `how` is as for command()."""
        done = subprocess.run(
            self.command("sh", "-ec", script, **how),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=deadline_s,
        )
        assert not check or done.returncode == 0, (
            f"{script}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
        )
        return done


@contextmanager
def fresh_root(folder):
    """A copy of its own in folder/root, which is deleted afterwards."""
    root = Root(Path(folder) / "root")
    try:
        _unpack(root.path)
        for path in filter(os.path.exists, HOST_FILES):
            root.put(path, path)
        (root / "etc/apt/apt.conf.d/host").write_text(_output("apt-config", "dump", "Acquire"))
        (root / "etc/dpkg/dpkg.cfg.d/no-sync").write_text("force-unsafe-io\n")
        yield root
    finally:
        shutil.rmtree(root.path, ignore_errors=True)
