import logging
import re

import pytest

from flray.service.mlflow_server import mlflow_server
from flray.service.processes import listening
from flray.tracking import views
from flray.tracking.lines import COLOURS, lines_of
from flray.tracking.store import open_store, quiet_mlflow
from tests.browser import chromium, needs_chromium
from tests.tracking.tracked import grid_of, released_home, track

# A band has its line's colour with an opacity.
DRAWN = """[...document.querySelectorAll('.js-plotly-plot')].flatMap(plot => plot.data ?? [])
    .filter(line => line.metricKey == {!r} && line.y?.length == 3 && line.marker.color.length == 7)
    .map(line => [line.uuid.split('.').pop().trim(), line.marker.color, line.y[2]])""".format
SECOND_SECTION = "document.querySelectorAll('[data-testid$=add-chart]')[1]"
LEGEND = r"document.body.innerText.match(/.*\(success_rate\)/g)"
LINK = "[...document.links].find(link => link.innerText == {!r})?.href".format
FLIP = {"name": "targeted_label_flip", "victim": 1, "target": 2}
BLUE, ORANGE, *_ = COLOURS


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


def test_legends_begin_with_the_lines_that_every_chart_draws():
    axes = {"attack": ["none", FLIP], "defense": ["krum", "median", "fedavg"]}
    cells = grid_of("x", clients={"count": 6, "malicious": 0.5}, grid=axes).cells
    assert sorted(line.name for line in lines_of(cells).values())[:4] == [
        "1 targeted_label_flip vs fedavg",
        "2 targeted_label_flip vs median",
        "3 none vs fedavg",
        "4 none vs median",
    ]  # Krum has too few clients


def test_a_setting_keeps_the_colour_that_its_stored_seeds_have():
    cells = grid_of("x", grid={"defense": ["fedavg", "geometric_median"], "seed": [0, 1]}).cells
    lines = lines_of(cells, {cells[0].id: "#1f272d", cells[2].id: BLUE})
    assert [lines[cell.id].colour for cell in cells] == [ORANGE, ORANGE, BLUE, BLUE]


@pytest.mark.parametrize("background", ["#ffffff", "#11171c"])
def test_every_colour_has_the_contrast_that_wcag_asks_of_graphics(background):
    def luminance(colour):
        parts = (part / 255 for part in bytes.fromhex(colour[1:]))
        red, green, blue = (p / 12.92 if p < 0.04 else ((p + 0.055) / 1.055) ** 2.4 for p in parts)
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05

    for colour in COLOURS:
        darker, lighter = sorted(map(luminance, (colour, background)))
        assert lighter / darker >= 3, colour


@pytest.mark.slow
@needs_chromium
def test_the_printed_link_opens_on_its_own_grids_curves_after_another_has_run(tmp_path, caplog):
    def grid(*attacks):
        axes = {"attack": list(attacks), "seed": [0, 1]}
        return grid_of("curves", clients={"count": 6, "malicious": 0.4}, grid=axes)

    with quiet_mlflow(), mlflow_server(released_home(tmp_path), listening()) as server:
        url = server.url
        store = open_store(tmp_path, url)
        track(store, grid("none"))
        with caplog.at_level(logging.INFO, "flray"):
            parent, results = track(store, grid("none", FLIP))
        (printed,) = re.findall(r"Watch it in MLflow: (\S+)", caplog.text)
        track(store, grid(FLIP))
        overview = views.run_link(store.experiment("curves").experiment_id, parent, "overview")
        with chromium() as browser:
            browser.open(server.link(printed))
            browser.wait_for(f"{DRAWN('accuracy')}.length == 2")
            means = sorted(browser.evaluate(DRAWN("accuracy")))
            browser.evaluate(f"{SECOND_SECTION}.scrollIntoView()")
            assert browser.wait_for(LEGEND)[0].startswith("1 targeted_label_flip")

            browser.click("[data-component-id$='metadata_editor.expand_button']")  # older grids
            browser.follow(f"a[href*='{parent}{views.SEEDS}']")
            browser.wait_for(f"{DRAWN('accuracy')}.length == 4")
            colours = {run_id: colour for run_id, colour, _ in browser.evaluate(DRAWN("accuracy"))}
            assert [colours[each.run_id] for each in results] == [ORANGE, ORANGE, BLUE, BLUE]

            browser.open(f"{url}/{overview}")
            browser.open(browser.wait_for(LINK("Open its report")))
            browser.wait_for("!!document.querySelector('iframe')")
            browser.enter("iframe")
            browser.wait_for("!!document.querySelector('nav')")
            browser.click("label[for=to-curves]")
            browser.wait_for("document.getElementById('curves').getBoundingClientRect().top < 50")
    finals = [result.metrics["accuracy"] for result in results]
    assert means == [
        ["1 targeted_label_flip vs fedavg", BLUE, pytest.approx(sum(finals[2:]) / 2)],
        ["2 none vs fedavg", ORANGE, pytest.approx(sum(finals[:2]) / 2)],
    ]
