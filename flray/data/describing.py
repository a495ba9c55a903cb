"""Describes tables, texts and natural clients for `flray check`, so that a misreading shows."""

from collections.abc import Iterator, Sequence

import numpy as np

from flray.data.dataset import Dataset
from flray.wording import first_few

MOST_NAMED = 12


def describe_data(data: Dataset) -> Iterator[str]:
    for kind, is_category in (("Numbers", False), ("Categories", True)):
        recipes = (data.recipe or {}).items()
        if names := [name for name, how in recipes if ("categories" in how) == is_category]:
            yield f"{kind}: {_some(names)}."
    if data.tokenizer and data.texts and (sources := data.texts.of_rows) is not None:
        tested = data.y_test[data.y_test >= 0]
        yield (
            f"The ids are of {data.tokenizer.size:,} tokens. The {len(data.texts.train):,} "
            f"training texts fill {len(sources):,} rows. {len(tested):,} tokens are tested on, and "
            f"{np.mean(tested >= data.tokenizer.spelt.stop):.1%} of those are unknown words."
        )
    elif data.tokenizer:
        is_full = data.x_train[:, -1] != data.tokenizer.pad
        yield (
            f"The ids are of {data.tokenizer.size:,} tokens; {is_full.mean():.1%} of the training "
            "texts fill their row, and may be cut."
        )
    if data.pretrained and data.pretrained.commit:
        yield f"The model is the hub's commit {data.pretrained.commit}."
    if data.clients:
        names, sizes = list(data.clients.names), np.bincount(data.clients.train)
        yield (
            f"It names {len(names):,} clients, with {sizes.min():,} to {sizes.max():,} training "
            f"rows: {_some(names)}."
        )


def _some(names: Sequence[str]) -> str:
    return first_few([repr(name[:40]) for name in names], MOST_NAMED)
