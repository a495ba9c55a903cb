"""Spreads calls over a group of Ray actors, and replaces those that die."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from flray.errors import CellError, WorkerLost
from flray.workers import Handle, Reply, reply_of

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
START_SECONDS = 90  # a runner's first cell waits this long for all its actors, once it has one
OWN_START_SECONDS = 20  # and this long if it can do without them
MOST_FAILED_STARTS = 3


class Stopped(Exception):
    """The grid is being interrupted."""


@contextmanager
def translated_errors() -> Iterator[None]:
    """Translates Ray's errors. An exception in a worker fails the cell; a lost worker does not."""
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, CellError | WorkerLost):
            raise error.cause from None
        if not isinstance(error.cause, RayError):
            raise CellError(f"a worker failed: {error.cause!r}\n{error.traceback_str}") from None
        raise WorkerLost(_first_line(error.cause)) from None
    except RayError as error:
        raise WorkerLost(_first_line(error)) from None


def no_worker_within(seconds: float) -> CellError:
    return CellError(
        f"no worker started within {seconds:g} s: the cluster is busy or did not grow. Free it, or "
        "raise resources.wait."
    )


def _first_line(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1] if "creation task" in lines[0] else lines[0]


@dataclass(eq=False)
class Member:
    """One actor of a pool."""

    spec: Hashable
    """What it was started with, such as its resources or its node."""
    actor: Any
    loading: Any = None
    """The pending reply to `load`; None once the member can take calls."""
    warm: bool = False
    """It has loaded a cell before, so it is worth waiting for."""
    failed_starts: int = 0


class SharedValue:
    """A value that goes into Ray's store once, and only if another process needs it."""

    def __init__(self, value: Any, reference: Any = None) -> None:
        self.value, self._reference = value, reference

    @property
    def reference(self) -> Any:
        if self._reference is None:
            self._reference = ray.put(self.value)
        return self._reference


def _for_an_actor(arguments: Iterable[Any]) -> list[Any]:
    return [each.reference if isinstance(each, SharedValue) else each for each in arguments]


class Running(NamedTuple):
    call: int
    member: Member
    held: list[Handle]
    deadline: float


class ActorPool:
    """Uses the members that are ready, and replaces those that die.

    It keeps an actor for each of `specs`, which `spawn` starts. An `own` worker, in this process,
    takes calls beside them, and needs no Ray.
    `specs` may be set from any thread and takes effect between calls; all else is for one thread.
    """

    def __init__(
        self,
        spawn: Callable[[Any], Any],
        *,
        stop: threading.Event,
        wait: float,
        depth: int = 1,
        own: object = None,
        needs_all: bool = False,
        on_queue: Callable[[int], None] = lambda waiting: None,
    ) -> None:
        self.specs: Sequence[Hashable] = ()
        self.devices: set[str] = set()
        self._spawn, self._stop, self._wait = spawn, stop, wait
        self._depth, self._on_queue, self._own = depth, on_queue, own
        self._needs_all = needs_all
        self._members: list[Member] = []
        self._cell: tuple[Any, ...] | None = None

    def resize(self) -> None:
        """Starts and stops actors until there is one for each of `specs`. It waits for none."""
        missing = list(self.specs)
        for member in sorted(self._members, key=lambda member: not member.warm):
            if member.spec in missing:
                missing.remove(member.spec)
            else:
                self._remove(member)
        for spec in missing:
            self._add(spec)

    def load(self, *cell: Any) -> None:
        """Hand every member, present and future, a new cell."""
        first, self._cell = self._cell is None, cell
        self.devices = set()
        for member in self._members:
            member.loading = member.actor.load.remote(*_for_an_actor(cell))
        if self._own:
            self.devices.add(self._call_own("load", cell))
        self.gather(everyone=first)

    def gather(self, everyone: bool) -> None:
        """Waits a while for the actors that have loaded a cell before, or for all."""
        self._ready()
        patience = time.monotonic() + (OWN_START_SECONDS if self._own else START_SECONDS)
        while time.monotonic() < patience and any(
            member.loading and (everyone or member.warm) for member in self._members
        ):
            self._poll(POLL_SECONDS)

    def available(self) -> int:
        return len(self._ready()) + bool(self._own)

    def share(self, value: Any) -> Handle:
        return SharedValue(value)

    def fetch(self, handle: Handle) -> Any:
        if isinstance(handle, SharedValue):
            return handle.value
        with translated_errors():
            return ray.get(handle)

    def map(
        self,
        method: str,
        calls: Iterable[tuple[Any, ...]],
        *,
        hold: int = 0,
        homes: Sequence[int] | None = None,
        timeout: float | None = None,
    ) -> Iterator[Reply]:
        waiting = deque(enumerate(calls))
        running: dict[Any, Running] = {}

        def feed(member: Member) -> None:
            if not waiting:
                return
            (call, given), remote = waiting.popleft(), getattr(member.actor, method)
            arguments = _for_an_actor(given)
            if hold:
                reply, *held = remote.options(num_returns=1 + hold).remote(*arguments)
            else:
                reply, held = remote.remote(*arguments), []
            running[reply] = Running(call, member, held, time.monotonic() + (timeout or inf))

        try:
            while waiting or running:
                own = waiting.popleft() if self._own and waiting else None
                if not running:
                    members = self._ready()
                    at_home = homes and len(homes) == len(waiting) and max(homes) < len(members)
                    # While this process computes it can feed nobody, so each gets a call ahead.
                    depth = 2 if own and len(waiting) > 2 * len(members) else self._depth
                    for member in [members[h] for h in homes or ()] if at_home else members * depth:
                        feed(member)
                self._on_queue(len(waiting) + len(running))
                self.check_stop()
                if own:
                    result = self._call_own(method, own[1])
                    value, *kept = result if hold else [result]
                    yield reply_of(own[0], value, list(map(SharedValue, kept)))
                if not running:
                    continue
                wanted, patience = (len(running), 0) if own else (1, POLL_SECONDS)
                for reply in ray.wait(list(running), num_returns=wanted, timeout=patience)[0]:
                    call, member, held, _ = running.pop(reply)
                    feed(member)
                    yield reply_of(call, self.fetch(reply), held)
                if timeout:
                    yield from self._cut_off(running)
        finally:
            self._on_queue(0)
            self._abandon(running.values(), may_hang=timeout is not None)

    def _call_own(self, method: str, arguments: Iterable[Any]) -> Any:
        handles = SharedValue | ray.ObjectRef
        values = [self.fetch(each) if isinstance(each, handles) else each for each in arguments]
        return getattr(self._own, method)(*values)

    def _cut_off(self, running: dict[Any, Running]) -> Iterator[Reply]:
        for reply, late in list(running.items()):
            if late.deadline < time.monotonic() and not ray.wait([reply], timeout=0)[0]:
                del running[reply]
                self._remove(late.member)
                yield Reply(late.call, None)

    def _abandon(self, unfinished: Iterable[Running], may_hang: bool) -> None:
        for member in {each.member for each in unfinished}:
            member.warm = False
            if may_hang:
                self._remove(member)

    def close(self) -> None:
        for member in list(self._members):
            self._remove(member)

    def _ready(self) -> list[Member]:
        self.resize()
        self._poll(0)
        start, reminder = time.monotonic(), 60.0
        while True:
            ready = [member for member in self._members if not member.loading]
            if self._own or len(ready) >= (len(self._members) if self._needs_all else 1):
                return ready
            waited = time.monotonic() - start
            if waited > self._wait:
                raise no_worker_within(self._wait)
            if waited > reminder:
                log.info(
                    "Waiting for a worker to start; the cluster may be busy (%.0f s so far).",
                    waited,
                )
                reminder *= 2
            self.resize()
            self._poll(POLL_SECONDS)

    def _poll(self, seconds: float) -> None:
        self.check_stop()
        loading = {member.loading: member for member in self._members if member.loading}
        if not loading:
            return
        ray.wait(list(loading), timeout=seconds)
        for reply in ray.wait(list(loading), num_returns=len(loading), timeout=0)[0]:
            member = loading[reply]
            try:
                self.devices.add(self.fetch(reply))
                member.loading, member.warm, member.failed_starts = None, True, 0
            except WorkerLost as error:
                self._remove(member)
                if member.failed_starts == MOST_FAILED_STARTS:
                    raise CellError(f"a worker cannot start: {error}") from None
                self._add(member.spec).failed_starts = member.failed_starts + 1

    def _add(self, spec: Hashable) -> Member:
        member = Member(spec, self._spawn(spec))
        if self._cell is not None:
            member.loading = member.actor.load.remote(*_for_an_actor(self._cell))
        self._members.append(member)
        return member

    def _remove(self, member: Member) -> None:
        self._members.remove(member)
        ray.kill(member.actor)

    def check_stop(self) -> None:
        if self._stop.is_set():
            raise Stopped
