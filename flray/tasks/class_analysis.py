"""A classifier's confusion matrix, its AUC and its accuracy for each client."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flray.tasks import pictures
from flray.tasks.base import Analysis, Tally
from flray.tasks.by_client import worst_and_mean, write_by_client, write_partition
from flray.tasks.client_accuracy import ClientAccuracy
from flray.tasks.logits import NO_CLASS, predicted_classes
from flray.tasks.scores import CLASSIFICATION

MOST_CLASSES_WITH_AUC = 100


class ClassAnalysis(Analysis):
    def tally(self, output: Tensor, y: Tensor) -> Tally:
        found = {"predictions": [predicted_classes(output).cpu().numpy()]}
        if self._has_auc:
            found["odds"] = [log_odds(output.double()).cpu().numpy()]
        return found

    def conclude(
        self, totals: Tally, rows: np.ndarray
    ) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        labels, predictions = self.dataset.y_test[rows], np.concatenate(totals["predictions"])
        confusion = confusion_matrix(labels, predictions, len(self.dataset.class_names))
        scores, details = {}, {"confusion": confusion}
        if self._has_auc and np.count_nonzero(confusion.sum(axis=1)) > 1:
            scores["auc"] = auc(labels, np.concatenate(totals["odds"]))
        if (hits := self._clients.hits(rows[labels == predictions])) is not None:
            details["client_hits"] = hits
        return scores | self.over_clients(self.by_client(details)), details

    def by_client(self, details: dict[str, Any]) -> np.ndarray:
        if (found := super().by_client(details)) is not None:
            return found
        hits = np.asarray(details.get("client_hits", ()))
        return self._clients.accuracies(np.asarray(details["confusion"]), hits)

    def over_clients(self, scores: np.ndarray) -> dict[str, float]:
        return worst_and_mean(CLASSIFICATION.headline, scores[self.is_honest])

    def write_files(self, folder: Path, details: dict[str, Any], with_pictures: bool) -> None:
        confusion = np.array(details["confusion"])
        np.savetxt(folder / "confusion_matrix.csv", confusion, fmt="%d", delimiter=",")
        write_by_client(folder, self, CLASSIFICATION.headline, details, with_pictures)
        if with_pictures:
            names = self.dataset.class_names
            (folder / "confusion_matrix.png").write_bytes(pictures.confusion(confusion, names))
            counts = self.split.class_counts(
                self.dataset.y_train, len(names), pictures.MOST_COLUMNS
            )
            write_partition(folder, self, counts, "class", names)

    @cached_property
    def _clients(self) -> ClientAccuracy:
        return ClientAccuracy(self)

    @property
    def _has_auc(self) -> bool:
        """Images of many classes have none, since the sorting would slow every round."""
        classes, are_images = len(self.dataset.class_names), self.dataset.reading == "images"
        return classes == 2 or (not are_images and classes <= MOST_CLASSES_WITH_AUC)


def confusion_matrix(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """Rows are true classes, columns predicted ones. A further column counts any NO_CLASS."""
    columns = classes + bool((predictions == NO_CLASS).any())
    pairs = labels * columns + predictions % columns
    return np.bincount(pairs, minlength=classes * columns).reshape(classes, columns)


def log_odds(logits: Tensor) -> Tensor:
    """They sort as the probabilities do, but a confident model's do not all round to 1."""
    top = logits.argmax(dim=1, keepdim=True)
    log_p = logits.log_softmax(dim=1)
    log_rest = log_p.scatter(1, top, -torch.inf).logsumexp(dim=1, keepdim=True)
    return log_p - (-log_p.exp()).log1p().scatter(1, top, log_rest)


def auc(labels: np.ndarray, odds: np.ndarray) -> float:
    """The area under the ROC curve of each class that occurs against the rest, averaged."""
    if np.isnan(odds).any():
        return np.nan
    pairs = ((odds[labels == c, c], odds[labels != c, c]) for c in np.unique(labels))
    return float(np.mean([area_under_roc(*pair) for pair in pairs]))


def area_under_roc(own: np.ndarray, others: np.ndarray) -> float:
    """The chance that one of `own` is above one of `others`. A tie counts half."""
    others = np.sort(others)
    below, up_to = others.searchsorted(own, "left"), others.searchsorted(own, "right")
    return float((below + up_to).mean() / (2 * len(others)))
