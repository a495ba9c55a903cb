import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from flray import cli, registry
from flray.config.json_schema import json_schema

ROOT = Path(__file__).parents[1]


@pytest.fixture
def flray(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["flray", *arguments])
        with pytest.raises(SystemExit) as end:
            cli.main()
        output = capsys.readouterr()
        return end.value.code, output.out + output.err

    return call


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "flray", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    return done, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    done, modules = imported_by("--help")
    assert "submit" in done.stdout
    assert not modules & {"torch", "ray", "mlflow", "numpy", "pydantic"}


def test_a_bad_config_gets_exit_2_and_its_key_before_ray_is_even_imported(tmp_path):
    (tmp_path / "job.yaml").write_text("rounds: 3\ntraining: {lr: -1}\n")
    done, modules = imported_by("run", str(tmp_path / "job.yaml"), "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.endswith("line 2: training.lr: should be greater than 0, but is -1.\n")
    assert "Traceback" not in done.stderr
    assert not modules & {"ray", "mlflow"}


def test_init_writes_a_job_that_checks_and_never_overwrites_one(flray):
    assert flray("init")[0] == 0
    status, output = flray("check", "job.yaml", "rounds=7")
    assert (status, output.count("7 rounds"), "Plan: 4 cells" in output) == (0, 4, True)
    assert json.loads(Path("flray.schema.json").read_text()) == json_schema()
    Path("job.yaml").write_text("mine")
    assert (flray("init")[0], Path("job.yaml").read_text()) == (2, "mine")


def test_check_downloads_nothing(flray):
    flray("init", "--example", "lml/paper")
    status, output = flray("check", "lml-paper.yaml", "data.root=empty")
    assert (status, "downloads emnist_letters" in output, Path("empty").exists()) == (
        0,
        True,
        False,
    )


def test_check_refuses_a_round_that_cannot_fit_in_memory(flray):
    Path("job.yaml").write_text(
        "{data: {name: synthetic, samples: 200000}, model: {name: mlp, hidden: 100000}, "
        "clients: {count: 100000, per_round: 100000}, defense: median}"
    )
    status, output = flray("check", "job.yaml")
    assert (status, "clients.per_round: a round's updates need" in output) == (2, True)


def test_list_shows_every_component_with_its_parameters_and_source(flray):
    output = flray("list")[1]
    assert all(
        f"  {name} " in output for kind in registry.KINDS for name in registry.built_ins(kind)
    )
    assert "occam=1.0" in output
    assert "Blanchard et al. 2017" in output


def test_the_reference_page_is_current(flray):
    assert flray("list", "--markdown")[1] == (ROOT / "docs/reference/components.md").read_text()


def test_the_schema_accepts_every_shipped_job_and_refuses_mistakes():
    validator = jsonschema.Draft202012Validator(json_schema())
    for path in [*ROOT.glob("jobs/**/*.yaml"), *ROOT.glob("examples/*.yaml")]:
        validator.validate(yaml.safe_load(path.read_text()))
    mistakes = [
        {"round": 1},
        {"attack": {"name": "lml", "ocam": 1}},
        {"grid": {"defense": ["krumm"]}},
    ]
    assert not any(map(validator.is_valid, mistakes))
