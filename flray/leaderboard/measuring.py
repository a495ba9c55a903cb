"""Runs the cells that a board lacks, stage by stage. A stage that is complete runs nothing."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from flray.config.expansion import Variant
from flray.config.job import MAX_NAME, Job
from flray.config.keys import with_value
from flray.grid.runner import Runner
from flray.leaderboard import stamps
from flray.leaderboard.board import Board, name_of
from flray.leaderboard.breaking import bisect
from flray.leaderboard.record import CellKey, CellOutcome, SettingRecord
from flray.leaderboard.seeds import in_doubt
from flray.leaderboard.setting import Setting
from flray.results import Result, Results
from flray.tasks.scores import SUCCESS_RATE
from flray.tracking.summary import late_mean
from flray.tuning.contest import check_tuning, tuned_job, with_values

log = logging.getLogger(__name__)

ATTACKERS = "clients.attackers"
DIGITS = 5


def blank_record(setting: Setting, defense: str, runner: Runner) -> SettingRecord:
    """Loads the setting's data, and checks this defence's cells against it."""
    grid = runner.prepare(replace(setting.job, variants=list(setting.variants[defense].values())))
    check_tuning(grid)
    clients, data = grid.cells[0].config.clients, stamps.of_data(grid.cells[0].dataset)
    return SettingRecord.blank(setting, clients.count, clients.attacker_count, data)


@dataclass
class Measurer:
    board: Board
    runner: Runner
    on_progress: Callable[[], None] = lambda: None
    cells_at_once: int | None = None
    """`on_progress` is called after so many, or else after each step of a stage."""
    ran: dict[CellKey, Variant] = field(default_factory=dict)

    def tune(self, defenses: Iterable[str]) -> None:
        setting, record = self.board.setting, self.board.record
        pairings = {
            (defense, attack): variant
            for defense in defenses
            if setting.is_tuned(defense) and defense not in record.tuned
            for attack, variant in setting.variants[defense].items()
            if attack in setting.tuned_against or not _meets(setting, defense)
        }
        if not pairings:
            return
        job = replace(setting.job, variants=list(pairings.values()))
        log.info(check_tuning(self.runner.prepare(job)))
        chosen = tuned_job(job, self.runner.run_job).variants
        for (defense, attack), variant in zip(pairings, chosen, strict=True):
            values = {name_of(each, attack): value for each, value in variant.tuned.items()}
            record.tuned.setdefault(defense, {}).update(values)
        self.on_progress()

    def run_first_seeds(self, defenses: Iterable[str]) -> None:
        self._measure(self.board.first_keys(defenses))

    def find_breaking_points(self, defenses: Sequence[str]) -> None:
        while wanted := [key for each in defenses for key in bisect(self.board, each).wanted]:
            self._measure(wanted, "-breaking")

    def add_seeds(self, defenses: Sequence[str]) -> None:
        """Adds them under each defence's worst attack. Any other defence keeps the seeds that it
        has, and its neighbour gets no more than those."""
        while wanted := self._wanted_seeds(defenses):
            self._measure(wanted)

    def _wanted_seeds(self, defenses: Sequence[str]) -> list[CellKey]:
        board, wanted = self.board, []
        for table in (board.by_headline(), board.by_backdoor()):
            for *pair, seeds in in_doubt(table):
                keys = (key for e in pair for key in board.keys(e.defense, e.worst.row, seeds))
                missing = board.missing(keys)
                if all(key.defense in defenses for key in missing):
                    wanted += missing
        return wanted

    def _measure(self, keys: Iterable[CellKey], suffix: str = "") -> None:
        missing = self.board.missing(keys)
        size = self.cells_at_once or len(missing) or 1
        for start in range(0, len(missing), size):
            variants = {key: self.variant(key) for key in missing[start : start + size]}
            self.board.record.cells |= self.outcomes(variants, suffix)
            self.ran |= variants
            self.on_progress()

    def outcomes(self, variants: dict[CellKey, Variant], suffix: str) -> dict[CellKey, CellOutcome]:
        """Runs cells in the job's experiment, or in the one whose name has this suffix too."""
        twins = {key: identity(variant) for key, variant in variants.items()}
        distinct = dict(zip(twins.values(), variants.values(), strict=True))
        results = self.runner.run_job(job_of(self.board.setting.job, distinct.values(), suffix))
        found = {
            name: _outcome(variant, result, results)
            for (name, variant), result in zip(distinct.items(), results, strict=True)
        }
        return {key: found[name] for key, name in twins.items()}

    def variant(self, key: CellKey) -> Variant:
        board, job = self.board, self.board.setting.job
        base = board.setting.variants[key.defense][key.attack]
        values = base.values | {"seed": key.seed}
        coordinates = {a: key.seed if a == "seed" else v for a, v in base.coordinates.items()}
        if key.attackers != board.record.attackers:
            changes = {"attackers": key.attackers, "malicious": 0, "malicious_per_round": None}
            for name, value in changes.items():
                values = with_value(values, f"clients.{name}", value)
            coordinates[ATTACKERS] = key.attackers
        changed = replace(base, coordinates=coordinates, values=values)
        variant = with_values(changed, board.choice(key.defense, key.attack), job)
        probed = variant.config.model_copy(update={"evaluation": base.config.evaluation})
        return replace(variant, config=probed)


def job_of(job: Job, variants: Iterable[Variant], suffix: str = "") -> Job:
    listed = list(variants)
    name = job.name[: MAX_NAME - len(suffix)] + suffix
    return replace(job, name=name, axes=list(listed[0].coordinates), variants=listed)


def identity(variant: Variant) -> str:
    """A challenger may be one of its rivals, and a grid cannot hold a cell twice."""
    return repr([variant.config.model_dump(mode="json"), variant.tuned])


def _meets(setting: Setting, defense: str) -> bool:
    """Whether `exclude` has left the defence any of the attacks that it is to be tuned against."""
    return any(attack in setting.variants[defense] for attack in setting.tuned_against)


def _outcome(variant: Variant, result: Result, results: Results) -> CellOutcome:
    if result.status != "finished":
        return CellOutcome(result.status, reason=result.reason or "")
    # The result knows the task also where the config leaves it to the data.
    card = result.scorecard or variant.config.task.scorecard
    kept = (card.headline.name, SUCCESS_RATE.name, card.worst_client)
    assert results.read_curves
    curves = results.read_curves(result, kept)
    means = {
        name: card.for_mean(name, late_mean(card, max(curves[name]), name, curves[name]))
        for name in kept
        if curves.get(name)
    }
    scores = {name: float(f"{v:.{DIGITS}g}") for name, v in means.items() if v is not None}
    outcome = CellOutcome(scores=scores, flags=result.flags)
    if found := result.finding:
        return replace(
            outcome, finding=found.sentence, doubts=list(found.doubts), replay=found.replay
        )
    return outcome
