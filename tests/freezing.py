"""Makes a worker's device stuck, while its process goes on."""

import ctypes
import os
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from harness import wait_for
from procfs import has_ended

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_ALL = 17, 0x4206, 0x4207, 0x40000000


def engine_thread(process):
    def find():
        names = Path(f"/proc/{process.pid}/task").glob("*/comm")
        with suppress(OSError):  # A thread has ended meanwhile.
            return [int(name.parent.name) for name in names if name.read_text() == "engine\n"]

    return min(wait_for(find, "the engine's thread"))


@contextmanager
def frozen(process, thread=None):
    """Holds the thread that loads and computes, or another, as a debugger would."""
    thread = thread or engine_thread(process)
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.ptrace(PTRACE_SEIZE, thread, None, None) != 0:
        pytest.skip(f"cannot trace a child: {os.strerror(ctypes.get_errno())}")
    libc.ptrace(PTRACE_INTERRUPT, thread, None, None)
    os.waitpid(thread, WAIT_ALL)
    try:
        yield
    finally:
        if libc.ptrace(PTRACE_DETACH, thread, None, None) != 0:
            os.waitpid(thread, WAIT_ALL)  # It has ended, and its process waits to be reaped too.


def wait_exit(process):
    """For one with a frozen thread, whose status comes only after that is let go."""
    wait_for(lambda: has_ended(process.pid), "the worker to exit")
