"""One model's accuracy for each client."""

import numpy as np

from flray.tasks.base import Analysis


class ClientAccuracy:
    """A client that the data names is scored on its own test rows.

    Any other gets the test set's accuracy on each class, weighted by its own mix of labels.
    """

    def __init__(self, cell: Analysis) -> None:
        split, classes = cell.split, len(cell.dataset.class_names)
        self._count = len(split.sizes)
        self._owners = cell.natural.test if cell.natural else None
        self.test_rows = self.hits(slice(None))
        """How many test rows each client has, or None if the clients have none of their own."""
        if self._owners is None:
            # Only the pairs of a client and a class that occur: there may be a million clients.
            owners = np.repeat(np.arange(self._count), split.sizes)
            pairs = owners * classes + cell.dataset.y_train[split.rows]
            pairs, self._held = np.unique(pairs, return_counts=True)
            self._holders, self._labels = np.divmod(pairs, classes)

    def hits(self, right_rows: np.ndarray | slice) -> np.ndarray | None:
        """How many of these test rows belong to each client, or None if no row has an owner."""
        if self._owners is None:
            return None
        # The first count is of the rows that belong to nobody.
        return np.bincount(self._owners[right_rows] + 1, minlength=self._count + 1)[1:]

    def accuracies(self, confusion: np.ndarray, hits: np.ndarray | None) -> np.ndarray:
        """A client gets NaN if the test set has none of its rows or classes."""
        with np.errstate(invalid="ignore"):
            if self.test_rows is not None and hits is not None:
                return hits / self.test_rows
            tested = confusion.sum(axis=1)
            recalls = confusion.diagonal() / np.maximum(tested, 1)
            weights = self._held * (tested > 0)[self._labels]
            right = np.bincount(self._holders, weights * recalls[self._labels], self._count)
            return right / np.bincount(self._holders, weights, self._count)
