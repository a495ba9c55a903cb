"""Settings that libraries read from the environment, changed inside a `with` block only."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

HOME_LOCK = threading.RLock()
"""Held while HOME is not the user's, and by a thread that may read from it."""


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
