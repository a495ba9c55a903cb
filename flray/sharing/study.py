"""The layout of an exported file, and its `study.json`. Stored files depend on these names."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, ValidationError

from flray.config.expansion import MAX_CELLS
from flray.errors import InputError
from flray.escaping import one_line
from flray.labels import value_label

FORMAT = 1
STUDY, SUMS, FILES, REPORT = "study.json", "sums.json", "files", "report"


class Altered(Exception):
    """The file contradicts itself, so it is not what `flray export` wrote."""


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class CellEnd(_Stored):
    """How a cell ended, under the names that a report's `CellRecord` has for that."""

    status: Literal["finished", "failed", "not_applicable"]
    reason: str = ""
    flags: tuple[str, ...] = ()
    finding: str = ""
    doubts: tuple[str, ...] = ()
    model_sha256: str | None = None
    metrics: dict[str, float] = {}
    summary: dict[str, float] = {}
    curves: dict[str, dict[int, float]] = {}


class RunOrigin(_Stored):
    """What computed a cell."""

    versions: dict[str, str] = {}
    processor: str = ""
    """Empty if it is not known, as on a GPU or on several machines."""

    def promises_the_bits_of(self, other: "RunOrigin") -> bool:
        return bool(self.processor) and self == other


class TunedValue(_Stored):
    key: str
    value: int | float
    low: int | float
    high: int | float
    edge: bool = False


class StudyCell(_Stored):
    config: str
    """The entry that holds its config."""
    cell: dict[str, Any] = {}
    """Its value on each axis."""
    names: dict[str, str] = {}
    tuned: tuple[TunedValue, ...] = ()
    expected: CellEnd
    origin: RunOrigin = RunOrigin()

    @property
    def setting(self) -> tuple[str, ...]:
        """What the cells share whose results a report averages."""
        return tuple(value_label(v) for axis, v in sorted(self.cell.items()) if axis != "seed")


class Study(_Stored):
    format: int = FORMAT
    name: str
    axes: list[str] = []
    case_keys: tuple[str, ...] = ()
    started: FiniteFloat = 0
    looks: tuple[PositiveInt, ...] = ()
    cells: Annotated[list[StudyCell], Field(min_length=1, max_length=MAX_CELLS)]
    variables: dict[str, str | None] = {}
    """Those of the environment that plugins declare. None is a value that may be a secret."""
    left_out: dict[str, str] = {}
    """The SHA-256 of each data file that the author has kept back, by its entry's name."""
    written_by: str = ""
    """A hash of the code that wrote the report."""


def check_format(text: bytes) -> None:
    try:
        found = json.loads(text)["format"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InputError(f"its {STUDY} names no format. Ask for a new export.") from None
    if found != FORMAT:
        raise InputError(
            f"it has format {found!r:.20}, and this flray reads format {FORMAT}. Upgrade flray."
        )


def parsed(text: bytes) -> Study:
    try:
        return Study.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        place = one_line(".".join(map(str, first["loc"])))
        raise InputError(f"its {STUDY} is damaged at {place}: {first['msg']}.") from None
