"""Hashes all of the user's values and code that a plugin can reach, by the names that hold them."""

import dis
import gc
import hashlib
import random
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import EnumType
from functools import cached_property, lru_cache
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from flray.plugins import files

PLAIN = (type(None), bool, int, float, complex, str, bytes)
BOOKKEEPING = ("_abc", "model_config")
GLOBAL = ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME")
MOST_CACHED = 10_000
# Everybody draws from these.
GLOBAL_GENERATORS = (vars(random)["_inst"], vars(np.random.mtrand)["_rand"])


class Named(NamedTuple):
    name: str
    value: Any
    is_lazy: bool = False
    """It comes into being on first use, as a cached value or a module does."""


class Reach:
    """Walks all that an object refers to. It skips libraries, and hashes opaque reprs."""

    def __init__(self, root: Any, ignored: Collection[str] = ()) -> None:
        self.hashes: dict[str, Any] = defaultdict(hashlib.sha256)
        self.lazy: dict[str, Any] = defaultdict(hashlib.sha256)
        self.code: list[CodeType] = []
        self.modules: set[str] = set()
        self.borrowed: set[tuple[str, str]] = set()
        """The libraries' modules, classes and functions that it names: each module and name."""
        self._ignored, self._seen = ignored, dict[int, tuple[str, Any]]()
        self._later: list[Named] = []
        self._package = type(root).__module__.partition(".")[0]
        self._walk(Named("", root), self.hashes)
        for named in self._later:
            self._walk(named._replace(is_lazy=False), self.lazy, renames=False)

    def _walk(self, root: Named, hashes: dict[str, Any], renames: bool = True) -> None:
        pending = [(root.name, root.value)]
        while pending:
            name, value = pending.pop()
            value = self._undecorated(value)
            if type(value) is Named:
                if value.is_lazy:
                    self._later.append(value)
                elif not (value.name in self._ignored and type(value.value) is list):
                    pending.append((value.name if renames else name, value.value))
            elif any(value is each for each in GLOBAL_GENERATORS):
                continue
            elif type(value) in PLAIN:
                hashes[name].update(f"{value!r},".encode())
            elif id(value) in self._seen:
                hashes[name].update(f"again {self._seen[id(value)][0]},".encode())
            else:
                # Held, so that no temporary object's id is used twice.
                if not isinstance(value, tuple | frozenset):
                    self._seen[id(value)] = name, value
                parts = list(self._parts(value))
                count = sum(type(part) is not Named for part in parts)
                hashes[name].update(f"{type(value).__name__} of {count},".encode())
                pending += ((name, part) for part in parts)

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, type | ModuleType) or (callable(value) and _has_a_home(value)):
            home = (
                value.__name__ if isinstance(value, ModuleType) else value.__module__ or "builtins"
            )
            yield getattr(value, "__qualname__", home)
            if self._is_users(value):
                self.modules.add(home)
            else:
                self.borrowed.add((home, "" if isinstance(value, ModuleType) else value.__name__))
                yield from (home, _owner_of(value))
                return
        match value:
            case EnumType():  # it caches the combinations of its flags
                members: dict[str, Any] = dict(value.__members__)
                yield [(name, each.value) for name, each in members.items()]
                yield [each for each in vars(value).values() if isinstance(each, FunctionType)]
            case type() | ModuleType():
                yield getattr(value, "__bases__", None)
                yield from (Named(*item) for item in list(vars(value).items()) if _counts(*item))
            case FunctionType():
                yield from self._of_function(value)
            case CodeType():
                self.code.append(value)
                yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
            case BaseModel():
                yield from self._of_settings(value)
            case MethodType() | staticmethod() | classmethod():
                yield from (value.__func__, getattr(value, "__self__", None))
            case property() | cached_property():
                yield value.fget if isinstance(value, property) else value.func
            case dict():
                yield from (*list(value.items()), getattr(value, "__dict__", None))
            case list() | tuple():
                yield from (*value, getattr(value, "__dict__", None))
            case set() | frozenset():
                yield from sorted(value, key=repr)
            case GeneratorType():
                frame = value.gi_frame
                yield frame and (frame.f_lasti, dict(frame.f_locals))
            case _:
                yield from _inside(value)

    def _of_function(self, function: FunctionType) -> Iterator[Any]:
        code, known = function.__code__, function.__globals__
        yield from (code, function.__defaults__, function.__kwdefaults__, vars(function))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                yield Named(name, cell.cell_contents)
        for step in instructions(code):
            if step.opname in GLOBAL and step.argval in known:
                yield Named(step.argval, known[step.argval])
            module = sys.modules.get(step.argval) if step.opname == "IMPORT_NAME" else None
            if module and self._is_users(module):
                yield Named(step.argval, module, is_lazy=True)

    def _of_settings(self, settings: BaseModel) -> Iterator[Any]:
        """A component's values, without the private ones of flray's classes except `state`."""
        kind = type(settings)
        ours = [base for base in kind.__mro__ if not self._is_users(base)]
        private = {name for base in ours for name in getattr(base, "__private_attributes__", ())}
        yield kind
        for name, value in (vars(settings) | (settings.__pydantic_private__ or {})).items():
            is_cached = any(
                isinstance(vars(base).get(name), cached_property) for base in kind.__mro__
            )
            if name == "_state" or name not in private:
                yield Named(name, value, is_lazy=is_cached)

    def _undecorated(self, value: Any) -> Any:
        """Strips a library's decorators, which have their own caches and may be added late."""
        while isinstance(value, FunctionType) and hasattr(value, "__wrapped__"):
            if self._is_users_module(sys.modules.get(value.__globals__.get("__name__", ""))):
                break
            value = value.__wrapped__
        return value

    def _is_users(self, value: Any) -> bool:
        """Whether a module, a class or a function is the user's own."""
        if isinstance(value, ModuleType):
            return self._is_users_module(value)
        is_python = isinstance(value, type | FunctionType) or hasattr(value, "__wrapped__")
        return is_python and self._is_users_module(sys.modules.get(value.__module__))

    def _is_users_module(self, module: ModuleType | None) -> bool:
        """Whether a module is the user's. The plugin's own package is, even if it is installed."""
        if module is None or module.__name__ == "__main__":
            return True
        if module.__name__.partition(".")[0] == self._package != "flray":
            return True
        place = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)
        return bool(place and files.is_users(place))


@lru_cache(4096)
def instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    """The code's instructions, and those of the functions and classes inside it."""
    own = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return (*own, *(step for each in inner for step in instructions(each)))


def _has_a_home(value: Any) -> bool:
    """Whether it is a function with a name and a module, be it Python's or compiled."""
    is_named = hasattr(value, "__name__") and hasattr(value, "__module__")
    return is_named and not isinstance(value, MethodType | staticmethod)


def _owner_of(function: Any) -> Any:
    """The object that a built-in method is bound to, such as the list in `seen.append`."""
    owner = None if isinstance(function, type | ModuleType) else getattr(function, "__self__", None)
    return None if isinstance(owner, ModuleType) else owner


def _counts(name: str, value: Any) -> bool:
    is_pythons = name.startswith("__") and not isinstance(value, FunctionType)
    return not (is_pythons or name.startswith(BOOKKEEPING))


def _inside(value: Any) -> Iterator[Any]:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
        flat = value.detach().cpu().to_dense().contiguous().view(-1)
        yield from (str(value.dtype), tuple(value.shape), flat.view(torch.uint8).numpy())
        yield value.grad if value.is_leaf else None
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        yield f"{value.dtype} {value.shape} {hashlib.sha256(content.data).hexdigest()}"
    elif hasattr(type(value), "to_numpy"):  # a repr of a pandas table leaves rows out
        yield from (type(value), repr(value), value.to_numpy())
    elif hasattr(type(value), "cache_info"):
        yield from (value.__wrapped__, *_cached_results(value))
    elif type(value).__module__ != "logging":
        yield from _as_copied(value)


def _cached_results(function: Any) -> Iterator[Named]:
    """A cached function's results, which can hold a memory too. A full cache is skipped."""
    info = function.cache_info()
    if info.currsize == info.misses <= MOST_CACHED:
        held = gc.get_referents(function)
        if info.maxsize is None:
            held = [*next(e for e in held if type(e) is dict and e is not vars(function)).values()]
        else:
            held = held[1 : 1 + 3 * info.currsize]
        for result in held:
            yield Named(f"{function.__name__}() #{id(result)}", result, is_lazy=True)


def _as_copied(value: Any) -> Iterator[Any]:
    """The parts that `copy` would take, which covers slots, deques and random generators."""
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:
        yield from (type(value), getattr(value, "__dict__", None) or repr(value))
        return
    yield type(value)
    parts = recipe[1:] if isinstance(recipe, tuple) else [recipe]
    yield from (list(part) if isinstance(part, Iterator) else part for part in parts)
