"""Counts a kernel's arithmetic, and the memory that it touches, for profiles."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from graphcore.compilers.cost import Cost
from graphcore.compilers.kernels import kir
from graphcore.ir import Op, dims, dtypes, ops
from graphcore.ir.dims import Axis, Unknown
from graphcore.ir.dtypes import DType


def is_arithmetic(op: Op, dtype: DType) -> bool:
    """Whether an op with this result counts as a floating-point operation."""
    return dtypes.is_float(dtype) and not op.keeps_values and op is not ops.where


def kernel_cost(kernel: kir.Kernel, sizes: Mapping[str, int]) -> Cost:
    """The least that `kernel` has to do: a value counts once, however often tiles repeat it."""
    counter = _Counter(kernel, sizes)
    return Cost(0, 0) if counter.is_empty() else Cost(counter.flops(), counter.bytes())


class _Counter:
    def __init__(self, kernel: kir.Kernel, sizes: Mapping[str, int]) -> None:
        self._kernel, self._sizes = kernel, sizes

    def is_empty(self) -> bool:
        return max(map(self._stored, self._kernel.stores), default=1) == 0

    def flops(self) -> int:
        total = sum(
            self._points(value.varies)
            for value in self._kernel.values
            if isinstance(value, kir.Apply) and is_arithmetic(value.op, value.dtype)
        )
        for nest in self._kernel.nests:
            if isinstance(nest, kir.Attention):
                total += self._attention(nest)
            else:
                each = sum(len(x.operands) for x in nest.carried if dtypes.is_float(x.dtype))
                total += each * self._points([kir.ROW, *nest.axes])
        for store in self._kernel.stores:
            if store.combine and is_arithmetic(store.combine, store.value.dtype):
                total += self._stored(store)
        return total

    def bytes(self) -> int:
        read, written = Counter[kir.Buffer](), Counter[kir.Buffer]()
        for load in self._kernel.loads:
            read[load.buffer] += 0 if load.rereads else self._points(load.varies)
        for store in self._kernel.stores:
            written[store.buffer] += self._stored(store)
            read[store.buffer] += self._stored(store) if store.combine else 0
        return sum(
            min(count, dims.evaluate(buffer.spec.size, self._sizes)) * buffer.spec.dtype.itemsize
            for buffer, count in [*read.items(), *written.items()]
            if not buffer.local
        )

    def _points(self, varies: Iterable[Unknown]) -> int:
        """How many different values something takes, which varies with these."""
        axes = set(varies)
        if not axes.isdisjoint([kir.ROW, kir.STEP]):
            axes.update(self._kernel.rows)
        if kir.STEP in axes:
            # Of the loops that carry a value from step to step, or else of attention's scores.
            for nest in self._kernel.nests:
                if isinstance(nest, kir.Attention):
                    axes.update([nest.query, nest.key])
                elif any(isinstance(value, kir.Scan) for value in nest.carried):
                    axes.update(nest.axes)
                    break
        return math.prod(self._extent(axis) for axis in axes if isinstance(axis, Axis))

    def _extent(self, axis: Axis) -> int:
        return dims.evaluate(axis.extent, self._sizes)

    def _stored(self, store: kir.Store) -> int:
        chosen = (axis for at in kir.indirections(store.index) for axis in at.value.varies)
        return self._points([*dims.unknowns(store.index), *chosen])

    def _attention(self, attention: kir.Attention) -> int:
        """Counts its products of matrices, without the scores that a causal mask hides."""
        head_dim, width = self._extent(attention.head_dim), self._extent(attention.width)
        columns = {"q": head_dim, "k": head_dim, "v": width, "result": width}
        terms = head_dim + sum(columns.get(name, 0) for name in attention.stores)
        if attention.stores.keys() & {"q", "k"}:
            terms += width  # The gradient of the weights, which those two share.
        return 2 * terms * self._points(self._kernel.rows) * self._scores(attention)

    def _scores(self, attention: kir.Attention) -> int:
        queries, keys = self._extent(attention.query), self._extent(attention.key)
        if (visible := attention.operands.get("visible")) is None or not queries:
            return queries * keys
        # Each query sees one more key than the last, so the two ends give the mean.
        ends = (dims.substitute(visible.index, {attention.query: at}) for at in (0, queries - 1))
        return queries * sum(max(dims.evaluate(end, self._sizes), 0) for end in ends) // 2
