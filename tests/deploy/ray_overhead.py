"""Measures what baton-ray's own processes take of a core while `baton serve` streams on Ray.

    PYTHONPATH=tests build/deploy/venv/bin/python tests/deploy/ray_overhead.py [SECONDS [FLAGS...]]

They are the launcher and its actors, with the threads that Ray runs in them. Needs root.
"""

import sys
import tempfile
import time

from checkpoints import write_checkpoint
from harness import serve
from procfs import cpu_s
from ray_lab import ray_lab
from workloads import tokens

SETTLE_S = 15


def own_processes(lab):
    return {
        pid: f"{'actor' if 'ray::Host' in words[0] else 'launcher'} on {node.ip}"
        for node in (lab.head, *lab.nodes)
        for pid, words in node.processes().items()
        if "ray::Host" in words[0] or "baton_ray" in words
    }


def load(server, seconds):
    """Returns how many tokens were streamed."""
    count, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        prompt = tokens(str(count), 300)
        count += sum(1 for _ in server.stream(prompt=prompt, max_tokens=200, ignore_eos=True))
    return count


def main(seconds="60", *flags):
    flags = ["--distributed-executor-backend", "ray", "--split", "always", *flags]
    with (
        tempfile.TemporaryDirectory() as folder,
        ray_lab() as lab,
        lab.switch,
        serve(write_checkpoint(folder), *flags, env=lab.env) as server,
    ):
        load(server, SETTLE_S)
        names = own_processes(lab)
        start, before = time.monotonic(), {pid: cpu_s(pid) for pid in names}
        count = load(server, float(seconds))
        elapsed = time.monotonic() - start
        shares = {pid: (cpu_s(pid) - before[pid]) / elapsed for pid in names}
    print(f"\n{count} events streamed in {elapsed:.0f} s")
    for pid, share in shares.items():
        print(f"{share:7.2%}  {names[pid]}")
    print(f"{sum(shares.values()):7.2%}  of a core in all")


if __name__ == "__main__":
    main(*sys.argv[1:])
