"""A grid's report is written whatever its axes, its tasks and its troubles."""

import random
import re
from itertools import product
from math import inf, nan

import pytest

from flray.report.files import overview, write_report
from flray.tasks.scores import CLASSIFICATION, Score, Scorecard
from tests.report.helpers import SETTINGS, history_of, run_of

ERROR = Scorecard((Score("rmse", "lower", "RMSE", has_unit=True),))
AXES = {
    "attack": ["none", "ipm(epsilon=1)", "ipm(epsilon=50)", "dba"],
    "defense": ["fedavg", "krum(f=1)", "krum(f=2)"],
    "clients.malicious": ["0.0", "0.2"],
    "algorithm": ["fedprox", "ditto"],
    "task": ["classification", "regression"],
}


def any_run(draw, labels, troubles):
    card = ERROR if labels.get("task") == "regression" else CLASSIFICATION
    attack, name = labels.get("attack", "ipm"), card.headline.name
    score = draw.choice([nan, inf, 0, 1e30 if card is ERROR else 1])
    score = score if draw.random() < troubles else draw.random()
    status = draw.choice(["failed", "unfinished"]) if draw.random() < troubles else "finished"
    summary = {name: score, "success_rate": draw.random(), "bytes_up": 1, "seconds": 1}
    costs = {metric: {1: draw.randrange(3), 2: 5} for metric in ("bytes/up", "simulated_seconds")}
    return run_of(
        *(attack, labels.get("defense", "median"), int(labels["seed"])),
        **{"labels": labels, "scorecard": card, "status": status, "settings": SETTINGS},
        summary=summary,
        goals={"success_rate": attack} if attack == "dba" else {},
        curves={name: {1: 0.5, 2: score}, "success_rate": {2: 0.5}, **costs},
    )


def any_grid(seed):
    draw = random.Random(seed)
    names = draw.sample(list(AXES), draw.randrange(4))
    axes = {name: draw.sample(AXES[name], draw.randint(1, len(AXES[name]))) for name in names}
    axes["seed"], troubles = "012"[: draw.choice([1, 3, 3])], draw.choice([0, 0.1, 0.7])
    cells = [dict(zip(axes, labels, strict=True)) for labels in product(*axes.values())]
    kept = [cell for cell in cells if draw.random() > troubles / 3] or cells
    return history_of([any_run(draw, cell, troubles) for cell in kept])


@pytest.mark.parametrize("seed", range(20))
def test_it_is_written_and_shows_no_nan(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("flray.report.files.as_png", lambda _: b"")
    history = any_grid(seed)
    page = write_report(history, tmp_path).read_text()
    assert not re.search(r"\bM?nan\b", page + overview(history))
