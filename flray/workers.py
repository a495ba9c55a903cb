"""The interface through which a cell calls its workers, on Ray or in this process."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

Handle = Any
"""A value that may lie on another machine. As an argument of a call it arrives as the value."""


class Reply(NamedTuple):
    call: int
    value: Any
    """None if the call timed out."""
    held: Handle = None


def reply_of(call: int, value: Any, held: Sequence[Handle]) -> Reply:
    return Reply(call, value, held[0] if len(held) == 1 else list(held) or None)


class Workers(Protocol):
    """Interchangeable objects that keep nothing between calls that a result depends on."""

    def available(self) -> int:
        """How many can take a call now; at least one."""

    def map(
        self,
        method: str,
        calls: Iterable[tuple[Any, ...]],
        *,
        hold: int = 0,
        homes: Sequence[int] | None = None,
        timeout: float | None = None,
    ) -> Iterator[Reply]:
        """Replies as they finish, with only a few calls under way at once.

        The method returns `hold` more values after its reply, which stay where they are: one as a
        handle, or several as a list of them. `homes` names each call's worker.
        """

    def share(self, value: Any) -> Handle: ...

    def fetch(self, handle: Handle) -> Any: ...


class Pools(NamedTuple):
    """All the workers of one cell."""

    clients: Workers
    crypto: Workers
    servers: Workers
    """The two that each hold one share of every update."""
    shards: Workers | None = None
    """They hold a round's updates by columns, if the server has no room for them."""


class InProcess:
    """One worker, called directly: a cell without Ray, for debugging, profiling and tests."""

    def __init__(self, worker: object) -> None:
        self.worker = worker

    def available(self) -> int:
        return 1

    def map(
        self, method: str, calls: Iterable[tuple[Any, ...]], *, hold: int = 0, **_: Any
    ) -> Iterator[Reply]:
        for index, arguments in enumerate(calls):
            result = getattr(self.worker, method)(*arguments)
            yield reply_of(index, result[0], result[1:]) if hold else Reply(index, result)

    def share(self, value: Any) -> Handle:
        return value

    def fetch(self, handle: Handle) -> Any:
        return handle
