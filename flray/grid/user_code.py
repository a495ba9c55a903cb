"""Turns what a component raises before a run into an error that names its key in the config."""

from collections.abc import Iterator
from contextlib import contextmanager

from flray import plugins
from flray.errors import InputError


@contextmanager
def user_code(key: str, nested: bool = True) -> Iterator[None]:
    """Reports any error that a component raises as bad input under this config key."""
    try:
        yield
    except InputError as error:
        is_placed = not nested or error.key.partition(".")[0] in (key, "data")
        raise (error if is_placed else error.under(key)) from None
    except Exception as error:
        raise InputError(plugins.describe(error), key) from error
