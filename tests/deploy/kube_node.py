"""Stands in for the scheduler, the kubelet, kube-proxy and DNS, for one release.

with Node(release, folder) as node:
    node.wait(node.is_settled, "the rollout")

Pods start, stop, and are probed only within `wait`. Names and Services lead where the control
plane's own EndpointSlices say.
"""

import itertools
import socket
import socketserver
import threading
import time
from contextlib import suppress

from harness import Client, wait_for
from kube import DEADLINE_S
from kube_pod import Pod
from relay import copy

TURN_S = 0.2
_numbers = itertools.count(2)  # No two pods ever have one address.


class Proxy(socketserver.ThreadingTCPServer):
    """Hands each connection to the next of `targets`, or hangs up if that fails."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, address, targets=()):
        super().__init__(address, None)
        self.targets, self._turns = targets, itertools.count()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, near, _):
        if targets := self.targets:
            target = targets[next(self._turns) % len(targets)]
            with suppress(OSError), socket.create_connection(target) as far:
                for end in near, far:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=copy, args=[far, near], daemon=True).start()
                copy(near, far)

    def close(self):
        self.shutdown()
        self.server_close()


class Node:
    def __init__(self, release, folder):
        self.release, self.plane, self.folder = release, release.plane, folder
        self.pods, self.gone = {}, []  # The first by name.
        self.proxies = {}  # By address.
        self.endpoints = {}  # The addresses behind each Service.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for proxy in self.proxies.values():
            proxy.close()
        for pod in self.pods.values():
            pod.remove()
        for pod in [*self.gone, *self.pods.values()]:
            print(f"--- {pod.name} at {pod.ip}, ended with {pod.statuses}\n{pod.log[-2000:]}")

    def forward(self, address, targets):
        if address not in self.proxies:
            self.proxies[address] = Proxy(address)
        self.proxies[address].targets = targets
        return self.proxies[address]

    def client(self, ip=None):
        """Of the release's Service, or of one router."""
        service = self.release.list("services")["baton"]["spec"]
        target = (ip, 8000) if ip else (service["clusterIP"], service["ports"][0]["port"])
        proxy = Proxy(("127.0.0.1", 0), [target])
        self.proxies[proxy.server_address] = proxy
        return Client(proxy.server_address[1])

    def _route(self):
        """Points the Services' addresses at their pods, and returns what DNS would say."""
        names, slices = {}, self.release.list("endpointslices").values()
        for name, service in self.release.list("services").items():
            whole = f"{name}.{self.release.namespace}.svc.cluster.local"
            ready = [
                (each, part["ports"])
                for part in slices
                if part["metadata"]["labels"]["kubernetes.io/service-name"] == name
                for each in part["endpoints"] or []
                if each["conditions"]["ready"]
            ]
            self.endpoints[name] = [each["addresses"][0] for each, _ in ready]
            if (ip := service["spec"]["clusterIP"]) == "None":
                names |= {f"{each['hostname']}.{whole}": each["addresses"][0] for each, _ in ready}
            else:
                names[whole] = ip
                targets = [(each["addresses"][0], ports[0]["port"]) for each, ports in ready]
                self.forward((ip, service["spec"]["ports"][0]["port"]), targets)
        return names

    def _admit(self, name, listed):
        binding = {
            "metadata": {"name": name, "uid": listed["metadata"]["uid"]},
            "target": {"name": "node"},
        }
        status, _ = self.plane.request("POST", self.release.path("pods", name, "binding"), binding)
        if status == 201:  # Or else it has been deleted meanwhile.
            number = next(_numbers)
            self.pods[name] = Pod(self.release, listed, number, self.folder / f"pod{number}")

    def _report(self, pod):
        is_ready = bool(pod.process) and pod.passes("readinessProbe")
        if is_ready != pod.is_ready:
            pod.is_ready = is_ready
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": now}
            status = {"phase": "Running", "podIP": pod.ip, "podIPs": [{"ip": pod.ip}]}
            path = self.release.path("pods", pod.name, "status")
            body = {"status": status | {"conditions": [ready]}}
            self.plane.call("PATCH", path, body, "application/merge-patch+json")

    def _forget(self, pod):
        self.gone.append(self.pods.pop(pod.name))
        pod.remove()
        self.plane.call("DELETE", self.release.path("pods", pod.name), {"gracePeriodSeconds": 0})

    def turn(self):
        listed = self.release.list("pods")
        names = self._route()
        for name in listed.keys() - self.pods.keys():
            self._admit(name, listed[name])
        for pod in list(self.pods.values()):
            pod.set_names(names)
            if "deletionTimestamp" not in listed[pod.name]["metadata"]:
                pod.keep_running()
            elif pod.wind_down():
                self._forget(pod)
                continue
            self._report(pod)

    def wait(self, condition, what):
        def turned():
            time.sleep(TURN_S)
            self.turn()
            return condition()

        return wait_for(turned, what, DEADLINE_S)

    def named(self, start):
        return [pod for name, pod in sorted(self.pods.items()) if name.startswith(start)]

    def is_settled(self):
        """Every workload has just its new pods, all ready, and the Service has every router."""
        wanted = 0
        for kind in "deployments", "statefulsets":
            for each in self.release.list(kind).values():
                status, count = each["status"], each["spec"]["replicas"]
                wanted += count
                is_seen = status.get("observedGeneration") == each["metadata"]["generation"]
                counts = {status.get(key) for key in ("updatedReplicas", "readyReplicas")}
                if not is_seen or counts != {count}:
                    return False
        routers = {pod.ip for pod in self.named("baton-router")}
        is_whole = len(self.pods) == wanted and all(pod.is_ready for pod in self.pods.values())
        return is_whole and set(self.endpoints["baton"]) == routers
