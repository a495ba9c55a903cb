"""`exclude`: which of a grid's combinations are left out."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flray import registry
from flray.config.cases import CASE
from flray.config.display_names import AS
from flray.config.keys import value_at
from flray.config.reader import dotted
from flray.config.schema import Config
from flray.errors import InputError, suggestion
from flray.labels import value_label
from flray.validation import canonical

log = logging.getLogger(__name__)

EXCLUDE = "exclude"
Entry = dict[str, Any]


@dataclass(frozen=True)
class Candidate:
    """A combination of the axes' values."""

    given: dict[str, Any]
    """The values as the user wrote them."""
    resolved: dict[str, Any]
    """The same with defaults. It is empty for an invalid config, which may yet be excluded."""

    def spellings(self, key: str) -> Iterator[Any]:
        for values in filter(None, (self.given, self.resolved)):
            value = value_at(values, key)
            if isinstance(value, dict):
                value = value_at(value, "name") or value
            if value is not None or values is (self.resolved or self.given):
                yield value
            if isinstance(value, str):  # a plugin by its class, and a file by its name
                yield from (value.rpartition(":")[2], value.rpartition("/")[2])

    def display_name(self, key: str) -> str | None:
        name = value_at(self.given, f"{key}.{AS}")
        return None if name is None else str(name).strip()


def entries_of(given: Any) -> list[Entry]:
    entries = given if isinstance(given, list) else [] if given is None else [given]
    known = [*Config.model_fields, CASE]
    for entry in entries:
        if not entry or not isinstance(entry, dict):
            raise InputError(
                "must be a list of mappings, as in `[{attack: fang, defense: fedavg}]`.", EXCLUDE
            )
        for key in entry:
            if (top := dotted(key).partition(".")[0]) not in known:
                raise InputError(f"has the unknown key '{key}'. {suggestion(top, known)}", EXCLUDE)
    return entries


class Exclusions:
    def __init__(self, candidates: list[Candidate], folder: Path) -> None:
        self._candidates, self._folder = candidates, folder
        self._matches: dict[tuple[str, str], set[int]] = {}

    def places(self, entry: Entry, is_narrowed: bool) -> set[int]:
        """The indices of the candidates that match. Overrides may have removed what it names."""
        if not is_narrowed:
            for key, wanted in entry.items():
                self._refuse_misspelt(dotted(key), wanted)
        if not (found := self._matching("", entry)):
            log.warning("exclude: %s matches no cell.", value_label(entry))
        return found

    def _matching(self, key: str, wanted: Any) -> set[int]:
        """Many entries name the same values, and each look at all candidates is slow."""
        if (asked := (key, repr(wanted))) not in self._matches:
            self._matches[asked] = self._search(key, wanted)
        return self._matches[asked]

    def _search(self, key: str, wanted: Any) -> set[int]:
        if isinstance(wanted, dict):
            found = set(range(len(self._candidates)))
            for inner, item in wanted.items():
                found &= self._matching(f"{key}.{dotted(inner)}".strip("."), item)
            return found
        key, cells = key.removesuffix(".name"), list(enumerate(self._candidates))
        # `Krum` may be the display name of one of several values that are all `krum`.
        if named := {n for n, cell in cells if cell.display_name(key) == str(wanted)}:
            return named
        word = self._word(wanted)
        found = {n for n, cell in cells if word in map(self._word, cell.spellings(key))}
        if isinstance(wanted, list) and not found:
            return found.union(*(self._matching(key, item) for item in wanted))
        return found

    def _word(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._word, value))
        if isinstance(value, str) and ".py:" in value:
            file, _, name = value.rpartition(":")
            with suppress(ValueError):
                return f"{registry.absolute(file.strip(), self._folder)}:{name.strip()}"
        return value if isinstance(value, int | float) else canonical(value_label(value))

    def _refuse_misspelt(self, key: str, wanted: Any) -> None:
        if self._matching(key, wanted) and not isinstance(wanted, list):
            return
        if isinstance(wanted, dict):
            for inner, item in wanted.items():
                self._refuse_misspelt(f"{key}.{dotted(inner)}", item)
        elif isinstance(wanted, list):
            for item in wanted:
                self._refuse_misspelt(key, item)
        else:
            self._refuse_unknown(key.removesuffix(".name"), wanted)

    def _refuse_unknown(self, key: str, wanted: Any) -> None:
        spellings = (each for cell in self._candidates for each in cell.spellings(key))
        found = [each for each in spellings if each is not None]
        if not found:
            raise InputError(f"no cell has the key {key}.", EXCLUDE)
        names = {each for each in found if isinstance(each, str) and ":" not in each}
        names |= {name for cell in self._candidates if (name := cell.display_name(key))}
        is_built_in = key in registry.KINDS and canonical(wanted) in registry.built_ins(key)
        is_part = isinstance(wanted, str) and any(isinstance(each, list) for each in found)
        if isinstance(wanted, str) and not (is_built_in or is_part):
            advice = suggestion(wanted, names) if names else ""
            raise InputError(f"no cell has the {key} '{wanted}'. {advice}".strip(), EXCLUDE)
