"""`flray run --debug`, and the tables of a large grid."""

import json
import os
import subprocess
import sys
from itertools import product

import pytest
from typer.testing import CliRunner

import flray
from flray.cli import app
from flray.cli.tables import print_results
from flray.tasks.scores import CLASSIFICATION
from tests.end_to_end.support import Command
from tests.local import SMALL

PLUGINS = """
import flray
class Mine(flray.Rule):
    def aggregate(self, updates, context):
        return updates.median(dim=0).values
class Raises(flray.Attack):
    def poison_data(self, x, y, context):
        return {}["in my code"]
class Stops(flray.Attack):
    def poison_data(self, x, y, context):
        breakpoint()
        return x, y
class Unbuilt(flray.Model):
    def build(self, data):
        return 1 / 0
"""
JOB = SMALL | {"clients": {"count": 6, "attackers": [4]}, "defense": "mine.py:Mine"}


@pytest.fixture
def job(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGINS)
    (tmp_path / "job.json").write_text(json.dumps(JOB))
    return tmp_path / "job.json"


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_first_error_ends_it_with_the_users_frames(job):
    attacks = f"grid.attack=[{job.parent}/mine.py:Raises, none]"
    done = invoke("run", job, "--debug", attacks)
    assert done.exit_code == 1
    assert done.stderr.partition("Traceback (most recent call last):\n")[2].startswith(
        f'  File "{job.parent}/mine.py", line 8, in poison_data'
    )
    assert "KeyError: 'in my code'\nThis stopped client 4 in round 1" in done.stderr
    assert "attack=none" not in done.stderr
    with pytest.raises(KeyError, match="in my code"):
        flray.run(job, attacks, debug=True)


def test_an_error_before_the_first_round_has_its_traceback_too(job):
    done = invoke("run", job, "--debug", f"model={job.parent}/mine.py:Unbuilt")
    assert isinstance(done.exception, flray.InputError)
    assert "return 1 / 0" in done.stderr


@pytest.mark.slow
def test_a_breakpoint_stops_and_the_bits_are_a_normal_runs(job, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "flray", "run", job, "--debug", "--json"]
    after_ray = {"PYTHONBREAKPOINT": "ray.util.rpdb._driver_set_trace"}
    env = os.environ | after_ray | {"FLRAY_HOME": str(tmp_path / "unused")}
    options = {"cwd": tmp_path, "env": env, "capture_output": True, "text": True}
    typed = "p 'client', context.client\n" + "c\n" * 3
    done = subprocess.run([*command, "attack=mine.py:Stops"], input=typed, **options)
    assert "('client', 4)" in done.stderr
    assert not {"ray", "mlflow"} & {n.rpartition("|")[2].strip() for n in done.stderr.splitlines()}
    assert not (tmp_path / "unused").exists()

    grid = {"attack": ["mine.py:Raises", "mine.py:Stops"], "seed": [0, 1, 2]}
    values = JOB | {"grid": grid, "resources": {"actors": 2, "parallel_cells": 1}}
    normal = Command(tmp_path, values | {"tracking.save_model": False}, PYTHONBREAKPOINT="0")
    results = normal.results(status=1)
    assert results[3]["model_sha256"] == json.loads(done.stdout)[0]["model_sha256"]
    assert [each["reason"].startswith("not run") for each in results[:3]] == [False, False, True]
    path = normal.log.read_text().partition("The full error is in ")[2].partition("\n")[0]
    assert '["in my code"]' in (tmp_path / path).read_text()


def test_check_fits_a_large_grid_on_a_screen(job):
    axes = ["grid.seed=[0,1,2]", "grid.defense=[fedavg,krum,bulyan]", "grid.rounds=[1,2]"]
    said = invoke("check", job, *axes, "exclude={seed: 0, defense: krum}").stdout.splitlines()
    assert len(said) <= 12
    assert "  2 cells excluded" in said
    assert any(line.startswith("  6 cells: not applicable: bulyan") for line in said)


@pytest.mark.parametrize(("attacks", "defenses"), [(2, 2), (3, 3), (10, 4), (20, 18)])
def test_the_closing_table_fits_on_a_screen_with_the_spread(attacks, defenses, capsys):
    print_results(
        flray.Results(
            flray.Result(
                run_id=None,
                status="finished",
                cell={"attack": f"a{attack}", "defense": f"d{defense}", "seed": seed},
                summary={"accuracy": 0.7 + seed / 100},
                scorecard=CLASSIFICATION,
            )
            for attack, defense, seed in product(range(attacks), range(defenses), range(3))
        )
    )
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) <= 24
    assert "71.0 ± 2.5" in printed and "95% confidence interval" in printed
