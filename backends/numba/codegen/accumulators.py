"""The state that a loop carries: reductions, which may run in many lanes, and scans."""

from __future__ import annotations

from collections.abc import Iterable

from graphcore.backends.numba.codegen import arithmetic
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm import storage
from graphcore.backends.numba.llvm.values import Value, fma, select
from graphcore.compilers.kernels import kir
from graphcore.ir import ops
from graphcore.ir.dtypes import BOOL, FLOAT32, FLOAT64

MAX_FLOAT32_TERMS = 128
"""After this many terms a lane's float32 sum moves to a float64 one, so its error never grows."""


class ReduceAccumulator:
    """Accumulates a reduction, in a register for each width at which its loop is emitted."""

    def __init__(
        self, scope: Scope, reduction: kir.Reduce, widths: Iterable[int], steps: int | None
    ):
        self._f, self._reduction, self._lanes = scope.f, reduction, scope.lanes
        self._dtype = reduction.carried_dtype
        self._partials = {
            lanes: self._f.variable(self._f.constant(reduction.identity, self._dtype, lanes))
            for lanes in widths
        }
        drifts = reduction.combine is ops.add and self._dtype == FLOAT32
        self._total = None
        if drifts and (steps is None or steps > 2 * MAX_FLOAT32_TERMS):
            self._total = self._f.variable(self._f.constant(0, FLOAT64, self._lanes))
            self._terms = self._f.variable(0)

    def advance(self, scope: Scope) -> None:
        operands = [scope.value(x).astype(self._dtype) for x in self._reduction.operands]
        partial = self._partials[scope.lanes]
        old = partial.value
        if len(operands) == 1:
            new = self._combined(operands[0], old)  # This way round, less waits for `old`.
        else:
            a, b = operands
            new = fma(a, b, old) if self._dtype.kind == "f" else a * b + old
        ragged = scope.mask is not None and scope.lanes != self._lanes
        partial.value = select(scope.mask, new, old) if scope.mask and ragged else new
        if self._total:
            self._terms.value += 1
            with self._f.when(self._terms.value.equals(MAX_FLOAT32_TERMS), likely=False):
                self._total.value += self._combine_partials().astype(FLOAT64)
                for variable in self._terms, *self._partials.values():
                    variable.value = 0

    def result(self) -> Value:
        value = self._combine_partials()
        if self._total:
            value = self._total.value + value.astype(FLOAT64)
        return storage.cast(value, self._reduction.dtype)

    def _combine_partials(self) -> Value:
        """Combines the partial results into one for each row, from the widest to the narrowest."""
        value, *narrower = (self._partials[n].value for n in sorted(self._partials, reverse=True))
        for other in narrower:
            value = self._combined(value.reduced(self._combined, other.lanes), other)
        return value.reduced(self._combined, self._lanes)

    def _combined(self, a: Value, b: Value) -> Value:
        return arithmetic.apply(self._f, self._reduction.combine, [a, b], self._dtype)


class ScanAccumulator:
    """Accumulates a scan, one step at a time."""

    def __init__(self, scope: Scope, scan: kir.Scan) -> None:
        self._f, self._scan = scope.f, scan
        self._dtype = scan.carried_dtype
        self._state = self._f.variable(self._f.constant(0, self._dtype, scope.lanes))
        self._started = self._f.variable(self._f.constant(False, BOOL))

    def advance(self, scope: Scope) -> None:
        *factors, term = (scope.value(x).astype(self._dtype) for x in self._scan.operands)
        previous = factors[0] * self._state.value if factors else self._state.value
        following = arithmetic.apply(self._f, self._scan.combine, [previous, term], self._dtype)
        self._state.value = select(self._started.value, following, term)
        self._started.value = True
        scope.known[self._scan] = storage.cast(self._state.value, self._scan.dtype)
