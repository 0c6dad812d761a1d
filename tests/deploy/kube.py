"""A real Kubernetes control plane, in a network namespace with no way out, and helm.

with control_plane(folder) as plane:    # this thread is now in that namespace
    release = Release(plane, "demo")
    release.install({"model": "org/model"})
    release.list("pods")

It has no scheduler and no nodes; kube_node.py stands in for those.
"""

import base64
import http.client
import json
import os
import secrets
import shutil
import ssl
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import yaml
from harness import PROJECT, wait_for
from hosts import switched_hosts

CHART = PROJECT / "deploy/helm/baton"
SERVICE_NETWORK = "10.96.0.0/22"
API_PORT = 6443
DEADLINE_S = 300
CONTROLLERS = "deployment,replicaset,statefulset,endpointslice,disruption,serviceaccount"
CONTROLLERS += ",horizontalpodautoscaling"
GROUPS = {
    "deployments": "apis/apps/v1",
    "statefulsets": "apis/apps/v1",
    "endpointslices": "apis/discovery.k8s.io/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "horizontalpodautoscalers": "apis/autoscaling/v2",
}
DIES_WITH_US = ["setpriv", "--pdeathsig=KILL"]


def program(name):
    found = shutil.which(name) or shutil.which(name, path=PROJECT / "build/deploy/kube/bin")
    assert found, f"{name} is missing: run `make kube-programs`"
    return found


def helm(*words, values=None, kubeconfig=os.devnull):
    """`values` is a dict, or the text of a file. It wins over the files among the words."""
    text = values if isinstance(values, str) else yaml.safe_dump(values or {})
    with tempfile.TemporaryDirectory() as home:
        Path(home, "values.yaml").write_bytes(text.encode())
        return subprocess.run(
            [program("helm"), *map(str, words), "--values", Path(home, "values.yaml")],
            env={"HOME": home, "KUBECONFIG": str(kubeconfig)},
            capture_output=True,
            text=True,
            timeout=DEADLINE_S,
        )


def example(name):
    """Words for helm."""
    return [f"--values={CHART}/examples/{name}.yaml"]


class Plane:
    def __init__(self, folder, switch):
        self.folder, self.switch = folder, switch
        self.token = secrets.token_hex(16)
        self.certificate, self.key = folder / "tls.crt", folder / "tls.key"
        self.kubeconfig = folder / "kubeconfig"
        self._write_credentials()
        self._tls = ssl.create_default_context(cafile=self.certificate)

    def _write_credentials(self):
        words = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab"
        words += " -addext subjectAltName=IP:127.0.0.1"
        files = ["-keyout", self.key, "-out", self.certificate]
        subprocess.run([*words.split(), *files], check=True, capture_output=True)
        (self.folder / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")
        cluster = {
            "server": f"https://127.0.0.1:{API_PORT}",
            "certificate-authority": str(self.certificate),
        }
        config = {
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": self.token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))

    def request(self, method, path, body=None, kind="application/json"):
        """The status and the body."""
        link = http.client.HTTPSConnection(
            "127.0.0.1", API_PORT, timeout=DEADLINE_S, context=self._tls
        )
        with closing(link):
            headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
            link.request(method, path, body and json.dumps(body), headers)
            response = link.getresponse()
            return response.status, response.read()

    def call(self, method, path, body=None, kind="application/json"):
        status, reply = self.request(method, path, body, kind)
        assert status < 300, reply
        return json.loads(reply)

    def is_ready(self):
        try:
            return self.request("GET", "/readyz")[0] == 200
        except (ConnectionError, ssl.SSLEOFError):
            return False

    @contextmanager
    def running(self, name, *flags, until=lambda: True):
        log = self.folder / f"{name}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*DIES_WITH_US, program(name), *flags], env={}, stdout=output, stderr=output
            )

        def has_started():
            assert process.poll() is None, log.read_text()[-4000:]
            return until()

        try:
            wait_for(has_started, f"{name} to start", DEADLINE_S)
            yield
        finally:
            process.kill()
            process.wait()


@contextmanager
def control_plane(folder):
    with switched_hosts(0) as (switch, _), switch, ExitStack() as stack:
        switch.configure(f"route add local {SERVICE_NETWORK} dev lo")
        plane = Plane(folder, switch)
        stack.enter_context(plane.running("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync"))
        flags = [
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            f"--secure-port={API_PORT}",
            f"--advertise-address={switch.ip}",
            f"--service-cluster-ip-range={SERVICE_NETWORK}",
            f"--tls-cert-file={plane.certificate}",
            f"--tls-private-key-file={plane.key}",
            f"--token-auth-file={folder}/tokens",
            f"--service-account-key-file={plane.key}",
            f"--service-account-signing-key-file={plane.key}",
            "--service-account-issuer=lab",
        ]
        stack.enter_context(plane.running("kube-apiserver", *flags, until=plane.is_ready))
        plane.call("POST", "/api/v1/nodes", {"metadata": {"name": "node"}})
        flags = [
            f"--kubeconfig={plane.kubeconfig}",
            f"--controllers={CONTROLLERS}",
            "--leader-elect=false",
            "--secure-port=0",
            "--horizontal-pod-autoscaler-sync-period=1s",
        ]
        stack.enter_context(plane.running("kube-controller-manager", *flags))
        yield plane


class Release:
    """The release `baton`, in a namespace that is made for it."""

    def __init__(self, plane, namespace, labels=None):
        self.plane, self.namespace = plane, namespace
        metadata = {"name": namespace, "labels": labels}
        plane.call("POST", "/api/v1/namespaces", {"metadata": metadata})
        wait_for(lambda: self.list("serviceaccounts"), "the controllers", DEADLINE_S)

    def helm(self, command, values=None, words=()):
        words = [command, "baton", CHART, "--namespace", self.namespace, *words]
        return helm(*words, values=values, kubeconfig=self.plane.kubeconfig)

    def install(self, values=None, words=(), command="install"):
        result = self.helm(command, values, words)
        assert result.returncode == 0 and not result.stderr, result.stderr

    def upgrade(self, values=None, words=()):
        self.install(values, words, "upgrade")

    def path(self, kind, *rest):
        return "/".join(["", GROUPS.get(kind, "api/v1"), "namespaces", self.namespace, kind, *rest])

    def list(self, kind):
        """By name."""
        items = self.plane.call("GET", self.path(kind))["items"]
        return {item["metadata"]["name"]: item for item in items}

    def secret(self, name):
        data = self.plane.call("GET", self.path("secrets", name))["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}

    def add_secret(self, name, entries):
        body = {"metadata": {"name": name}, "stringData": entries}
        self.plane.call("POST", self.path("secrets"), body)

    def evict(self, pod):
        """The status of what a node's drain asks for."""
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        return self.plane.request("POST", self.path("pods", pod, "eviction"), body)[0]
