"""Refuses to start from a stored model that has trained on this cell's test rows."""

from collections.abc import Mapping
from pathlib import PurePath

from flray.data.base import DataSource, UserFiles
from flray.data.dataset import Dataset
from flray.errors import InputError
from flray.labels import value_label

DECIDE_THE_SPLIT = ("test_fraction", "client", "group", "equal_rows")


def split_params(source: DataSource, dataset: Dataset) -> dict[str, str]:
    """The params that a run on this data will have, for one that has yet to run."""
    own = {f"data.{key}": value_label(value) for key, value in source}
    return own | {"data.fingerprint": dataset.fingerprint}


def check_same_split(source: DataSource, dataset: Dataset, stored: Mapping[str, str]) -> None:
    """Compares with the run's `stored` params. A file of one name counts as the same rows."""
    if not isinstance(source, UserFiles) or stored.get("data.fingerprint") == dataset.fingerprint:
        return
    if PurePath(stored.get("data.path", "")).name != source.path.name or dict(source).get("test"):
        return
    then = {key: stored.get(f"data.{key}", "none") for key in DECIDE_THE_SPLIT}
    differing = [key for key in then if then[key] != value_label(dict(source).get(key))]
    if dataset.ties is None and then["equal_rows"] == "independent":  # the data has no copies
        differing = [key for key in differing if key != "equal_rows"]
    if differing:
        raise InputError(
            f"that run split {source.path.name} in another way, so its model has trained on rows "
            "that this one would test on. Train it anew, or split as it did: "
            f"{', '.join(f'data.{key}={then[key]}' for key in differing)}.",
            "run",
        )
