"""Holds `baton plan` against `baton-bench serve` on this host. `make plan-check` runs it.

A round runs one server, makes a plan and runs the other. A plan has only its own timing of single
steps. This prints each round to stderr and then the table of docs/plan.md, and ends with 1 if a
prediction misses. The host should be otherwise idle.
"""

import io
import json
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median

from harness import SMOLLM2_135M, pull, run, serve

TOLERANCE = 0.2
WORKLOADS = {
    "chat": "--input-len 32 --output-len 128 --num-prompts 24 --max-concurrency 8",
    "documents": "--input-len 1024 --output-len 32 --num-prompts 12 --max-concurrency 4",
    "arrivals": "--input-len 256 --output-len 64 --random-range-ratio 0.5 --num-prompts 24 "
    "--request-rate 0.6",
}
# The host's speed drifts from one minute to the next. A race decides the TTFT of chat, besides.
ROUND_COUNTS = {"chat": 19, "documents": 5, "arrivals": 5}
PREFILL_COUNTS = {"unsplit": 0, "split": 1}  # Beside one decode worker.
FIGURES = {
    "output_throughput": "Output tok/s",
    "median_ttft_ms": "TTFT, ms",
    "median_tpot_ms": "TPOT, ms",
    "median_itl_ms": "ITL, ms",
    "median_e2el_ms": "E2EL, ms",
}


def output_of(*command):
    done = run(*command, deadline_s=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


def predict(model, traffic):
    """Each server's figures."""
    plan = json.loads(output_of("baton", "plan", model, "--split", "always", "--json", *traffic))
    print(*(line for line in plan["basis"] if "Measured" in line), sep="\n", file=sys.stderr)
    return {
        name: layout["predicted"]
        for layout in plan["layouts"]
        for name, count in PREFILL_COUNTS.items()
        if (layout["decode"]["count"], (layout["prefill"] or {}).get("count", 0)) == (1, count)
    }


def measure(model, traffic, prefill_count):
    flags = ["--device", "cpu", "--prefill", prefill_count, "--split", "always"]
    with (
        redirect_stdout(io.StringIO()),
        tempfile.TemporaryDirectory() as folder,
        serve(model, *flags) as server,
    ):
        result = Path(folder, "result.json")
        saving = ["--percentile-metrics", "ttft,tpot,itl,e2el", "--save-result"]
        saving += ["--result-filename", result, "--disable-tqdm"]
        output_of("baton-bench", "serve", "--port", server.port, *traffic, *saving)
        figures = json.loads(result.read_text())
    assert figures["failed"] == 0, figures
    return figures


def run_round(model, workload, index):
    """Both servers' figures, as predicted and as measured. They take turns to go first."""
    traffic = WORKLOADS[workload].split()
    first, second = sorted(PREFILL_COUNTS, reverse=index % 2 == 0)
    measured = {first: measure(model, traffic, PREFILL_COUNTS[first])}
    predicted = predict(model, traffic)
    assert set(predicted) == set(PREFILL_COUNTS), "splitting needs two cores"
    measured[second] = measure(model, traffic, PREFILL_COUNTS[second])
    for name in PREFILL_COUNTS:
        cells = (say(predicted[name][figure], measured[name][figure]) for figure in FIGURES)
        print(workload, index + 1, name, *cells, sep=" | ", file=sys.stderr)
    return predicted, measured


def medians(runs):
    return {
        name: {figure: median(each[name][figure] for each in runs) for figure in FIGURES}
        for name in PREFILL_COUNTS
    }


def is_near(predicted, measured):
    return abs(predicted / measured - 1) <= TOLERANCE


def say(predicted, measured):
    error = f"{predicted / measured - 1:+.0%}"
    error = error if is_near(predicted, measured) else f"**{error}, a miss**"
    return f"{predicted:,.1f} / {measured:,.1f} ({error})"


def winner(servers, figure):
    """None if they are within the tolerance of each other."""
    low, high = sorted(servers, key=lambda name: servers[name][figure])
    if servers[high][figure] <= servers[low][figure] * (1 + TOLERANCE):
        return None
    return high if figure == "output_throughput" else low


def judge(predicted, measured, figure):
    """What a cell says of the winner, and whether the plan has the same one."""
    real = winner(measured, figure)
    if not real:
        return "level", True
    best = max if figure == "output_throughput" else min
    if best(predicted, key=lambda name: predicted[name][figure]) == real:
        return f"{real}, as predicted", True
    return f"**{real}, a miss**", False


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def report(rounds):
    """Prints the table for each workload's rounds, and returns whether all of it is right."""
    verdicts, singles = [], []
    print_row("Workload", "Server", *FIGURES.values())
    print("|---" * (2 + len(FIGURES)) + "|")
    for workload, its_rounds in rounds.items():
        predicted, measured = map(medians, zip(*its_rounds, strict=True))
        for name, count in PREFILL_COUNTS.items():
            pairs = [(predicted[name][figure], measured[name][figure]) for figure in FIGURES]
            verdicts += [is_near(*pair) for pair in pairs]
            singles += [is_near(p[name][f], m[name][f]) for p, m in its_rounds for f in FIGURES]
            print_row("" if count else workload, name, *(say(*pair) for pair in pairs))
        cells, rights = zip(*(judge(predicted, measured, f) for f in FIGURES), strict=True)
        verdicts += rights
        print_row("", "winner", *cells)
    print(f"\n{verdicts.count(False)} of the {len(verdicts)} cells miss.")
    print(f"Of the {len(singles)} figures of single rounds, {singles.count(False)} are as far out.")
    return all(verdicts)


def main():
    model = pull(SMOLLM2_135M)
    rounds = {
        workload: [run_round(model, workload, index) for index in range(count)]
        for workload, count in ROUND_COUNTS.items()
    }
    return not report(rounds)


if __name__ == "__main__":
    sys.exit(main())
