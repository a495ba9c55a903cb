from pathlib import Path

import pytest

from flray.config.job import load_job
from flray.errors import InputError

GRID = {"grid": {"attack": ["label_flip", {"name": "lml", "occam": 2}], "seed": [0, 1]}}


def only(values, *overrides):
    (variant,) = load_job(values, overrides).variants
    return variant.config


def test_cells_are_the_product_in_the_files_order():
    assert [each.label for each in load_job(GRID).variants] == [
        "attack=label_flip seed=0",
        "attack=label_flip seed=1",
        "attack=lml(occam=2) seed=0",
        "attack=lml(occam=2) seed=1",
    ]


def test_an_override_removes_the_axis_that_it_covers():
    job = load_job(GRID, ["seed=7"])
    assert job.axes == ["attack"]
    assert {each.config.seed for each in job.variants} == {7}


def test_an_override_reaches_into_every_value_of_an_axis():
    attacks = [each.config.attack for each in load_job(GRID, ["attack.poison=0.1"]).variants]
    assert [(a.name, a.poison) for a in attacks[::2]] == [("label_flip", 0.1), ("lml", 0.1)]


def test_an_override_sets_an_axis():
    job = load_job(GRID, ["grid.seed=[5]", "grid.training.lr=[1e-2, 0.1]"])
    assert job.variants[1].coordinates == {"attack": "label_flip", "seed": 5, "training.lr": 0.1}


def test_an_axis_of_a_parameter_applies_after_the_axis_of_its_component():
    job = load_job({"grid": {"defense.f": [2], "defense": ["krum", "trimmed_mean"]}})
    assert [each.config.defense.f for each in job.variants] == [2, 2]


def test_a_parameter_joins_a_bare_or_default_name():
    config = only({"defense": "krum"}, "defense.f=3", "model.hidden=5")
    assert (config.defense.f, config.model.hidden) == (3, 5)


def test_paths_start_at_the_file_but_an_overrides_where_the_user_stands(tmp_path):
    (tmp_path / "job.yaml").write_text("data: {name: npz, path: x.npz}")
    assert only(tmp_path / "job.yaml").data.path == tmp_path / "x.npz"
    assert only(tmp_path / "job.yaml", "data.path=y.npz").data.path == Path.cwd() / "y.npz"


@pytest.mark.parametrize(
    ("malicious", "per_round", "f"), [(0.07, 100, 7), (0.1, 5, 1), (0, 10, 1), (0.21, 10, 3)]
)
def test_f_defaults_in_exact_arithmetic(malicious, per_round, f):
    clients = {"count": 100, "per_round": per_round, "malicious": malicious}
    defense = only({"clients": clients, "defense": {"name": "krum", "steps": ["nnm"]}}).defense
    assert (defense.f, defense.steps[0].f) == (f, f)


def test_cells_without_attack_measure_the_grids_backdoors():
    job = load_job({"grid": {"attack": ["none", "sign_flip", "badnets"]}})
    probes = [[probe.name for probe in each.config.evaluation.probes] for each in job.variants]
    assert probes == [["badnets"], [], []]


@pytest.mark.parametrize(
    ("values", "override", "message"),
    [
        ({}, "rounds", "KEY=VALUE"),
        ({}, "round=3", "Did you mean 'rounds'"),
        ({}, "clients.per_round=11", "clients.per_round: is 11, but there are 10"),
        ({}, "clients.malicious_per_round=1", "must be from 0 to 0"),
        ({"training": {"epochs": 1}}, "training.steps=3", "not both"),
        ({}, "grid.seed=[]", "grid.seed: must be a list"),
        ({}, "grid.resources.actors=[1, 2]", "changes no result"),
        ({}, "resources.actors=many", "resources.actors: should be 'auto', or be a valid integer"),
        ({"encryption": "she"}, "encryption.k1=990", "encryption: adding 10 ciphertexts needs"),
        ({}, "attack={poison: 1}", "attack: needs a name"),
    ],
)
def test_a_mistake_names_its_key(values, override, message):
    with pytest.raises(InputError, match=message):
        load_job(values, [override])


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=str(path), marks=[pytest.mark.slow] * ("leaderboard" in path.parts))
        for path in sorted(Path("jobs").rglob("*.yaml"))
    ],
)
def test_every_shipped_job_is_valid(path):
    assert any(not each.config.incompatibility() for each in load_job(path).variants)


def test_an_axis_with_one_bare_value_is_a_list_of_one():
    job = load_job(
        {"grid": {"seed": 3, "attack": {"name": "lml"}, "defense": "krum", "encryption": None}}
    )
    assert [each.label for each in job.variants] == [
        "seed=3 attack=lml defense=krum encryption=none"
    ]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            {"grid": {"attack": [{"name": "lml", "poison": [0.1, 0.5]}]}},
            r"of its own, `attack.poison: \[",
        ),
        ({"grid": {"attack": {"name": "lml", "poison": [0.1, 0.5]}}}, "axis of its own"),
        (
            {"defense": "ppbrfl", "grid": {"defense.alpha": [5, 25, 45, 60]}},
            r"write \[\[5, 25, 45, 60\]\]",
        ),
        ({"grid": {"seed": [[0, 1]]}}, "remove the inner brackets"),
        ({"attack": {"name": "lml", "poison": [0.1, 0.5]}}, "list them under `grid`"),
        ({"grid": {"seed": "0-4"}}, "List the values"),
        ({"grid": {"defense": {"name": ["krum", "median"]}}}, "`defense.name: "),
        ({"data": None}, "data: is empty. Give a name"),
        ({"server": {"optimizer": ""}}, "server.optimizer: is empty"),
        ({"name": "my\u00a0study"}, r"name: has a no-break space \(U\+00A0\) after 'my'"),
        ({"defense": "kr\u200bum"}, "has a zero width space"),
        ({"training." + "a." * 5000 + "a": 1}, "may nest 20 deep"),
    ],
)
def test_an_error_names_its_cause(values, message):
    with pytest.raises(InputError, match=message):
        load_job(values)


def test_a_no_break_space_in_a_components_name_is_a_space():
    assert only({"attack": "label\u00a0flip"}).attack.name == "label_flip"
