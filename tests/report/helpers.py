"""Grids with made-up results."""

import csv
import io
from itertools import product

from flray.report.csv_tables import as_csv
from flray.report.layout import arrange
from flray.report.records import CellRecord, History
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


DEFENSES = """
    geometric_median centered_clipping trimmed_mean multi_krum norm_clip fltrust fedavg median krum
    bulyan signguard alignins fldetector deepsight foolsgold robust_lr flame lasa ppbrfl dnc
""".split()  # noqa: SIM905
SETTINGS = {
    **{"data": "mnist", "partition": "dirichlet", "partition.alpha": "0.3", "model": "mlp"},
    **{"clients.count": "20", "clients.per_round": "all", "clients.malicious": "0.2"},
    **{"clients.attackers": "none", "encryption": "none", "protocol": "rounds"},
}


def study(defenses, seeds=3, axes=None):
    """So many defences, each 2 points below the last under `ipm`, with every kind of number."""
    runs, named = [], enumerate(DEFENSES[:defenses])
    for attack, (n, defense), seed in product(("none", "ipm", "badnets"), named, range(seeds)):
        score = 0.95 - (0.05 + n / 50) * (attack == "ipm") + (seed * (n + 2) % 7) / 2000
        summary = {
            "seconds": 3,
            "seconds_defense": n / 100,
            "bytes_up": 8e5,
            "honest_rejected": 0.1,
        }
        summary |= {"client_accuracy/worst": score - 0.1, "probe/badnets": 0.01}
        fields = {
            "goals": {"probe/badnets": "badnets"},
            "settings": SETTINGS,
            "private": "two servers",
        }
        if attack != "none":
            summary |= {"attackers_rejected": 0.5, "detection_precision": 0.6, "detection_auc": 0.7}
            summary |= {"rounds_until_caught": 1.5, "never_caught": 0.25 * (n % 2)}
            fields["knowledge"] = f"{attack} was allowed to know the global model."
        if attack == "badnets":
            summary["success_rate"] = 0.9 - n / 25 + (seed * (n + 2) % 5) / 100
            fields["goals"] = {"success_rate": "badnets"}
        runs.append(run_of(attack, defense, seed, score, axes, summary=summary, **fields))
    return history_of(runs)
