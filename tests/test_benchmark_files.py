"""The files of `benchmarks.without_ray` never mix runs of different settings."""

import json

import pytest

from benchmarks import without_ray
from benchmarks.replication import lml
from benchmarks.replication.grids import curves
from tests.local import SMALL, simulate


@pytest.fixture
def job(tmp_path):
    (file := tmp_path / "job.yaml").write_text(json.dumps(SMALL | {"grid": {"seed": [0, 1]}}))
    return str(file)


def test_a_finished_cell_is_skipped_only_under_its_own_settings(job):
    line = without_ray.run_cell(((job, "seed=1"), 0, "cpu"))
    assert line["model_sha256"] == simulate(seed=1).sha
    assert without_ray.unfinished(without_ray.cells_of((job,)), [line]) == [0]
    assert without_ray.unfinished(without_ray.cells_of((job, "seed=0")), [line]) == [0]
    with pytest.raises(SystemExit, match="other settings"):
        without_ray.unfinished(without_ray.cells_of((job, "rounds=2")), [line])


def written(path, **rounds_by_attack):
    lines = (
        {"cell": {"attack": attack, "defense": "fedavg", "seed": "0"}}
        | {"curves": {"accuracy": dict.fromkeys(rounds, 0.5)}}
        for attack, rounds in rounds_by_attack.items()
    )
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def test_a_cell_in_two_files_is_refused(tmp_path):
    file = written(tmp_path / "cells.jsonl", none=[100])
    with pytest.raises(SystemExit, match="2 runs of"):
        curves("lml-paper", [file, file])


def test_scores_of_different_rounds_are_not_paired(tmp_path):
    file = written(tmp_path / "cells.jsonl", none=[90, 100], lml=[92, 96, 100])
    with pytest.raises(SystemExit, match="same rounds"):
        lml.paper([file], tmp_path)
