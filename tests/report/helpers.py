"""Grids with made-up results."""

import csv
import io
from itertools import product

from flray.report.layout import arrange
from flray.report.records import CellRecord, History
from flray.report.tables import as_csv
from flray.tasks.scores import CLASSIFICATION

HOSTILE = '=1+1 <script>document.title="x"</script> \\input{x} $\\oops{$ | "a\' & 5% [_b_] ../é'


def run_of(attack="none", defense="fedavg", seed=0, accuracy=0.9, axes=None, **fields):
    labels = {"attack": attack, "defense": defense, "seed": str(seed)} | (axes or {})
    defaults = {
        "labels": labels,
        "status": "finished",
        "rounds": 2,
        "scorecard": CLASSIFICATION,
        "summary": {"accuracy": accuracy} | fields.pop("summary", {}),
        "curves": {"accuracy": {1: accuracy / 2, 2: accuracy}},
    }
    return CellRecord(attack=attack, defense=defense, seed=seed, **defaults | fields)


def seeds_of(attack, accuracies, defense="fedavg", **fields):
    return [run_of(attack, defense, seed, each, **fields) for seed, each in enumerate(accuracies)]


def history_of(runs, name="study"):
    return History(name=name, axes=list(runs[0].labels), runs=runs, started=0, run_id="abc")


def lines_of(runs):
    """The CSV's lines."""
    return list(csv.DictReader(io.StringIO(as_csv(arrange(history_of(runs))))))


def hostile_history():
    axes = {"data.path": HOSTILE}
    runs = [run_of(a, d, axes=axes) for a, d in product(("none", HOSTILE), ("[1]", HOSTILE))]
    runs.append(run_of("*", "[1]", axes=axes, status="failed", reason=HOSTILE))
    return history_of(runs, HOSTILE)


def leaderboard():
    """20 attacks, 18 defences and 3 seeds, with some of every trouble."""
    attacks = ["none", *(f"attack_{n}(poison=0.5)" for n in range(1, 20))]
    defenses = [f"centered_clipping_{n}" for n in range(18)]
    troubles = {
        1: {"status": "failed", "reason": "client 3 raised", "curves": {}},
        2: {"status": "unfinished"},
        3: {"flags": ("diverged",)},
        4: {"flags": ("clipped",)},
    }
    runs = []
    for n, (attack, defense, seed) in enumerate(product(attacks, defenses, range(3))):
        accuracy = 0.95 - (n // 3 * 7 % 11) ** 2 / 130 * (attack != "none") + seed / 100
        curve = {round: accuracy * (1 - 0.9**round) for round in range(1, 61)}
        fields = {"rounds": 60, "curves": {"accuracy": curve}} | troubles.get(n % 211, {})
        if defense == defenses[-1]:
            fields |= {"status": "not_applicable", "reason": "too few updates", "curves": {}}
        runs.append(run_of(attack, defense, seed, accuracy, **fields))
    return history_of(runs)
