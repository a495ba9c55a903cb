"""What the config in another person's file may ask for."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from flray.config.schema import Config
from flray.data.published import Published
from flray.errors import InputError

ADVICE = "Read the zip's `files` folder first, and then add --trust."


def check_confined(config: Config, folder: Path) -> None:
    """Even a trusted file names nothing of the verifier's: no path and no run."""
    if outside := [path for path in _paths_in(config) if not path.is_relative_to(folder)]:
        raise InputError(f"it names {outside[0]}, which is outside the exported file.")
    if config.init and config.init.run:
        raise InputError("names a run, but an exported file holds the first weights.", "init")


def check_harmless(config: Config) -> None:
    """For a config of built-ins: refuses those that would reach an address that the file names."""
    data, model = config.data, config.model
    if isinstance(data, Published) and data.mirror:
        raise InputError(f"would download from {data.mirror!r}. {ADVICE}", "data.mirror")
    if data.libraries:
        raise InputError(
            f"{data.title} is read by a library that follows the addresses in a data set's name "
            f"and files. {ADVICE}",
            "data",
        )
    if model.is_pretrained and isinstance(name := dict(model).get("id"), str):
        raise InputError(f"would download {name!r} from the hub. {ADVICE}", "model.id")


def _paths_in(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value.resolve()
    elif isinstance(value, BaseModel | dict | list | tuple | set | frozenset):
        for item in dict(value).values() if isinstance(value, BaseModel | dict) else value:
            yield from _paths_in(item)
