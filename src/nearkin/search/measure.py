"""The distance itself: the key of shift + (row − query), in float64, with no fused steps."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from nearkin.runtime.jit import OPTIONS, frozen, kernel
from nearkin.runtime.vectors import (
    F64,
    I16,
    I32,
    I64,
    Array,
    Emitter,
    Value,
    emitted,
    instruction,
    keep_loops_short,
    prefetch,
    vector,
)
from nearkin.search.matrices import Matrix, for_kernel, stored
from nearkin.search.norms import Norm, join, term
from nearkin.search.request import Request

_CHAINS = 4
"""Sums in column order wait on each addition, so this many run side by side."""
_AHEAD = 16
_LANES = 16


class Gauge(NamedTuple):
    norm: Norm
    points: Any
    queries: Any
    shifts: Any
    """One row for each search, or one row for all."""
    divisors: Any
    """Of the points, or None."""

    @classmethod
    def over(cls, norm: Norm, points: Matrix, queries: Matrix, shifts: Matrix) -> "Gauge":
        cells, divisors = stored(points)
        return cls(norm, for_kernel(cells), for_kernel(queries), for_kernel(shifts), divisors)

    @classmethod
    def of(cls, points: Matrix, request: Request) -> "Gauge":
        return cls.over(request.metric.norm, points, request.queries, request.shift_rows)


def load_float64(emit: Emitter, matrix: Array, row: Value, column: Value, lanes: int) -> Value:
    cells = emit.load(vector(matrix.element, lanes), matrix.data, (row, matrix.shape[1]), column)
    if isinstance(matrix.dtype, types.Float):
        return emit.ir.fpext(cells, vector(F64, lanes))
    widen = emit.ir.sitofp if matrix.dtype.signed else emit.ir.uitofp
    return widen(cells, vector(F64, lanes))


def _emit_sums(
    emit: Emitter, width: Value, sums: Value, add: Callable[[Value, Value, int], Value],
    stages: Sequence[int], narrow: Callable[[Value, int], Value] = lambda sums, _lanes: sums,
) -> Value:  # fmt: skip
    """Run `add(sums, column, lanes)` along the columns, in so many lanes at each stage and then 1.

    `narrow(sums, lanes)` comes before each stage but the first.
    """
    start = I64(0)
    for stage, lanes in enumerate([*stages, 1]):
        total = emit.variable(narrow(sums, lanes) if stage else sums)
        stop = emit.ir.and_(width, I64(-lanes))
        with emit.loop(start, stop, lanes) as column:
            emit.ir.store(add(emit.ir.load(total), column, lanes), total)
        sums, start = emit.ir.load(total), stop
    return sums


def emit_total(emit: Emitter, join: Any, width: Value, add: Any, stages: Sequence[int]) -> Value:
    """The same for float64 lanes that are joined into one."""
    zero = vector(F64, stages[0])(None)
    return emit.first(
        _emit_sums(emit, width, zero, add, stages, lambda sums, lanes: emit.fold(join, sums, lanes))
    )


class _Differences:
    """Writes the loads of shift + (row − query) for a (row, query, search) triple."""

    def __init__(self, emit: Emitter, gauge: Any, triple: list[Value]) -> None:
        self._emit = emit
        (self.p,), self._points, self._queries, self._shifts, divisors = gauge
        self._row, self._query, search = triple
        self.width = self._points.shape[1]
        self._divisor = (
            emit.load(F64, divisors.data, self._row) if isinstance(divisors, Array) else None
        )
        self._shift = emit.math("umin", search, emit.index(self._shifts.shape[0], -1))
        self.whole = self._shifts.element == I16

    def offsets(self, column: Value, lanes: int) -> Value:
        load = partial(load_float64, self._emit, column=column, lanes=lanes)
        ir, cells = self._emit.ir, load(self._points, self._row)
        if self._divisor is not None:
            cells = ir.fdiv(cells, self._emit.splat(self._divisor, lanes))
        return ir.fsub(cells, load(self._queries, self._query))

    def shifted(self, column: Value, lanes: int) -> Value:
        shifts = load_float64(self._emit, self._shifts, self._shift, column, lanes)
        return self._emit.ir.fadd(shifts, self.offsets(column, lanes))

    def keep(self, shifted: Value, column: Value) -> None:
        self._emit.store(shifted, self._shifts.data, (self._shift, self.width), column)

    def whole_key(self, *, keep: bool = False) -> Value:
        """For the rows of `whole_numbers`, whose squares add up exactly in any order."""
        emit, ir = self._emit, self._emit.ir
        assert (self._points.dtype, self._queries.dtype) == (types.uint8, types.int16)
        arrays = (
            (self._points, self._row),
            (self._queries, self._query),
            (self._shifts, self._shift),
        )

        def squares(column: Value, lanes: int) -> Value:
            cells, query, shift = (
                emit.load(vector(array.element, lanes), array.data, (row, self.width), column)
                for array, row in arrays
            )
            shifted = ir.add(shift, ir.sub(ir.zext(cells, query.type), query))
            if keep:
                self.keep(shifted, column)
            return ir.mul(*[ir.sext(shifted, vector(I32, lanes))] * 2)

        def add(sums: Value, column: Value, lanes: int) -> Value:
            terms = squares(column, lanes)
            if lanes == 1:
                return ir.add(sums, ir.zext(terms, sums.type))
            return ir.add(sums, emit.pair_sums(terms))

        def narrow(sums: Value, lanes: int) -> Value:
            if lanes > 1:
                return emit.fold(ir.add, sums, lanes // 2)
            return emit.fold(ir.add, ir.zext(sums, vector(I64, sums.type.count)))

        total = _emit_sums(emit, self.width, vector(I32, 32)(None), add, (64, 16), narrow)
        return ir.sitofp(emit.first(total), F64)


@instruction
def _dense_keys(
    _: Any, gauge: Any, owners: Any, searches: Any, rows: Any, first: Any, keys: Any
) -> Any:
    """The definition, for `_CHAINS` entries from the first: each key is summed in column order."""
    norm = gauge[0].instance_class

    def body(
        emit: Emitter, gauge: Any, owners: Array, searches: Array, rows: Array, first: Value,
        keys: Array,
    ) -> None:  # fmt: skip
        def differences(entry: Value) -> _Differences:
            entry = emit.math("smin", entry, emit.index(rows.shape[0], -1))
            row, search = (emit.load(I64, it.data, entry) for it in (rows, searches))
            return _Differences(emit, gauge, [row, emit.load(I64, owners.data, search), search])

        chains = [differences(emit.index(first, chain)) for chain in range(_CHAINS)]
        if chains[0].whole:
            with emit.repeat(first, emit.index(first, _CHAINS)) as entry:
                emit.store(differences(entry).whole_key(), keys.data, entry)
            return

        def add(sums: Value, column: Value, lanes: int) -> Value:
            terms = [norm.term(emit, of.shifted(column, lanes), of.p) for of in chains]
            for of_one_column in emit.transposed(terms):
                sums = norm.join(emit, sums, of_one_column)
            return sums

        sums = _emit_sums(emit, chains[0].width, vector(F64, _CHAINS)(None), add, [_CHAINS])
        emit.store(sums, keys.data, first)

    return emitted(types.void, body, gauge, owners, searches, rows, first, keys)


@instruction
def _dense_quick_key(_: Any, gauge: Any, triple: Any, shifted: Any) -> Any:
    norm = gauge[0].instance_class

    def body(emit: Emitter, gauge: Any, triple: Any, shifted: Value) -> Value:
        of, result = _Differences(emit, gauge, triple), emit.variable(F64(0))
        if of.whole:
            return of.whole_key()

        def add(load: Any, key: Value, column: Value, lanes: int) -> Value:
            return norm.add_roughly(emit, key, load(column, lanes), of.p)

        joined = partial(norm.join, emit)
        with emit.ir.if_else(shifted) as branches:
            for branch, load in zip(branches, (of.shifted, of.offsets), strict=True):
                with branch:
                    key = emit_total(emit, joined, of.width, partial(add, load), (_LANES, 4))
                    emit.ir.store(key, result)
        return emit.ir.load(result)

    return emitted(types.float64, body, gauge, triple, shifted)


@instruction
def add_offset(_: Any, gauge: Any, triple: Any) -> Any:
    """Add row − query to the search's dense shift, and give the new shift's key.

    The key is summed in fixed lanes, and so is the same on every CPU.
    """
    norm = gauge[0].instance_class

    def body(emit: Emitter, gauge: Any, triple: Any) -> Value:
        of = _Differences(emit, gauge, triple)
        if of.whole:
            return of.whole_key(keep=True)

        def add(key: Value, column: Value, lanes: int) -> Value:
            shifted = of.shifted(column, lanes)
            of.keep(shifted, column)
            return norm.join(emit, key, norm.term(emit, shifted, of.p))

        return emit_total(emit, partial(norm.join, emit), of.width, add, [_LANES])

    return emitted(types.float64, body, gauge, triple)


def _sparse_key(gauge: Any, triple: Any, shifted: bool) -> Any:
    """Columns that all three rows lack add nothing, so this equals the dense sum."""
    row, query, search = triple
    points, queries, shifts = gauge.points, gauge.queries, gauge.shifts
    search = min(search, len(shifts.starts) - 2)
    y, x, s = points.starts[row], queries.starts[query], shifts.starts[search]
    key, end = 0.0, 1 << 62
    while True:
        y_column = points.columns[y] if y < points.starts[row + 1] else end
        x_column = queries.columns[x] if x < queries.starts[query + 1] else end
        s_column = shifts.columns[s] if s < shifts.starts[search + 1] else end
        column = min(y_column, x_column, s_column)
        if column == end:
            return key
        offset = points.values[y] if y_column == column else 0.0
        offset -= queries.values[x] if x_column == column else 0.0
        shift = shifts.values[s] if s_column == column else 0.0
        key = join(gauge.norm, key, term(gauge.norm, shift + offset))
        y += y_column == column
        x += x_column == column
        s += s_column == column


def quick_key(gauge: Gauge, triple: Any, shifted: bool) -> float:
    """In kernels: the key of (row, query, search), summed in an order that suits vectors."""
    raise TypeError("only kernels can call this")


@overload(quick_key, jit_options=OPTIONS, strict=False)
def _choose_quick_key(gauge: Any, triple: Any, shifted: Any) -> Any:
    if isinstance(gauge[1], types.Array):
        return lambda gauge, triple, shifted: _dense_quick_key(gauge, triple, shifted)
    return _sparse_key


@kernel
def _measure_dense(gauge: Any, owners: Any, searches: Any, rows: Any, keys: Any) -> None:
    keep_loops_short()
    for first in range(0, len(rows), _CHAINS):
        for ahead in range(first + _AHEAD, min(first + _AHEAD + _CHAINS, len(rows))):
            prefetch(gauge.points, rows[np.uint64(ahead)])
        _dense_keys(gauge, owners, searches, rows, first, keys)


@kernel
def _measure_sparse(gauge: Any, owners: Any, searches: Any, rows: Any, keys: Any) -> None:
    for entry, search in enumerate(searches):
        keys[entry] = quick_key(gauge, (rows[entry], owners[search], search), True)


def measure(gauge: Gauge, owners: np.ndarray, searches: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The exact key of each row for the search beside it."""
    keys = np.empty(len(rows) + _CHAINS)
    fill = _measure_dense if isinstance(gauge.points, np.ndarray) else _measure_sparse
    fill(gauge, *(frozen(it.astype(np.int64, copy=False)) for it in (owners, searches, rows)), keys)
    return keys[: len(rows)]
