"""The user's own classes: loading them, and what their results depend on."""

from flray.plugins.loading import begin_run, describe, install, load, source_of, this_run
from flray.plugins.source import Source

__all__ = ["Source", "begin_run", "describe", "install", "load", "source_of", "this_run"]
