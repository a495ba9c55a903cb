"""A cell is reused only while all that it can depend on is known, and unchanged."""

import logging
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flray
from flray.cell.setup import Setup
from flray.config.job import load_job
from flray.errors import InputError
from flray.grid.cells import prepare
from flray.tracking.history import read_experiments
from flray.tracking.store import open_store, quiet_mlflow
from flray.tracking.stored_models import weights_of_run
from tests.local import EXAMPLES, SMALL, simulation_of
from tests.tracking.tracked import track, tracker_of

RULE = """\
import flray
{top}

class Mine(flray.Rule):
    {member}

    def aggregate(self, updates, context):
        return updates.mean(dim=0) * {factor}
"""


def rule_in(folder, factor="1", top="", member=""):
    (folder / "mine.py").write_text(RULE.format(top=top, member=member, factor=factor))
    return f"{folder}/mine.py:Mine"


def id_of(defense):
    return prepare(load_job(SMALL | {"defense": defense})).cells[0].id


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with quiet_mlflow():
        yield open_store(tmp_path_factory.mktemp("home"))


@pytest.fixture
def run(store, request, monkeypatch, caplog):
    """Without the pictures and the report, which take most of the time."""
    monkeypatch.setattr("flray.tracking.upload.write_artifacts", lambda *_: None)
    monkeypatch.setattr("flray.tracking.tracker.log_report", lambda *_: None)
    monkeypatch.setattr("flray.tracking.uploader.PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(sys, "path", list(sys.path))
    caplog.set_level(logging.INFO, "flray")

    def grid(**values):
        return prepare(load_job(SMALL | {"name": request.node.name, "rounds": 1} | values))

    def results(**values):
        caplog.clear()
        return track(store, grid(**values))[1]

    results.grid = grid
    return results


@pytest.mark.parametrize(
    ("top", "factor"),
    [
        ("", "float(open('x').read())"),
        ("import os", "float(os.environ['X'])"),
        ("from os import getenv", "float(getenv('X'))"),
        ("import pandas", "pandas.read_parquet('x').size"),
        ("import numpy as np", "np.loadtxt('x')"),
        ("from numpy import load as get", "get('x')"),
        ("import scipy.io", "1"),
        ("import torch", "torch.load('x')"),
        ("import torch", "torch.os.cpu_count()"),
        ("from math import *", "1"),
        ("import subprocess", "1"),
        ("", "eval('1')"),
        ("", "__import__('x')"),
        ("", "flray.aggregate('other.py:Rule', updates)"),
        ("import helper", "1"),
    ],
)
def test_code_that_may_read_anything_runs_again_unless_it_declares_it(
    tmp_path, caplog, top, factor
):
    (tmp_path / "helper.py").write_text("import sqlite3")
    rule = rule_in(tmp_path, factor, top)
    assert id_of(rule) != id_of(rule)
    assert "Mine runs again every time" in caplog.text
    rule = rule_in(tmp_path, factor, top, "depends_on = []")
    assert id_of(rule) == id_of(rule)


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_examples_are_plain_computation(example):
    assert prepare(load_job(example)).id == prepare(load_job(example)).id


def test_code_counts_without_its_comments(tmp_path):
    ids = [id_of(rule_in(tmp_path, factor)) for factor in ("2", "(2)  # twice", "3")]
    assert ids[0] == ids[1] != ids[2]


SOURCES = {
    "folder": "pandas.read_parquet(HERE / 'folder').value.sum()",
    "$FLRAY_TEST_FACTOR": "float(os.environ['FLRAY_TEST_FACTOR'])",
}


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize("source", SOURCES)
def test_a_changed_input_gives_the_new_result(run, tmp_path, monkeypatch, source, is_declared):
    """It is read as the file is imported, which a notebook would do only once."""
    top = f"import os, pandas, pathlib\nHERE = pathlib.Path(__file__).parent\nX = {SOURCES[source]}"
    rule = rule_in(tmp_path, "X", top, f"depends_on = [{source!r}]" * is_declared)
    (tmp_path / "folder").mkdir()
    results = []
    for value in (1, 1, 2):
        pd.DataFrame({"value": [value]}).to_parquet(tmp_path / "folder" / "part.parquet")
        monkeypatch.setenv("FLRAY_TEST_FACTOR", str(value))
        results += run(defense=rule)
    assert results[0].model_sha256 == results[1].model_sha256 != results[2].model_sha256
    assert (results[0].run_id == results[1].run_id) == is_declared


@pytest.mark.parametrize(
    "member",
    ["depends_on = []; table: str = 'k.txt'", "depends_on = ['$FLRAY_TEST_FOLDER/k.txt']"],
)
def test_other_ways_to_name_a_file_count_too(tmp_path, monkeypatch, member):
    monkeypatch.setenv("FLRAY_TEST_FOLDER", str(tmp_path))
    rule, ids = rule_in(tmp_path, top="import os", member=member), []
    for content in ("1", "1", "22"):
        (tmp_path / "k.txt").write_text(content)
        ids.append(id_of(rule))
    assert ids[0] == ids[1] != ids[2]


def test_a_declaration_in_another_files_base_class_covers_nothing(tmp_path):
    (tmp_path / "declared.py").write_text(RULE.format(top="", member="depends_on = []", factor=1))
    (tmp_path / "heir.py").write_text("import declared, os\nclass Heir(declared.Mine): pass")
    assert id_of(f"{tmp_path}/heir.py:Heir") != id_of(f"{tmp_path}/heir.py:Heir")


def test_a_model_is_no_init_for_a_cell_that_tests_on_its_training_rows(
    run, store, tmp_path, monkeypatch
):
    monkeypatch.setenv("FLRAY_HOME", str(store.home))
    x = np.random.default_rng(0).random((200, 3))
    np.savez(tmp_path / "t.npz", x=np.r_[x, x[:4]], y=np.arange(204) % 2)
    data = {"name": "npz", "path": tmp_path / "t.npz"}
    (first,) = run(data=data | {"equal_rows": "independent"})
    job = load_job(SMALL | {"data": data, "init": {"run": first.run_id}})
    monkeypatch.setattr("flray.tracking.stored_models._download", lambda *_: b"")
    with pytest.raises(InputError, match="split as it did: data.equal_rows=independent"):
        prepare(job, weights_of_run)


def test_a_declared_file_that_is_missing_is_taken_for_a_mistake(tmp_path, caplog):
    rule = rule_in(tmp_path, member="depends_on = ['tabel.csv']")
    assert id_of(rule) != id_of(rule)
    assert "tabel.csv, which is absent" in caplog.text


@pytest.mark.parametrize("member", ["", "depends_on = ['factor']"])
def test_seeds_from_two_versions_of_a_file_are_not_averaged(run, tmp_path, store, request, member):
    rule = rule_in(tmp_path, f"float(open('{tmp_path}/factor').read())", member=member)
    for factor, seeds in (("1", [0, 1, 2]), ("2", [0])):
        (tmp_path / "factor").write_text(factor)
        run(defense=rule, grid={"seed": seeds})
    seeds_of = {}
    for each in read_experiments(store, [request.node.name], every_grid=True).runs:
        seeds_of.setdefault(each.kind, []).append(each.seed)
    assert sorted(seeds_of.values()) == [[0], [0, 1, 2]]


def test_it_says_what_has_changed(run, reader, caplog):
    rule = f"{reader}/reader.py:Reader"
    run(defense=rule)
    (reader / "reader").write_text("2")
    run(defense=rule)
    assert "runs again. Changed: reader\n" in caplog.text
    (reader / "reader.py").write_text(READER.replace("mean", "sum"))
    run(defense=rule)
    assert "runs again. Changed: reader.py\n" in caplog.text


def test_renamed_classes_make_another_cell(tmp_path):
    def id_with(names):
        rows = (f"{n},{n * 7 % 13},{names[n % 2]}" for n in range(100, 300, 3))
        (tmp_path / "t.csv").write_text("\n".join(["a,b,label", *rows]))
        data = {"name": "csv", "path": tmp_path / "t.csv", "target": "label"}
        return prepare(load_job(SMALL | {"data": data})).id

    assert id_with("ab") == id_with("ab") != id_with("cd")


READER = """\
from pathlib import Path
import flray

class Reader(flray.Rule):
    depends_on = ["reader"]
    path: str = ""

    def aggregate(self, updates, context):
        path = Path(self.path or Path(__file__).with_suffix(""))
        return updates.mean(dim=0) * float(path.read_text())
"""


@pytest.fixture
def reader(tmp_path):
    (folder := tmp_path / "one" / "two" / "three").mkdir(parents=True)
    (folder / "reader.py").write_text(READER)
    (folder / "reader").write_text("1")
    return folder


def test_a_file_reruns_only_the_cells_that_name_it(run, reader):
    paths = [reader / name for name in "ab"]
    for path in paths:
        path.write_text("1")
    values = {"defense": f"{reader}/reader.py:Reader", "grid": {"defense.path": paths}}
    before = run(**values)
    paths[1].write_text("2")
    assert [a.run_id == b.run_id for a, b in zip(before, run(**values), strict=True)] == [1, 0]


def test_what_a_shared_helper_reads_at_import_counts_for_every_plugin(run, reader):
    (reader / "shared_helper.py").write_text("VALUE = float(open(__file__[:-3]).read())")
    for name in "ab":
        code = READER.replace("float(path.read_text())", "shared_helper.VALUE")
        code = code.replace('["reader"]', "None")
        (reader / f"{name}.py").write_text(f"import shared_helper\n{code}")
    hashes = []
    for value in "12":
        (reader / "shared_helper").write_text(value)
        results = run(grid={"defense": [f"{reader}/{name}.py:Reader" for name in "ab"]})
        hashes.append({result.model_sha256 for result in results})
    assert [len(each) for each in hashes] == [1, 1]
    assert hashes[0] != hashes[1]


def test_a_copied_project_is_judged_by_its_own_files(run, reader):
    same, other = (shutil.copytree(reader, reader.with_name(name)) for name in ("same", "other"))
    (other / "reader").write_text("2")
    ids = [run(defense=f"{each}/reader.py:Reader")[0].run_id for each in (reader, same, other)]
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_broken_cell_resumes_only_on_the_same_files(run, reader, store, is_edited):
    grid = run.grid(defense=f"{reader}/reader.py:Reader", rounds=3)
    (cell,) = grid.cells
    with pytest.raises(KeyboardInterrupt), tracker_of(store, grid) as tracker:
        upload = tracker.claim(cell)
        upload.spool.rewind()
        setup = Setup.of(cell.config, cell.dataset)
        record, checkpoint = next(simulation_of(setup).run())
        upload.commit([record], checkpoint)
        raise KeyboardInterrupt
    (reader / "reader").write_text("2" if is_edited else "1")
    grid = run.grid(defense=f"{reader}/reader.py:Reader", rounds=3)
    with pytest.raises(KeyboardInterrupt), tracker_of(store, grid) as tracker:
        assert (tracker.claim(grid.cells[0]).spool.rewind() is None) == is_edited
        raise KeyboardInterrupt


NOTEBOOK = """
import flray, torch
WEIGHTS = torch.tensor([{tensor}])
def helper(): return {helper}
class Mine(flray.Rule):
    factor: float = {default}
    def aggregate(self, updates, context):
        return updates.mean(dim=0) * self.factor * helper() * WEIGHTS * {body}
"""


@pytest.mark.parametrize("edited", ["tensor", "helper", "default", "body", None])
def test_a_class_redefined_in_a_notebook_runs_as_it_stands(run, edited, caplog):
    def defined(padding="", **values):
        cell = {"__name__": "__main__"}
        code = NOTEBOOK.format(
            **dict.fromkeys(("tensor", "helper", "default", "body"), 1.0) | values
        )
        exec(padding + code, cell)
        return cell["Mine"]

    (before,) = run(defense=defined()())
    (after,) = run(defense=defined("\n\n", **{edited or "unused": 0.5}))
    assert (after.run_id != before.run_id, after.model_sha256 != before.model_sha256) == (
        bool(edited),
    ) * 2
    assert bool(edited) == ("the class Mine" in caplog.text) or edited == "default"


def test_a_notebooks_class_that_may_read_anything_runs_again():
    for top, factor, is_reused in [
        ("import torch", "torch.ones(1)", True),
        ("import enum\nKind = enum.Enum('Kind', 'A B')", "Kind.A.value", True),
        (
            "import dataclasses\n@dataclasses.dataclass\nclass D: loader: int = 1",
            "D().loader",
            True,
        ),
        ("from os import environ", "len(environ)", False),
        ("from numpy import load as get", "get('x')", False),
        ("", "open('x')", False),
    ]:
        exec(RULE.format(top=top, member="", factor=factor), cell := {"__name__": "__main__"})
        assert (id_of(cell["Mine"]) == id_of(cell["Mine"])) == is_reused, factor


def test_a_helper_that_the_notebook_imported_before_an_edit_is_read_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "early_helper.py").write_text("FACTOR = 1")
    __import__("early_helper")
    (tmp_path / "early_helper.py").write_text("FACTOR = 30")
    (tmp_path / "deeper").mkdir()
    (tmp_path / "deeper" / "rule.py").write_text(
        "import flray, early_helper\n"
        "class Mine(flray.Rule):\n"
        "    def aggregate(self, updates, context): return updates[0] * early_helper.FACTOR\n"
    )
    assert flray.aggregate(f"{tmp_path}/deeper/rule.py:Mine", [[1.0]]) == [30]
    assert Path(sys.modules["early_helper"].__file__).parent == tmp_path
