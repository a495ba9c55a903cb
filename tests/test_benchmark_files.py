"""The scripts behind the docs' tables never mix runs of different settings."""

import json

import pytest

from benchmarks.replication import lml
from benchmarks.replication.grids import curves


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
