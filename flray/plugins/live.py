"""Recognises a plugin that was passed as an object, as in a notebook, and not by a file."""

import sys
from types import ModuleType

from flray.component import Component
from flray.plugins.reach import Reach


def is_live(component: Component) -> bool:
    return ":" not in component.reference and not type(component).__module__.startswith("flray.")


def modules_of(component: Component) -> list[ModuleType]:
    """The user's modules that its code comes from."""
    return [sys.modules[name] for name in Reach(component).modules if name in sys.modules]
