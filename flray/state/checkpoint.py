"""A cell's state as bytes, of which a run writes again only what has changed.

A checkpoint is a main file. Once the clients remember much, their memories go into parts: files
named by their checksum, of which the main one lists those that it needs. The bytes that travel are
the main file followed by some parts: from a running cell the new one, and to resume it all of them.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from flray.component import Memory
from flray.state import tree_file
from flray.state.memory import bytes_in
from flray.state.tree_file import DamagedCheckpoint

FORMAT = 2
NEEDS = "parts"
NAME_BYTES = 32
WORTH_PARTS = 1 << 20  # bytes of the clients' memories
ENTRY_BYTES = 200  # what a client's memory takes besides its arrays
LEAST_IN_USE = 0.25  # of a part. Below that its rest moves on, so old parts cannot fill the disk.

Tree = dict[str, Any]
Whose = tuple[str, int]
"""A field of the state, and a client in it."""

_FORGOTTEN: Memory = {}


class Files(NamedTuple):
    main: memoryview
    needs: list[str]
    """The names of its parts. A client's memory is that in the last one that has it."""
    parts: dict[str, memoryview]
    """The parts that came with the main file, by name."""


def split(content: bytes) -> Files:
    main, listed = tree_file.first_of(memoryview(content), NEEDS)
    rest, parts = memoryview(content)[len(main) :], {}
    while rest:
        part, name = tree_file.first_of(rest, tree_file.CHECKSUM)
        rest, parts[name.hex()] = rest[len(part) :], part
    needs = [listed[at : at + NAME_BYTES].hex() for at in range(0, len(listed), NAME_BYTES)]
    return Files(main, needs, parts)


def dumps(state: Tree, needs: Sequence[str] = ()) -> bytes:
    labels = {NEEDS: bytes.fromhex("".join(needs))} if needs else {}
    return tree_file.dumps(state, FORMAT, labels)


def loads(content: bytes) -> Tree:
    """The whole state, of a checkpoint that comes with all its parts."""
    return CheckpointWriter(()).resume(content)


def loads_main(content: bytes) -> Tree:
    """The state without what lies in parts."""
    return _loaded(split(content).main)


def amended(content: bytes, changes: Tree) -> bytes:
    """The checkpoint with other values for some fields that are not the clients' memories."""
    main, needs, parts = split(content)
    return b"".join([dumps(_loaded(main) | changes, needs), *parts.values()])


class CheckpointWriter:
    """Writes one run's checkpoints in turn. Whoever stores them must get every one.

    A memory is unchanged if it is the same object, since nothing in a state is ever written to.
    """

    def __init__(self, fields: Collection[str]) -> None:
        """`fields` are those of the state that map clients to their memories."""
        self._fields = fields
        self._written: dict[Whose, tuple[Memory, str]] = {}
        self._sizes: dict[str, int] = {}  # the entries of each part, the oldest part first

    def resume(self, content: bytes) -> Tree:
        """The state in a checkpoint that comes with all its parts. Those are not written again."""
        main, needs, parts = split(content)
        state, self._written, self._sizes = _loaded(main), {}, {}
        for name in needs:
            if name not in parts:
                raise DamagedCheckpoint(f"its part {name} is missing")
            part = _loaded(parts[name])
            self._note(name, dict(_entries(part, part)))
        for (field, client), (memory, _) in sorted(self._written.items()):
            if memory:
                state[field][client] = memory
        return state

    def dumps(self, state: Tree) -> bytes:
        """The main file, and one part with the memories that no earlier part has."""
        now = dict(_entries(state, self._fields))
        sizes = accumulate(ENTRY_BYTES + bytes_in(memory) for memory in now.values())
        if not (self._sizes or any(size >= WORTH_PARTS for size in sizes)):
            return dumps(state)
        now = dict.fromkeys(self._written, _FORGOTTEN) | now
        self._drop_outdated(now)
        new = {entry: now[entry] for entry in sorted(now.keys() - self._written.keys())}
        part = self._part_with(new) if new else b""
        return dumps(state | {field: {} for field in self._fields}, list(self._sizes)) + part

    def _drop_outdated(self, now: dict[Whose, Memory]) -> None:
        same = {entry: own for entry, own in self._written.items() if own[0] is now[entry]}
        in_use = Counter(name for _, name in same.values())
        self._sizes = {
            n: size for n, size in self._sizes.items() if in_use[n] >= LEAST_IN_USE * size
        }
        self._written = {entry: own for entry, own in same.items() if own[1] in self._sizes}

    def _part_with(self, memories: dict[Whose, Memory]) -> bytes:
        tree: Tree = {}
        for (field, client), memory in memories.items():
            tree.setdefault(field, {})[client] = memory
        part = dumps(tree)
        self._note(tree_file.first_of(memoryview(part), tree_file.CHECKSUM)[1].hex(), memories)
        return part

    def _note(self, name: str, memories: dict[Whose, Memory]) -> None:
        self._written |= {entry: (own or _FORGOTTEN, name) for entry, own in memories.items()}
        self._sizes[name] = len(memories)


def _entries(state: Tree, fields: Iterable[str]) -> Iterator[tuple[Whose, Memory]]:
    return (((field, c), memory) for field in fields for c, memory in state[field].items())


def _loaded(file: memoryview) -> Tree:
    is_whole = isinstance(file.obj, bytes) and len(file.obj) == len(file)  # which saves a copy
    return tree_file.loads(bytes(file.obj if is_whole else file), FORMAT)
