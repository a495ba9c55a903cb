"""How well the global model serves each client."""

import numpy as np

from flray.cell.cohort import attackers_of
from flray.config.schema import Config
from flray.data.client_split import ClientSplit
from flray.data.dataset import Dataset
from flray.data.partitions import natural_clients


class ClientTests:
    """A natural client is scored on its own test rows.

    Any other gets the test set's accuracy on each class, weighted by its own mix of labels.
    """

    def __init__(self, config: Config, dataset: Dataset, split: ClientSplit) -> None:
        self._count, self._classes = len(split.sizes), dataset.shape.classes
        self.is_honest = np.ones(self._count, bool)
        # Also without an attack, so that all cells of a seed are scored on the same clients.
        self.is_honest[attackers_of(config.clients, config.seed)] = False
        groups = natural_clients(config.partition, dataset)
        self._owners = groups.test if groups else None
        self.rows = None if self._owners is None else self._by_owner(None)
        """How many test rows each client has, if it has its own."""
        if self._owners is None:
            # Only the pairs of a client and a class that occur: there may be a million clients.
            owners = np.repeat(np.arange(self._count), split.sizes)
            pairs = owners * self._classes + dataset.y_train[split.rows]
            pairs, self._held = np.unique(pairs, return_counts=True)
            self._holders, self._labels = np.divmod(pairs, self._classes)

    def hits(self, is_right: np.ndarray) -> list[int] | None:
        """From each test row's outcome: all that `accuracies` needs besides the confusion."""
        return None if self._owners is None else self._by_owner(is_right).astype(int).tolist()

    def accuracies(self, confusion: np.ndarray, hits: list[int] | None) -> np.ndarray:
        """NaN for a client that nothing in the test set speaks for."""
        with np.errstate(invalid="ignore"):
            if self.rows is not None:
                return np.array(hits) / self.rows
            tested = confusion.sum(axis=1)
            recalls = confusion.diagonal() / np.maximum(tested, 1)
            weights = self._held * (tested > 0)[self._labels]
            right = np.bincount(self._holders, weights * recalls[self._labels], self._count)
            return right / np.bincount(self._holders, weights, self._count)

    def scores(self, confusion: np.ndarray, hits: list[int] | None) -> dict[str, float]:
        """Over the honest clients, each counted once."""
        honest = self.accuracies(confusion, hits)[self.is_honest]
        if not len(known := honest[~np.isnan(honest)]):
            return {}
        return {
            "client_accuracy/worst": float(known.min()),
            "client_accuracy/mean": float(known.mean()),
        }

    def _by_owner(self, weights: np.ndarray | None) -> np.ndarray:
        assert self._owners is not None
        return np.bincount(self._owners + 1, weights, self._count + 1)[1:]  # the first is nobody's
