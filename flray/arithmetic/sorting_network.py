"""The trimmed mean as machine code, made for one number of rows.

A sorting network is a fixed list of pairs of rows. Putting each pair's lesser value first, in turn,
sorts every column, with no branch and no transposing. Written out pair by pair, it keeps most rows
in registers and sorts 16 columns in each instruction.
"""

import ctypes
from collections.abc import Iterator
from functools import lru_cache, reduce
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

WIDTH = 16
READ_AHEAD = 64  # values: the processor cannot foresee reads from a hundred rows at once

INDEX, WHOLE, FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
FLOATS, DOUBLES = ir.VectorType(FLOAT, WIDTH), ir.VectorType(ir.DoubleType(), WIDTH)
ADDRESS = ir.PointerType()
SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


def comparisons(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort. Rows past the end count as infinite, and so never move."""
    padded = list(range(1 << (count - 1).bit_length()))
    return (pair for pair in _sort(padded) if pair[1] < count)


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


class TrimmedMean:
    """Of `count` float32 rows without NaN, less each column's `cut` largest and smallest."""

    def __init__(self, count: int, cut: int) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1, jit=True
        )
        code = llvm.parse_assembly(str(_module(count, cut)))
        self._engine = llvm.create_mcjit_compiler(code, machine)  # it owns the machine code
        self._engine.finalize_object()
        self._count, self._run = count, SIGNATURE(self._engine.get_function_address("run"))

    def __call__(self, addresses: np.ndarray, width: int) -> np.ndarray:
        """`addresses` say where each row's `width` values start."""
        assert addresses.dtype == np.int64 and len(addresses) == self._count and width >= WIDTH
        result = np.empty(width, np.float32)
        self._run(addresses.ctypes.data, result.ctypes.data, width)
        return result


trimmed_mean = lru_cache(256)(TrimmedMean)


def _module(count: int, cut: int) -> ir.Module:
    module = ir.Module()
    run = ir.Function(module, ir.FunctionType(ir.VoidType(), [ADDRESS, ADDRESS, INDEX]), "run")
    run.attributes.add("nounwind")
    addresses, result, width = run.args
    entry, loop, end = (run.append_basic_block() for _ in range(3))
    ir.IRBuilder(entry).branch(loop)
    ir.IRBuilder(end).ret_void()

    builder = ir.IRBuilder(loop)
    start, last = builder.phi(INDEX), builder.sub(width, INDEX(WIDTH))
    is_last = builder.icmp_signed(">=", start, last)
    column = builder.select(is_last, last, start)  # the last 16 overlap the ones before
    mean = _middle_mean(builder, addresses, column, count, cut)
    builder.store(mean, builder.gep(result, [column], source_etype=FLOAT), align=4)
    start.add_incoming(INDEX(0), entry)
    start.add_incoming(builder.add(start, INDEX(WIDTH)), loop)
    builder.cbranch(is_last, end, loop)
    return module


def _middle_mean(builder: Any, addresses: Any, column: Any, count: int, cut: int) -> Any:
    def declare(name: str, result: ir.Type, *arguments: ir.Type) -> ir.Function:
        return ir.Function(builder.module, ir.FunctionType(result, arguments), f"llvm.{name}")

    picks = [declare(f"{name}.v{WIDTH}f32", *[FLOATS] * 3) for name in ("minnum", "maxnum")]
    prefetch = declare("prefetch.p0", ir.VoidType(), ADDRESS, WHOLE, WHOLE, WHOLE)
    rows: dict[int, Any] = {}

    def value(row: int) -> Any:
        """Loaded when it is first needed, so that it takes no register before."""
        if row not in rows:
            entry = builder.gep(addresses, [INDEX(row)], source_etype=ADDRESS)
            place = builder.gep(builder.load(entry, typ=ADDRESS), [column], source_etype=FLOAT)
            ahead = builder.gep(place, [INDEX(READ_AHEAD)], source_etype=FLOAT)
            builder.call(prefetch, [ahead, WHOLE(0), WHOLE(2), WHOLE(1)])  # to read, in cache 2
            rows[row] = builder.load(place, align=4, typ=FLOATS)
        return rows[row]

    for low, high in comparisons(count):
        pair = value(low), value(high)
        rows[low], rows[high] = (
            builder.call(pick, pair, fastmath=("nnan", "nsz")) for pick in picks
        )
    kept = [builder.fpext(value(row), DOUBLES) for row in range(cut, count - cut)]
    mean = builder.fdiv(reduce(builder.fadd, kept), DOUBLES([float(len(kept))] * WIDTH))
    return builder.fptrunc(mean, FLOATS)
