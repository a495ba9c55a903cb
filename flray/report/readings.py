"""Computes each number of a report, with notes on why it may need care."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isfinite, isnan, nan

from flray.report import lifespan as backdoors
from flray.report.estimates import Estimate, estimate, paired_difference
from flray.report.layout import Facet, Group
from flray.report.records import CellRecord
from flray.tasks.scores import Score

DETECTION_AUC, REJECTED = "detection_auc", ("attackers_rejected", "honest_rejected")


@dataclass(frozen=True)
class Measurement:
    estimate: Estimate | None
    notes: tuple[str, ...] = ()
    """Without an estimate, they say why there is none."""

    def text(self, score: Score) -> str:
        """Such as `47.1 ± 2.5 (1 diverged)`."""
        notes = ", ".join(self.notes)
        return self.estimate.text(score) + f" ({notes})" * bool(notes) if self.estimate else notes


Measure = Callable[[Group], Measurement | None]
"""Gives None where the quantity does not apply to the group."""


def headline(group: Group) -> Measurement:
    return _mean(group, group.headline.name)


def score(metric: str, group: Group) -> Measurement | None:
    """A further score, which only some cells measure."""
    return _mean(group, metric) if any(metric in run.summary for run in group.runs) else None


def harm(group: Group) -> Measurement | None:
    """How much worse the headline score is than without the attack, seed by seed."""
    baseline = group.baseline
    if not baseline:
        return None
    clean, attacked = (by_seed(each, group.headline.name) for each in (baseline, group))
    is_higher_better = group.headline.sign > 0
    found = paired_difference(*((clean, attacked) if is_higher_better else (attacked, clean)))
    if found and isnan(found.mean):  # it diverged without the attack too
        return _with_notes(group, None, missing="not finite")
    reading = _with_notes(group, found, missing="no pair")
    if not group.finished:
        return reading
    doubts = tuple(f"baseline {note}" for note in troubles(baseline))
    return replace(reading, notes=reading.notes + doubts)


def success_rate(group: Group) -> Measurement | None:
    return _mean(group, "success_rate") if group.is_targeted else None


def clean_rate(group: Group) -> Measurement | None:
    """How often the model that nobody attacked does what this attack wants."""
    if not group.is_targeted:
        return None
    wanted = group.runs[0].goals["success_rate"]
    baseline = group.baseline
    if not baseline or not any(wanted in run.goals.values() for run in baseline.runs):
        return Measurement(None, ("not measured",))
    rates = {
        run.seed: run.summary[metric]
        for run in baseline.finished
        for metric, spec in run.goals.items()
        if spec == wanted and isfinite(run.summary.get(metric, nan))
    }
    return _with_notes(baseline, estimate(rates), missing="no score")


def peak_success(group: Group) -> Measurement | None:
    if not backdoors.window(group.runs[0]):
        return None
    peaks = {run.seed: found for run in group.runs if (found := backdoors.peak(run)) is not None}
    return _with_notes(group, estimate(peaks), missing="no score")


def lifespan(group: Group) -> Measurement | None:
    if not ((active := backdoors.window(group.runs[0])) and active.stop):
        return None
    lasted = {run.seed: found for run in group.runs if (found := backdoors.lifespan(run))}
    reading = _with_notes(
        group, estimate({s: each.rounds for s, each in lasted.items()}), "no success"
    )
    notes = []
    if counts := [sum(backdoors.poisoned_updates(run).values()) for run in group.finished]:
        least, most = min(counts), max(counts)
        span = f"{least} to {most}" if least < most else str(most)
        notes.append(f"{span} poisoned update{'s' * (most != 1)}")
    if outlived := sum(not each.has_halved for each in lasted.values()):
        notes.append(f"at least: {outlived} never halved")
    if risen := sum(each.rose_again for each in lasted.values()):
        notes.append(f"{risen} rose again")
    return replace(reading, notes=(*notes, *reading.notes))


def attackers_rejected(group: Group) -> Measurement | None:
    return _mean(group, "attackers_rejected") if group.is_attacked else None


def detection_precision(group: Group) -> Measurement | None:
    """It is undefined for a run in which no update was rejected."""
    rejected = (run.summary.get(key) for run in group.finished for key in REJECTED)
    is_judged = any(DETECTION_AUC in run.summary for run in group.finished)
    if is_judged and not any(rejected):
        return Measurement(None, ("none rejected", *troubles(group)))
    return _mean(group, "detection_precision") if group.is_attacked else None


def detection_auc(group: Group) -> Measurement | None:
    return _mean(group, DETECTION_AUC) if group.is_attacked else None


def rounds_until_caught(group: Group) -> Measurement | None:
    if not group.is_attacked:
        return None
    reading, free = _mean(group, "rounds_until_caught"), _mean(group, "never_caught").estimate
    if not (free and free.mean):
        return reading
    if free.mean == 1:
        return Measurement(None, ("never", *reading.notes))
    note = f"at least: {100 * free.mean:.3g}% never caught"
    return replace(reading, notes=(note, *reading.notes))


def honest_rejected(group: Group) -> Measurement:
    return _mean(group, "honest_rejected")


def seconds_a_round(group: Group) -> Measurement:
    return _mean(group, "seconds", per=group.runs[0].rounds)


def defense_seconds_a_round(group: Group) -> Measurement:
    return _mean(group, "seconds_defense", per=group.runs[0].rounds)


def bytes_a_round(group: Group) -> Measurement:
    return _mean(group, "bytes_up", per=group.runs[0].rounds)


@dataclass(frozen=True)
class WorstCase:
    row: str
    """The attack, or an empty text if no attack has a result."""
    group: Group | None
    reading: Measurement
    lacking: tuple[str, ...] = ()
    """The attacks under which it lacks results that it needs to be compared with its rivals."""


def worst_case(facet: Facet, column: str, measure: Measure, sign: int) -> WorstCase:
    """The attack with the lowest mean, or with a `sign` of -1 the highest."""
    groups = {name: row[column] for name, row in facet.rows.items() if column in row}
    readings = {row: r for row, g in groups.items() if g.is_attacked and (r := measure(g))}
    known = {row: r.estimate for row, r in readings.items() if r.estimate}
    if not known:
        reasons = {note: None for reading in readings.values() for note in reading.notes}
        return WorstCase("", None, Measurement(None, tuple(reasons)))
    row = min(known, key=lambda row: sign * known[row].mean)
    notes, met = readings[row].notes, _most_seeds(facet, measure)
    # An attack that has yet to finish, or was left out, may turn out to be worse.
    complete = sum(found.seeds == len(groups[name].runs) for name, found in known.items())
    if complete < (attacks := len(readings.keys() | met.keys())) and attacks > 1:
        notes += (f"{complete} of {attacks} attacks complete",)
    if facet.looks:  # a rival may have more seeds by design
        met = {name: len(groups[name].runs) if name in groups else 1 for name in met}
    lacking = (name for name in met if name not in known or known[name].seeds < met[name])
    return WorstCase(row, groups[row], Measurement(known[row], notes), tuple(lacking))


def _most_seeds(facet: Facet, measure: Measure) -> dict[str, int]:
    """For each attack, the largest number of seeds for which any defence has a result."""
    found: dict[str, int] = {}
    for name, row in facet.rows.items():
        readings = (measure(group) for group in row.values() if group.is_attacked)
        if seeds := [each.estimate.seeds for each in readings if each and each.estimate]:
            found[name] = max(seeds)
    return found


def by_seed(group: Group, metric: str, per: int = 1) -> dict[int, float]:
    runs = (run for run in group.finished if metric in run.summary)
    values = {run.seed: run.scorecard.for_mean(metric, run.summary[metric]) for run in runs}
    return {seed: value / per for seed, value in values.items() if value is not None}


def _mean(group: Group, metric: str, per: int = 1) -> Measurement:
    return _with_notes(group, estimate(by_seed(group, metric, per)), missing="no score")


def _with_notes(group: Group, found: Estimate | None, missing: str) -> Measurement:
    notes, planned = troubles(group), len(group.runs)
    if not found:
        return Measurement(None, (missing, *notes) if group.finished else notes)
    if found.seeds < planned:
        return Measurement(found, (f"{found.seeds} of {planned} seeds", *notes))
    return Measurement(found, notes)


def troubles_of(run: CellRecord) -> list[str]:
    words = run.flags if run.status == "finished" else (run.status,)
    return [word.replace("_", " ") for word in words]


def troubles(group: Group) -> tuple[str, ...]:
    """The group's flags and failures: `failed` if every seed failed, `1 failed` if one did."""
    counts = Counter(word for run in group.runs for word in troubles_of(run))
    return tuple(word if n == len(group.runs) else f"{n} {word}" for word, n in counts.items())
