"""What /proc says of a process, by its pid."""

import os
import time
from contextlib import suppress
from pathlib import Path


def stat_of(task):
    """The fields after its name. The first is its state."""
    return Path(f"/proc/{task}/stat").read_text().rsplit(")", 1)[1].split()


def has_ended(pid):
    """Reaped or not."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return stat_of(pid)[0] == "Z"
    return True


def child_pids(pid):
    """Also of those that have ended and are not yet reaped."""
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def descendants(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return [each for child in child_pids(pid) for each in (child, *descendants(child))]
    return []


def resident_bytes(pid):
    pages = Path(f"/proc/{pid}/statm").read_text().split()[1]
    return int(pages) * os.sysconf("SC_PAGESIZE")


def cpu_s(pid):
    """Of all its threads, by the clock that clock_getcpuclockid(3) would name."""
    return time.clock_gettime(~pid << 3 | 2)
