"""A cell runs again exactly when something that it depends on has changed."""

import logging
import random
import shutil
import sys
from itertools import count
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import flray
from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.simulation.setup import Setup, shards_of
from flray.tracking import schema
from flray.tracking.store import open_store, quiet_mlflow
from tests.local import SMALL, simulation_of
from tests.tracking.tracked import track, tracker_of

PLUGIN = """\
import functools, importlib, sys
from pathlib import Path
from safetensors.torch import load_file
import flray

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))
from above_{id} import ABOVE
from starred_{id} import *

USED = {constant}
UNUSED = {other_constant}


@functools.cache
def cached():
    return int((HERE / ("cac" + "hed")).read_text())


class Mine(flray.Rule):
    text: str
    nested: dict[str, list[str]]
    listed: list[Path]
    folder: Path
    log: str
    number: int = 7

    def aggregate(self, updates, context):
        paths = [self.text, self.nested["a"][0], self.listed[0], HERE / "beside.txt", "relative"]
        paths += self.folder.rglob("*.txt")
        total = sum(int(Path(path).read_text()) for path in paths)
        total += int(load_file(f"{{HERE}}/compiled.{{'safetensors'}}")["value"])
        total += importlib.import_module("late_{id}").LATE + cached()
        total += int((HERE / "starred_{id}" / f"optional-{{self.number}}.txt").exists())
        with open(self.log, "a") as log:
            log.write("called")
        total += ABOVE + member.MEMBER + USED + {own}  # {comment}
        return updates.mean(dim=0) * total / 100


class Other(flray.Rule):
    def aggregate(self, updates, context):
        return updates[0] * {other_class} * UNUSED * int((HERE / "others.txt").read_text())
"""
READ = ["text", "nested", "listed", "beside.txt", "relative", "cached", "folder/deep/a.txt"]
IDS = count()


class Project:
    """Each value lies in one place, and an edit raises it by one."""

    MATTERS = [*READ, "compiled", "above", "member", "late", "constant", "own", "added", "optional"]
    DOES_NOT = ["other_class", "other_constant", "others.txt", "comment", "unread.txt", "rewrite"]

    def __init__(self, top):
        self.top, self.folder, self.id = top, top / "project", next(IDS)
        self.values = dict.fromkeys(self.MATTERS + self.DOES_NOT, 1)
        self.write()

    def edit(self, place):
        self.values[place] += 1
        self.write(always=place == "rewrite")

    def write(self, always=False):
        values, id = self.values, self.id
        texts = {name: str(values[name]) for name in (*READ, "others.txt", "unread.txt")}
        texts |= {f"folder/new-{n}.txt": "1" for n in range(1, values["added"])}
        texts["mine.py"] = PLUGIN.format(id=id, **values)
        texts[f"../above_{id}.py"] = f"ABOVE = {values['above']}"
        texts[f"starred_{id}/__init__.py"] = "__all__ = ['member']"
        texts[f"starred_{id}/member.py"] = f"MEMBER = {values['member']}"
        texts[f"late_{id}.py"] = f"LATE = {values['late']}"
        for name, text in texts.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            if always or not path.exists() or path.read_text() != text:
                path.write_text(text)
        save_file({"value": torch.tensor(values["compiled"])}, self.folder / "compiled.safetensors")
        (self.folder / f"starred_{id}/optional-7.txt").unlink(missing_ok=True)
        if values["optional"] % 2 == 0:
            (self.folder / f"starred_{id}/optional-7.txt").touch()

    def defense(self):
        folder = self.folder
        return {
            "name": f"{folder}/mine.py:Mine",
            "text": f"{folder}/text",
            "nested": {"a": [f"{folder}/nested"]},
            "listed": [f"{folder}/listed"],
            "folder": f"{folder}/folder",
            "log": f"{folder}/log.txt",
        }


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


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.chdir(project.folder)
    return project


@pytest.mark.parametrize("seed", range(2))
def test_generated_edits_rerun_a_cell_exactly_when_its_result_changes(run, project, seed, caplog):
    rng, places = random.Random(seed), project.MATTERS + project.DOES_NOT
    # The first seed makes every edit alone, and the second several at a time.
    edits = [[place] for place in rng.sample(places, len(places))]
    if seed:
        edits = [rng.sample(project.DOES_NOT, 2) + rng.sample(places, n % 2) for n in range(8)]
    (before,) = run(defense=project.defense())
    for edit in edits:
        for place in edit:
            project.edit(place)
        (after,) = run(defense=project.defense())
        matters = bool({*edit} & {*project.MATTERS})
        assert (after.run_id != before.run_id, "Changed: " in caplog.text) == (matters,) * 2, edit
        assert (after.model_sha256 != before.model_sha256) == matters, edit
        before = after


def test_it_says_which_file_changed_and_keeps_the_old_run(run, project, store, caplog):
    (first,) = run(defense=project.defense())
    project.edit("beside.txt")
    run(defense=project.defense())
    assert f"runs again. Changed: {project.folder / 'beside.txt'}\n" in caplog.text
    assert schema.SUPERSEDED in store.client.get_run(first.run_id).data.tags
    project.edit("own")
    run(defense=project.defense())
    assert "Changed: mine.py\n" in caplog.text


READER = """\
from pathlib import Path
import flray

class Reader(flray.Rule):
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
        setup = Setup(cell.config, cell.dataset, shards_of(cell.config, cell.dataset))
        record, checkpoint = next(simulation_of(setup).run())
        upload.commit([record], checkpoint)
        raise KeyboardInterrupt
    (reader / "reader").write_text("2" if is_edited else "1")
    with pytest.raises(KeyboardInterrupt), tracker_of(store, grid) as tracker:
        assert (tracker.claim(cell).spool.rewind() is None) == is_edited
        raise KeyboardInterrupt


def test_a_run_with_no_record_of_its_files_is_reused_only_if_its_plugin_reads_none(
    run, reader, store
):
    (reader / "pure.py").write_text(READER.replace("float(path.read_text())", "0.5"))
    values = {
        "grid": {"defense": ["median", f"{reader}/pure.py:Reader", f"{reader}/reader.py:Reader"]}
    }
    before = run(**values)
    for result in before:
        next(store.home.glob(f"artifacts/{result.run_id}/artifacts/{schema.INPUTS}")).unlink()
    assert [a.run_id == b.run_id for a, b in zip(before, run(**values), strict=True)] == [1, 1, 0]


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
