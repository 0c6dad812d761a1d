"""Boots the systemd of a root, as a container would. It shares only the host's network."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from harness import wait_for
from procfs import child_pids

# It can change neither the host's devices and kernel settings, nor its clock or interfaces.
BOOT = """set -e
mount --bind "$0" "$0"
cd "$0"
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
pivot_root . mnt
umount --lazy /mnt
mount --make-rshared /
exec env --ignore-environment container=test setpriv \
    --bounding-set=-net_admin,-sys_boot,-sys_module,-sys_rawio,-sys_time,-syslog,-audit_control \
    /lib/systemd/systemd systemd.mask=timers.target
"""
NAMESPACES = ["--cgroup", "--ipc", "--mount", "--pid", "--uts"]


class System:
    def __init__(self, pid):
        self.pid = pid

    def run(self, script, check=True):
        """The output of a shell script that root runs there."""
        done = subprocess.run(
            [
                *["nsenter", f"--target={self.pid}", *NAMESPACES, "env", "--ignore-environment"],
                *["PATH=/usr/sbin:/usr/bin", "DEBIAN_FRONTEND=noninteractive", "sh", "-ec", script],
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert not check or done.returncode == 0, f"{script}\n{done.stdout}"
        return done.stdout

    def show(self, unit, name):
        return self.run(f"systemctl show --value --property={name} {unit}").strip()


def _own_cgroup():
    mount = subprocess.check_output(["findmnt", "-nft", "cgroup2", "-o", "TARGET"], text=True)
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    return Path(mount.strip() + next(line[3:] for line in lines if line.startswith("0::")))


@contextmanager
def booted(root):
    cgroup = Path(tempfile.mkdtemp(prefix="baton-test-", dir=_own_cgroup()))
    cgroup.chmod(0o755)
    enter = ["sh", "-ec", 'echo $$ >"$0"; exec "$@"', cgroup / "cgroup.procs"]
    parent = subprocess.Popen(
        [*enter, "unshare", *NAMESPACES, "--kill-child", "sh", "-c", BOOT, root.path],
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        system = System(*wait_for(lambda: child_pids(parent.pid), "the first process"))
        # Until then, its mounts may still be the host's.
        wait_for(lambda: Path(f"/proc/{system.pid}/comm").read_text() == "systemd\n", "systemd")
        state = "systemctl is-system-running"
        wait_for(lambda: system.run(state, check=False) in ("running\n", "degraded\n"), "the boot")
        try:
            yield system
        finally:
            print(system.run("journalctl --no-pager --lines=80 --unit='baton*'", check=False))
    finally:
        parent.kill()
        parent.wait()
        wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "its end")
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
