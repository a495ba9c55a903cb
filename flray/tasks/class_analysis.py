"""A classifier's confusion matrix, its AUC and its accuracy for each client."""

import csv
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flray.escaping import spreadsheet
from flray.tasks import class_pictures
from flray.tasks.base import Analysis, Tally
from flray.tasks.client_accuracy import ClientAccuracy
from flray.tasks.logits import NO_CLASS, predicted_classes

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
        return scores | self._clients.scores(confusion, hits), details

    def write_files(self, folder: Path, details: dict[str, Any], with_pictures: bool) -> None:
        confusion, clients = np.array(details["confusion"]), self._clients
        np.savetxt(folder / "confusion_matrix.csv", confusion, fmt="%d", delimiter=",")
        accuracies = clients.accuracies(confusion, np.array(details.get("client_hits", ())))
        names = self.natural.names if self.natural else ()
        columns: dict[str, Sequence[Any] | None] = {
            "client": range(len(accuracies)),
            "client_name": list(map(spreadsheet, names)) or None,
            "attacker": (~clients.is_honest).tolist(),
            "samples": self.split.sizes.tolist(),
            "test_samples": None if clients.test_rows is None else clients.test_rows.tolist(),
            "accuracy": [None if np.isnan(each) else each for each in accuracies.tolist()],
        }
        present = {name: values for name, values in columns.items() if values is not None}
        with (folder / "client_accuracy.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([list(present), *zip(*present.values(), strict=True)])
        if with_pictures:
            pictures = {
                "confusion_matrix": class_pictures.confusion(confusion, self.dataset.class_names),
                "client_accuracy": class_pictures.client_accuracy(accuracies, clients, names),
                "partition": class_pictures.partition(self.dataset, self.split, names),
            }
            for name, content in pictures.items():
                (folder / f"{name}.png").write_bytes(content)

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
    areas = []
    for label in np.unique(labels):
        own, others = odds[labels == label, label], np.sort(odds[labels != label, label])
        below, up_to = others.searchsorted(own, "left"), others.searchsorted(own, "right")
        areas.append((below + up_to).mean() / (2 * len(others)))  # a tie counts half
    return float(np.mean(areas))
