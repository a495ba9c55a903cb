"""The Grafana dashboard's queries, against a real Prometheus that scrapes a real Ray."""

import json
import os
import shutil
import time
from importlib.resources import files
from pathlib import Path

import pytest
import ray
import requests

import flray
from flray.actors import startup
from flray.environment import environment
from flray.service.processes import Daemon, answers, reserved_port

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("prometheus"), reason="no prometheus on PATH"),
]

DASHBOARD = json.loads((files("flray") / "dashboards" / "grafana.json").read_text())
QUERIES = {panel["title"]: panel["targets"][0]["expr"] for panel in DASHBOARD["panels"]}
COMPONENTS = Path(__file__).parents[1] / "components.py"
NAME = 'a "quoted" {grid}'
ROUNDS = 25
PLAYED = 2 * ROUNDS - 2  # the cells share the two rounds before the attack


class Prometheus:
    def __init__(self, port):
        self.url, self._since = f"http://127.0.0.1:{port}", time.time()

    def series(self, query):
        """Each line that Grafana would draw, by its label."""
        query = query.replace("$__rate_interval", "10s").replace("$experiment", ".*")
        span = {"start": self._since, "end": time.time(), "step": 0.5}
        reply = requests.get(f"{self.url}/api/v1/query_range", {"query": query, **span}, timeout=60)
        reply.raise_for_status()
        return {
            ",".join(line["metric"].values()): [float(value) for _, value in line["values"]]
            for line in reply.json()["data"]["result"]
        }


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """Two encrypted cells, of which the second loses a worker once."""
    folder = tmp_path_factory.mktemp("telemetry")
    dies = {"name": f"{COMPONENTS}:DiesOnce", "marker": str(folder / "died"), "start": 3}
    config = {
        "name": NAME,
        "rounds": ROUNDS,
        "clients": {"count": 6, "malicious": 0.2},
        "encryption": "she",
        "resources": {"actors": 1, "crypto_workers": 1, "parallel_cells": 1},
        "tracking": {"save_model": False},
        "grid": {"attack": ["none", dies]},
    }
    settings = {"FLRAY_HOME": str(folder), "RAY_metrics_report_interval_ms": "500"}
    with environment(settings), startup.connect(None), reserved_port() as port:
        target = f"127.0.0.1:{ray.nodes()[0]['MetricsExportPort']}"
        job = {
            "job_name": "ray",
            "scrape_interval": "1s",
            "static_configs": [{"targets": [target]}],
        }
        if startup.token_file().exists():
            job["authorization"] = {"credentials_file": str(startup.token_file())}
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        command = ["prometheus", f"--config.file={folder / 'prometheus.yml'}"]
        command += [
            f"--storage.tsdb.path={folder / 'tsdb'}",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        with Daemon("Prometheus", command, os.environ) as server:
            prometheus = Prometheus(port)
            server.wait_until(lambda: answers(f"{prometheus.url}/-/ready"))
            server.wait_until(lambda: 1 in prometheus.series("sum(up)").get("", []))
            results = flray.run(config)
            assert [result.status for result in results] == ["finished", "finished"]
            rounds = "sum(ray_flray_rounds_total)"
            server.wait_until(lambda: prometheus.series(rounds).get("", [0])[-1] >= PLAYED)
            yield prometheus


def test_rounds_are_counted_under_the_experiments_name(watched):
    assert max(watched.series(QUERIES["Rounds a second"])[NAME]) > 0
    counted = watched.series("sum by (experiment) (ray_flray_rounds_total)")[NAME][-1]
    assert PLAYED <= counted <= PLAYED + 2  # the lost worker may cost two rounds again


def test_every_phase_of_an_encrypted_round_has_a_line(watched):
    phases = watched.series(QUERIES["Seconds a round, by phase"])
    assert {"train", "encrypt", "decrypt", "evaluate"} <= phases.keys()
    assert "round" not in phases
    assert all(0 < max(seconds) < float("inf") for seconds in phases.values())


def test_the_crypto_queue_fills_and_empties(watched):
    queue = watched.series(QUERIES["Crypto queue"])["0"]
    assert min(queue) == 0 < max(queue)


def test_the_first_restart_shows_as_a_step_from_zero(watched):
    restarts = watched.series(QUERIES["Restarts"])[NAME]
    assert (restarts[0], restarts[-1]) == (0, 1)


def test_the_menu_of_experiments_is_filled(watched):
    (menu,) = (each for each in DASHBOARD["templating"]["list"] if each["type"] == "query")
    metric, label = menu["query"].removeprefix("label_values(").removesuffix(")").split(", ")
    url = f"{watched.url}/api/v1/label/{label}/values"
    assert requests.get(url, {"match[]": metric}, timeout=60).json()["data"] == [NAME]
