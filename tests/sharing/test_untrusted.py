"""Files that `flray export` did not write. All follow docs/reference/formats.md."""

import json
import stat
import zipfile

import numpy as np
import pytest
from PIL import Image

import flray
from flray.data.pictures import PictureReader
from tests.local import SMALL
from tests.sharing.support import command, entries_of, zipped

CONFIG = "files/job/one.json"
MARKING = "open({marker!r}, 'w').close()\nimport flray\nclass Mine(flray.Rule): ...\n"


def by_hand(folder, config=(), expected=None, entries=(), **study):
    cell = {"config": CONFIG, "cell": {"seed": 0}, "expected": expected or {"status": "finished"}}
    whole = {"format": 1, "name": "by hand", "axes": ["seed"], "cells": [cell]} | study
    files = {"study.json": json.dumps(whole), CONFIG: json.dumps(SMALL | dict(config))}
    return zipped(folder / "study.zip", files | dict(entries))


def refusal(archive, *flags, status=2):
    done = command("verify", archive, *flags)
    assert done.exit_code == status, done.output
    return done.output


def test_format_1_keeps_opening(tmp_path, monkeypatch):
    (result,) = flray.run(SMALL | {"rounds": 1}, debug=True)
    expected = {"status": "finished", "model_sha256": result.model_sha256}
    expected |= {part: {"accuracy": result.metrics["accuracy"]} for part in ("metrics", "summary")}
    kept = {"rounds": 1, "tracking": {"save_updates": [1]}, "name": "../../other"}
    monkeypatch.setenv("FLRAY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/own.db")
    monkeypatch.setattr("flray.tracking.tracker.log_report", lambda *_: None)
    done = command("verify", by_hand(tmp_path, kept, expected))
    assert (done.exit_code, "the bits agree: 1" in done.stdout) == (0, True), done.output
    assert [path.name for path in tmp_path.iterdir()] == ["study.zip"]


def test_a_newer_format_and_other_files_are_refused(tmp_path):
    assert "has format 2, and this flray reads format 1" in refusal(by_hand(tmp_path, format=2))
    assert "damaged at cells" in refusal(by_hand(tmp_path, cells=[]))
    assert "has no study.json" in refusal(zipped(tmp_path / "a.zip", {"files/a": ""}))
    (tmp_path / "text.zip").write_text("text")
    assert "no zip file" in refusal(tmp_path / "text.zip")
    assert "No such file" in refusal(tmp_path / "none.zip")
    assert "is not empty" in refusal(by_hand(tmp_path), "--out", tmp_path)


@pytest.mark.parametrize(
    "name", ["../out", "files/../../out", "{tmp}/out", "files\\..\\..\\out", "store/mlflow.db"]
)
def test_no_entry_leaves_its_place(tmp_path, name):
    name = name.format(tmp=tmp_path)
    for place, changes in enumerate(({"entries": {name: "x"}}, {"left_out": {name: "0"}})):
        told = refusal(by_hand(tmp_path, **changes), "--out", tmp_path / f"work-{place}")
        assert "cannot have the entry" in told
    assert not (tmp_path / "out").exists()


def test_links_and_bombs_are_refused_before_anything_is_unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(archive := by_hand(tmp_path), "a") as packed:
        link = zipfile.ZipInfo("files/link")
        link.external_attr = (stat.S_IFLNK | 0o777) << 16
        packed.writestr(link, str(tmp_path))
    assert "is a link" in refusal(archive, "--out", tmp_path / "work")
    monkeypatch.setattr("flray.sharing.archive.ANY_RATIO_BELOW", 1000)
    bomb = by_hand(tmp_path, entries={"files/zeros": bytes(10**6)})
    assert "100 times its size" in refusal(bomb, "--out", tmp_path / "work")
    assert not any((tmp_path / "work").iterdir())


@pytest.mark.parametrize(
    "config",
    [
        {"defense": "mine.py:Mine"},
        {"defense": "mine:Mine"},
        {"Defence": {"name": "median", "steps": ["mine.py:Mine"]}},
        {"attack": {"name": "mix", "of": ["mine.py:Mine", "alie"]}},
        {"evaluation": {"probes": ["mine.py:Mine"]}},
        {"training": {"schedule": "mine.py:Mine"}},
        {"defense": "flwr.server.strategy.Krum"},
        {"data": {"name": "mnist", "mirror": "file:///nowhere"}},
        {"data": {"name": "huggingface", "path": "./set", "target": "y"}},
        {"model": {"name": "transformers", "id": "owner/model"}},
    ],
    ids=str,
)
def test_code_and_addresses_need_trust(tmp_path, config):
    code = {"files/job/mine.py": MARKING.format(marker=str(tmp_path / "ran"))}
    assert "--trust" in refusal(by_hand(tmp_path, config, entries=code))
    assert not (tmp_path / "ran").exists()


def test_even_a_trusted_file_names_nothing_of_the_verifiers(tmp_path):
    for config in (
        {"data": {"name": "csv", "path": "../../../rows.csv", "target": "y"}},
        {"data": {"name": "mnist", "root": str(tmp_path / "downloads")}},
        {"init": {"path": "~/model.safetensors"}},
    ):
        assert "outside the exported file" in refusal(by_hand(tmp_path, config), "--trust")
    assert "names a run" in refusal(by_hand(tmp_path, {"init": {"run": "ab"}}), "--trust")
    assert "grid: unknown key" in refusal(by_hand(tmp_path, {"grid": {"seed": [0]}}))


def test_an_image_is_never_run_as_postscript(tmp_path):
    Image.fromarray(np.zeros((8, 8), np.uint8)).save(tmp_path / "a.png", "EPS")
    with pytest.raises(flray.InputError, match="EPS is a program"):
        PictureReader(None, None, "stored", False).read([tmp_path / "a.png"])


def test_an_entry_that_is_changed_added_or_removed_differs(tmp_path):
    entries = entries_of(by_hand(tmp_path, entries={"files/a": "a"}))
    fewer = {name: content for name, content in entries.items() if name != "files/a"}
    for changed in (entries | {"files/a": "b"}, entries | {"report/a.html": ""}, fewer):
        assert "after the export" in refusal(zipped(tmp_path / "a.zip", changed, False), status=1)


def test_labels_must_be_true_of_the_configs(tmp_path):
    def cell(config=CONFIG, **labels):
        return {"config": config, "cell": labels, "expected": {"status": "finished"}}

    for labels in ({"defense": "krum"}, {"clients.malicious": 0.5}, {"case": {"rounds": 9}}):
        archive = by_hand(tmp_path, axes=[*labels], cells=[cell(**labels)])
        assert "that the report shows" in refusal(archive, status=1)
    other = {"files/job/two.json": json.dumps(SMALL | {"seed": 1, "rounds": 9})}
    archive = by_hand(tmp_path, entries=other, cells=[cell(seed=0), cell(*other, seed=1)])
    assert "not its other seeds" in refusal(archive, status=1)
