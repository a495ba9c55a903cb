"""A fast path for the trimmed mean and the median: a sorting network, compiled with LLVM.

A sorting network is a fixed list of pairs of rows. Putting each pair's lesser value first, in turn,
sorts every column, with no branch and no transposing. Written out pair by pair, it keeps most rows
in registers and sorts 16 columns in each instruction.
"""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial, reduce
from threading import Lock
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from flray.arithmetic.blocks import join_blocks

WIDTH = 16
MOST_COMPILED_PRODUCTS = 400  # entries of a mixing matrix; beyond that BLAS is as fast
READ_AHEAD = 128  # values: the processor cannot foresee reads from a hundred rows at once

INDEX, WHOLE, FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
FLOATS, DOUBLES = ir.VectorType(FLOAT, WIDTH), ir.VectorType(ir.DoubleType(), WIDTH)
ADDRESS = ir.PointerType()
SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)


def trimmed_mean(
    stripe: Tensor, cut: int, mixing: np.ndarray | None, general: Callable[[np.ndarray], np.ndarray]
) -> Tensor:
    """`ranks.trimmed_mean` of one stripe. `general` takes any block too narrow for the network."""
    updates = stripe if stripe.stride(1) == 1 else stripe.contiguous()
    count = len(updates if mixing is None else mixing)
    if mixing is not None and mixing.size <= MOST_COMPILED_PRODUCTS:
        network = _network(count, cut, len(updates))
        stored, mixing = updates.detach().numpy(), np.ascontiguousarray(mixing)
        return torch.from_numpy(network(_addresses(stored), stored.shape[1], mixing))
    network, rows = _network(count, cut, 0), np.arange(count)
    mixes = np.empty((0, len(updates)), np.float32)
    if mixing is not None:  # a row that copies an update is read from that update's memory
        is_copy = (np.count_nonzero(mixing, axis=1) == 1) & (mixing.max(axis=1) == 1)
        mixes, places = np.unique(mixing[~is_copy], axis=0, return_inverse=True)
        rows = mixing.argmax(axis=1)
        rows[~is_copy] = len(updates) + places

    def work(block: np.ndarray) -> np.ndarray:
        if block.shape[1] < WIDTH:
            return general(block)
        mixed = mixes @ block
        addresses = np.concatenate([_addresses(block), _addresses(mixed)])
        return network(addresses[rows], block.shape[1], mixes[:0])

    return join_blocks(updates, work, streams=len(mixes) <= 1)


def _addresses(rows: np.ndarray) -> np.ndarray:
    return rows.ctypes.data + rows.strides[0] * np.arange(len(rows))


def comparisons(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort. Rows past the end count as infinite, and so never move."""
    padded = list(range(1 << (count - 1).bit_length()))
    return (pair for pair in _sort(padded) if pair[1] < count)


def needed_comparisons(count: int, cut: int) -> list[tuple[int, int]]:
    """The network without the pairs that only reorder the kept values, or those cut at one end."""
    parts: list[int | None] = [(row >= cut) + (row >= count - cut) for row in range(count)]
    needed = []
    for low, high in reversed(list(comparisons(count))):
        if parts[low] is None or parts[low] != parts[high]:
            needed.append((low, high))
            parts[low] = parts[high] = None
    return needed[::-1]


def _sort(rows: list[int]) -> Iterator[tuple[int, int]]:
    if len(rows) > 1:
        yield from _sort(rows[: len(rows) // 2])
        yield from _sort(rows[len(rows) // 2 :])
        yield from _merge(rows)


def _merge(rows: list[int]) -> Iterator[tuple[int, int]]:
    if len(rows) == 2:
        yield rows[0], rows[1]
        return
    yield from _merge(rows[::2])
    yield from _merge(rows[1::2])
    yield from zip(rows[1:-1:2], rows[2::2], strict=True)


class CompiledNetwork:
    """Machine code for the trimmed mean of exactly `count` finite float32 rows.

    If `sources` is not 0, each row is a weighted sum of that many stored rows, and is computed in
    the registers.
    """

    def __init__(self, count: int, cut: int, sources: int) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1, jit=True
        )
        code = llvm.parse_assembly(str(_module(count, cut, sources)))
        self._engine = llvm.create_mcjit_compiler(code, machine)  # it owns the machine code
        self._engine.finalize_object()
        self._run = SIGNATURE(self._engine.get_function_address("run"))
        self._sizes = sources or count, count * sources

    def __call__(self, addresses: np.ndarray, width: int, mixing: np.ndarray) -> np.ndarray:
        """`addresses` say where each stored row's `width` values start."""
        assert (len(addresses), mixing.size) == self._sizes and width >= WIDTH
        assert addresses.dtype == np.int64 and mixing.dtype == np.float32
        result = np.empty(width, np.float32)
        self._run(addresses.ctypes.data, mixing.ctypes.data, result.ctypes.data, width)
        return result


_compiled, _compiling = lru_cache(256)(CompiledNetwork), Lock()


def _network(count: int, cut: int, sources: int) -> CompiledNetwork:
    with _compiling:  # or each thread would compile its own
        return _compiled(count, cut, sources)


def _module(count: int, cut: int, sources: int) -> ir.Module:
    module = ir.Module()
    run = ir.Function(module, ir.FunctionType(ir.VoidType(), [*[ADDRESS] * 3, INDEX]), "run")
    run.attributes.add("nounwind")
    addresses, mixing, result, width = run.args
    entry, loop, end = (run.append_basic_block() for _ in range(3))
    ir.IRBuilder(entry).branch(loop)
    ir.IRBuilder(end).ret_void()

    builder = ir.IRBuilder(loop)
    start, last = builder.phi(INDEX), builder.sub(width, INDEX(WIDTH))
    is_last = builder.icmp_signed(">=", start, last)
    column = builder.select(is_last, last, start)  # the last 16 overlap the ones before
    stored = cache(partial(_load, builder, addresses, column))
    row = partial(_mix, builder, stored, mixing, sources) if sources else stored
    mean = _middle_mean(builder, row, count, cut)
    builder.store(mean, builder.gep(result, [column], source_etype=FLOAT), align=4)
    start.add_incoming(INDEX(0), entry)
    start.add_incoming(builder.add(start, INDEX(WIDTH)), loop)
    builder.cbranch(is_last, end, loop)
    return module


def _call(builder: Any, name: str, result: ir.Type, *arguments: Any, **options: Any) -> Any:
    name, kind = f"llvm.{name}", ir.FunctionType(result, [each.type for each in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, arguments, **options)


def _load(builder: Any, addresses: Any, column: Any, row: int) -> Any:
    entry = builder.gep(addresses, [INDEX(row)], source_etype=ADDRESS)
    place = builder.gep(builder.load(entry, typ=ADDRESS), [column], source_etype=FLOAT)
    ahead = builder.gep(place, [INDEX(READ_AHEAD)], source_etype=FLOAT)
    # The arguments ask for data to read, in the second-level cache.
    _call(builder, "prefetch.p0", ir.VoidType(), ahead, WHOLE(0), WHOLE(2), WHOLE(1))
    return builder.load(place, align=4, typ=FLOATS)


def _mix(builder: Any, stored: Callable[[int], Any], mixing: Any, sources: int, row: int) -> Any:
    total, everywhere = FLOATS(None), ir.VectorType(WHOLE, WIDTH)(None)
    for source in range(sources):
        entry = builder.gep(mixing, [INDEX(row * sources + source)], source_etype=FLOAT)
        first = builder.insert_element(FLOATS(None), builder.load(entry, typ=FLOAT), WHOLE(0))
        factor = builder.shuffle_vector(first, first, everywhere)
        total = _call(builder, f"fmuladd.v{WIDTH}f32", FLOATS, factor, stored(source), total)
    return total


def _middle_mean(builder: Any, unsorted: Callable[[int], Any], count: int, cut: int) -> Any:
    rows: dict[int, Any] = {}

    def value(row: int) -> Any:
        """A row is loaded when it is first needed, so that it takes no register before."""
        return rows[row] if row in rows else unsorted(row)

    for low, high in needed_comparisons(count, cut):
        pair = value(low), value(high)
        rows[low], rows[high] = (
            _call(builder, f"{pick}.v{WIDTH}f32", FLOATS, *pair, fastmath=("nnan", "nsz"))
            for pick in ("minnum", "maxnum")
        )
    kept = [builder.fpext(value(row), DOUBLES) for row in range(cut, count - cut)]
    mean = builder.fdiv(reduce(builder.fadd, kept), DOUBLES([float(len(kept))] * WIDTH))
    return builder.fptrunc(mean, FLOATS)
