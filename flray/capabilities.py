"""How a component's class declares what it can do, so that nobody has to ask what it is.

Each function gives the value of a class variable on a base class. Callers read that variable, and a
subclass may always set it outright.
"""

from typing import Any, TypeVar

Default = TypeVar("Default")


class _ByMethods:
    def __init__(self, methods: tuple[str, ...], if_defined: bool) -> None:
        self._methods, self._if_defined = methods, if_defined

    def __set_name__(self, base: type, name: str) -> None:
        self._base = base

    def __get__(self, instance: object, owner: type) -> bool:
        base = self._base
        is_defined = any(getattr(owner, name) is not getattr(base, name) for name in self._methods)
        return is_defined == self._if_defined


class _Promise:
    def __init__(self, default: object) -> None:
        self._default = default

    def __get__(self, instance: object, owner: type) -> object:
        return self._default


def defining(*methods: str) -> Any:
    """A capability that a subclass declares by writing one of these methods."""
    return _ByMethods(methods, if_defined=True)


def keeping(*methods: str) -> Any:
    """A capability that a subclass gives up by writing one of these methods."""
    return _ByMethods(methods, if_defined=False)


def promise(default: Default) -> Default:
    """A declaration that holds only for the class that makes it, since a subclass may break it."""
    return _Promise(default)  # type: ignore[return-value]


def withdraw_promises(cls: type) -> None:
    """Gives a new class the default of every promise that it does not make itself."""
    for base in cls.__mro__[1:]:
        for name, value in vars(base).items():
            if isinstance(value, _Promise) and name not in vars(cls):
                setattr(cls, name, value)
