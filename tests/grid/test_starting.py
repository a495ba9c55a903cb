"""`init: {cell: ...}`"""

import pytest

import flray
from flray.config.job import load_job
from flray.errors import InputError, ServiceError
from flray.grid.cells import prepare
from flray.service.bundle import CONFIG, Bundle
from tests.local import EXAMPLES, SMALL

TWO_CASES = [{"as": "first"}, {"as": "then", "init": {"cell": "first"}}]


def starts(**values):
    grid = prepare(load_job(SMALL | values))
    return {grid.cells[own].label: grid.cells[first].label for own, first in grid.sources.items()}


def test_the_source_has_the_cells_own_values_on_the_other_axes():
    grid = {"attack": ["none", "sign_flip"], "seed": [0, 1]}
    assert starts(init={"cell": {"attack": None}}, grid=grid) == {
        f"attack=sign_flip seed={seed}": f"attack=none seed={seed}" for seed in (0, 1)
    }
    grid = {"case": TWO_CASES, "defense": ["fedavg", {"name": "krum", "f": 1}]}
    assert starts(grid=grid, exclude=[{"case": "first", "defense": "fedavg"}]) == {
        f"case=then defense={name}": "case=first defense=krum(f=1)"
        for name in ("fedavg", "krum(f=1)")
    }


def test_a_cell_is_not_applicable_if_its_source_is_not():
    job = SMALL | {"init": {"cell": {"defense": "bulyan"}}}
    grid = prepare(load_job(job | {"grid": {"defense": ["median", "bulyan"]}}))
    assert "starts from 'defense=bulyan'" in grid.cells[0].incompatibility
    assert not grid.sources and grid.cells[1].config.init is None


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"grid": {"case": [TWO_CASES[1], {"as": "frist"}]}}, "Did you mean 'frist'"),
        ({"init": {"cell": {"seed": 0}}}, "no axis 'seed'"),
        ({"grid": {"case": [{"as": "first", "init.cell": "then"}, TWO_CASES[1]]}}, "circle"),
        ({"grid": {"case": [{"as": "first", "model": "logistic"}, TWO_CASES[1]]}}, "does not fit"),
        ({"grid": {"case": TWO_CASES}, "tracking": {"save_model": False}}, "save_model"),
        ({"grid": {"case": TWO_CASES}, "training": {"lr": {"tune": [0.1, 1]}}}, "tuning"),
        ({"grid": {"case": [{"as": "a"}, {"as": "b", "init.cell": "b"}]}}, "one cell"),
        (
            {
                "grid": {"case": TWO_CASES, "seed": [0, 1, 2]},
                "exclude": [{"case": "first", "seed": 2}],
            },
            "none of them has seed=2",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(values, message):
    with pytest.raises(InputError, match=f"init.cell: .*{message}"):
        starts(**values)


def test_a_submitted_job_finds_the_same_source(tmp_path):
    step = {"name": "median", "steps": [f"{EXAMPLES}/my_step.py:Smooth"]}
    job = load_job(
        SMALL | {"init": {"cell": {"defense": "median"}}, "grid.defense": [step, "krum"]}
    )
    for name, content in Bundle(job, upload_data=False).files.items():
        if isinstance(content, bytes):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
    assert prepare(load_job(tmp_path / CONFIG)).sources == {1: 0}


@pytest.mark.slow
def test_it_equals_a_pasted_id_and_keeps_its_source(tmp_path, monkeypatch):
    monkeypatch.setenv("FLRAY_HOME", str(tmp_path))
    monkeypatch.setattr("flray.tracking.tracker.log_report", lambda *_: None)
    base = SMALL | {"rounds": 1, "tracking": {"save_pictures": False}}
    noisy = {"as": "first", "privacy": {"name": "central", "noise": 0.1}}
    job = base | {"grid": {"case": [TWO_CASES[1], noisy]}}
    earlier = flray.run(job)
    assert [each.run_id for each in flray.run(job)] == [each.run_id for each in earlier]
    # The noise is secret, so a source that ran anew twice would end in another model.
    then, first = flray.run(job, fresh=True)
    (pasted,) = flray.run(base | {"init": {"run": first.run_id}}, debug=True)
    assert pasted.model_sha256 == then.model_sha256 != earlier[0].model_sha256
    assert [each.run_id for each in flray.load("flray", newest=True)] == [then.run_id, first.run_id]
    with pytest.raises(InputError, match="--debug: stores no model"):
        flray.run(job, debug=True)
    (tmp_path / "broken.py").write_text(
        "import flray\nclass Broken(flray.Rule):\n def aggregate(self, updates, context): 1 / 0"
    )
    broken = {"as": "first", "defense": f"{tmp_path}/broken.py:Broken"}
    with pytest.raises(ServiceError, match="cannot start from 'case=first', which failed"):
        flray.run(base | {"grid": {"case": [TWO_CASES[1], broken]}})
