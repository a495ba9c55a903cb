"""The headline score for each client, for any task whose score follows from sums over rows."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from flray.data.targets import strata_of
from flray.escaping import spreadsheet
from flray.tasks import pictures
from flray.tasks.base import Analysis, Tally
from flray.tasks.scores import Score


def client_scores(headline: Score) -> tuple[Score, Score]:
    """Describes the metrics that `ByClient` adds."""
    name, words = f"client_{headline.name}", headline.in_a_sentence
    worst, mean = f"{headline.heading} of the worst honest client", f"Mean {words} of the honest"
    return (
        replace(headline, name=f"{name}/worst", title=worst, in_terminal=False),
        replace(headline, name=f"{name}/mean", title=f"{mean} clients", in_terminal=False),
    )


def worst_and_mean(headline: Score, honest: np.ndarray) -> dict[str, float]:
    """The worst and the mean of the honest clients' scores. A client with NaN has none."""
    if not len(known := honest[~np.isnan(honest)]):
        return {}
    worst, mean = (score.name for score in client_scores(headline))
    return {worst: float(known[(headline.sign * known).argmin()]), mean: float(known.mean())}


class ByClient(Analysis):
    """A client that the data names is scored on its own test rows.

    Any other gets the whole test set, weighted to its own mix of labels, if the task reads any.
    """

    headline: ClassVar[Score]

    def row_sums(self, output: Tensor, y: Tensor) -> Tensor:
        """A row of numbers for each sample, from whose totals `score` follows."""
        raise NotImplementedError

    def score(self, sums: np.ndarray) -> np.ndarray:
        """The headline score of each row of totals."""
        raise NotImplementedError

    def tally(self, output: Tensor, y: Tensor) -> Tally:
        # As NumPy, which is not widened: there may be thousands of labels.
        return {"row_sums": [self.row_sums(output, y).numpy(force=True)]}

    def conclude(
        self, totals: Tally, rows: np.ndarray
    ) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        if self._owners is None and self.dataset.labels == "none":
            return {}, {}
        groups, weights = self._groups
        sums, start = np.zeros((weights.shape[1], totals["row_sums"][0].shape[1])), 0
        with np.errstate(all="ignore"):
            for batch in totals["row_sums"]:
                np.add.at(sums, groups[rows[start : start + len(batch)]], batch.astype(float))
                start += len(batch)
            found = self.score(weights @ sums)
        found = np.where(np.isfinite(found), found, self.headline.or_worst(np.nan))
        found[weights.sum(axis=1) == 0] = np.nan
        return self.over_clients(found), {"by_client": found}

    def over_clients(self, scores: np.ndarray) -> dict[str, float]:
        return worst_and_mean(self.headline, scores[self.is_honest])

    def write_files(self, folder: Path, details: dict[str, Any], with_pictures: bool) -> None:
        write_by_client(folder, self, self.headline, details, with_pictures)

    @property
    def _owners(self) -> np.ndarray | None:
        return self.natural.test if self.natural else None

    @cached_property
    def _groups(self) -> tuple[np.ndarray, Any]:
        """Each test row's owner or else its stratum, and each client's sparse weights for those."""
        from scipy.sparse import csr_array

        count, data = len(self.split.sizes), self.dataset
        if self._owners is not None:
            groups, clients = self._owners + 1, np.arange(count)  # the first group is nobody's
            held = clients + 1
        else:
            strata = strata_of(data.labels, np.concatenate([data.y_train, data.y_test]))
            groups, held = strata[len(data.y_train) :], strata[self.split.rows]
            clients = np.repeat(np.arange(count), self.split.sizes)
        tested = np.bincount(groups, minlength=held.max() + 1)
        clients, held = clients[tested[held] > 0], held[tested[held] > 0]
        return groups, csr_array((1 / tested[held], (clients, held)), (count, len(tested)))


def write_by_client(
    folder: Path, cell: Analysis, score: Score, details: dict[str, Any], with_picture: bool
) -> None:
    """Writes a table of each client's score, which is NaN where it has none, and a picture."""
    if (values := cell.by_client(details)) is None:
        return
    count, names = len(values), cell.client_names
    owners = cell.natural.test if cell.natural else None
    tested = None if owners is None else np.bincount(owners + 1, minlength=count + 1)[1:].tolist()
    tested = details.get("client_tests", tested)
    columns: dict[str, Sequence[Any] | None] = {
        "client": range(count),
        "client_name": list(map(spreadsheet, names)) or None,
        "attacker": (~cell.is_honest).tolist(),
        "samples": cell.split.sizes.tolist(),
        "test_samples": tested,
        score.name: [None if np.isnan(each) else each for each in values.tolist()],
    }
    present = {name: column for name, column in columns.items() if column is not None}
    path = folder / f"client_{score.name}.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(present), *zip(*present.values(), strict=True)])
    if with_picture:
        picture = pictures.by_client(score, values, cell.is_honest, names, tested is not None)
        path.with_suffix(".png").write_bytes(picture)


def write_partition(
    folder: Path, cell: Analysis, counts: np.ndarray, title: str, names: Sequence[str]
) -> None:
    picture = pictures.partition(counts, len(cell.split.sizes), cell.client_names, title, names)
    (folder / "partition.png").write_bytes(picture)
