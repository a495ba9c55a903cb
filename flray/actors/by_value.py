"""Sends workers a class that was passed as an object, since its file may have changed."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from ray import cloudpickle

from flray.component import Component
from flray.plugins import live


@contextmanager
def sent_by_value(components: Iterable[Component]) -> Iterator[None]:
    given = {type(each): each for each in components if live.is_live(each)}
    with ExitStack() as stack:
        for module in {module for each in given.values() for module in live.modules_of(each)}:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
