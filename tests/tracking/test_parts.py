"""A checkpoint does not write again what the clients remember and have not changed."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from flray.cell.setup import Setup
from flray.grid.shared_prefix import shared_prefixes
from flray.state import checkpoint
from flray.tracking import mirror
from flray.tracking.connection import ARTIFACT_ROOT
from flray.tracking.shared_rounds import SharedRounds
from flray.tracking.spool import Spool
from flray.tracking.store import open_store
from tests.local import pretending, setup_of, simulation_of
from tests.tracking.tracked import grid_of

HEAD = 2500  # values, so that a client keeps 10 kB
CELL = {"algorithm": "fedper", "rounds": 8, "clients": {"count": 30, "per_round": 4}}


@pytest.fixture
def always_parts(monkeypatch, checkpoint_every_round):
    monkeypatch.setattr(checkpoint, "WORTH_PARTS", 1)


class Clients:
    """A state of which a few clients change in each round, stored as a cell's is."""

    def __init__(self, folder, count=200):
        self.spool, self.writer = Spool(folder), checkpoint.CheckpointWriter(["clients"])
        self.rng, self.count, self.written = np.random.default_rng(0), count, []
        self.state = {"round": 0, "clients": {}}
        self.spool.rewind()
        self.play(count)

    def play(self, changed, forgotten=0):
        round, ids = self.state["round"] + 1, self.rng.permutation(self.count).tolist()
        new = {c: {"head": torch.full((HEAD,), round + c / 1000)} for c in ids[:changed]}
        clients = self.state["clients"] | new
        gone = ids[self.count - forgotten :]
        self.state = {
            "round": round,
            "clients": {c: m for c, m in clients.items() if c not in gone},
        }
        self.written.append(len(content := self.writer.dumps(self.state)))
        self.spool.commit([{"round": round}], content)

    def is_in(self, content):
        stored = checkpoint.loads(content)
        heads = [{c: m["head"][-1] for c, m in s["clients"].items()} for s in (stored, self.state)]
        return stored["round"] == self.state["round"] and heads[0] == heads[1]


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.safetensors"))


def test_what_is_written_follows_what_has_changed_and_the_disk_does_not_fill(tmp_path):
    run, one = Clients(tmp_path), 4 * HEAD
    for _ in range(80):
        run.play(10, forgotten=1)
        assert size_of(tmp_path) < 4 * 200 * one
    assert run.written[0] > 200 * one
    assert np.median(run.written[1:]) < 1.3 * 10 * one
    assert sum(run.written[1:]) < 1.5 * 80 * 10 * one
    assert run.is_in(Spool(tmp_path).rewind())
    assert len(run.state["clients"]) < 200


def test_a_resumed_run_goes_on_from_the_parts_that_it_finds(tmp_path):
    run = Clients(tmp_path)
    run.play(5, forgotten=3)
    run.spool, run.writer = Spool(tmp_path), checkpoint.CheckpointWriter(["clients"])
    run.state = run.writer.resume(run.spool.rewind())
    run.play(0)
    assert run.written[-1] < 1000
    assert run.is_in(Spool(tmp_path).rewind())


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"\0" * 99)])
def test_a_lost_part_costs_the_checkpoints_that_need_it(tmp_path, harm):
    run = Clients(tmp_path)
    before = set(tmp_path.glob("parts/*"))
    run.play(5)
    harm(*set(tmp_path.glob("parts/*")) - before)
    assert checkpoint.loads(Spool(tmp_path).rewind())["round"] == 1


def test_a_packed_spool_has_its_parts(tmp_path):
    run = Clients(tmp_path / "here")
    run.play(5)
    run.spool.pack(tmp_path / "state.zip")
    (there := Spool(tmp_path / "there")).unpack(tmp_path / "state.zip")
    assert run.is_in(there.rewind())


@pytest.mark.slow
def test_mlflow_gets_each_part_once_and_another_machine_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv(ARTIFACT_ROOT, (shared := tmp_path / "shared").as_uri())
    monkeypatch.setattr(mirror, "MIRROR_SECONDS", 0)
    monkeypatch.setattr(mirror, "MIRROR_SHARE", np.inf)
    store, run = open_store(tmp_path / "home"), Clients(tmp_path / "here")
    run_id = store.client.create_run(
        store.client.create_experiment("e", shared.as_uri())
    ).info.run_id
    sent, send = [], mirror.Mirror._send
    monkeypatch.setattr(mirror.Mirror, "_send", lambda *a: sent.append(a[2].name) or send(*a))
    copy = mirror.Mirror(store, run.spool, "cell")
    for changed in (0, 5, 5, 200, 5, 5, 5):
        run.play(changed)
        copy.update(run_id)
    parts = [name for name in sent if not name.endswith(".zip")]
    assert len(parts) == len(set(parts)) == 7
    assert {path.name for path in shared.rglob("parts/*")} == set(parts[3:])
    mirror.restore_mirror(store, run_id, there := Spool(tmp_path / "there"))
    assert run.is_in(there.rewind())

    next(shared.rglob(parts[-1])).unlink()
    shutil.rmtree(there.folder)
    mirror.restore_mirror(store, run_id, there := Spool(there.folder))
    assert checkpoint.loads(there.rewind())["round"] == run.state["round"] - 1


def test_a_checkpoint_of_format_1_opens():
    samples = Path(__file__).parents[1] / "promises"
    content = min(samples.glob("interrupted-b514fda/spool/*/*/checkpoint-*")).read_bytes()
    assert b'"format": 1' in content
    assert checkpoint.loads(content)["round"] == 1


def stored(spool, steps):
    for record, state in steps:
        spool.commit([record], state)
    return state


@pytest.mark.usefixtures("always_parts")
def test_a_cell_resumes_from_parts_to_the_same_bits(tmp_path):
    setup = setup_of(**CELL)
    whole = list(simulation_of(setup).run())
    (spool := Spool(tmp_path)).rewind()
    stored(spool, simulation_of(setup).run(until=5))
    last = stored(spool, simulation_of(setup, workers=pretending(3)).run(spool.rewind()))
    assert last == whole[-1].checkpoint
    assert len(checkpoint.split(last).parts) == 1 < len(checkpoint.split(last).needs)
    assert len(spool.models(are_personal=True).clients) > 4


@pytest.mark.usefixtures("always_parts")
def test_cells_that_share_their_first_rounds_get_the_parts_of_those(tmp_path):
    attacks = [{"name": "sign_flip", "start": start} for start in (4, 7, 7)]
    attacks[2]["name"] = "label_flip"
    cells = grid_of("shared", **CELL, grid={"attack": attacks}).cells[::-1]
    shared = SharedRounds(*shared_prefixes(cells), tmp_path / "shared")

    class Upload:
        def __init__(self, cell):
            self.cell, self.spool = cell, Spool(tmp_path / cell.id)
            self.commit = self.spool.commit

    for cell in cells:

        def run(config, state, until, cell=cell):
            return simulation_of(Setup.of(config, cell.dataset)).run(state, until)

        (upload := Upload(cell)).spool.rewind()
        shared.enlist(cell)
        shared.catch_up(upload)
        list(shared.train(upload, run))
        assert upload.spool.round == cell.config.attack.start - 1
        last = stored(upload.spool, run(cell.config, upload.spool.rewind(), 8))
        assert last == list(run(cell.config, None, 8))[-1].checkpoint
        shared.leave(cell)
