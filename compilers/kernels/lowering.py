"""Lowers a fused group to one kernel, in which members share loops wherever they can."""

from __future__ import annotations

import itertools
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from graphcore.compilers.fusion import accesses
from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.expressions import Guard
from graphcore.compilers.kernels.kir import Buffer, Value
from graphcore.errors import InvalidModuleError
from graphcore.ir import Group, Kind, Node, Shape, Size, TensorSpec, dims, dtypes, ops
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import INT64
from graphcore.ir.node import ancestry
from graphcore.ir.ops.views import Index


@dataclass
class _Stage:
    """An inner loop that is still being filled."""

    axes: tuple[Axis, ...]
    ordered: bool
    carried: list[kir.Reduce | kir.Scan] = field(default_factory=list)
    checks: list[kir.Check] = field(default_factory=list)
    stores: list[kir.Store] = field(default_factory=list)
    sorts: list[kir.Sort] = field(default_factory=list)
    """What follows the loop."""

    def statements(self) -> list[kir.Statement]:
        body: tuple[kir.Check | kir.Store, ...] = (*self.checks, *self.stores)
        return [kir.Loop(self.axes, tuple(self.carried), body, self.ordered), *self.sorts]


@dataclass
class _Result:
    """What is known of a member that has been lowered."""

    rows: tuple[int, ...]
    index: Index
    value: Value
    ready: int
    """The first stage that may read any of its elements."""
    stage: _Stage | None = None
    """The loop over its elements, unless it has only one in a row."""
    spill: Buffer | None = None


def lower_group(
    group: Group, buffers: Mapping[Node, Buffer], materialized: Container[Node]
) -> kir.Kernel:
    """The kernel that computes `group`, and stores the members that have a buffer."""
    return _Lowering(group, buffers, materialized).kernel


class _Lowering:
    def __init__(self, group: Group, buffers: Mapping[Node, Buffer], materialized: Container[Node]):
        self._buffers, self._materialized = buffers, materialized
        self._values = e.Expressions(self._existing)
        self._results: dict[Node, _Result] = {}
        self._stages: list[_Stage] = []
        self._row = _Stage((), ordered=False)
        first = group[0]
        rows, self._row_index = self._values.axes("i", (first.node.shape[a] for a in first.rows))
        for node, axes in group:
            natural = accesses.natural_rows(node)
            fits = set(axes) <= set(natural) if accesses.is_pointwise(node) else axes == natural
            if not fits or [node.shape[a] for a in axes] != [row.extent for row in rows]:
                raise InvalidModuleError(f"{node} does not have its kernel's rows", node.source)
            self._add(node, axes)
        body = [statement for stage in self._stages for statement in stage.statements()]
        body += [*self._row.checks, *self._row.stores]
        self.kernel = self._values.kernel(rows, *body)
        del self._values  # It refers back here, and the cycle would keep dropped weights alive.

    def _add(self, node: Node, rows: tuple[int, ...]) -> None:
        shape, inside = accesses.loop_shape(node), accesses.inner_loops(node, rows)
        extents = tuple(shape[at] for at in inside)
        ready = self._earliest_stage(node, inside)
        stage = None
        if inside or not accesses.is_pointwise(node):
            ordered = node.op.kind is Kind.SCAN
            ready, stage = self._stage(ready, extents or _summed_loops(node), ordered)
        inner = tuple(axis.dim for axis in stage.axes) if stage else ()
        placed = dict(zip((*rows, *inside), (*self._row_index, *inner), strict=False))
        index = tuple(placed.get(at, 0) for at in range(len(shape)))

        if accesses.is_pointwise(node):
            value = self._pointwise(node, index, stage or self._row)
        elif stage and node.op is ops.argsort:
            value, ready, stage, index = self._sorted(node, index, ready)
        else:
            assert stage
            value = self._carried(node, index, inner)
            stage.carried.append(value)
            stage = stage if isinstance(value, kir.Scan) else None
        self._values.computed[node] = None
        index = index[: node.ndim]
        self._results[node] = _Result(rows, index, value, ready, stage)
        if node in self._buffers:
            (stage or self._row).stores.append(e.store(self._buffers[node], index, value))

    def _earliest_stage(self, node: Node, inside: tuple[int, ...]) -> int:
        """Finds the first stage that may compute `node`: an operand's own, if they go in step."""
        earliest = 0
        for source, pattern in accesses.reads(node, self._materialized) if self._results else ():
            if result := self._results.get(source):
                loops = accesses.inner_loops(source, result.rows) if result.stage else ()
                in_step = bool(loops) and tuple(pattern[at] for at in loops) == inside
                earliest = max(earliest, result.ready - in_step)
        return earliest

    def _stage(self, earliest: int, extents: Shape, ordered: bool) -> tuple[int, _Stage]:
        """A stage with these loops, and the number of the next one."""
        wanted = [extent for extent in extents if extent != 1]
        for at, stage in itertools.islice(enumerate(self._stages), earliest, None):
            if stage.ordered == ordered and [axis.extent for axis in stage.axes] == wanted:
                return at + 1, stage
        self._stages.append(_Stage(self._values.axes("k", extents)[0], ordered))
        return len(self._stages), self._stages[-1]

    def _existing(self, node: Node, index: Index, guard: Guard) -> Value | None:
        result = self._results.get(node)
        if result is None:
            return e.load(self._buffers[node], index, guard) if node in self._buffers else None
        if tuple(index[at] for at in result.rows) != self._row_index:
            raise InvalidModuleError(f"{node} is read from another row of its kernel", node.source)
        if result.stage is None or index == result.index:
            return result.value
        if node in self._buffers:
            return e.load(self._buffers[node], index, guard, rereads=True)
        inside = accesses.inner_loops(node, result.rows)
        if result.spill is None:
            result.spill = _local([node.shape[at] for at in inside], node)
            own = tuple(result.index[at] for at in inside)
            result.stage.stores.append(e.store(result.spill, own, result.value))
        return e.load(result.spill, tuple(index[at] for at in inside), guard)

    def _pointwise(self, node: Node, index: Index, stage: _Stage) -> Value:
        if node.op is ops.check:
            holds = self._values.read(node.operands[0], index)
            stage.checks.append(kir.Check(holds, holds, node))
            return holds
        if node.op is not ops.check_index:
            return self._values.compute(node, index)
        given = self._values.read(node.operands[0], index)
        value, size = e.converted(given, INT64), e.position(node.attrs["size"])
        zero = e.constant(INT64, 0)
        if node.attrs["wrap"] and dtypes.kind(given.dtype) == "i":
            negative = e.apply(ops.less, value, zero)
            value = e.apply(ops.where, negative, e.apply(ops.add, value, size), value)
        bounds = e.apply(ops.less_equal, zero, value), e.apply(ops.less, value, size)
        stage.checks.append(kir.Check(e.apply(ops.and_, *bounds), given, node))
        return value

    def _carried(self, node: Node, index: Index, inner: Index) -> kir.Reduce | kir.Scan:
        op, read = node.op, self._values.read
        if isinstance(op, ops.Scan) or op is ops.recurrence:
            combine = op.reduction.combine if isinstance(op, ops.Scan) else ops.add
            operands = tuple(read(x, index) for x in node.operands)
            return kir.Scan(node.dtype, combine, operands=operands)
        if isinstance(op, ops.Reduction):
            [x], axes = node.operands, node.attrs["axes"]
            kept, reduced = iter(index), iter(index[node.ndim :])
            operands = (
                read(x, tuple(next(reduced if a in axes else kept) for a in range(x.ndim))),
            )
            return kir.Reduce(node.dtype, op.combine, op.identity(node.dtype), operands=operands)
        counters = iter(inner)
        summed = tuple(0 if size == 1 else next(counters) for size in _summed_loops(node))
        if op is ops.contract:
            *labels, out = node.attrs["subscripts"].labels
            at = dict(zip([*out, *ops.summed_labels(node)], index + summed, strict=True))
            pairs = zip(node.operands, labels, strict=True)
            operands = tuple(read(x, tuple(at[label] for label in own)) for x, own in pairs)
        elif op is ops.block_product:
            left, right = ops.block_factors(*node.operands, **node.attrs)
            column = *index[: right.ndim - 4], index[-1]
            operands = read(left, index[:-1] + summed), read(right, column + summed)
            for made in ancestry([left, right], lambda x: () if x in node.operands else x.operands):
                if made not in node.operands:  # It is no node of the module.
                    self._values.computed.pop(made, None)
        elif op is ops.overlap_add:
            operands = (self._values.strided(node.operands[0], _overlaps(node, index, summed)),)
        else:
            raise e.unsupported(node)
        return kir.Reduce(node.dtype, ops.add, 0, operands=operands)

    def _sorted(self, node: Node, index: Index, ready: int) -> tuple[Value, int, _Stage, Index]:
        """Lowers a sort: one stage gathers the keys, and a later one goes through their order."""
        [x], axis = node.operands, node.attrs["axis"]
        keys, order = _local([x.shape[axis]], x), _local([node.shape[axis]], node)
        filling = self._stages[ready - 1]
        filling.stores.append(e.store(keys, (index[axis],), self._values.read(x, index)))
        filling.sorts.append(kir.Sort(keys, order, node.attrs["descending"]))
        ready, stage = self._stage(ready, (node.shape[axis],), ordered=False)
        at = stage.axes[0].dim if stage.axes else 0
        return e.load(order, (at,)), ready, stage, (*index[:axis], at, *index[axis + 1 :])


def _local(shape: list[Size], like: Node) -> Buffer:
    return Buffer(TensorSpec(shape, like.dtype), local=True)


def _summed_loops(node: Node) -> Shape:
    """The loops of a sum that are not axes of its operand."""
    if node.op is ops.contract:
        return tuple(ops.summed_labels(node).values())
    if node.op is ops.block_product:
        *_, blocks, size = node.operands[2].shape
        return blocks, 8 // node.attrs["bits"], size
    if node.op is ops.overlap_add:
        sizes = node.operands[0].shape[node.ndim :]
        taps = zip(sizes, node.attrs["steps"], node.attrs["dilations"], strict=True)
        return tuple(dims.ceil_divide(size, step) if d == 1 else size for size, step, d in taps)
    return ()


def _overlaps(node: Node, index: Index, summed: Index) -> list[tuple[Size, int]]:
    """Which window, and which tap of it, lands on `index`.

    Without dilation only every `step`th tap can, so the loop goes over just those.
    """
    lead = node.ndim - len(summed)
    windows, taps = [], []
    axes = zip(index[lead:], summed, node.attrs["steps"], node.attrs["dilations"], strict=True)
    for i, k, step, dilation in axes:
        windows.append((i // step - k, 1) if dilation == 1 else (i - k * dilation, step))
        taps.append((i - (i // step - k) * step if dilation == 1 else k, 1))
    return [*((i, 1) for i in index[:lead]), *windows, *taps]
