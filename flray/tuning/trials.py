"""Runs cells with trial values on seeds of their own, and reads their scores on the holdout."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count, islice
from statistics import fmean
from typing import NamedTuple

from flray.cell.cohort import attackers_of
from flray.config.expansion import Variant
from flray.config.job import MAX_NAME, Job
from flray.config.keys import without
from flray.config.schema import Config
from flray.config.tuning import TunedValues, filled
from flray.errors import InputError, ServiceError
from flray.labels import value_label
from flray.results import Result, Results
from flray.tasks.scores import HOLDOUT_SUCCESS_RATE
from flray.validation import validate

FIRST_SEED, MOST_SEEDS_TRIED = 1_000_000, 1000
WORST_MERIT = -1e100  # of a model that diverged: finite, so that it still beats an invalid trial
SUFFIX = "-tuning"
ROLES = ("attack", "defense")
ONLY_SCORES = {"save_model": False, "save_state": False, "save_pictures": False}

RunJob = Callable[[Job], Results]


class TuningTrial(NamedTuple):
    variant: Variant
    choice: TunedValues


class HoldoutScores(NamedTuple):
    merit: float
    """The headline score, negated if lower is better."""
    success: float | None
    """The success rate, if the attack is targeted."""


class Trials:
    """Runs trials in an experiment of their own, and none of them twice."""

    def __init__(self, job: Job, run: RunJob) -> None:
        self._seeds, self._run = trial_seeds(job), run
        axes = [axis for axis in job.axes if axis not in (*ROLES, "seed")]
        name = job.name[: MAX_NAME - len(SUFFIX)] + SUFFIX
        self._job = replace(job, name=name, axes=[*axes, *ROLES, "seed"])
        self._known: dict[str, HoldoutScores | None] = {}

    def outcomes(self, trials: Iterable[TuningTrial]) -> list[HoldoutScores | None]:
        """Each trial's mean over the seeds, or None if its cell is invalid or not applicable."""
        cells = [self._cells(trial) for trial in trials]
        new = {_key(c): c for of_trial in cells for c in of_trial if _key(c) not in self._known}
        if new:
            results = self._run(replace(self._job, variants=list(new.values())))
            self._known |= zip(new, map(_outcome, new.values(), results), strict=True)
        return [_mean([self._known[_key(cell)] for cell in of_trial]) for of_trial in cells]

    def _cells(self, trial: TuningTrial) -> list[Variant]:
        variant, values = trial.variant, without(filled(trial.variant.values, trial.choice), "seed")
        values["data"] = variant.config.data  # with the holdout that the job was given
        values["evaluation"] = {"every": variant.config.rounds}
        values["tracking"] = ONLY_SCORES | {"wait": variant.config.tracking.wait}
        try:
            configs = [
                validate(Config, values | {"seed": s}, self._job.folder) for s in self._seeds
            ]
        except InputError:  # two values that are each in range may not go together
            return []
        shown = variant.coordinates | {role: _label(trial, role) for role in ROLES}
        coordinates = {axis: shown.get(axis) for axis in self._job.axes}
        return [Variant(coordinates | {"seed": each.seed}, each, variant.names) for each in configs]


def trial_seeds(job: Job) -> list[int]:
    """Seeds that the job does not report, and whose attackers cut no graph of gossip apart.

    On one that did, the attacked trials would not apply, and the search would see no attack.
    """
    configs = [variant.config for variant in job.variants]
    reported = {config.seed for config in configs}
    peers = (c for c in configs if c.gossip and c.is_attacked and not c.awaits_data)
    joined = {repr((c.gossip, c.clients)): c for c in peers if _is_joined(c, c.seed)}.values()
    unused = islice((seed for seed in count(FIRST_SEED) if seed not in reported), MOST_SEEDS_TRIED)
    suited = (seed for seed in unused if all(_is_joined(config, seed) for config in joined))
    if len(seeds := list(islice(suited, job.tuning.seeds))) < job.tuning.seeds:
        problem = (
            "is cut apart by the attackers of nearly every seed, so tuning has none to try values "
            "on. Use a denser graph, or list the attackers' ids in clients.attackers."
        )
        raise job.locate(InputError(problem, "protocol.graph"))
    return seeds


def _is_joined(config: Config, seed: int) -> bool:
    if config.gossip and config.gossip.allow_disconnected:
        return True
    return len(config.topology.parts(without=attackers_of(config.clients, seed).tolist())) == 1


def _label(trial: TuningTrial, role: str) -> str:
    name = value_label(trial.variant.coordinates.get(role, trial.variant.shown(role)))
    own = ((r, v) for r, v in trial.choice.items() if r.is_the_attackers == (role == "attack"))
    return " ".join([name, *(f"{each.key.removeprefix(f'{role}.')}={v}" for each, v in own)])


def _key(cell: Variant) -> str:
    return repr(cell.config.model_dump(mode="json"))


def _outcome(cell: Variant, result: Result) -> HoldoutScores | None:
    if result.status == "failed":
        raise ServiceError(
            f"the trial '{cell.label}' failed, and leaving it out could change the choice: "
            f"{result.reason} Run the job again to go on from there."
        )
    if result.status == "not_applicable":
        return None
    # The result knows the task also where the config leaves it to the data.
    score = (result.scorecard or cell.config.task.scorecard).holdout
    if score.name not in result.metrics:
        raise InputError(
            f"leaves no rows to score the trial '{cell.label}' on, besides those that its defence "
            "reads. Raise it.",
            "data.holdout",
        )
    success = result.metrics.get(HOLDOUT_SUCCESS_RATE.name)
    if success is None and cell.config.attack.has_goal:
        raise InputError(
            f"{cell.config.attack.title} has no sample to aim at in the trial '{cell.label}'. "
            "Raise data.holdout, which may lack the class, or see that the attack starts and that "
            "its attackers hold that class.",
            "attack",
        )
    merit = score.sign * score.or_worst(result.metrics[score.name])
    return HoldoutScores(max(merit, WORST_MERIT), success)


def _mean(seeds: list[HoldoutScores | None]) -> HoldoutScores | None:
    if not (found := [each for each in seeds if each]):
        return None
    successes = [each.success for each in found if each.success is not None]
    return HoldoutScores(
        fmean(each.merit for each in found), fmean(successes) if successes else None
    )
