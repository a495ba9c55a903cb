"""A run that measured nothing says so."""

import pytest

from flray.report.files import write_report
from flray.tasks.scores import CLASSIFICATION
from flray.tracking.history import read_grid
from flray.tracking.summary import summarize
from tests.end_to_end.support import store_of
from tests.local import PLUGINS, simulate
from tests.tracking.tracked import grid_of, track

ATTACKED = {"count": 6, "malicious": 0.2}
OVERFLOWS = {"name": "sign_flip", "scale": 1e300}


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ({}, ["still_rising"]),
        ({"rounds": 40}, []),
        ({"attack": "sign_flip"}, []),
        ({"attack": "label_flip", "encryption": "she"}, []),
        ({"attack": OVERFLOWS}, ["attack_dropped"]),
        ({"attack": OVERFLOWS, "encryption": "she"}, ["attack_dropped"]),
        ({"attack": {"name": "sign_flip", "start": 9}}, ["attack_absent"]),
        ({"attack": "alie", "clients": {"count": 6, "malicious": 0.01}}, ["attack_absent"]),
        (
            {"attack": "alie", "clients": ATTACKED | {"per_round": 2, "malicious_per_round": 0}},
            ["attack_absent"],
        ),
        ({"attack": {"name": "label_flip", "poison": 0.001}}, ["nothing_poisoned"]),
        ({"attack": {"name": "badnets", "size": 2, "poison": 0.001}}, ["nothing_poisoned"]),
        ({"attack": {"name": "lml", "poison": 0}}, []),
        ({"training": {"lr": 1e-30}}, ["model_unchanged"]),
        (
            {"training": {"lr": 0.01}, "encryption": {"name": "she", "precision": 1}},
            ["rounded_away", "model_unchanged"],
        ),
        (
            {"training": {"lr": 1e-7}, "encryption": "she", "model": f"{PLUGINS}:Normed"},
            ["rounded_away", "model_unchanged"],
        ),
        ({"training": {"lr": 1e-7}, "encryption": "ckks"}, ["rounded_away"]),
    ],
)
def test_each_flag_is_raised_by_its_cause_alone(values, flags):
    run = simulate(**{"clients": ATTACKED} | values)
    assert summarize(run.records, CLASSIFICATION, is_attacked="attack" in values).flags == flags


def test_a_flag_reaches_the_result_and_every_form_of_the_report(tmp_path):
    store, grid = store_of(), {"attack": ["none", OVERFLOWS]}
    parent, results = track(store, grid_of("flagged", clients=ATTACKED, grid=grid))
    assert results.to_frame()["flags"].tolist() == ["still_rising", "attack_dropped"]
    write_report(read_grid(store, parent), tmp_path)
    for name in ("report.html", "table.csv", "table.md", "table.tex"):
        assert "attack dropped" in (tmp_path / name).read_text()
