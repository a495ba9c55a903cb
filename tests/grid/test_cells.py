import logging
from pathlib import Path

import numpy as np
import pytest

from flray.config.job import load_job
from flray.config.schema import Config
from flray.defenses.krum import Krum
from flray.errors import InputError
from flray.grid.cells import prepare
from flray.grid.identity import cell_id
from flray.optimizers.sgd import Sgd
from flray.simulation import loop
from flray.tracking.description import resolved_config
from tests.local import EXAMPLES, PLUGINS, SMALL, WAYS_TO_TRAIN


def cell(*overrides, **values):
    return prepare(load_job(SMALL | values, overrides)).cells[0]


@pytest.mark.parametrize(
    "override",
    [
        "resources.actors=2",
        "name=other",
        "clients.per_round=6",
        "training.epochs=1",
        "defense=FedAvg",
        "algorithm=Local-SGD",
        "training={lr: 0.1, optimizer: SGD, schedule: {name: constant}, augment: []}",
        "server={optimizer: sgd, weight_decay: 0}",
    ],
)
def test_what_changes_no_result_keeps_the_identity(override):
    assert cell(override).id == cell().id


def test_all_that_changes_a_result_changes_the_identity():
    changes = ["seed=1", "rounds=4", "data.seed=1", "data.holdout=3", "model.hidden=8"]
    changes += ["partition=dirichlet", "training.lr=0.2", "server.lr=0.5", "clients.dropout=0.1"]
    changes += ["attack=lml", "attack={name: lml, occam: 2}", "encryption=she", "defense=median"]
    changes += ["defense.steps=[nnm]", "defense.steps=[{name: nnm, f: 2}]", "evaluation.every=2"]
    changes += ["algorithm=fedprox", "algorithm={name: fedprox, mu: 1}", "algorithm=dsgd"]
    changes += ["training.optimizer=adam", "training.schedule=cosine", "training.augment=flip"]
    changes += ["server.optimizer=momentum", "server.optimizer={name: momentum, beta: 0.5}"]
    changes += ["server.weight_decay=0.1", f"server.optimizer={EXAMPLES}/my_optimizer.py:Nesterov"]
    assert len({cell().id, *(cell(change).id for change in changes)}) == len(changes) + 1


def test_a_raised_revision_changes_the_cells_that_use_it_and_no_other(monkeypatch):
    before = cell().id, cell(defense="krum").id
    monkeypatch.setattr(Krum, "revision", Krum.revision + 1)
    assert (cell().id == before[0], cell(defense="krum").id == before[1]) == (True, False)
    monkeypatch.setattr(loop, "REVISION", loop.REVISION + 1)
    assert cell().id != before[0]


def test_a_raised_revision_of_a_default_component_changes_the_identity(monkeypatch):
    before = cell().id
    monkeypatch.setattr(Sgd, "revision", 2)
    assert cell().id != before


def test_a_changed_default_makes_another_cell():
    def identity(default, **values):
        class Later(Config):
            number: int = default

        return cell_id(Later.model_validate(SMALL | values, context=Path()), cell().dataset)

    assert identity(3) == identity(4, number=3) != identity(4)


@pytest.mark.parametrize(
    ("algorithm", "vectors"),
    [("fedprox", 0), ("scaffold", 1), ("dsgd", 1), (f"{EXAMPLES}/my_algorithm.py:TopK", 1)],
)
@pytest.mark.parametrize(("rounds", "seen"), [(3, 12), (900, 100)])
def test_the_plan_counts_the_state_of_clients_that_can_take_part(algorithm, vectors, rounds, seen):
    values = {"algorithm": algorithm, "rounds": rounds, "clients": {"count": 100, "per_round": 4}}
    demand = prepare(load_job(SMALL | values)).demand
    kept = seen * vectors + (algorithm == "scaffold")  # the server has a control too
    assert sum(use.kept for use in demand.components) == kept * 4 * (65 * 16 + 17 * 4)


@pytest.mark.parametrize("way", WAYS_TO_TRAIN.values(), ids=WAYS_TO_TRAIN)
def test_the_resolved_config_of_every_way_to_train_is_the_same_cell(way, tmp_path):
    (tmp_path / "config.yaml").write_text(resolved_config(cell(**way), "again"))
    assert prepare(load_job(tmp_path / "config.yaml")).cells[0].id == cell(**way).id


def test_data_counts_by_its_content_not_its_place(tmp_path):
    def identity(name, shift):
        np.savez(tmp_path / name, x=np.arange(40.0) + shift, y=np.arange(40) % 2)
        return cell(data={"name": "npz", "path": tmp_path / name}).id

    assert identity("a.npz", 0) == identity("b.npz", 0) != identity("a.npz", 1)


def test_the_resolved_config_is_the_same_cell(tmp_path):
    original = cell(
        attack={"name": f"{PLUGINS}:DiesOnce", "marker": "1e3"},
        defense={"name": "krum", "steps": ["nnm"]},
        training={"lr": 1e-5, "steps": 2},
    )
    (tmp_path / "config.yaml").write_text(resolved_config(original, "None: 'x' é"))
    job = load_job(tmp_path / "config.yaml")
    assert (job.name, prepare(job).cells[0].id) == ("None: 'x' é", original.id)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"defense": "median", "encryption": "she"}, "median reads the updates"),
        ({"defense": "bulyan"}, "bulyan with f = 1 needs 7 updates, but a round has 6"),
        ({"defense": "fltrust", "data.holdout": 0}, "Set data.holdout"),
    ],
)
def test_an_incompatibility_refuses_one_run_and_is_not_applicable_in_a_grid(values, message):
    with pytest.raises(InputError, match=message):
        cell(**values)
    assert message in cell("grid.seed=[0]", **values).incompatibility


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("clients.count=1000", "clients.count: 1000 clients cannot share 380"),
        ("model.hidden=1e9", "model: has .* parameters, over the limit"),
        ("data.samples=1e12", "data: this synthetic data takes"),
        ("attack={name: badnets, target: 9}", "attack"),
        ("grid.seed=[1, 1]", "are the same cell"),
        ("data={name: npz, path: nowhere.npz}", "data.path: there is no file"),
    ],
)
def test_what_the_data_rules_out_is_refused_before_any_work(override, message):
    with pytest.raises(InputError, match=message):
        cell(override)


def test_warnings_come_once_for_a_grid(caplog):
    with caplog.at_level(logging.WARNING):
        cell("grid.seed=[0, 1]", attack="alie", encryption="she", **{"clients.malicious": 0})
    starts = ["Nobody attacks", "SHE is not secure", "alie reads the honest updates"]
    assert [m[: len(s)] for m, s in zip(caplog.messages, starts, strict=True)] == starts
