"""The label attack paper: its grid, and the two sweeps."""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.replication.grids import curves, load, with_change
from benchmarks.replication.output import print_pivot, save
from flray.report.estimates import estimate

REFERENCES = ("none", "label_flip", "fedattack", "stat_opt")
CELL = ["attack", "defense", "seed"]


def paper(files: list[Path], out: Path) -> None:
    """The scores, and each attack beside no attack and the rival attacks, seed by seed."""
    cells = _scores(files, "accuracy")
    print_pivot("seeds", cells, ["attack"], "defense", "seed", lambda seeds: str(len(seeds)))
    print_pivot("accuracy (%)", cells, ["attack"], "defense")
    print_pivot("F1 (%)", _scores(files, "f1"), ["attack"], "defense", "f1")
    for reference in REFERENCES:
        changes = with_change(cells, "attack", reference, ["defense"])
        title = f"Points above {reference}, with the 95% interval and the seeds"
        print_pivot(title, changes, ["attack"], "defense", "change", _interval)
    if "krum" in cells.defense.values:
        taken = curves("lml-paper", files, "attackers/accepted").query("defense == 'krum'")
        rounds = taken.groupby(CELL).value.sum().reset_index()
        print_pivot("Rounds in which krum chose an attacker", rounds, ["attack"], "seed", "value")

    figure = Figure(figsize=(10, 5), layout="constrained")
    panels = figure.subplots(2, 3, sharex=True, sharey=True).flat
    for axes, (defense, column) in zip(panels, cells.groupby("defense"), strict=False):
        axes.plot(column.accuracy, column.attack, "o", fillstyle="none")
        axes.set_title(defense)
        axes.grid(alpha=0.3)
    figure.axes[0].invert_yaxis()
    figure.supxlabel("accuracy (%), a mark for each seed", fontsize="medium")
    save(figure, out / "lml-paper.png")


def _scores(files: list[Path], metric: str) -> pd.DataFrame:
    """In per cent, over the last tenth of the rounds. The references come first."""
    found = curves("lml-paper", files, metric)
    last = found[found["round"] >= 0.9 * found["round"].max()]
    if last.groupby("round").size().ne(found.groupby(CELL).ngroups).any():
        sys.exit("The cells were not all evaluated in the same rounds. Run them with one job.")
    cells = (100 * last.groupby(CELL).value.mean()).rename(metric).reset_index()
    places = {attack: place for place, attack in enumerate(REFERENCES)}
    return cells.sort_values("attack", key=lambda attacks: attacks.map(places), kind="stable")


def _interval(differences: pd.Series) -> str:
    if not (found := estimate(differences.dropna().to_dict())):
        return ""
    margin = "" if found.margin is None else f" ± {found.margin:.1f}"
    return f"{found.mean:z.1f}{margin} ({found.seeds})"


def variants(out: Path) -> None:
    cells = load("lml-variants").cells
    print_pivot("accuracy (%)", cells, ["attack"], "defense")
    changes = with_change(cells, "attack", "label_flip", ["defense"])
    print_pivot("Points above label_flip", changes, ["attack"], "defense", "change")

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="accuracy (%), a mark for each seed")
    for marker, (defense, group) in zip("ox", cells.groupby("defense", sort=False), strict=True):
        axes.plot(group.accuracy, group.attack, marker, label=defense, fillstyle="none")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend()
    save(figure, out / "lml-variants.png")


def conditions(out: Path) -> None:
    cells, rows = load("lml-conditions").cells, ["training.epochs", "clients.malicious"]
    print_pivot("accuracy (%)", cells, rows, "attack")
    changes = with_change(cells, "attack", "label_flip", rows)
    print_pivot("Points above label_flip", changes, rows, "attack", "change")
