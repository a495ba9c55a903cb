import logging
import re

import pytest

from flray.service.mlflow_server import mlflow_server
from flray.service.processes import listening
from flray.tracking import views
from flray.tracking.lines import lines_of
from flray.tracking.store import open_store, quiet_mlflow
from tests.browser import chromium, needs_chromium
from tests.tracking.tracked import grid_of, track

LINES = """(document.querySelector('.js-plotly-plot')?.data ?? [])
    .filter(line => line.metricKey == 'accuracy' && line.y?.length == 3)
    .map(line => [line.uuid.replace(/tag.flray.line./, ''), Array.from(line.y)])"""
# A band has its line's colour with an opacity.
COLOURS = """(document.querySelector('.js-plotly-plot')?.data ?? [])
    .filter(line => line.metricKey == 'accuracy' && line.y?.length == 3)
    .map(line => line.marker.color).filter(colour => colour.length == 7).sort()"""
LINK = "document.querySelector('a[href*=\"report.html\"]')?.href"


def test_the_link_holds_no_password():
    assert views.link("https://me:secret@example.org/mlflow/", "7") == (
        "https://example.org/mlflow/#/experiments/7/runs"
        "?viewStateShareKey=flray&compareRunsMode=CHART&workflowType=machine_learning"
    )


def test_a_lines_name_keeps_only_what_tells_it_apart():
    attacks = [{"name": "ipm", "start": 2}, *({"name": "alie", "z": z} for z in (1, 2))]
    lines = lines_of(grid_of("x", grid={"attack": attacks, "seed": [0, 1]}).cells)
    assert [line.name for line in dict.fromkeys(lines.values())] == [
        "1 ipm vs fedavg",
        "2 alie(z=1) vs fedavg",
        "3 alie(z=2) vs fedavg",
    ]


@pytest.mark.slow
@needs_chromium
def test_the_printed_link_opens_on_the_newest_grids_mean_curves(tmp_path, caplog):
    clients = {"count": 6, "malicious": 0.4}
    axes = {"attack": ["none", "model_flip"], "seed": [0, 1]}
    with quiet_mlflow(), mlflow_server(tmp_path, listening()) as server:
        url = server.url
        store = open_store(tmp_path, url)
        track(store, grid_of("curves", training={"lr": 1e-6}))  # the same labels, but no learning
        with caplog.at_level(logging.INFO, "flray"):
            parent, results = track(store, grid_of("curves", clients=clients, grid=axes))
        assert "report/report.html" in [
            f.path for f in store.client.list_artifacts(parent, "report")
        ]
        with chromium() as browser:
            browser.open(server.link(re.findall(r"Watch it in MLflow: (\S+)", caplog.text)[-1]))
            browser.wait_for(f"new Map({LINES}).size >= 2")
            lines = dict(browser.evaluate(LINES))

            experiment = store.experiment("curves").experiment_id
            browser.open("about:blank")
            browser.open(views.link(url, experiment, views.SEEDS_KEY))
            browser.wait_for(f"{COLOURS}.length == 4")
            assert browser.evaluate(COLOURS) == ["#2272b4"] * 2 + ["#c83243"] * 2

            browser.open(f"{url}/{views.run_link(experiment, parent, 'overview')}")
            browser.open(browser.wait_for(LINK))
            browser.wait_for("!!document.querySelector('iframe')")
            browser.enter("iframe")
            browser.wait_for("!!document.querySelector('nav')")
            browser.click("label[for=to-curves]")
            browser.wait_for("document.getElementById('curves').getBoundingClientRect().top < 50")
    finals = [result.metrics["accuracy"] for result in results]
    assert {name: values[-1] for name, values in lines.items()} == pytest.approx(
        {"1 none vs fedavg": sum(finals[:2]) / 2, "2 model_flip vs fedavg": sum(finals[2:]) / 2}
    )
