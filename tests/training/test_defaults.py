"""What is left to its defaults learns."""

import pytest
import yaml

from flray.cell.setup import Setup
from flray.config.job import load_job
from flray.grid.cells import prepare
from flray.tasks.scores import CLASSIFICATION
from flray.tracking.summary import summarize
from tests.local import EXAMPLES, simulate, simulation_of
from tests.test_docs import TUTORIAL, blocks

ROOT = EXAMPLES.parent


def summaries(source, *overrides):
    for cell in prepare(load_job(source, ["seed=0", "defense=fedavg", *overrides])).cells:
        setup = Setup.of(cell.config, cell.dataset)
        records = [each.record for each in simulation_of(setup).run()]
        yield cell.config.attack.title, summarize(records, CLASSIFICATION, cell.config.is_attacked)


def the_tutorials():
    (script, *_) = blocks(TUTORIAL, "sh")
    return yaml.safe_load(script.partition("study.yaml <<'END'\n")[2].partition("END")[0])


JOBS = {
    "README": yaml.safe_load(blocks(ROOT / "README.md", "yaml")[0]),
    "starter": ROOT / "jobs" / "starter.yaml",
    "quickstart": ROOT / "jobs" / "quickstart.yaml",
    "tutorial": the_tutorials(),
}


@pytest.mark.parametrize("name", JOBS)
def test_the_first_configs_converge_and_their_backdoors_keep_the_accuracy(name):
    found = dict(summaries(JOBS[name], "encryption=none"))
    clean = found["none"]
    assert clean.scores["accuracy"] > 0.94 and not clean.flags
    if backdoor := found.get("badnets"):
        assert backdoor.scores["accuracy"] > clean.scores["accuracy"] - 0.04


@pytest.mark.parametrize("optimizer", ["momentum", "adam", "yogi", "adagrad"])
def test_a_server_optimizer_learns_at_its_default_rate(optimizer):
    values = {"data": "digits", "model": "mlp", "training": {}, "rounds": 15}
    assert simulate(**values, server={"optimizer": optimizer}).last("accuracy") > 0.9


@pytest.mark.parametrize(
    ("values", "lr"),
    [
        ({}, 0.1),
        ({"clients": {"count": 100}, "training": {"epochs": 5, "batch_size": 8}}, 0.1),
        ({"model": "cnn"}, 0.05),
        ({"model": "resnet18"}, 0.01),
        ({"data": {"name": "synthetic", "samples": 5000}}, 0.03),
        ({"data": {"name": "synthetic", "samples": 30000}}, 0.01),
        ({"training": {"optimizer": "adam"}}, 0.01),
        ({"training": {"lr": 0.01}}, 0.01),
    ],
)
def test_the_default_rate_follows_the_data_and_the_model_alone(values, lr):
    assert prepare(load_job(values)).cells[0].config.training.lr == lr
