"""Scores a model in fixed batches, so that any split among workers gives the same numbers."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flray.attacks.base import Attack
from flray.cell.setup import Setup
from flray.convolutions.fusing import fused
from flray.data.dataset import DataShape, Samples
from flray.data.targets import Units
from flray.errors import CellError
from flray.evaluation.goals import goals, holdout_goals
from flray.models.network import Network
from flray.randomness import stream
from flray.tasks.base import Analysis, Tally, Task
from flray.tasks.scores import LOSS
from flray.training.trainer import Trainer

MOST_VALUES_AT_ONCE = 1 << 20
MOST_BYTES_KEPT = 64 << 20  # of gathered batches, in each worker
TEST, HOLDOUT = "test", "holdout"

Batch = tuple[str, int, int]
"""The set (`test`, `holdout`, or the metric of a targeted attack's goal), the number of its rows
that are scored, and the index of one of their `batches`."""
Scores = tuple[dict[str, float], dict[str, np.ndarray]]
"""The metrics, and the details from which the task's analysis writes a finished cell's files."""


class BatchPlace(NamedTuple):
    source: Samples
    rows: Tensor
    key: Hashable | None = None
    """It names a batch that comes again in every evaluation, whatever the model."""


class BatchResult(NamedTuple):
    samples: int
    loss: float
    """Summed over what the task weighs it by."""
    own: Tally
    """The task's tally. For a goal it counts only the `successes`."""
    further: Tally
    """The tally of the task's analysis, for the test set."""
    weight: int = 0


class Scorer:
    """A worker's part of an evaluation."""

    def __init__(self, setup: Setup, trainer: Trainer, train: Samples, test: Samples) -> None:
        network, self._dense = trainer.network, trainer.dense
        self.network, self._train, self._test = network, train, test
        self._task, self._analysis = setup.config.task, setup.analysis
        self._held_out, self._goals = setup.split.holdout, goals(setup.config)
        self._on_holdout = holdout_goals(setup.config)
        self._rows_at_once = rows_at_once(setup)
        self._units = setup.dataset.units
        self._kept: dict[Hashable, Samples] = {}
        self._bytes_kept, self._is_built_in = 0, setup.config.model.is_built_in
        for attack in (setup.config.attack, *self._goals.values()):
            attack.check(setup.dataset.shape)  # where a backdoor fits its trigger to the data
        may_mix = bool(self._goals) and not setup.config.model.static
        self._mixes_rows = may_mix and _mixes_rows(network, test.take(slice(8)).x.clone())

    def tally(self, model: Tensor, batches: list[Batch]) -> list[BatchResult | None]:
        """A batch in which a goal finds no sample gives None."""
        self.network.load_as(model, None)
        return [self._tally(name, self._place(name, *rest)) for name, *rest in batches]

    def tally_rows(
        self, tests: np.ndarray, held_out: np.ndarray
    ) -> Iterator[tuple[str, BatchResult]]:
        """Scores the model in `network` on these test rows, and these rows of the training set."""
        for name in (TEST, HOLDOUT, *self._goals, *self._on_holdout):
            source, rows = (self._train, held_out) if self._is_held(name) else (self._test, tests)
            count = -(-len(rows) // self._rows_at_once)
            for batch in torch.tensor(rows).tensor_split(count) if count else ():
                if (result := self._tally(name, BatchPlace(source, batch))) is not None:
                    yield name, result

    def _tally(self, name: str, place: BatchPlace) -> BatchResult | None:
        if name not in (TEST, HOLDOUT):
            return self._tally_goal(self._goals[self._on_holdout.get(name, name)], place)
        (source, rows, _), task = place, self._task
        if self._dense and self._dense.reads(source):
            output, y = self._dense.logits(source, rows.numpy()), source.y[rows]
        else:
            x, y = self._samples(place)
            output = output_of(self.network, x)
        loss, weight = task.summed_loss(output, y), task.weight(y)
        output, y = in_units(output, self._units), in_units(y, self._units)
        own = _on_cpu(task.tally(output, y))
        further = _on_cpu(self._analysis.tally(output, y)) if name == TEST else {}
        return BatchResult(len(y), loss, own, further, weight)

    def _tally_goal(self, attack: Attack, place: BatchPlace) -> BatchResult | None:
        def wanted_by_attack() -> Samples:
            x, y = self._gathered(place)
            return Samples(*(attack.goal_samples(x, y) or (x[:0], y[:0])))

        # The goal of a plugin, or of an attack that remembers, may change from round to round.
        if attack.writes_in_place or attack.state or place.key is None:
            inputs, wanted = wanted_by_attack()
        else:
            inputs, wanted = self._kept_or((id(attack), place.key), wanted_by_attack)
        if not len(wanted):
            return None
        if self._dense and self._dense.reads(shown := Samples(inputs, wanted)):
            output = self._dense.logits(shown, np.arange(len(wanted)))
        elif self._mixes_rows:  # the goal's inputs may all have one label, and skew the statistics
            output = output_of(self.network, torch.cat([inputs, self._samples(place).x]))
        else:
            output = output_of(self.network, inputs)
        successes = int(self._task.is_right(output[: len(wanted)], wanted).sum())
        return BatchResult(len(wanted), 0.0, {"successes": successes}, {})

    def _is_held(self, name: str) -> bool:
        return name == HOLDOUT or name in self._on_holdout

    def _place(self, name: str, count: int, number: int) -> BatchPlace:
        rows, key = batches(count, self._rows_at_once)[number], (self._is_held(name), count, number)
        if self._is_held(name):
            return BatchPlace(self._train, torch.tensor(self._held_out[rows.numpy()]), key)
        return BatchPlace(self._test, rows, key)

    def _gathered(self, place: BatchPlace) -> Samples:
        return place.source.take(place.rows.to(self.network.device))

    def _samples(self, place: BatchPlace) -> Samples:
        if place.key is None:
            return self._gathered(place)
        return self._kept_or(place.key, lambda: self._gathered(place))

    def _kept_or(self, key: Hashable, make: Callable[[], Samples]) -> Samples:
        """Batches are kept, since making them takes longer than a small model does."""
        if not (samples := self._kept.get(key)):
            samples = make()
            if self._bytes_kept + samples.x.nbytes > MOST_BYTES_KEPT:
                return samples
            self._kept[key] = samples
            self._bytes_kept += samples.x.nbytes
        # A user's model or task may write to what it is given.
        return Samples(samples.x if self._is_built_in else samples.x.clone(), samples.y.clone())


def evaluate(
    setup: Setup, run: Callable[[list[Batch]], list[BatchResult | None]], holdout_was_read: bool
) -> Scores:
    """Scores one model on the whole test set and holdout. `run` has the batches tallied."""
    task, tests = setup.config.task, len(setup.dataset.y_test)
    sizes = {TEST: tests, HOLDOUT: setup.holdout_scored(holdout_was_read)}
    sizes |= dict.fromkeys(goals(setup.config), tests)
    sizes |= dict.fromkeys(holdout_goals(setup.config), sizes[HOLDOUT])
    most = rows_at_once(setup)
    every_batch = [(name, n, at) for name, n in sizes.items() for at in range(-(-n // most))]
    by_set = defaultdict(list)
    for (name, *_), result in zip(every_batch, run(every_batch), strict=True):
        if result is not None:
            by_set[name].append(result)
    return concluded(task, setup.analysis, by_set, torch.cat(batches(tests, most)).numpy())


def concluded(
    task: Task, analysis: Analysis, by_set: Mapping[str, list[BatchResult]], order: np.ndarray
) -> Scores:
    """`order` has the rows of the test set as they were tallied."""
    totals = {name: joined(results) for name, results in by_set.items()}
    test, scorecard = totals.pop(TEST), task.scorecard
    further, details = analysis.conclude(test.further, order)
    scores = _in_declared_order(task, _scores(task, test) | further)
    held_out = _scores(task, totals.pop(HOLDOUT)) if HOLDOUT in totals else {}
    if scorecard.headline.name in held_out:
        scores[scorecard.holdout.name] = float(held_out[scorecard.headline.name])
    rates = {name: each.own["successes"] / each.samples for name, each in totals.items()}
    return scores | rates, details


def rows_at_once(setup: Setup) -> int:
    """A narrow model takes larger batches, since to tally one takes longer than to compute it."""
    task, model, data = setup.config.task, setup.config.model, setup.dataset.shape
    width = model.widest_layer(data) if task.is_cross_entropy and model.is_built_in else None
    usual = task.rows_at_once(data)
    return max(usual, min(MOST_VALUES_AT_ONCE // width, 10 * usual)) if width else usual


def mean_loss(task: Task, network: Network, samples: Samples, data: DataShape) -> float:
    parts = (samples.take(rows) for rows in batches(len(samples.y), task.rows_at_once(data)))
    total = sum(task.summed_loss(output_of(network, x), y) for x, y in parts)
    return total / task.weight(samples.y)


def in_units(amounts: Tensor, units: Units | None) -> Tensor:
    """Standardised amounts in their own units, as float64. Other labels stay as they are."""
    if units is None:
        return amounts
    mean, spread = torch.tensor(units, dtype=torch.float64, device=amounts.device)
    return amounts * spread + mean


@lru_cache(8)
def batches(count: int, most: int) -> tuple[Tensor, ...]:
    """The rows of each batch, in a fixed random order and in equal sizes.

    Files are often sorted by label, and a model may normalise by its batch's own statistics.
    """
    order = torch.from_numpy(stream(0, "evaluation").permutation(count))
    return order.tensor_split(-(-count // most)) if count else ()


def _scores(task: Task, whole: BatchResult) -> dict[str, float]:
    return {LOSS.name: whole.loss / whole.weight} | task.metrics(whole.own, whole.samples)


def _in_declared_order(task: Task, found: dict[str, float]) -> dict[str, float]:
    declared = [each.name for each in (*task.scores, LOSS)]
    if unknown := [name for name in found if name not in declared]:
        raise CellError(
            f"{task.title} measures '{unknown[0]}', which its `scores` do not describe. Add "
            f"flray.Score('{unknown[0]}', better=...) to them."
        )
    if declared[0] not in found:
        raise CellError(
            f"{task.title} does not measure its headline score '{declared[0]}'. Return it from "
            "`tally` or from `metrics`."
        )
    return {name: float(found[name]) for name in declared if name in found}


def joined(results: list[BatchResult]) -> BatchResult:
    samples, losses, own, further, weights = zip(*results, strict=True)
    return BatchResult(sum(samples), sum(losses), _added(own), _added(further), sum(weights))


def _added(tallies: Iterable[Tally]) -> Tally:
    parts = defaultdict(list)
    for tally in tallies:
        for name, value in tally.items():
            parts[name].append(value)
    return {
        name: [item for each in own for item in each] if isinstance(own[0], list) else sum(own)
        for name, own in parts.items()
    }


def _on_cpu(tally: Tally) -> Tally:
    """With NumPy in place of torch, and floats widened, so that long sums lose no digits."""

    def plain(value: object) -> object:
        if isinstance(value, list):
            return list(map(plain, value))
        if isinstance(value, Tensor):
            return (value.double() if value.is_floating_point() else value.long()).numpy(force=True)
        return value

    return {name: plain(value) for name, value in tally.items()}


def output_of(network: Network, inputs: Tensor) -> Tensor:
    if network.module.training:
        network.module.eval()
    with torch.no_grad():
        return fused(network.module)(inputs)


def _mixes_rows(network: Network, inputs: Tensor) -> bool:
    """Whether the output for one input depends on the others in its batch."""
    few = max(len(inputs) // 2, 2)
    whole, part = output_of(network, inputs)[:few], output_of(network, inputs[:few])
    return isinstance(whole, Tensor) and not torch.allclose(whole, part, rtol=1e-3, atol=1e-4)
