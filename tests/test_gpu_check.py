"""The command that checks a real GPU, on a machine that has little more than torch."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

MISSING = ["ray", "mlflow", "sqlalchemy", "gmpy2", "tenseal", "dp_accounting", "optuna"]
MISSING += ["openpyxl", "hypothesis"]
PROGRAM = (
    f"import runpy, sys; sys.modules.update(dict.fromkeys({MISSING}));"
    "import benchmarks.gpu; runpy.run_module('tests.gpu', run_name='__main__')"
)


@pytest.mark.slow
def test_it_needs_no_ray_and_writes_each_result(tmp_path):
    chosen = "every_component and (alie or two_server or paillier)"
    arguments = [tmp_path / "out.jsonl", "--pretend", "-k", chosen]
    root = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", PROGRAM, *arguments], cwd=root, check=True)
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert lines[0]["device"] == "pretend"
    outcomes = [line["outcome"] for line in lines if "test" in line]
    assert outcomes == ["passed", "skipped", "passed"]
    assert lines[-1]["passed"]
