"""A data set in one of Hugging Face's forms: on the hub, in a folder, or in a single file."""

import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationInfo, field_validator, model_validator

from flray import extras
from flray.data.arrow import ArrowTable
from flray.data.dataset import Dataset
from flray.data.formats import is_parquet
from flray.data.names import nearest, split_of
from flray.data.parquet import Parquet
from flray.data.table_keys import INDEPENDENT, Name
from flray.data.targets import LabelKind
from flray.errors import InputError
from flray.memory import check_fits_in_memory
from flray.registry import folder_or_name

log = logging.getLogger(__name__)

SAFE_READERS = ("arrow", "csv", "imagefolder", "json", "parquet", "text")
"""Those of `datasets` that unpickle nothing, and whose columns flray can use."""
FILE = re.compile(r".*\.(arrow|csv|json|jsonl|parquet|tsv|txt)(\.gz)?")
FOR_FILES = ("columns", "separator", "encoding", "sheet")


class Huggingface(Parquet):
    """A Hugging Face data set of images, texts or rows. Needs the `huggingface` extra.

    Its columns are read as those of `parquet` are. No script of the data set's is run.
    """

    name = "huggingface"
    source = "Lhoest et al. 2021"
    libraries = ("datasets",)

    path: str | Path  # type: ignore[assignment]
    """A name on the hub, as `flwrlabs/femnist`; a folder that `save_to_disk` wrote, or that is laid
    out as a repository; or one file."""
    subset: Name | None = None
    """Which of its configurations, where it has several."""
    hub_revision: str | None = None
    """A branch, tag or commit on the hub; by default the newest."""
    train_split: Name | None = None
    """By default the one that is named for training, or the only one."""
    test_split: Name | None = None
    """By default the test split if it has labels, or else the validation split. With `none`, or
    without such splits, flray draws a test set from the training split."""

    @field_validator("path")
    @classmethod
    def _a_place_or_a_name(cls, given: str | Path, info: ValidationInfo) -> str | Path:
        if FILE.fullmatch(str(given)):
            return Path(given)
        if isinstance(found := folder_or_name(given, info.context), str) and "/" not in found:
            raise ValueError(
                f"'{given}' is no folder. A name on the hub has its owner, as in ylecun/mnist."
            )
        return found

    @model_validator(mode="after")
    def _every_key_has_an_effect(self) -> Self:
        if isinstance(self.path, Path):
            self._refuse("hub_revision", reason="is for the hub, but data.path is on this machine")
        self._refuse(*FOR_FILES, reason="is for `name: csv`")
        if self.test:
            self._refuse("test_split", reason="cannot go with data.test")
        return self

    def needs_download(self) -> bool:
        return isinstance(self.path, str)

    def dataset(self, labels: LabelKind | None = "classes") -> Dataset:
        # `datasets` converts a folder's files to Arrow. A cache of that could outlive an edit.
        with tempfile.TemporaryDirectory(prefix="flray-") as scratch:
            splits = self._splits(self.path, "path", scratch)
            train = self._chosen(splits, self.train_split, "train")
            if self.test:
                others = self._splits(self.test, "test", scratch)
                return self._of_tables([train, self._chosen(others, None, "test")], labels)
            return self._of_tables([train, *self._test_split(splits, train)], labels)

    def _chosen(self, splits: dict[str, ArrowTable], given: str | None, role: str) -> ArrowTable:
        named = (
            [name for name in splits if split_of(name) == role] if len(splits) > 1 else [*splits]
        )
        if (name := given or (named[0] if len(named) == 1 else role)) not in splits:
            problem = f"there is no split '{name}'. {nearest(name, [*splits])}"
            raise InputError(problem, f"{role}_split")
        return splits[name]

    def _test_split(self, splits: dict[str, ArrowTable], train: ArrowTable) -> list[ArrowTable]:
        others = {name: table for name, table in splits.items() if table is not train}
        if self.test_split:
            is_drawn = self.test_split.lower() == INDEPENDENT
            return [] if is_drawn else [self._chosen(others, self.test_split, "test")]
        usable = [name for name, table in others.items() if self._has_labels(table)]
        found = [name for role in ("test", "val") for name in usable if split_of(name) == role]
        if usable and not found:
            raise InputError(
                f"is needed, since no split is named for testing. Name one of {', '.join(usable)}, "
                "or set it to `none` to test on a part of the training split.",
                "test_split",
            )
        if unused := [name for name in others if name not in found[:1]]:
            tested = others[found[0]].name if found else "a part of the training split"
            log.info("Testing on %s. Not used: %s.", tested, ", ".join(unused))
        return [others[name] for name in found[:1]]

    def _has_labels(self, table: ArrowTable) -> bool:
        """A benchmark's test split often hides them behind -1."""
        for name in map(table.find, self.targets):
            if name is None:
                return False
            is_class = table.class_names(name) and table.kind(name) == "value"
            cells = table.labels(name, as_names=False) if is_class else table.table[name]
            if cells.null_count == len(cells):
                return False
        return bool(len(table.table))

    def _splits(self, source: str | Path, key: str, scratch: str) -> dict[str, ArrowTable]:
        if isinstance(source, Path) and is_parquet(source):
            self._refuse("subset", reason="is for a data set with several configurations")
            return {"train": ArrowTable.of_parquet(source)}
        if isinstance(source, Path) and not source.exists():
            raise InputError(f"there is no file or folder {source} on this machine.", key)
        extras.require("datasets")
        try:
            with _quiet_datasets():
                found = self._loaded(source, scratch)
        except InputError as error:
            raise error if error.key else error.under(key) from None
        except Exception as error:  # the library has errors of its own for each cause
            cause = " ".join(str(error.__cause__ or error).split())[:400].rstrip(".")
            if "scripts are no longer" in cause:
                cause = "flray runs no script of a data set's. Use a copy of it in Parquet"
            elif "Config" in cause:
                cause = f"{cause.partition(' Example of')[0]}. Name one in data.subset"
            place = "" if isinstance(source, Path) else " from the hub, and it is no folder"
            raise InputError(f"cannot read {source}{place}: {cause}.", key) from None
        folder, title = Path(source), Path(source).name
        return {
            str(name): ArrowTable(
                f"{title}'s {name} split", split.data.table, split.features.to_dict(), folder
            )
            for name, split in (found if isinstance(found, dict) else {"train": found}).items()
        }

    def _loaded(self, source: str | Path, scratch: str) -> Any:
        import datasets

        options: dict[str, Any] = {"revision": self.hub_revision}
        if isinstance(source, Path):
            if any((source / name).is_file() for name in ("dataset_dict.json", "state.json")):
                self._refuse("subset", reason="is for a repository, not what `save_to_disk` wrote")
                return datasets.load_from_disk(str(source))
            options = {"cache_dir": scratch}
            if source.is_file():
                source, options["data_files"] = source.parent, str(source)
        builder = datasets.load_dataset_builder(str(source), self.subset, **options)
        if builder.name not in SAFE_READERS:
            raise InputError(
                f"{source} is stored as {builder.name}, and flray reads only "
                f"{', '.join(SAFE_READERS)}. Convert it with `save_to_disk`."
            )
        check_fits_in_memory(builder.info.dataset_size or 0, str(source))
        # The sizes on a folder's card go stale when a user edits its files.
        builder.download_and_prepare(
            verification_mode="no_checks" if "cache_dir" in options else None
        )
        return builder.as_dataset()


@contextmanager
def _quiet_datasets() -> Iterator[None]:
    import datasets

    had_bars = datasets.is_progress_bar_enabled()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        if had_bars:
            datasets.enable_progress_bars()
