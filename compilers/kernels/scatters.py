"""Lowers scatters, whose indices may repeat: the last write stays, and sums must not drift."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from functools import reduce

from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.copies import copy
from graphcore.compilers.kernels.kir import Buffer
from graphcore.compilers.kernels.machine import Machine
from graphcore.ir import Node, Op, TensorSpec, dims, dtypes, ops
from graphcore.ir.dtypes import FLOAT32, FLOAT64, INT64
from graphcore.ir.ops.views import flat

MAX_NARROW_TERMS = 256
"""A float32 scatter-add of up to this many updates cannot drift far. More are summed in float64."""

MAX_WIDENED_BINS = 1 << 16
"""A target so small is widened whole, as the copy stays in the cache. So is any with more updates
than elements."""

MAX_PARTS, UPDATES_PER_BIN, MIN_PART = 8, 4, 1 << 14
"""The updates are summed in parts that threads can share, if each has so many for each element of
its own copy of the target, and in all. The sizes alone decide, so that the bits are fixed."""


def lower_scatter(
    node: Node, buffers: Mapping[Node, Buffer], machine: Machine
) -> Iterator[kir.Kernel]:
    """The kernels that write `node`'s buffer, in the order that they must run."""
    scatter = _Scatter(node, buffers, machine)
    if node.op is ops.scatter_set:
        return scatter.by_last() if machine.atomics and scatter.count != 1 else scatter.directly()
    if not isinstance(node.op, ops.CombiningScatter):
        raise e.unsupported(node)
    if node.op is not ops.scatter_add:
        rounds = node.op is ops.scatter_mul and dtypes.is_float(node.dtype) and scatter.count != 1
        return scatter.widened() if rounds and node.dtype != FLOAT64 else scatter.directly()
    few = isinstance(scatter.count, int) and scatter.count <= (
        MAX_NARROW_TERMS if node.dtype == FLOAT32 else 1
    )
    if few or not dtypes.is_float(node.dtype) or node.dtype == FLOAT64:
        return scatter.directly()
    size, updated = node.spec.size, dims.estimate(node.operands[1].spec.size)
    small = (isinstance(size, int) and size <= MAX_WIDENED_BINS) or dims.estimate(size) <= updated
    return scatter.widened() if small else scatter.by_owners()


class _Scatter:
    def __init__(self, node: Node, buffers: Mapping[Node, Buffer], machine: Machine) -> None:
        self._node, self._machine = node, machine
        self._buffers = ChainMap({}, buffers)  # type: ignore[arg-type, var-annotated]
        self._base, self._updates, *indices = node.operands
        self._shape, every = indices[0].shape, tuple(range(len(indices)))
        self.count = dims.product(self._shape)

        # Each place that is written gets one of its updates for an owner. No other place is read.
        self._numbers = ops.flat_positions(self._shape)
        places = TensorSpec([node.shape[axis] for axis in node.attrs["axes"]], INT64)
        self._owners = ops.scatter_set(ops.filled(places, 0), self._numbers, *indices, axes=every)
        self._owner = ops.gather(self._owners, *indices, axes=every)
        self._buffers[self._owners] = Buffer(places)

    def directly(self) -> Iterator[kir.Kernel]:
        yield copy(self._base, self._buffers[self._node], self._buffers)
        yield self._kernel(self._node, self._updates)

    def by_last(self) -> Iterator[kir.Kernel]:
        """Writes only the last update of each place, for updates that run at once."""
        yield self._claims(ops.filled(self._numbers.spec, 0))
        yield self._kernel(self._owners, self._numbers, combine=ops.maximum)
        yield copy(self._base, self._buffers[self._node], self._buffers)
        yield self._kernel(self._node, self._updates, only=ops.equal(self._owner, self._numbers))

    def widened(self) -> Iterator[kir.Kernel]:
        """A sum or a product in a float64 copy of the target, or in one for each part."""
        node, shape, parts = self._node, self._node.shape, self._count_parts()
        starts = ops.broadcasted(ops.converted(self._base, FLOAT64), (parts, *shape))
        if parts > 1:
            starts = ops.where(ops.equal(ops.iota(shape=starts.shape, axis=0), 0), starts, -0.0)
        yield copy(starts, sums := Buffer(starts.spec), self._buffers)
        yield self._kernel(node, self._updates, target=sums, parts=parts)
        copies = (ops.reshaped(ops.sliced(starts, 0, at, 1), shape) for at in range(parts))
        yield copy(reduce(ops.add, copies), self._buffers[node], {starts: sums})

    def by_owners(self) -> Iterator[kir.Kernel]:
        """A sum in float64 whose cost is that of the updates, however large the target.

        Updates are summed into their owners' rows, and the rows are then added to the target: all
        but the owners' are still -0.0, which changes nothing.
        """
        shape = self.count, *self._updates.shape[len(self._shape) :]
        zeros, wide = (
            ops.filled(TensorSpec(shape, FLOAT64), -0.0),
            ops.converted(self._updates, FLOAT64),
        )
        sums = ops.scatter_add(zeros, wide, self._owner, axes=(0,))
        self._buffers[sums] = Buffer(sums.spec)
        yield self._claims(self._numbers)
        yield copy(zeros, self._buffers[sums], self._buffers)
        yield self._kernel(sums, wide)
        yield copy(self._base, self._buffers[self._node], self._buffers)
        yield self._kernel(self._node, ops.reshaped(sums, self._updates.shape))

    def _count_parts(self) -> int:
        """Returns how many parts the updates make. A power of two shares out evenly."""
        if self._machine.atomics or not self._shape or self._node.op is not ops.scatter_add:
            return 1
        least = max(UPDATES_PER_BIN * dims.estimate(self._node.spec.size), MIN_PART)
        most = min(dims.estimate(self._updates.spec.size) // least, MAX_PARTS)
        return 1 << (most // 2).bit_length()

    def _claims(self, numbers: Node) -> kir.Kernel:
        """Has each update write its number as its place's owner. Any one of them may stay."""
        combine = ops.copy if self._machine.atomics else None
        return self._kernel(self._owners, numbers, combine=combine)

    def _kernel(
        self,
        node: Node,
        updates: Node,
        target: Buffer | None = None,
        combine: Op | None = None,
        only: Node | None = None,
        parts: int = 1,
    ) -> kir.Kernel:
        """Writes `updates` where `node` does. The axes that are not indexed are always parallel.

        So are the `parts` of the first axis, each of which has its own copy in `target`.
        """
        values, target = e.reading(self._buffers), target or self._buffers[node]
        rows, rest = values.axes("i", updates.shape[len(self._shape) :])
        shares, (part,) = values.axes("i", [parts])
        steps = [dims.ceil_divide(size, parts) for size in self._shape[:1]]
        indexed, update = values.axes("k", [*steps, *self._shape[1:]])
        exists = None
        if parts > 1:
            update = part * steps[0] + update[0], *update[1:]
            exists = e.within(update[0], self._shape[0])
        place, inside = values.selected(
            node, node.operands[2:], node.attrs["axes"], update + rest, exists
        )
        value = values.read(updates, update + rest, exists)
        if isinstance(node.op, ops.CombiningScatter):
            value = e.converted(value, dtypes.compute_dtype(target.spec.dtype))
            combine = node.op.combine
        guard = e.both(exists, inside, values.read(only, update) if only else None)
        write = kir.Store(target, flat((part, *place), (parts, *node.shape)), value, guard, combine)
        values.computed[node] = None
        if self._machine.atomics:
            return values.kernel((*indexed, *rows), write)
        return values.kernel((*shares, *rows), kir.Loop(indexed, (), (write,), ordered=True))
