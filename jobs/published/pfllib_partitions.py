"""The two splits of PFLlib's benchmark, which are easier for a personal model than flray's own."""

import numpy as np

import flray


class Pairs(flray.Partition):
    """Each client holds two neighbouring classes: 0 and 1, or 2 and 3, and so on.

    A class's holders take from a tenth of an equal share to a whole one, and the last the rest.
    """

    def assign(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
        owners, holders = np.empty_like(labels), 2 * clients // (labels.max() + 1)
        for label in np.unique(labels):
            rows = rng.permutation(np.flatnonzero(labels == label))
            ends = np.cumsum(rng.uniform(0.1, 1, holders - 1) * len(rows) / holders)
            owners[rows] = label // 2 * holders + ends.searchsorted(np.arange(len(rows)))
        return owners


class CappedDirichlet(flray.Partition):
    """Dirichlet shares of each class, among the clients that still hold less than the mean.

    It draws again until every client has `fewest` samples.
    """

    alpha: float = 0.1
    fewest: int = 30

    def assign(self, labels: np.ndarray, clients: int, rng: np.random.Generator) -> np.ndarray:
        owners, sizes = np.empty_like(labels), np.zeros(clients)
        while sizes.min() < self.fewest:
            sizes[:] = 0
            for label in np.unique(labels):
                rows = rng.permutation(np.flatnonzero(labels == label))
                shares = rng.dirichlet([self.alpha] * clients) * (sizes < len(labels) / clients)
                owners[rows] = rng.choice(clients, len(rows), p=shares / shares.sum())
                sizes += np.bincount(owners[rows], minlength=clients)
        return owners
