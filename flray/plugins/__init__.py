"""The user's own classes: loading them, and finding all that their results depend on."""

from flray.plugins.loading import describe, install, load, source_of
from flray.plugins.source import Source

__all__ = ["Source", "describe", "install", "load", "source_of"]
