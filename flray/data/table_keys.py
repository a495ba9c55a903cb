"""The keys of `data` for a table, checked without reading its file."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from flray.data.base import UserFiles
from flray.data.text import WordRule
from flray.errors import InputError

INDEPENDENT = "none"
NO_TARGET = "is required: name the column of the labels."
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _as_name(value: Any) -> Any:
    """YAML reads the column 2020 as a number."""
    return str(value) if type(value) in (int, float) else value


Name = Annotated[str, BeforeValidator(_as_name)]
Names = Annotated[
    tuple[Name, ...],
    BeforeValidator(lambda v: v if isinstance(v, list | tuple) else () if v is None else (v,)),
]


class TableKeys(UserFiles):
    """Says what each column is for, and how the file is written."""

    read_as: None = None
    layout: None = None
    scale: None = None
    target: Name | tuple[Name, ...] | None = None
    """The column of the labels, or a list of them for `multilabel` or `regression`. A task that
    learns from `text` alone needs none."""
    client: Name | None = None
    """The column that says whose each row is, for `partition: natural`. It is no input."""
    group: Name | None = None
    """The column, such as a patient's id, whose rows stay on one side of every split. It is no
    input. `none` says that the rows are independent, though a column looks like such an id."""
    text: Name | None = None
    """The column of the texts: to classify, or without a `target` to predict token by token. Other
    columns are then no inputs."""
    prompt: Name | None = None
    """In place of `text`: the column that a language model reads before it gives the `answer`."""
    answer: Name | None = None
    """The column of the answers, whose tokens alone count in the loss and the scores."""
    drop: Names = ()
    """Columns to leave out."""
    keep: Names = ()
    """Columns that are inputs, though they look like an id or equal the target. `*` is all."""
    test: Path | None = None
    """A file of test rows, with the same columns."""
    columns: Names = ()
    """The columns' names, for a file with no header."""
    categories: Names = ()
    """Columns whose values are categories, though they look like numbers. If the target is among
    them, `NA` and the like are classes."""
    missing: dict[Name, Names] | Names = ()
    """What stands for a missing value, besides an empty cell, NA, N/A, NaN, null, ?, - and .: a
    list for all columns, or a list for each column by its name."""
    max_tokens: int = Field(256, ge=8, le=100_000)
    """A classifier gets the first so many of each text. For a language model a longer text fills
    several rows."""
    tokenizer: WordRule = "unicode"
    """How a text is split into words. `simple` finds none in scripts without spaces. A pretrained
    model has its own way."""
    separator: str | None = None
    """By default the one that fits: a comma, a semicolon, a tab or a bar."""
    decimal: Literal[".", ","] | None = None
    """By default the one that the numbers show."""
    encoding: str | None = None
    """By default UTF-8, UTF-16 or Windows-1252, whichever fits."""
    sheet: Name | None = None
    """Of a workbook with several. By default the one that has the target."""

    @field_validator("target")
    @classmethod
    def _one_spelling(cls, given: Any) -> Any:
        return given if not isinstance(given, tuple) or len(given) > 1 else next(iter(given), None)

    @field_validator("group", mode="before")
    @classmethod
    def _false_is_none(cls, given: Any) -> Any:
        return INDEPENDENT if given is False or given in ("None", "NONE") else given

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        separator = given and SEPARATOR_NAMES.get(given.lower(), given)
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError("must be one character, or `tab`.")
        return separator

    @field_validator("encoding")
    @classmethod
    def _a_known_encoding(cls, given: str | None) -> str | None:
        if given is None:
            return None
        try:
            "a".encode(given)
        except LookupError:
            raise ValueError(f"'{given}' is unknown. Try cp1252 or utf-16.") from None
        return codecs.lookup(given).name

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        if self.normalize and self._text:
            raise InputError("is for images. Remove it.", "normalize")
        if self.prompt or self.answer:
            for key in ("prompt", "answer", "text", "target"):
                if bool(getattr(self, key)) != (key in ("prompt", "answer")):
                    raise InputError("give `prompt` and `answer`, and no `text` or `target`.", key)
        if self._needs_target and not self.targets:
            raise InputError(NO_TARGET, "target")
        return self

    @property
    def _needs_target(self) -> bool:
        return not self._text

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else self.target or ()

    @property
    def _text(self) -> str | None:
        return self.text or self.answer

    def _roles(self) -> dict[str, str]:
        """The column that each of these keys names."""
        group = None if self.group == INDEPENDENT else self.group
        roles = {"client": self.client, "text": self.text, "group": group}
        roles |= {"prompt": self.prompt, "answer": self.answer}
        return {key: name for key, name in roles.items() if name is not None}
