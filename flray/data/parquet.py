"""A Parquet file, whose columns may also hold images, arrays, named classes and lists of labels."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt, PrivateAttr

from flray.data.arrays import check_numbers
from flray.data.arrow import ArrowTable, label_columns
from flray.data.dataset import Dataset, Reading
from flray.data.formats import Frame, as_frame, is_parquet
from flray.data.inputs import convert
from flray.data.pictures import Background, PictureReader
from flray.data.sheet import Sheet
from flray.data.splitting import Split
from flray.data.table import Csv, Inputs
from flray.data.table_keys import NO_TARGET, Names
from flray.data.target_columns import TableLabels
from flray.data.targets import LabelKind
from flray.data.words import Words
from flray.errors import InputError

FOR_IMAGES = ("size", "grayscale", "background")
FOR_ARRAYS = ("read_as", "layout", "scale")
BYTES_MOVED_AT_ONCE = 1 << 22


class Parquet(Csv):
    """As `csv`, but a column of a Parquet file may also hold images, arrays or lists of labels."""

    name = "parquet"

    input: Names = ()
    """The column of the images, texts or arrays, or a table's columns. By default the only column
    of images, or else all that have no other role."""
    size: PositiveInt | None = None
    """Resize every image to this square. Without it all must have one size."""
    grayscale: bool | None = None
    """By default the images are grey if every one is stored so."""
    background: Background = "auto"
    """What transparent images are laid on, as in `image_folder`."""
    read_as: Reading | None = None  # type: ignore[assignment]
    layout: Literal["nchw", "nhwc"] | None = None  # type: ignore[assignment]
    scale: PositiveFloat | None = None  # type: ignore[assignment]

    _tables: Sequence[ArrowTable] = PrivateAttr(())
    _frames: Sequence[Frame] = PrivateAttr(())

    @property
    def _needs_target(self) -> bool:
        return super()._needs_target and not self.input

    def dataset(self, labels: LabelKind | None = "classes") -> Dataset:
        keys = [key for key in ("path", "test") if getattr(self, key)]
        if not all(is_parquet(getattr(self, key)) for key in keys):
            self._refuse("input", *FOR_IMAGES, *FOR_ARRAYS, reason="is for Parquet files")
            return super().dataset(labels)
        return self._of_tables([ArrowTable.of_parquet(getattr(self, key)) for key in keys], labels)

    def _of_tables(self, tables: list[ArrowTable], labels: LabelKind | None) -> Dataset:
        """Reads the training table and any test table as `csv` reads its files."""
        first = tables[0]
        for table in tables:
            if not len(table.table):
                raise InputError(f"{table.name} has no rows.", "path")
        targets = [first.column_named(name, "target") for name in self.targets]
        for table, name in product(tables[1:], targets):
            if table.class_names(table.column_named(name, "test")) != first.class_names(name):
                problem = f"{table.name} has other class names than {first.name}. Save them alike."
                raise InputError(problem, "test")
        source = self._with_roles(first, targets)
        if source.input and not targets and labels != "none":
            raise InputError(NO_TARGET, "target")
        lists = [name for name in targets if first.kind(name) == "list"]
        spread = [label_columns(tables, name, labels) for name in lists]
        flat = [name for name in targets if name not in lists]
        source = source.model_copy(
            update={"target": (*flat, *(title for each in spread for title in each[0]))}
        )
        source._tables = tables
        source._frames = [
            source._frame(table, targets, {k: v for each in spread for k, v in each[at].items()})
            for at, table in enumerate(tables)
        ]
        if lists and all(column.dtype == np.int8 for column in spread[0][0].values()):
            labels = labels or "flags"
        data = Csv.dataset(source, labels)
        # Read by their numbers, the classes keep their order, and `A` and `a` stay two.
        if data.class_names and (names := first.class_names(targets[0])):
            return replace(data, class_names=tuple(names[int(n)] for n in data.class_names))
        return data

    def _with_roles(self, table: ArrowTable, targets: list[str]) -> Self:
        """A copy in which `input` is a column of images or arrays, or is empty."""
        given = [table.column_named(name, "input") for name in self.input]
        if given and self._text:
            raise InputError("cannot go with data.text or data.answer. Remove one.", "input")
        taken = {*targets, *map(table.find, [*self._roles().values(), *self.drop])}
        free = [name for name in table.table.column_names if name not in taken]
        if both := [name for name in given if name in targets]:
            raise InputError(f"is '{both[0]}', which data.target is too.", "input")
        if not (given or self._text):
            images = [name for name in free if table.kind(name) == "image"]
            is_alone = len(free) == 1 and table.kind(free[0]) == "list"
            given = images or free * is_alone
        kinds = [table.kind(name) for name in given]
        if "other" in kinds or (len(given) > 1 and {"image", "list"} & {*kinds}):
            raise InputError(
                "must be one column of images, texts or arrays, or columns of a table, and "
                f"{' and '.join(map(repr, given))} {'is' if len(given) == 1 else 'are'} not.",
                "input",
            )
        if kinds != ["image"]:
            self._refuse(*FOR_IMAGES, reason="is for a column of images")
        if kinds in (["image"], ["list"]):
            return self.model_copy(update={"input": tuple(given)})
        self._refuse(*FOR_ARRAYS, reason="is for a column of images or arrays")
        if kinds == ["text"]:
            self._refuse("normalize", reason="is for images")
            return self.model_copy(update={"input": (), "text": given[0]})
        dropped = [name for name in free if given and name not in given]
        changes = {"input": (), "drop": (*self.drop, *dropped), "keep": (*self.keep, *given)}
        return self.model_copy(update=changes)

    def _refuse(self, *keys: str, reason: str) -> None:
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise InputError(f"{reason}. Remove it.", key)

    def _frame(self, table: ArrowTable, targets: list[str], more: dict[str, np.ndarray]) -> Frame:
        """The plain columns. Those of images and arrays hold the rows' numbers in their place."""
        import pyarrow

        named = {*map(table.find, [*self.input, *self.drop])}
        is_table = not (self.input or self._text)
        plain = table.table
        for name in table.table.column_names:
            place = plain.column_names.index(name)
            if table.kind(name) in ("text", "value"):
                if table.class_names(name):
                    cells = table.labels(name, as_names=name not in targets)
                    plain = plain.set_column(place, name, cells)
            elif name in named:
                plain = plain.set_column(place, name, pyarrow.array(np.arange(len(plain))))
            elif name in targets or not is_table:  # in a table, they are refused by name
                plain = plain.remove_column(place)
        for name, values in more.items():
            plain = plain.append_column(name, pyarrow.array(values))
        return Frame(table.name, as_frame(plain))

    def _sources(self) -> Sequence[Path | Frame]:
        return self._frames or super()._sources()

    def _roles(self) -> dict[str, str]:
        return super()._roles() | ({"input": self.input[0]} if self._frames and self.input else {})

    def _inputs(
        self, sheets: Sequence[Sheet], names: list[str], read: TableLabels, people: dict[str, Words]
    ) -> Inputs:
        if not self.input:
            return super()._inputs(sheets, names, read, people)
        parts = [
            (table, table.column_named(self.input[0], "input"), sheet.rows - 1)
            for table, sheet in zip(self._tables, sheets, strict=True)
        ]
        if is_image := self._tables[0].kind(self.input[0]) == "image":
            reader = PictureReader(self.size, self.grayscale, self.background, bool(self.scale))
            x = reader.read([each for t, name, rows in parts for each in t.pictures(name, rows)])
        else:
            x = _joined([(table.array(name), rows) for table, name, rows in parts], self.input[0])

        def with_arrays(data: Dataset, split: Split) -> Dataset:
            train, test = _divided_in_place(x, split)
            layout = "nhwc" if is_image else self.layout
            found = convert(train, test, self.read_as, layout, self.scale)
            if self.normalize and found.reading in ("ids", "values"):
                raise InputError(f"is for images, not {found.reading}. Remove it.", "normalize")
            return replace(
                data,
                x_train=found.train,
                x_test=found.test,
                reading=found.reading,
                scaling=found.scaling,
                shift=found.shift,
                saved_sample=x.shape[1:],
                normalized=self.normalize and found.reading == "images",
            )

        return Inputs([x], with_arrays)


def _joined(parts: list[tuple[np.ndarray, np.ndarray]], name: str) -> np.ndarray:
    """These rows of each array, in one new array."""
    (first, _), ends = parts[0], np.cumsum([len(rows) for _, rows in parts])
    x = np.empty((ends[-1], *first.shape[1:]), first.dtype)
    for (array, rows), place in zip(parts, np.split(x, ends[:-1]), strict=True):
        if (array.shape[1:], array.dtype) != (first.shape[1:], first.dtype):
            raise InputError(f"'{name}' has another shape or type in the test set.", "input")
        array.take(rows, axis=0, out=place, mode="clip")  # any other mode makes a copy first
    return check_numbers(f"'{name}'", x)


def _divided_in_place(x: np.ndarray, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The training and the test rows, as two parts of `x`, so that images are not held twice."""
    test, rows = x[split.is_test], np.flatnonzero(split.is_train)
    step = BYTES_MOVED_AT_ONCE // x[0].nbytes + 1
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        x[start : start + len(block)] = x[block]
    place = x[len(rows) : len(rows) + len(test)]
    place[...] = test
    return x[: len(rows)], place
