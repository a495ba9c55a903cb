"""`as`, `case` and `exclude`."""

import logging

import pytest

from flray.config.job import load_job
from flray.errors import InputError
from flray.grid.cells import prepare
from flray.service.bundle import CONFIG, Bundle
from tests.local import EXAMPLES, SMALL

MINE = f"{EXAMPLES}/my_defense.py:NearMedian"
CASES = [
    {"as": "slow", "training": {"lr": 0.5}, "model": {"name": "mlp", "hidden": 4}},
    {"as": "long", "rounds": 7, "defense": {"name": "median", "as": "Med"}},
]


def labels(*overrides, **values):
    return [variant.label for variant in load_job(values, overrides).variants]


def ids(**values):
    return [cell.id for cell in prepare(load_job(SMALL | values)).cells]


def test_a_display_name_is_shown_and_changes_no_identity():
    named = {"defense": [{"name": "median", "As": "Med"}], "training": [{"lr": 0.1, "as": "α"}]}
    assert labels(grid=named) == ["defense=Med training=α"]
    assert labels(attack={"name": "ipm", "as": "IPM"}) == ["IPM vs fedavg"]
    assert ids(grid=named) == ids(defense={"name": "median", "as": "x"}) == ids(defense="median")


def test_a_display_name_is_text_as_typed(tmp_path):
    (path := tmp_path / "job.yaml").write_text(
        "grid: {attack: [{name: none, as: None}, {name: ipm, as: 1.10}, {name: alie, as: no}]}"
    )
    assert [each.coordinates["attack"] for each in load_job(path).variants] == [
        "None",
        "1.10",
        "no",
    ]


def test_a_case_is_the_config_that_it_spells():
    base = {"training": {"lr": 0.1, "batch_size": 8}}
    assert ids(**base, grid={"case": CASES}) == [
        *ids(training={"lr": 0.5, "batch_size": 8}, model={"name": "mlp", "hidden": 4}),
        *ids(**base, rounds=7, defense="median"),
    ]
    assert labels(grid={"case": [*CASES, {"rounds": 2, "Defence": "Krum"}]}) == [
        "case=slow",
        "case=long",
        "case=(rounds=2, defense=krum)",
    ]


def test_an_override_and_an_axis_reach_into_every_case():
    grid = {"case": CASES, "model.hidden": [2]}
    variants = load_job({"grid": grid}, ["rounds=3", "training.lr=0.2"]).variants
    found = {
        (v.config.rounds, v.config.training.lr, v.config.model.spec()["hidden"]) for v in variants
    }
    assert found == {(3, 0.2, 2)}
    assert [each.shown("defense") for each in variants] == ["fedavg", "Med"]


@pytest.mark.parametrize(
    ("entry", "left_out"),
    [
        ({"attack": "Model-Flip", "Defence": "fedavg"}, ["flip fedavg"]),
        ({"attack": None, "defense": "krum"}, ["none Krum", "none krum(f=2)"]),
        ({"attack": "none", "defense": "Krum"}, ["none Krum"]),
        ({"attack": "flip", "defense": {"name": "krum", "f": 2}}, ["flip krum(f=2)"]),
        ({"attack.name": "none", "defense.f": 1}, ["none Krum"]),
        (
            {"attack": "none", "defense": ["fedavg", "NearMedian"]},
            ["none fedavg", "none NearMedian"],
        ),
        ({"attack": "none", "defense": MINE, "model": "mlp"}, ["none NearMedian"]),
    ],
)
def test_an_exclusion_matches_all_its_keys(entry, left_out):
    grid = {
        "attack": ["none", {"name": "model_flip", "as": "flip"}],
        "defense": ["fedavg", {"name": "krum", "as": "Krum"}, {"name": "krum", "f": 2}, MINE],
    }
    job = {"grid": grid, "clients": {"attackers": 1}}
    gone = set(labels(**job)) - set(labels(**job, exclude=[entry]))
    assert gone == {"attack={} defense={}".format(*each.split()) for each in left_out}


def test_an_excluded_cell_need_not_be_valid():
    grid = {"defense": ["fedavg", "krum"], "defense.f": [1]}
    assert labels(grid=grid, exclude={"defense": "fedavg"}) == ["defense=krum defense.f=1"]


def test_an_exclusion_that_an_override_has_emptied_only_warns(caplog):
    values = {"grid": {"case": CASES}, "exclude": [{"case": "long"}, {"attack": "fang"}]}
    with caplog.at_level(logging.WARNING):
        assert labels(**values) == labels("grid.case=[{as: slow}]", **values) == ["case=slow"]
    assert "(case=long) matches no cell" in caplog.text


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"grid": {"case": ["small"]}}, "list of mappings"),
        ({"grid": {"case": [{"modle": "mlp"}]}}, "Did you mean 'model'"),
        ({"grid": {"case": [{"resources.actors": 1}]}}, "cannot vary"),
        ({"grid": {"case": [{"as": "x", "rounds": 0}]}}, "in the case 'x', rounds: should be"),
        ({"grid": {"case": CASES, "rounds": [1]}}, "sets rounds, which is an axis too"),
        ({"case": CASES}, "Put it under `grid`"),
        ({"grid": {"attack": [{"name": "ipm", "as": "alie"}, "alie"]}}, "two values are shown as"),
        ({"grid": {"attack": [{"name": "ipm", "as": "a\nb"}]}}, "line break"),
        ({"grid": {"defense.as": ["a", "b"]}}, "names one value"),
        ({"exclude": ["krum"]}, "list of mappings"),
        ({"exclude": [{"atack": "ipm"}]}, "Did you mean 'attack'"),
        ({"exclude": [{"training.rate": 1}]}, "no cell has the key training.rate"),
        ({"grid": {"case": CASES}, "exclude": [{"case": "lonk"}]}, "Did you mean 'long'"),
        ({"exclude": [{"defense": ["fedavg", "krumm"]}]}, "no cell has the defense 'krumm'"),
        ({"exclude": [{"defense": "fedavg"}]}, "leaves no cell"),
        ({"init": "model.safetensors"}, "must be .*`{run"),
        ({"init": {"run": "a", "path": "b"}}, "one of `cell`, `run` and `path`"),
        ({"init": {"run": "../../x"}}, "a run's id alone"),
        ({"tracking": {"save_updates": True}}, "a list of rounds"),
        ({"tracking": {"save_updates": 1}, "encryption": "she"}, "that she hides"),
        ({"tracking.save_updates": 1, "grid": {"encryption": ["none", "two_server"]}}, "hides"),
    ],
)
def test_a_mistake_is_named(values, message):
    with pytest.raises(InputError, match=message):
        load_job(values)


def test_a_submitted_job_has_the_same_cells(tmp_path):
    grid = {"case": [{"as": "no", "defense": MINE}, {"as": "b"}], "seed": [0, 1, 2]}
    exclude = [{"defense": MINE, "seed": 0}, {"seed": 2}]
    job = load_job(SMALL | {"grid": grid, "exclude": exclude}, ["grid.seed=[0, 1]"])
    for name, content in Bundle(job, upload_data=False).files.items():
        if isinstance(content, bytes):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
    here, there = (prepare(each).cells for each in (job, load_job(tmp_path / CONFIG)))
    assert [(c.label, c.id) for c in there] == [(c.label, c.id) for c in here]
    assert len(here) == 3
