"""Runs a pod, as the API server holds it, as a local process.

It has its own network, process and mount namespaces, its volumes, its capabilities and a read-only
root, in which this host's /usr and build/ stand for the image. Resources are not limited.
"""

import http.client
import os
import re
import shlex
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path
from signal import SIGKILL, SIGTERM

from harness import BIN
from hosts import Host
from kube import DIES_WITH_US, SERVICE_NETWORK
from procfs import child_pids

RESTART_PAUSE_S = 1


def expand(text, variables):
    """As Kubernetes does: $(NAME) is that variable if there is one, and $$ is $."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)


def heeds_sigterm(pid):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(caught, 16) >> (SIGTERM - 1) & 1


class Pod:
    def __init__(self, release, pod, number, folder):
        self.release, self.folder, self.root = release, folder, folder / "root"
        self.metadata, self.spec = pod["metadata"], pod["spec"]
        self.name, (self.container,) = self.metadata["name"], self.spec["containers"]
        self.host = Host(number)
        self.ip = self.host.ip
        switch = release.plane.switch
        switch.wire(self.host)
        self.host.configure(f"route add {SERVICE_NETWORK} via {switch.ip}")
        (self.root / "etc").mkdir(parents=True)
        (self.root / "etc/nsswitch.conf").write_text("hosts: files\n")
        for name in "bin", "lib", "lib64", "sbin":
            (self.root / name).symlink_to(f"usr/{name}")
        self.process, self.statuses = None, []
        self.is_ready = None  # As the API server has been told.
        self._start_at, self._deleted_at, self._is_signalled = 0, None, False

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def set_names(self, names):
        """What DNS says. A pod with a network of its own also knows itself, which wins."""
        lines = ["127.0.0.1 localhost"]
        if "subdomain" in self.spec and not self.spec.get("hostNetwork"):
            own = f"{self.name}.{self.spec['subdomain']}.{self.release.namespace}.svc.cluster.local"
            lines.append(f"{self.ip} {own}")
        lines += [f"{ip} {name}" for name, ip in names.items()]
        (self.root / "etc/hosts.new").write_text("\n".join(lines) + "\n")
        (self.root / "etc/hosts.new").rename(self.root / "etc/hosts")

    def _environment(self):
        labels = self.metadata["labels"]
        fields = {f"metadata.labels['{key}']": value for key, value in labels.items()}
        fields["status.podIP"] = self.ip
        variables = {"PATH": "/image/bin:/usr/sbin:/usr/bin"}
        for entry in self.container["env"]:
            source = entry.get("valueFrom", {})
            if secret := source.get("secretKeyRef"):
                value = self.release.secret(secret["name"])[secret["key"]].decode()
            elif source:
                value = fields[source["fieldRef"]["fieldPath"]]
            else:
                value = expand(entry.get("value", ""), variables)
            variables[entry["name"]] = value
        return variables

    def _volume(self, name):
        (volume,) = (each for each in self.spec["volumes"] if each["name"] == name)
        if "hostPath" in volume:
            folder = Path(volume["hostPath"]["path"])
            assert folder.is_relative_to(self.folder.parents[1]), "keep a test's files together"
        elif "persistentVolumeClaim" in volume:
            claim = volume["persistentVolumeClaim"]["claimName"]
            assert claim in self.release.list("persistentvolumeclaims")
            folder = self.folder.parent / claim
        else:
            folder = self.folder / name
        folder.mkdir(exist_ok=True)
        if secret := volume.get("secret"):
            for item in secret["items"]:
                text = self.release.secret(secret["secretName"])[item["key"]]
                (folder / item["path"]).write_bytes(text)
        return folder

    def _mounts(self):
        """Commands for the new mount namespace."""
        mounts = [("/usr", "/usr", True), (BIN.parent, "/image", True), ("/sys", "/sys", True)]
        mounts += [("/proc", "/proc", False)]
        mounts += [
            (self._volume(each["name"]), each["mountPath"], each.get("readOnly"))
            for each in self.container["volumeMounts"]
        ]
        commands = [["mount", "--bind", self.root, self.root]]
        for source, target, is_read_only in mounts:
            inside = self.root / target[1:]
            inside.mkdir(parents=True, exist_ok=True)
            commands.append(["mount", "-o", "bind,ro" if is_read_only else "rbind", source, inside])
        for device in "null", "urandom":
            (self.root / "dev").mkdir(exist_ok=True)
            (self.root / "dev" / device).touch()
            commands.append(["mount", "--bind", f"/dev/{device}", self.root / "dev" / device])
        if self.container["securityContext"]["readOnlyRootFilesystem"]:
            commands.append(["mount", "-o", "remount,bind,ro", self.root])
        return commands

    def _start(self):
        variables = self._environment()
        words = self.container["command"] + self.container["args"]
        capabilities = self.container["securityContext"]["capabilities"]
        kept = [f"-{name}" for name in capabilities["drop"]]
        kept += [f"+{name}" for name in capabilities.get("add", [])]
        enter = ["exec", "chroot", self.root, "setpriv", "--no-new-privs", "--inh-caps=-all"]
        enter += [f"--bounding-set={','.join(kept).lower()}"]
        enter += [expand(word, variables) for word in words]
        script = "\n".join(shlex.join(map(str, command)) for command in [*self._mounts(), enter])
        unshare = ["unshare", "--mount-proc", "--pid", "--ipc", "--kill-child"]
        with self.host, (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*DIES_WITH_US, *unshare, "sh", "-ec", script],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def pid(self):
        """That of its process 1, once the program heeds SIGTERM: until then one would be lost."""
        with suppress(OSError, ValueError):
            (first,) = child_pids(self.process.pid)
            return first if any(map(heeds_sigterm, [first, *child_pids(first)])) else None

    def passes(self, probe):
        get = self.container[probe]["httpGet"]
        ports = {each["name"]: each["containerPort"] for each in self.container["ports"]}
        with closing(http.client.HTTPConnection(self.ip, ports[get["port"]], timeout=60)) as link:
            try:
                link.request("GET", get["path"])
                return link.getresponse().status == 200
            except ConnectionError:
                return False

    def _reap(self):
        if self.process and self.process.poll() is not None:
            self.statuses.append(self.process.returncode)
            self.process, self._start_at = None, time.monotonic() + RESTART_PAUSE_S

    def keep_running(self):
        self._reap()
        if not self.process and time.monotonic() >= self._start_at:
            self._start()

    def wind_down(self):
        """True once it has ended, which it must within its grace period."""
        self._reap()
        self._deleted_at = self._deleted_at or time.monotonic()
        waited_s = time.monotonic() - self._deleted_at
        hook = self.container.get("lifecycle", {}).get("preStop")
        is_due = waited_s >= (hook["sleep"]["seconds"] if hook else 0)
        if self.process and is_due and not self._is_signalled and (pid := self.pid()):
            with suppress(ProcessLookupError):
                os.kill(pid, SIGTERM)
            self._is_signalled = True
        assert not self.process or waited_s < self.spec["terminationGracePeriodSeconds"], self.log
        return not self.process

    def remove(self):
        if self.process:
            self.process.send_signal(SIGKILL)
            self.process.wait()
        self.release.plane.switch.configure(f"link delete port{self.host.number}")
        os.close(self.host.namespace)
