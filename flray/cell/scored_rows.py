"""The rows of the test set and of the holdout on which each of a cell's clients is scored."""

import numpy as np

from flray.cell.setup import Setup
from flray.data.own_rows import OwnRows, deal, for_the_rest
from flray.data.targets import strata_of
from flray.randomness import stream


def own_tests(setup: Setup) -> OwnRows:
    """Each client's test rows: those that the data names, or else some with its mix of labels."""
    data, natural, count = setup.dataset, setup.analysis.natural, len(setup.split.sizes)
    rows, rng = np.arange(len(data.y_test)), stream(setup.config.seed, "own tests")
    if natural and natural.test is not None:
        return OwnRows.owned(rows, natural.test, count, rng)
    y = np.concatenate([data.y_train, data.y_test])
    strata = y if data.labels == "classes" else strata_of(data.labels, y)
    tested, held = strata[len(data.y_train) :], _held(setup, strata)
    owners = deal(tested, *held, rng)
    shared, sharers = for_the_rest(owners, tested, *held, rng)
    return OwnRows.owned(np.r_[rows, shared], np.r_[owners, sharers], count, rng)


def own_holdout(setup: Setup, was_read: bool) -> OwnRows:
    """Each client's share of the holdout's scored rows. Some clients may get none."""
    data, natural, count = setup.dataset, setup.analysis.natural, len(setup.split.sizes)
    rows = setup.split.holdout[: setup.holdout_scored(was_read)]
    rng = stream(setup.config.seed, "own holdout rows")
    if natural and not data.validation:
        return OwnRows.owned(rows, natural.train[rows], count, rng)
    owners = deal(data.strata[rows], *_held(setup, data.strata), rng)
    return OwnRows.owned(rows, owners, count, rng)


def _held(setup: Setup, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stratum and the client of each training row. A borrowed one gives no right to more."""
    split, borrow = setup.split, setup.config.clients.attacker_data == "borrowed"
    holders = np.repeat(np.arange(len(split.sizes)), split.sizes)
    is_own = setup.analysis.is_honest[holders] | (not borrow)
    return strata[split.rows[is_own]], holders[is_own]
