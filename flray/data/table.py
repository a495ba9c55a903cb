"""The user's own table or texts, in a CSV, xlsx or Parquet file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flray.data import identifiers
from flray.data.base import Arrays
from flray.data.columns import as_ids, id_columns, input_columns, nothing_to_learn_from
from flray.data.copies import copies_among, copies_among_texts
from flray.data.dataset import Dataset
from flray.data.delimited import Dialect
from flray.data.features import Column, feature_of, matrix_of
from flray.data.formats import Frame
from flray.data.labels import LIKE_AMOUNTS, sign_of_amounts
from flray.data.natural import NOBODY, NaturalClients, clients_from_codes
from flray.data.sheet import Sheet
from flray.data.splitting import TEST, TRAIN, Split, drawn_split, given_split
from flray.data.table_keys import NO_TARGET, TableKeys
from flray.data.target_columns import TableLabels, read_labels
from flray.data.targets import LabelKind, read_targets
from flray.data.text import LanguageVocabulary, Texts, Vocabulary
from flray.data.words import ABSENT, Words, category_of, joined
from flray.errors import InputError
from flray.randomness import stream


class Inputs(NamedTuple):
    """What a model gets of each row, unless that is a text."""

    seen: list[np.ndarray]
    """Values that are equal wherever the model's inputs are."""
    added_to: Callable[[Dataset, Split], Dataset]


class Csv(TableKeys):
    """A table in a CSV, TSV, xlsx or Parquet file: a row for each sample, labelled by `target`.

    Words become categories, and missing values are filled and marked, from the training rows
    alone. With `text`, the samples are that column's texts.
    """

    name = "csv"

    def load(self, rng: np.random.Generator) -> Arrays:
        data = self.dataset()
        return data.x_train, data.y_train, data.x_test, data.y_test

    def dataset(self, labels: LabelKind | None = "classes") -> Dataset:
        labels = labels or (None if self.targets else "none")
        if labels == "none" and self.targets:
            raise InputError(
                "would be ignored, since the task reads no labels. Remove it"
                + ", or name the columns in data.prompt and data.answer" * bool(self.text)
                + ".",
                "target",
            )
        if labels != "none" and not self.targets:
            raise InputError(f"{NO_TARGET} To predict the text, set `task: next_token`.", "target")
        sheets = [*map(self._sheet, self._sources(), ("path", "test"))]
        names = self._input_names(sheets[0])
        read = read_labels(sheets, self.targets, labels)
        strata, known = read.strata, len(sheets[0])
        clients, groups = self._owners("client", sheets), self._owners("group", sheets)
        people = id_columns(sheets, strata[:known], [*self.targets, *self._roles().values()])
        texts, prompts = _texts(sheets, self._text), _texts(sheets, self.prompt)
        if self._text:
            whole = map(" ".join, zip(prompts, texts, strict=True)) if prompts else texts
            most = None if labels == "none" else self.max_tokens
            copies = copies_among_texts(whole, most, strata.max() + 1, self.equal_rows)
        else:
            inputs = self._inputs(sheets, names, read, people)
            copies = copies_among(inputs.seen, strata.max() + 1, self.equal_rows)
        if self.group is None:
            self._ask_for_group(people, strata, known, clients, copies)
        try:
            split = self._split(read, known, clients, groups, copies)
        except InputError as error:
            are_amounts = read.class_names and sign_of_amounts(
                read.class_names, np.bincount(strata)
            )
            raise InputError(error.problem + LIKE_AMOUNTS * bool(are_amounts), error.key) from None
        y, units = {"train": read.y[split.is_train], "test": read.y[split.is_test]}, None
        if read.kind != "classes":
            y, _, units = read_targets(read.kind, y)
        data = Dataset(
            *(np.empty(0), y["train"], np.empty(0), y["test"]),
            class_names=read.class_names,
            clients=_clients_of(clients, split) if clients else None,
            ties=split.ties,
            labels=read.kind,
            targets=() if read.class_names else self.targets,
            units=units,
        )
        if self._text:
            return self._with_texts(data, texts, prompts, split)
        return inputs.added_to(data, split)

    def _sources(self) -> Sequence[Path | Frame]:
        """The training rows, and any test rows."""
        return [self.path, *filter(None, [self.test])]

    def _inputs(
        self, sheets: Sequence[Sheet], names: list[str], read: TableLabels, people: dict[str, Words]
    ) -> Inputs:
        columns = input_columns(names, sheets, read, people, self.keep)
        return Inputs([*map(_as_seen, columns.values())], partial(self._with_features, columns))

    def _sheet(self, source: Path | Frame, key: str) -> Sheet:
        named = (*self.targets, self._text or self._roles().get("input", ""))[0]
        dialect = Dialect(
            *(named, self.columns, self.separator, self.decimal, self.encoding, self.sheet),
            may_be_one_column=not self.targets and len(self._roles()) == 1,
        )
        try:
            return Sheet(source, dialect, self.missing, self.categories)
        except InputError as error:
            raise error.under(key) from None

    def _input_names(self, sheet: Sheet) -> list[str]:
        roles: dict[int, str] = {}
        named = [*(("target", name) for name in self.targets), *self._roles().items()]
        if len({sheet.place(name, "target") for name in self.targets}) < len(self.targets):
            raise InputError("names a column twice.", "target")
        named += [("drop", name) for name in self.drop] + [
            ("keep", name) for name in self.keep if name != "*"
        ]
        for key, name in named:
            for place in (key == "drop" and sheet.places(name)) or [sheet.place(name, key)]:
                other = roles.setdefault(place, key)
                if key not in (other, "drop") and (other, key) != ("client", "group"):
                    raise InputError(f"is '{name}', which data.{other} is too.", key)
        for name in self.categories:
            sheet.place(name, "categories")
        for name in self.missing if isinstance(self.missing, dict) else ():
            sheet.place(name, "missing")
        inputs = [name for at, name in sheet.columns.items() if roles.get(at, "keep") == "keep"]
        return [] if self._text else [sheet.columns[sheet.place(name, "path")] for name in inputs]

    def _owners(self, key: str, sheets: Sequence[Sheet]) -> Words | None:
        """Reads each row's client or group. A test file may lack the column."""
        if not (name := self._roles().get(key)):
            return None
        parts = []
        for sheet in (sheet for sheet in sheets if sheet.places(name)):
            parts.append(names := sheet.words(name, key))
            if (names.codes == ABSENT).any():
                row = sheet.row(names.codes.argmin())
                raise InputError(f"row {row} of {sheet.name} names none. Fill it in.", key)
        return as_ids(joined(parts)) if key == "group" else joined(parts)

    def _ask_for_group(
        self,
        people: dict[str, Words],
        labels: np.ndarray,
        known: int,
        clients: Words | None,
        copies: np.ndarray | None,
    ) -> None:
        is_test = np.arange(len(labels)) >= known
        is_given = known < len(labels)
        parts = clients.codes if clients and not is_given else is_test
        for name, ids in people.items():
            if len(ids.codes) == len(labels) and identifiers.leaks(
                ids.codes, labels, parts, copies, is_given=is_given
            ):
                raise InputError(
                    f"is not set, but '{name}' looks like the id of a person, a device or the "
                    f"like, whose rows would be both trained and tested on. Set it to '{name}' to "
                    "keep each one's rows on one side, or to `none` if the rows are independent.",
                    "group",
                )

    def _split(
        self,
        labels: TableLabels,
        known: int,
        clients: Words | None,
        groups: Words | None,
        copies: np.ndarray | None,
    ) -> Split:
        codes, names = labels.strata, labels.class_names
        tied = groups and np.r_[groups.codes, np.full(len(codes) - len(groups.codes), NOBODY)]
        if known == len(codes):
            owners, rng = clients.codes if clients else None, stream(0, "data")
            return drawn_split(
                codes, self.test_fraction, rng, copies=copies, groups=tied, clients=owners
            )
        if names and not (counts := np.bincount(codes[:known], minlength=len(names))).all():
            unseen, training = names[counts.argmin()], self._sources()[0].name
            raise InputError(f"has the label '{unseen}', which {training} lacks.", "test")
        sides = np.where(np.arange(len(codes)) < known, TRAIN, TEST)
        return given_split(codes, sides, copies=copies, groups=tied)

    def _with_texts(
        self, data: Dataset, every: list[str], prompts: list[str], split: Split
    ) -> Dataset:
        sides = (split.is_train, split.is_test)
        own, asked = ([list(compress(each, side)) for side in sides] for each in (every, prompts))
        texts = Texts(own[0], own[1], self.max_tokens, asked[0] + asked[1])
        if data.labels == "none":  # the task lays out the rows, and no second copy is made here
            words = LanguageVocabulary([*texts.train, *asked[0]], self.tokenizer)
            return replace(data, reading="ids", texts=texts, tokenizer=words)
        tokenizer = Vocabulary(texts.train, self.max_tokens, self.tokenizer)
        train, test = tokenizer.encode(texts)
        return replace(
            data, x_train=train, x_test=test, reading="ids", texts=texts, tokenizer=tokenizer
        )

    def _with_features(self, columns: dict[str, Column], data: Dataset, split: Split) -> Dataset:
        made = (feature_of(name, column, split.is_train) for name, column in columns.items())
        if not (features := list(filter(None, made))):
            raise nothing_to_learn_from(self._sources()[0].name)
        return replace(
            data,
            x_train=matrix_of(features, np.flatnonzero(split.is_train)),
            x_test=matrix_of(features, np.flatnonzero(split.is_test)),
            reading="table",
            scaling="standardised",
            columns=tuple(name for feature in features for name in feature.inputs),
            recipe={feature.name: feature.recipe for feature in features},
        )


def _texts(sheets: Sequence[Sheet], name: str | None) -> list[str]:
    if not name:
        return []
    column = joined([sheet.words(name, "test") for sheet in sheets])
    return np.array([*column.names, ""], object)[column.codes].tolist()


def _as_seen(column: Column) -> np.ndarray:
    """The column as values that are equal wherever the model's inputs are."""
    return column.respelt(category_of).codes if isinstance(column, Words) else column


def _clients_of(clients: Words, split: Split) -> NaturalClients:
    train, test = (clients.codes[side[: len(clients.codes)]] for side in split[:2])
    return clients_from_codes(clients.names, train, test if len(test) else None)
