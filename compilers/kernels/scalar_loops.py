"""Lowers a scan of a few numbers to one kernel, whose rows are its steps.

Each element becomes an expression of its own. To call a kernel for each op of such a body would
take longer than all its arithmetic.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.expressions import Guard
from graphcore.compilers.kernels.kir import Buffer, Value
from graphcore.ir import Kind, Node, Shape, dtypes, ops
from graphcore.ir.dims import Axis
from graphcore.ir.ops.movement import replaced
from graphcore.ir.ops.views import Index, flat
from graphcore.ir.spec import resolve_shape

MAX_WIDTH = 9
"""The most elements in a value. Wider ones are faster in vectors, with a kernel for each."""

MAX_OPERATIONS = 2000

_UNCOMPUTED = Kind.STORED, Kind.GENERATED, Kind.VIEW
_COMPUTED = Kind.ELEMENTWISE, Kind.PAD, Kind.ASSEMBLY, Kind.REDUCTION


def is_scalar_loop(node: Node) -> bool:
    if node.op is not ops.scan:
        return False
    body = node.attrs["body"].module
    nodes = body.live_nodes()
    if any(x.op.can_fail or (x.op is not ops.dim and list(x.sizes())) for x in nodes):
        return False
    computed = [x for x in nodes if x.op.kind not in _UNCOMPUTED]
    if not all(x.op.kind in _COMPUTED or x.op is ops.contract for x in computed):
        return False
    is_narrow = all(0 < x.spec.size <= MAX_WIDTH for x in [*computed, *body.outputs])
    return (
        is_narrow and sum(x.spec.size * math.prod(_summed(x)) for x in computed) <= MAX_OPERATIONS
    )


def lower_scalar_loop(
    node: Node, buffers: Mapping[Node, Buffer], results: Sequence[Buffer]
) -> kir.Kernel:
    """Returns the kernel. `buffers` has those of the body's parameters and constants.

    A row parameter's is that of all its rows. The carries are in their `results` throughout.
    """
    body, length = node.attrs["body"], node.attrs["length"]
    (carries, rows, _), step = ops.by_role(node, body.parameters), Axis("step", length)
    at = length - 1 - step.dim if node.attrs["reverse"] else step.dim

    def load(x: Node, index: Index, guard: Guard) -> Value | None:
        if x not in buffers:
            return None
        offset = flat(index, x.shape) + (at * x.spec.size if x in rows else 0)
        return kir.Load(x.dtype, buffers[x], x in carries, index=offset)

    values = _Elements(load)
    for x in body.module.live_nodes():  # In order, so that nothing recurses deeply.
        for index in _indices(x.shape) if x.op.kind not in _UNCOMPUTED else ():
            values.read(x, index)
    stores = []
    for place, (y, buffer) in enumerate(zip(body.outputs, results, strict=True)):
        start = 0 if place < len(carries) else at * y.spec.size
        for offset, index in enumerate(_indices(y.shape)):
            stores.append(kir.Store(buffer, start + offset, values.read(y, index)))
    kernel = values.kernel((step,), *stores)
    return replace(kernel, ops=("scan", *kernel.ops), nodes=(*kernel.nodes, node), ordered=True)


def _indices(shape: Shape) -> Iterator[tuple[int, ...]]:
    return itertools.product(*map(range, resolve_shape(shape, {})))


def _summed(node: Node) -> Shape:
    """The sizes of the loops that make one element of `node`."""
    if node.op.kind is Kind.REDUCTION:
        return tuple(node.operands[0].shape[axis] for axis in node.attrs["axes"])
    return tuple(ops.summed_labels(node).values()) if node.op is ops.contract else ()


class _Elements(e.Expressions):
    """Expressions at fixed indices, for which loops are unrolled and guards are decided."""

    def _element(self, node: Node, index: Index, guard: Guard) -> Value:
        if node.op is ops.concatenate:
            at = int(index[axis := node.attrs["axis"]])
            for part in node.operands:
                if at < int(part.shape[axis]):
                    return self.read(part, replaced(index, axis, at))
                at -= int(part.shape[axis])
        if node.op in (ops.pad, ops.update_slice):
            *whole, part = node.operands
            places = zip(index, node.attrs["starts"], node.attrs["steps"], strict=True)
            found = [divmod(int(i - start), step) for i, start, step in places]
            if all(
                0 <= i < int(n) and not rest for (i, rest), n in zip(found, part.shape, strict=True)
            ):
                return self.read(part, tuple(i for i, _ in found))
            return self.read(whole[0], index) if whole else e.constant(node.dtype, 0)
        if isinstance(node.op, ops.Reduction) or node.op is ops.contract:
            op = node.op if isinstance(node.op, ops.Reduction) else ops.sum_
            first = e.constant(dtypes.compute_dtype(node.dtype), op.identity(node.dtype))
            terms = (self._term(node, index, inner) for inner in _indices(_summed(node)))
            return e.converted(reduce(partial(e.apply, op.combine), terms, first), node.dtype)
        return super()._element(node, index, guard)

    def _term(self, node: Node, index: Index, inner: Index) -> Value:
        wide = dtypes.compute_dtype(node.dtype)
        if node.op is ops.contract:
            *sides, out = node.attrs["subscripts"].labels
            at = dict(zip([*out, *ops.summed_labels(node)], index + inner, strict=True))
            factors = (
                self.read(x, tuple(map(at.__getitem__, own)))
                for x, own in zip(node.operands, sides, strict=True)
            )
            return e.apply(ops.mul, *(e.converted(x, wide) for x in factors))
        [x], kept, reduced = node.operands, iter(index), iter(inner)
        place = tuple(
            next(reduced if axis in node.attrs["axes"] else kept) for axis in range(x.ndim)
        )
        return e.converted(self.read(x, place), wide)
