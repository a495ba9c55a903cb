"""Builds a job from the configs of single cells, as a store or an exported file has them."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from flray import plugins, registry
from flray.config import schema
from flray.config.expansion import Variant
from flray.config.job import Job
from flray.config.reader import read_file
from flray.config.schema import Config
from flray.config.tuning import Range
from flray.data.published import Published
from flray.environment import environment
from flray.errors import InputError
from flray.migrations import upgraded_config
from flray.service.job_files import CONFIGS
from flray.sharing import trust
from flray.sharing.archive import check_name
from flray.sharing.study import FILES, Study, StudyCell
from flray.validation import validate

ONLY_SCORES = {"save_model": False, "save_state": False, "save_pictures": False}
NOT_OF_A_CELL = ("format", "name", "resources", "tracking")


def variant_of(entry: StudyCell, values: dict[str, Any], folder: Path) -> Variant:
    """The cell with its tuned values as they are, so that nothing is searched again."""
    if values.get("format", schema.FORMAT) != schema.FORMAT:
        raise InputError(f"this flray reads format {schema.FORMAT}. Upgrade flray.", "format")
    own = {key: v for key, v in upgraded_config(values).items() if key not in NOT_OF_A_CELL}
    config = validate(Config, own | {"tracking": ONLY_SCORES}, folder)
    tuned = {Range(tuple(t.key.split(".")), t.low, t.high): t.value for t in entry.tuned}
    return Variant(dict(entry.cell), config, dict(entry.names), own, tuned)


def job_of(name: str, axes: list[str], variants: list[Variant], folder: Path) -> Job:
    """It always has the axis `seed`, so that a lone cell may be not applicable, or get more."""
    return Job(name, list(dict.fromkeys([*axes, "seed"])), variants, {"grid": {}}, folder, "", {})


@contextmanager
def unpacked_job(
    study: Study, folder: Path, is_trusted: bool, places: Sequence[Path] = ()
) -> Iterator[Job]:
    """The job of an unpacked file. A public data set that it lacks is looked for in `places`."""
    files = folder / FILES
    # Without trust the folder stays off Python's path, and the current folder is on that path.
    with _as_its_plugins_need(study, files) if is_trusted else _without_its_code():
        plugins.begin_run()
        variants = [_variant_in(folder, entry, is_trusted, places) for entry in study.cells]
        yield job_of("verify", study.axes, variants, files / CONFIGS)


def _variant_in(
    folder: Path, entry: StudyCell, is_trusted: bool, places: Sequence[Path]
) -> Variant:
    check_name(entry.config)
    path = folder / entry.config
    try:
        variant = variant_of(entry, read_file(path).values, path.parent)
        trust.check_confined(variant.config, folder / FILES)
        if not is_trusted:
            trust.check_harmless(variant.config)
    except InputError as error:
        raise InputError(str(error), entry.config) from None
    return with_public_data_in(variant, places)


def with_public_data_in(variant: Variant, places: Sequence[Path]) -> Variant:
    """A public data set without a `root` gets the first of these that has its files."""
    if not isinstance(data := variant.config.data, Published) or data.root:
        return variant
    copies = (data.model_copy(update={"root": place}) for place in places)
    data = next((each for each in copies if not each.needs_download()), data)
    return replace(variant, config=variant.config.model_copy(update={"data": data}))


@contextmanager
def _without_its_code() -> Iterator[None]:
    # A model's own config.json can name a further model on the hub.
    with registry.only_built_ins(trust.ADVICE), environment({"HF_HUB_OFFLINE": "1"}):
        yield


@contextmanager
def _as_its_plugins_need(study: Study, files: Path) -> Iterator[None]:
    """The file's own modules come first, ahead of another version that is installed here."""
    needed = [name for name, value in study.variables.items() if value is None]
    if unset := [name for name in needed if name not in os.environ]:
        raise InputError(
            f"a plugin depends on ${unset[0]}, whose value was left out since it may be a secret. "
            "Ask the author, and set it."
        )
    known = {name: value for name, value in study.variables.items() if value is not None}
    first, before = [str(files / CONFIGS), str(files)], list(sys.path)
    path = os.pathsep.join(filter(None, [*first, os.environ.get("PYTHONPATH")]))
    sys.path[:0] = first
    try:
        with environment(known | {"PYTHONPATH": path}), chdir(files):
            yield
    finally:
        sys.path[:] = before
