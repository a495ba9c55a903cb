import hashlib
import json
import zipfile

import numpy as np
from typer.testing import CliRunner

from flray import cli
from flray.actors.startup import users_token

RULE = """
from pathlib import Path

import flray


class Tilted(flray.Selector):
    {declaration}

    def select(self, reports, context):
        tilt = float((Path(__file__).parent / "tilt.txt").read_text())
        return [1 + tilt * place for place in range(len(reports))]
"""
QUICK = {"save_model": False, "save_state": False, "save_pictures": False}


def write_project(folder, declaration='depends_on = ["tilt.txt"]'):
    folder.mkdir(parents=True)
    x = np.random.default_rng(0).normal(size=(240, 3)).round(3)
    rows = "".join(f"{a},{b},{c},{'yes' if a + b > c else 'no'}\n" for a, b, c in x)
    (folder / "rows.csv").write_text(f"a,b,c,label\n{rows}")
    (folder / "rule.py").write_text(f"# from {folder}\n" + RULE.format(declaration=declaration))
    (folder / "tilt.txt").write_text("0.5")
    return {
        "rounds": 2,
        "data": {"name": "csv", "path": str(folder / "rows.csv"), "target": "label"},
        "model": "logistic",
        "clients": {"count": 4},
        "defense": f"{folder}/rule.py:Tilted",
        "tracking": QUICK,
    }


def command(*words):
    users_token()  # or this process might keep a token of verify's own for its next Ray
    return CliRunner().invoke(cli.app, list(map(str, words)), catch_exceptions=False)


def entries_of(archive):
    with zipfile.ZipFile(archive) as packed:
        return {name: packed.read(name) for name in packed.namelist()}


def zipped(archive, entries, with_new_sums=True):
    entries = {name: c.encode() if isinstance(c, str) else c for name, c in entries.items()}
    if with_new_sums:
        entries.pop("sums.json", None)
        sums = {name: hashlib.sha256(content).hexdigest() for name, content in entries.items()}
        entries["sums.json"] = json.dumps(sums)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in entries.items():
            packed.writestr(name, content)
    return archive
