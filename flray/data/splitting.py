"""Divides rows into a training and a test set, with copies and groups on one side."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flray.data.natural import NOBODY, first_rows, rows_to_test, stable_order
from flray.errors import InputError

log = logging.getLogger(__name__)

TRAIN, VALIDATION, TEST = range(3)
LONGEST_CHAIN = 0.1  # of all rows, in groups that copies link

Draw = Callable[[np.ndarray, np.ndarray | None, float, np.random.Generator], np.ndarray]


class Split(NamedTuple):
    """Masks of the training and test rows. Validation rows train; a row may be in neither."""

    is_train: np.ndarray
    is_test: np.ndarray
    ties: np.ndarray | None
    """The training rows' ties, as `Dataset.ties` holds them."""


def drawn_split(
    classes: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
    *,
    copies: np.ndarray | None,
    groups: np.ndarray | None = None,
    clients: np.ndarray | None = None,
    untied: Draw = rows_to_test,
) -> Split:
    """Draws a test set. Each array numbers the rows' classes, groups and so on from 0.

    A row's group may be NOBODY. `untied` draws the test rows where no two rows are tied.
    """
    is_kept, ties = _ties(copies, groups, np.ones(len(classes), bool))
    is_test = np.zeros(len(classes), bool)
    owners = None if clients is None else clients[is_kept]
    if ties is None:
        is_test[is_kept] = untied(classes[is_kept], owners, fraction, rng)
    else:
        is_test[is_kept] = _tied_rows_to_test(ties, classes[is_kept], owners, fraction, rng)
        if not is_test.any():
            if groups is not None:
                problem = f"has {ties.max() + 1} groups, and the classes need all to train on."
                raise InputError(f"{problem} Name smaller groups, or give a test set.", "group")
            raise InputError(
                f"there are only {ties.max() + 1} distinct rows, too few to test on others than "
                "those trained on. Set it to `independent` if equal rows are separate samples.",
                "equal_rows",
            )
        ties = numbered(ties[~is_test[is_kept]])
    return Split(is_kept & ~is_test, is_test, ties)


def given_split(
    classes: np.ndarray,
    sides: np.ndarray,
    *,
    copies: np.ndarray | None,
    groups: np.ndarray | None = None,
) -> Split:
    """Keeps the data's own split, which `sides` gives as TRAIN, VALIDATION or TEST.

    The test set stays whole, so that scores compare with other people's. Rows that would give it
    away are left out of the other sets, and those that give the validation set away likewise.
    """
    is_kept, is_test = np.ones(len(sides), bool), sides == TEST
    for codes, relation, key, fix in (
        (groups, "share a group with", "group", "Remove it"),
        (copies, "are copies of", "equal_rows", "Set it to `independent`"),
    ):
        if codes is None:
            continue
        last_side = np.zeros(codes.max() + 2, sides.dtype)
        np.maximum.at(last_side, codes[is_kept], sides[is_kept])
        last_side[NOBODY] = TRAIN
        if not (leaks := is_kept & (sides < last_side[codes])).any():
            continue
        scored = "test or validation" if (sides == VALIDATION).any() else "test"
        leaking = "training or validation" if (sides[leaks] == VALIDATION).any() else "training"
        told = f"{np.count_nonzero(leaks):,} {leaking} rows {relation} {scored} rows"
        trains = is_kept & (sides == TRAIN)
        if len(np.unique(classes[trains & ~leaks])) < len(np.unique(classes[trains])):
            raise InputError(
                f"{told}, and without them a class has none to train on. {fix} to score on what "
                f"was trained on, or give a {scored} set of other samples.",
                key,
            )
        log.warning("%s, and are left out (data.%s).", told, key)
        is_kept &= ~leaks
    is_train, ties = _ties(copies, groups, is_kept & ~is_test)
    return Split(is_train, is_test, ties)


def _ties(
    copies: np.ndarray | None, groups: np.ndarray | None, among: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Which of these rows are kept, and a number for each of them that tied rows share."""
    if groups is None:
        return among, None if copies is None else numbered(copies[among])
    own = groups.max() + 1 + np.arange(len(groups))
    groups = np.where(groups == NOBODY, own, groups)[among]
    if copies is None:
        return among, numbered(groups)
    from scipy.sparse import coo_array, csgraph

    _, first, copies = np.unique(copies[among], True, True)
    leaders, count = groups[first][copies], groups.max() + 1
    links = coo_array((np.ones(len(groups), bool), (groups, leaders)), (count, count))
    linked = csgraph.connected_components(links, directed=False)[1][groups]
    # One common row, such as an empty text, can link all groups into one that cannot be split.
    gained = np.bincount(linked).max() - np.bincount(groups).max()
    if gained <= LONGEST_CHAIN * len(groups):
        return among, numbered(linked)
    is_kept = among.copy()
    is_kept[among] = groups == leaders
    log.warning(
        "%s rows are copies of another group's rows, and are left out (data.equal_rows).",
        f"{np.count_nonzero(groups != leaders):,}",
    )
    return is_kept, numbered(groups[groups == leaders])


def numbered(codes: np.ndarray) -> np.ndarray | None:
    """Renumbers codes from 0 in the order of first appearance. None if no two are equal."""
    _, first, codes = np.unique(codes, True, True)
    return None if len(first) == len(codes) else first.argsort().argsort()[codes]


def _tied_rows_to_test(
    ties: np.ndarray,
    classes: np.ndarray,
    clients: np.ndarray | None,
    fraction: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Does what `rows_to_test` does, but keeps tied rows on one side."""
    sizes, of_class = np.bincount(ties), np.bincount(classes)
    wanted, most = fraction * of_class, max(fraction, 0.5)
    stays = needed_sets(ties, classes, rng)
    if clients is not None:
        # Where the groups are the clients themselves, whole clients are tested on.
        for_clients = stays | needed_sets(ties, clients, rng)
        stays = for_clients if sizes[~for_clients].sum() >= wanted.sum() / 2 else stays
    # A set far larger than the test set is for training, and the others stand in for it.
    fits = (sizes <= 1.5 * wanted.sum())[ties]
    is_free, spared = fits & ~stays[ties], most * np.bincount(classes, fits)

    def rates(rows: np.ndarray, due: np.ndarray) -> np.ndarray:
        """Each row's chance, if these rows are to give each class what is due."""
        have = np.bincount(classes[rows], minlength=len(due))
        return (np.clip(due, 0, np.minimum(spared, have)) / np.maximum(have, 1))[classes]

    strata = classes if clients is None else clients * len(of_class) + classes
    margins = [classes, np.zeros_like(classes), *(() if clients is None else (clients, strata))]
    is_test, is_tied = np.zeros(len(ties), bool), is_free & (sizes > 1)[ties]
    if is_tied.any():
        chances = rates(is_free, wanted)[is_tied]
        is_test[is_tied] = _balanced(ties[is_tied], [m[is_tied] for m in margins], chances, rng)
    # Rows on their own make up for what whole sets cannot hit.
    due = wanted - np.bincount(classes[is_test], minlength=len(wanted))
    alone = rng.permutation(np.flatnonzero(is_free & ~is_tied))
    alone = alone[stable_order(strata[alone])]
    is_test[alone] = np.diff(np.rint(rates(alone, due)[alone].cumsum()), prepend=0) > 0
    if not is_test.any() and not stays.all():
        return ties == np.where(stays, len(ties), sizes).argmin()
    return is_test


def needed_sets(ties: np.ndarray, owners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Picks sets of tied rows, large ones first, so that every owner has one to train on."""
    sizes = np.bincount(ties)
    ranks = rng.permutation(len(sizes)) + len(sizes) * (sizes <= len(ties) / 10)
    order = stable_order(ranks[ties])
    is_needed = np.zeros(len(sizes), bool)
    is_needed[ties[order[first_rows(owners[order])]]] = True
    return is_needed


def _balanced(
    ties: np.ndarray, margins: list[np.ndarray], chances: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Whether each row is taken, so that every class and client gets about its rows' chances.

    Each of `margins` sorts the rows into cells, and the first by class. The sets are visited from
    large to small, and one is taken if that brings its cells nearer to what they are owed so far.
    """
    ties = np.unique(ties, return_inverse=True)[1]
    sizes = np.bincount(ties)
    turns = np.lexsort((rng.random(len(sizes)), -sizes)).argsort()[ties]
    cells, count = [], 0
    for margin in margins:
        values, codes = np.unique(margin, return_inverse=True)
        cells.append(count + codes)
        count += len(values)
    pairs, pair_of, held = np.unique((turns * count + np.array(cells)).ravel(), False, True, True)
    shares = np.bincount(pair_of, np.tile(chances, len(cells)))
    # A rare class weighs as much as a common one.
    of_class, rarity = np.bincount(cells[0]), np.ones(count)
    rarity[: len(of_class)] = of_class.max() / of_class
    weights = held * rarity[pairs % count]
    entries = list(zip(*(a.tolist() for a in (pairs % count, held, shares, weights)), strict=True))
    owed, taken, start = [0.0] * count, [], 0
    for end in np.bincount(pairs // count).cumsum().tolist():
        gain = 0.0
        for cell, rows, share, weight in entries[start:end]:
            owed[cell] += share
            gain += weight * (owed[cell] - rows / 2)
        taken.append(gain > 0)
        if gain > 0:
            for cell, rows, _, _ in entries[start:end]:
                owed[cell] -= rows
        start = end
    return np.array(taken)[turns]
