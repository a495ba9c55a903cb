"""A job: one file, its overrides, and the cells that its grid expands to."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from flray import attacker_share, plugins
from flray.component import Component
from flray.config import cases
from flray.config.cases import CASE
from flray.config.exclusions import EXCLUDE
from flray.config.expansion import Variant, expand
from flray.config.keys import within
from flray.config.overrides import normalized, overridden, parse_override
from flray.config.reader import Document, dotted, plain, read_file
from flray.config.schema import FORMAT
from flray.config.tuning import TUNING, Tuning
from flray.config.tuning_holdout import with_room_to_tune
from flray.errors import InputError, check_printable
from flray.migrations import upgraded_config
from flray.validation import validate

log = logging.getLogger(__name__)

MAX_NAME = 200


@dataclass(frozen=True)
class Job:
    name: str
    axes: list[str]
    variants: list[Variant]
    values: dict[str, Any]
    """The file with its overrides applied; its relative paths start at `folder`."""
    folder: Path
    file_name: str
    lines: dict[str, int]
    tuning: Tuning = Tuning()

    @property
    def case_keys(self) -> list[str]:
        return cases.keys_of(self.values["grid"].get(CASE, []))

    def locate(self, error: InputError) -> InputError:
        return _locate(error, self.file_name, self.lines)

    def components(self) -> Iterator[Component]:
        return (component for each in self.variants for component in each.config.components())

    def plugin_sources(self) -> list[plugins.Source]:
        references = {component.reference for component in self.components()}
        return list(filter(None, map(plugins.source_of, sorted(references))))


def load_job(source: str | PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = ()) -> Job:
    plugins.begin_run()
    if isinstance(source, Mapping):
        document, folder, file_name = Document(plain(source)), Path.cwd(), ""
    else:
        path = Path(source).expanduser()
        document, folder, file_name = read_file(path), path.resolve().parent, path.name
    changes = [parse_override(text) for text in overrides]
    lines = {
        key: line
        for key, line in document.lines.items()
        if not any(within(key, changed) or within(changed, key) for changed, _ in changes)
    }
    try:
        values = overridden(normalized(upgraded_config(document.values)), changes)
        name = _name(values.get("name"), Path(file_name).stem or "flray")
        if values.get("format", FORMAT) != FORMAT:
            raise InputError(f"this flray reads format {FORMAT}. Upgrade flray.", "format")
        tuning = _tuning(values.get(TUNING) or {}, folder)
        is_narrowed = any(key != EXCLUDE for key, _ in changes)
        given = dict(values)  # `expand` drops the exclusions that match nothing
        variants = expand(values, folder, is_narrowed)
        if defaults := list(_shared_defaults(variants)):
            for key, value in defaults:
                log.info("%s is left out, so it is %g.", key, value)
            values = overridden(given, defaults)
            variants = expand(values, folder, is_narrowed=True)
        variants = with_room_to_tune(variants)
    except InputError as error:
        raise _locate(error, file_name, lines) from None
    return Job(name, list(values["grid"]), variants, values, folder, file_name, lines, tuning)


def _shared_defaults(variants: list[Variant]) -> Iterator[tuple[str, float]]:
    """The keys that no cell gives, and for which all need one value to be compared."""
    configs = [each.config for each in variants]
    given = {key for each in configs for key in each.clients.model_fields_set}
    counts = {each.clients.count for each in configs}
    if len(counts) > 1 and "count" not in given and not any(each.awaits_data for each in configs):
        yield "clients.count", max(counts)
    # With an attack but no attackers, any defence would look robust.
    if any(each.is_attacked for each in configs) and given.isdisjoint({"malicious", "attackers"}):
        yield attacker_share.KEY, attacker_share.DEFAULT


def _tuning(given: Any, folder: Path) -> Tuning:
    try:
        return validate(Tuning, given, folder)
    except InputError as error:
        raise error.under(TUNING) from None


def _locate(error: InputError, file_name: str, lines: dict[str, int]) -> InputError:
    key = dotted(error.key)
    while key:
        if line := lines.get(f"grid.{key}") or lines.get(key):
            return InputError(error.problem, f"{file_name}, line {line}: {error.key}")
        key = key.rpartition(".")[0]
    return error


def _name(given: Any, default: str) -> str:
    name = default if given in (None, "") else str(given).strip()
    if isinstance(given, dict | list) or not 0 < len(name) <= MAX_NAME:
        raise InputError(f"must be one line of at most {MAX_NAME} characters.", "name")
    check_printable(name, "name")
    return name
