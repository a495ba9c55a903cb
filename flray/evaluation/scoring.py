"""Scores a model in fixed batches, so that any split among workers gives the same numbers."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from flray.attacks.base import Attack
from flray.attacks.threat import parts_of
from flray.cell.setup import Setup
from flray.component import metric_name
from flray.config.schema import Config
from flray.data.dataset import Dataset, Samples
from flray.models.network import Network
from flray.randomness import stream

BATCH = 250
HOLDOUT_SUCCESS = "holdout_success_rate"
ON_HOLDOUT = "holdout/"
"""Before the name of a probe that is measured on the holdout."""
MOST_CLASSES_RANKED = 100
NO_CLASS = -1
"""The prediction of a model whose output is not finite. It equals no label."""

Batch = tuple[str, int, int]
"""A set (`test`, `holdout`, or a targeted attack's goal by the name of its metric), how many of
its rows are scored, and the number of one of their `batches`."""


class Tally(NamedTuple):
    labels: np.ndarray
    predictions: np.ndarray
    loss: float
    """Summed over the batch."""
    odds: np.ndarray | None = None
    """Each row's log-odds of each class, where the AUC is wanted."""


class Scorer:
    """A worker's part of an evaluation."""

    def __init__(self, setup: Setup, network: Network, train: Samples, test: Samples) -> None:
        self._network, self._train, self._test = network, train, test
        self._held_out, self._goals = setup.split.holdout, goals(setup.config)
        self._on_holdout = holdout_goals(setup.config)
        self._ranks = has_auc(setup.dataset)
        if setup.dataset.tokenizer or setup.dataset.shape.is_image:
            for attack in (setup.config.attack, *self._goals.values()):
                attack.check(setup.dataset.shape)  # where a backdoor fits its trigger to the data
        may_mix = bool(self._goals) and not setup.config.model.static
        self._mixes_rows = may_mix and _mixes_rows(network, test.take(slice(8)).x)

    def tally(self, model: Tensor, batches: list[Batch]) -> list[Tally | None]:
        """None for a batch in which a goal finds no sample."""
        self._network.load(model)
        return [self._tally(*batch) for batch in batches]

    def _tally(self, name: str, count: int, number: int) -> Tally | None:
        rows, source = batches(count)[number], self._test
        if name == "holdout" or name in self._on_holdout:
            rows, source = torch.tensor(self._held_out[rows.numpy()]), self._train
        samples = source.take(rows.to(self._network.device))
        if name in ("test", "holdout"):
            return tally(self._network, samples, name == "test" and self._ranks)
        attack = self._goals[self._on_holdout.get(name, name)]
        goal = attack.goal(*(part.clone() for part in samples))
        if not (goal and len(goal[1])):
            return None
        # A goal's inputs may all be of one class, which would skew a batch's own statistics.
        return tally(self._network, Samples(*goal), beside=samples.x if self._mixes_rows else None)


def evaluate(
    setup: Setup, run: Callable[[list[Batch]], list[Tally | None]], holdout_was_read: bool
) -> tuple[dict[str, float], np.ndarray, list[int] | None]:
    """The scores, the test set's confusion matrix, and each natural client's right answers in it.

    `run` has the workers tally the batches.
    """
    tests = len(setup.dataset.y_test)
    sizes = {"test": tests, "holdout": setup.holdout_scored(holdout_was_read)}
    sizes |= dict.fromkeys(goals(setup.config), tests)
    sizes |= dict.fromkeys(holdout_goals(setup.config), sizes["holdout"])
    every_batch = [(name, n, at) for name, n in sizes.items() for at in range(len(batches(n)))]
    by_set = defaultdict(list)
    for (name, *_), counted in zip(every_batch, run(every_batch), strict=True):
        if counted is not None:
            by_set[name].append(counted)
    tallies = {name: join(parts) for name, parts in by_set.items()}
    test = tallies.pop("test")
    confusion = confusion_matrix(test, setup.dataset.shape.classes)
    scores = {"accuracy": hit_rate(test), **macro_scores(confusion)}
    scores["loss"] = test.loss / len(test.labels)
    scores["balanced_accuracy"] = balanced_accuracy(confusion)
    if test.odds is not None and np.count_nonzero(confusion.sum(axis=1)) > 1:
        scores["auc"] = auc(test.labels, test.odds)
    is_right = np.empty(tests, bool)
    is_right[torch.cat(batches(tests)).numpy()] = test.labels == test.predictions
    hits = setup.client_tests.hits(is_right)
    scores |= setup.client_tests.scores(confusion, hits)
    if holdout := tallies.pop("holdout", None):
        scores["holdout_accuracy"] = hit_rate(holdout)
    return scores | {name: hit_rate(each) for name, each in tallies.items()}, confusion, hits


@lru_cache(8)
def batches(count: int) -> tuple[Tensor, ...]:
    """The rows of each, in a fixed random order and in equal sizes.

    Files are often sorted by class, and a model may normalise by its batch's own statistics.
    """
    order = torch.from_numpy(stream(0, "evaluation").permutation(count))
    return order.tensor_split(-(-count // BATCH)) if count else ()


def tally(
    network: Network, batch: Samples, ranks: bool = False, beside: Tensor | None = None
) -> Tally:
    """The inputs `beside` go through the model in the same batch, and are not scored."""
    inputs = batch.x if beside is None else torch.cat([batch.x, beside])
    logits = _logits(network, inputs)[: len(batch.y)]
    loss = cross_entropy(logits.double(), batch.y, reduction="sum")
    odds = _log_odds(logits.double()).cpu().numpy() if ranks else None
    highest, classes = logits.max(dim=1)
    predictions = classes.where(highest.isfinite(), NO_CLASS)
    return Tally(batch.y.cpu().numpy(), predictions.cpu().numpy(), float(loss), odds)


def _logits(network: Network, inputs: Tensor) -> Tensor:
    if network.module.training:
        network.module.eval()
    with torch.no_grad():
        return network.module(inputs)


def _mixes_rows(network: Network, inputs: Tensor) -> bool:
    """Whether one input's logits depend on the others in its batch."""
    few = max(len(inputs) // 2, 2)
    whole, part = _logits(network, inputs)[:few], _logits(network, inputs[:few])
    return not torch.allclose(whole, part, rtol=1e-3, atol=1e-4)


def _log_odds(logits: Tensor) -> Tensor:
    """In the probabilities' order, but a sure model's do not all round to a tie at 1."""
    top = logits.argmax(dim=1, keepdim=True)
    log_p = logits.log_softmax(dim=1)
    log_rest = log_p.scatter(1, top, -torch.inf).logsumexp(dim=1, keepdim=True)
    return log_p - (-log_p.exp()).log1p().scatter(1, top, log_rest)


def has_auc(dataset: Dataset) -> bool:
    """Not for images of many classes, where the sorting would slow every round."""
    classes = dataset.shape.classes
    return classes == 2 or (dataset.reading != "images" and classes <= MOST_CLASSES_RANKED)


def goals(config: Config) -> dict[str, Attack]:
    """The targeted attacks whose success is measured, by the name of their metric."""
    found = {"success_rate": config.attack} if config.attack.has_goal else {}
    seen: Counter[str] = Counter()
    targeted = [part for part in parts_of(config.attack) if part.has_goal]
    for probe in (*(targeted if len(targeted) > 1 else ()), *config.evaluation.probes):
        name = metric_name(probe.title)
        seen[name] += 1
        found[f"probe/{name}" + (f"-{seen[name]}" if seen[name] > 1 else "")] = probe
    return found


def holdout_goals(config: Config) -> dict[str, str]:
    """Those of the goals that are measured on the holdout too, by the name of that metric."""
    if config.evaluation.scores_probes_on_holdout:
        return {ON_HOLDOUT + name: name for name in goals(config)}
    return {HOLDOUT_SUCCESS: "success_rate"} if config.attack.has_goal else {}


def join(tallies: list[Tally]) -> Tally:
    labels, predictions, losses, parts = zip(*tallies, strict=True)
    odds = None if parts[0] is None else np.concatenate(parts)
    return Tally(np.concatenate(labels), np.concatenate(predictions), sum(losses), odds)


def hit_rate(whole: Tally) -> float:
    return float(np.mean(whole.labels == whole.predictions))


def confusion_matrix(whole: Tally, classes: int) -> np.ndarray:
    """Rows are true classes, columns predicted ones. A further column counts any NO_CLASS."""
    columns = classes + bool((whole.predictions == NO_CLASS).any())
    pairs = whole.labels * columns + whole.predictions % columns
    return np.bincount(pairs, minlength=classes * columns).reshape(classes, columns)


def macro_scores(confusion: np.ndarray) -> dict[str, float]:
    """Averaged over the classes that occur or are predicted; 0/0 counts as 0.

    The same as scikit-learn's, whose import would cost every server seconds.
    """
    hits, true = confusion.diagonal(), confusion.sum(axis=1)
    predicted = confusion.sum(axis=0)[: len(true)]
    seen = true + predicted > 0
    counts = {"precision": predicted, "recall": true, "f1": (true + predicted) / 2}
    return {
        name: float(np.mean(hits[seen] / np.maximum(count[seen], 0.5)))
        for name, count in counts.items()
    }


def balanced_accuracy(confusion: np.ndarray) -> float:
    """The mean recall of the classes that the test set has."""
    true = confusion.sum(axis=1)
    return float(np.mean(confusion.diagonal()[true > 0] / true[true > 0]))


def auc(labels: np.ndarray, odds: np.ndarray) -> float:
    """The area under the ROC curve of each class that occurs against the rest, averaged."""
    if np.isnan(odds).any():
        return np.nan
    areas = []
    for label in np.unique(labels):
        own, others = odds[labels == label, label], np.sort(odds[labels != label, label])
        below, up_to = others.searchsorted(own, "left"), others.searchsorted(own, "right")
        areas.append((below + up_to).mean() / (2 * len(others)))  # a tie counts half
    return float(np.mean(areas))
