"""A real Prometheus on loopback, which scrapes one router and evaluates the project's alerts."""

import json
from contextlib import contextmanager
from urllib.parse import urlencode

from harness import PROJECT, Client, Process, free_port, wait_for

PROGRAMS = PROJECT / "build/prometheus"
ALERTS = PROJECT / "deploy/monitoring/alerts.yml"
JOB = "any name"


class Prometheus(Client):
    """Queries are about the moment `at`, or else about now."""

    at = ""

    def api(self, route, **parameters):
        reply = self.get(f"/api/v1/{route}?{urlencode(parameters)}").json
        assert reply["status"] == "success" and not reply.get("warnings"), (parameters, reply)
        return reply["data"]

    def query(self, expression):
        """Each sample's labels and value."""
        found = self.api("query", query=expression, time=self.at)["result"]
        return [(sample["metric"], float(sample["value"][1])) for sample in found]

    def rules(self):
        return [rule for group in self.api("rules")["groups"] for rule in group["rules"]]

    def wait_alert(self, name, is_active=True):
        """An active alert's condition holds. It would fire when its `for` had passed."""

        def alerts():
            return [
                each for each in self.api("alerts")["alerts"] if name in each["labels"].values()
            ]

        wait_for(lambda: bool(alerts()) == is_active, f"{name} to be {is_active}")


@contextmanager
def prometheus(folder, router):
    job = {"job_name": JOB, "static_configs": [{"targets": [f"127.0.0.1:{router.port}"]}]}
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [job],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    server = Prometheus(free_port())
    process = Process(
        PROGRAMS / "prometheus",
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address=127.0.0.1:{server.port}",
    )
    try:
        wait_for(lambda: not process.alive or server.status("/-/ready") == 200, "Prometheus")
        assert process.alive
        yield server
    finally:
        process.stop()
