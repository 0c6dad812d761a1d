"""What an open dashboard costs a router with 200 workers, and the browser: docs/dashboard.md."""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from browser import Browser
from checkpoints import write_checkpoint
from crowd import crowd
from harness import wait_for
from procfs import cpu_s

ROUNDS, SPAN_S, CALLS, HISTORY_ROWS = 3, 10, 1000, 120


def core_percent(*clocks):
    before, start = [clock() for clock in clocks], time.monotonic()
    time.sleep(SPAN_S)
    span_s = time.monotonic() - start
    return [100 * (clock() - then) / span_s for clock, then in zip(clocks, before, strict=True)]


def page_s(page):
    metrics = page.call("Performance.getMetrics")["metrics"]
    return next(each["value"] for each in metrics if each["name"] == "TaskDuration")


def measure(server, browser):
    def router_s():
        return cpu_s(server.process.pid)

    def rows():
        time.sleep(1)
        server.complete(prompt="x", max_tokens=1)
        return len(server.get("/dashboard.json").json["history"]["span_us"])

    wait_for(lambda: rows() == HISTORY_ROWS, "a full history", 2 * HISTORY_ROWS)
    for _ in range(ROUNDS):
        (closed,) = core_percent(router_s)
        with browser.open(server.url) as page:
            page.wait_text("#state", "Serving")
            page.call("Performance.enable", timeDomain="threadTicks")
            opened, drawing = core_percent(router_s, lambda: page_s(page))
            yield f"router: {closed:.2f}% closed, {opened:.2f}% open; page: {drawing:.1f}%"
    start_s = router_s()
    sizes = [len(server.get("/dashboard.json").body) for _ in range(CALLS)]
    yield f"one answer: {1000 * (router_s() - start_s) / CALLS:.2f} ms, {sizes[-1]} bytes"


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        crowd(write_checkpoint(Path(folder))) as server,
        Browser() as browser,
    ):
        lines = list(measure(server, browser))
    print("\nShares of one core", *lines, sep="\n")


if __name__ == "__main__":
    main()
