"""Hosts: network namespaces with a link or a switch between them, and no way out.

with two_hosts() as (near, far):
    with near:      # this thread's sockets and new processes are now there
        ...

They have no names, so they go when their last process does.
"""

import ctypes
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

CLONE_NEWNET = 0x40000000
OWN_NAMESPACES = ["unshare", "--user", "--map-root-user", "--net", "--mount"]
libc = ctypes.CDLL(None, use_errno=True)


def current():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def enter(namespace):
    assert libc.setns(namespace, CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())


class Host:
    def __init__(self, number):
        self.number = number
        self.ip, self.ip6 = f"10.9.0.{number}", f"[fd09::{number}]"
        self._before = [current()]
        if libc.unshare(CLONE_NEWNET) != 0:
            pytest.skip(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        self.namespace = current()
        self.__exit__()
        self.configure("link set lo up")

    def __enter__(self):
        self._before.append(current())
        enter(self.namespace)

    def __exit__(self, *_):
        enter(self._before[-1])
        os.close(self._before.pop())

    def configure(self, command):
        with self:
            subprocess.run(["ip", *command.split()], check=True)


def join(near, far, network):
    """Adds the link labN, on which the hosts are 10.9.N.1 and .2, and fd09:N::1 and ::2."""
    name, there = f"lab{network}", f"/proc/{os.getpid()}/fd/{far.namespace}"
    try:
        near.configure(f"link add {name} type veth peer name {name} netns {there}")
    except subprocess.CalledProcessError:
        pytest.skip("cannot make a veth link")
    for host in near, far:
        host.configure(f"address add 10.9.{network}.{host.number}/24 dev {name}")
        host.configure(f"address add fd09:{network}::{host.number}/64 dev {name} nodad")
        host.configure(f"link set {name} up")


@contextmanager
def two_hosts():
    if not shutil.which("ip"):
        pytest.skip("needs ip, from iproute2")
    near, far = Host(1), Host(2)
    try:
        join(near, far, 0)
        yield near, far
    finally:
        os.close(near.namespace)
        os.close(far.namespace)


class Switch(Host):
    """A host that also joins others. What an unplugged one sends or is sent vanishes, though its
    own link stays up."""

    def __init__(self):
        super().__init__(1)
        try:
            self.configure("link add switch address 02:00:00:00:00:01 up type bridge")
        except subprocess.CalledProcessError:
            os.close(self.namespace)
            pytest.skip("cannot make a bridge")
        self.configure(f"address add {self.ip}/24 dev switch")

    def wire(self, host):
        there = f"/proc/{os.getpid()}/fd/{host.namespace}"
        self.configure(f"link add port{host.number} up type veth peer name lab0 netns {there}")
        host.configure(f"address add {host.ip}/24 dev lab0")
        host.configure("link set lab0 up")
        self.plug(host)

    def plug(self, host):
        self.configure(f"link set port{host.number} master switch")

    def unplug(self, host):
        self.configure(f"link set port{host.number} nomaster")


@contextmanager
def switched_hosts(count):
    """A Switch, and a list of so many other hosts that are plugged into it."""
    if not shutil.which("ip"):
        pytest.skip("needs ip, from iproute2")
    switch = Switch()
    hosts = [Host(2 + index) for index in range(count)]
    try:
        for host in hosts:
            switch.wire(host)
        yield switch, hosts
    finally:
        for host in switch, *hosts:
            os.close(host.namespace)
