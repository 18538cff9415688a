"""Finds the weights that are worth rounding, and rebuilds the nodes that read them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from graphcore.compilers.quantize import rounding
from graphcore.compilers.quantize.rounding import Rounded, Scheme, Weight
from graphcore.ir import Kind, Module, Node, Region, TensorSpec, dims, dtypes, ops
from graphcore.ir.dtypes import FLOAT32, UINT8
from graphcore.ir.spec import Axes

MIN_ELEMENTS = 1 << 12
"""A smaller weight stays in the cache anyway, so rounding it would lose accuracy for nothing."""

MIN_SHARING = 16
"""With fewer numbers to a scale, as in a depthwise convolution, the scales eat up the saving."""


class Use(NamedTuple):
    """How a node reads some weights."""

    weights: tuple[Weight, ...]
    rebuild: Callable[..., Node]
    """Gives the node again, from itself and from each weight rounded."""

    def applied(self, node: Node, rounded: Mapping[Weight, Rounded]) -> Node:
        return self.rebuild(node, *map(rounded.__getitem__, self.weights))


def rebuilt(module: Module, uses: Mapping[Node, Use], rounded: Mapping[Weight, Rounded]) -> Module:
    pending = iter(uses.values())  # `rewrite` shows the nodes in order, but with new operands.
    return module.rewrite(lambda node: next(pending).applied(node, rounded), only=uses)


def weights_of(uses: Iterable[Use]) -> list[Weight]:
    return list(dict.fromkeys(weight for use in uses for weight in use.weights))


def stored_size(node: Node) -> int:
    return dims.estimate(node.spec.size) if node.op.kind is Kind.STORED else 0


def weight_uses(module: Module, scheme: Scheme, given: Mapping[Node, int] = {}) -> dict[Node, Use]:
    """Finds the readers of weights: the same at every call, and no larger than their sources.

    `given` has the inputs of a region that are such, each with the size of its source.
    """
    frozen = dict(given)
    tables = {_stored(x.operands[0], [])[0].node for x in module.nodes if x.op is ops.gather}
    uses: dict[Node, Use] = {}
    for node in module.nodes:
        fed = node.op is ops.input_ or node in module.updates or any(True for _ in node.sizes())
        if not fed and all(x in frozen for x in node.operands):
            frozen[node] = max([stored_size(node), *(frozen[x] for x in node.operands)])
            continue
        if node.regions and (use := _use_inside(node, scheme, frozen)):
            uses[node] = use
        for at, x in enumerate(node.operands):
            if x in frozen and dtypes.is_float(x.dtype) and (use := _use(node, at, scheme, tables)):
                [(weight, axes, _)] = use.weights
                sharing = dims.estimate(dims.product(weight.shape[axis] for axis in axes))
                size = dims.estimate(weight.spec.size)
                if MIN_ELEMENTS <= size <= frozen[x] and sharing >= MIN_SHARING:
                    uses[node] = use
    return uses


def _use_inside(node: Node, scheme: Scheme, frozen: Mapping[Node, int]) -> Use | None:
    """The use of the weights that a loop or a branch captures. It takes the rounded ones too."""
    is_loop, arguments = node.op in (ops.scan, ops.while_), ops.arguments_of(node, node.operands)
    places = range(len(arguments))
    captured = ops.by_role(node, places).captured if is_loop else places
    inner: dict[str, dict[Node, Use]] = {}
    outer: dict[Weight, Weight] = {}
    for name, region in node.regions.items():
        stands_for = {region.parameters[at]: arguments[at] for at in captured}
        sizes = {x: frozen[operand] for x, operand in stands_for.items() if operand in frozen}
        found = weight_uses(region.module, scheme, sizes).items()
        inner[name] = {x: use for x, use in found if all(w.node in sizes for w in use.weights)}
        outer |= {w: w._replace(node=stands_for[w.node]) for w in weights_of(inner[name].values())}
    weights = tuple(dict.fromkeys(outer.values()))

    def rebuild(node: Node, *rounded: Rounded) -> Node:
        added, attrs, unread = list(chain(*rounded)), dict(node.attrs), set(captured)
        for name, region in node.regions.items():
            more = [
                ops.input_(name=f"rounded{at}", shape=x.shape, dtype=x.dtype)
                for at, x in enumerate(added, len(arguments))
            ]
            pairs = dict(zip(weights, map(Rounded, more[::2], more[1::2]), strict=True))
            module = rebuilt(region.module, inner[name], {w: pairs[x] for w, x in outer.items()})
            module = replace(Module.of([*module.outputs, *module.checks]), outputs=module.outputs)
            attrs[name] = Region([*region.parameters, *more], module)
            unread -= {at for at, x in enumerate(region.parameters) if x in module.inputs}
        # Zeros stand for the weights that are no longer read, so that they can be freed.
        operands = enumerate(node.operands, len(arguments) - len(node.operands))
        kept = (ops.filled(x.spec, 0) if at in unread else x for at, x in operands)
        return node.op(*kept, *added, **attrs)

    return Use(weights, rebuild) if weights else None


def _use(node: Node, at: int, scheme: Scheme, tables: Container[Node]) -> Use | None:
    """The use of the operand `at`, if a scale can move from it to the result.

    A table that is looked up keeps 8 bits, in products too: 4 would cost more there than anywhere.
    """
    operand = node.operands[at]
    if node.op is ops.contract:
        *sides, out = node.attrs["subscripts"].labels
        places = {a: out.index(x) for a, x in enumerate(sides[at]) if x in out}
        weight, _ = _stored(operand, places)
        bits = 8 if weight.node in tables else scheme.bits
        is_matrix = not any(x in sides[1 - at] for x in sides[at] if x in out)
        if is_matrix and node.dtype.itemsize <= 4 and (bits < 8 or scheme.activations == "int8"):
            return _in_blocks(at, operand, places, scheme._replace(bits=bits))
        return _scaling(at, operand, places, scheme)
    if node.op is ops.convolve and at == 1:
        # Both end in the channels and the spatial axes; the weight has one more, for the input's.
        channels = range(operand.ndim - len(node.attrs["steps"]) - 1)
        return _scaling(
            at, operand, {a: a + node.ndim - operand.ndim + 1 for a in channels}, scheme
        )
    if node.op is ops.gather and node.attrs["axes"] == (0,):
        weight, order = _stored(operand, [0])
        if weight.node.op is ops.variable:  # A constant table may be a mask, or of exact values.
            return Use((weight,), lambda new, rounded: _looked_up(new, rounded, order))
    return None


def _stored(operand: Node, kept: Iterable[int]) -> tuple[Weight, Axes]:
    """The weight under any transposes and widening, so that tied uses share it, and their order."""
    order = tuple(range(operand.ndim))
    while operand.op in (ops.permute, ops.copy) or ops.is_widening(operand):
        if not dtypes.is_float(operand.operands[0].dtype):
            break
        if operand.op is ops.permute:
            order = tuple(operand.attrs["order"][axis] for axis in order)
        [operand] = operand.operands
    return Weight(operand, tuple(sorted({*order} - {order[axis] for axis in kept}))), order


def _scaling(at: int, operand: Node, places: dict[int, int], scheme: Scheme) -> Use:
    """The use that scales a product. `places` has the result's axis for each one not summed."""
    weight, order = _stored(operand, places)
    goes = [places[order.index(a)] for a in range(operand.ndim) if a not in weight.axes]

    def rebuild(node: Node, rounded: Rounded) -> Node:
        wide = dtypes.compute_dtype(node.dtype)  # The unscaled sums could overflow float16.
        operands = [_as_halves(x, scheme) for x in node.operands]
        operands[at] = ops.permuted(rounded.integers, order)
        sums = node.op(*(ops.converted(x, wide) for x in operands), **node.attrs)
        scales = ops.permuted(rounded.scales, sorted(range(len(goes)), key=goes.__getitem__))
        others = tuple(axis for axis in range(node.ndim) if axis not in goes)
        scales = ops.spread(ops.converted(scales, wide), sums, others)
        return ops.converted(sums * scales, node.dtype)

    return Use((weight,), rebuild)


def _as_halves(x: Node, scheme: Scheme) -> Node:
    if scheme.activations != "bfloat16" or x.dtype != FLOAT32:
        return x
    return ops.round_to(x, half="bfloat16", backward=False)


def _in_blocks(at: int, operand: Node, places: dict[int, int], scheme: Scheme) -> Use:
    """The use that makes a product of matrices a `block_product`."""
    weight, order = _stored(operand, places)
    kept = [axis for axis in range(operand.ndim) if axis not in weight.axes]

    def rebuild(node: Node, rounded: Rounded) -> Node:
        *sides, out = node.attrs["subscripts"].labels
        x, own = ops.converted(node.operands[1 - at], FLOAT32), sides[1 - at]
        summed, columns = (
            [sides[at][order.index(a)] for a in axes] for axes in (weight.axes, kept)
        )
        rows = [label for label in own if label in out]
        x = ops.permuted(x, [own.index(label) for label in rows + summed])
        lead, k_size = x.shape[: len(rows)], dims.product(x.shape[len(rows) :])
        y = _block_product(ops.reshaped(x, (*lead, k_size)), rounded, weight.axes, scheme)
        y = ops.reshaped(y, (*lead, *(weight.node.shape[axis] for axis in kept)))
        return ops.converted(ops.permuted(y, list(map((rows + columns).index, out))), node.dtype)

    return Use((weight._replace(bits=scheme.bits),), rebuild)


def _block_product(x: Node, weight: Rounded, axes: Axes, scheme: Scheme) -> Node:
    """Multiplies rows by a rounded weight, along its `axes`."""
    size = rounding.BLOCKS[scheme.bits]
    x = rounding.in_blocks(_as_halves(x, scheme), size)
    if scheme.bits == 4:
        zeros = ops.filled(TensorSpec(weight.scales.shape, UINT8), rounding.ZERO)
        right = [*weight, zeros]
    else:
        integers = rounding.in_blocks(rounding.as_rows(weight.integers, axes), size)
        right = [integers, _filled_like(integers, 1)]
    sums = ops.block_product(x, _filled_like(x, 1), *right, bits=scheme.bits)
    if scheme.activations == "int8":  # Rounding has no slope, so the gradient bypasses it.
        of_bytes = ops.block_product(*rounding.round_blocks(x), *right, bits=scheme.bits)
        sums = ops.straight_through(of_bytes, sums)
    if scheme.bits == 4:
        return sums
    return sums * ops.broadcasted(ops.reshaped(weight.scales, sums.shape[-1:]), sums.shape)


def _filled_like(blocks: Node, scale: float) -> Node:
    return ops.filled(TensorSpec(blocks.shape[:-1], FLOAT32), scale)


def _looked_up(node: Node, rounded: Rounded, order: Axes) -> Node:
    wide, index = dtypes.compute_dtype(node.dtype), node.operands[1]
    rows, scales = (
        ops.converted(ops.gather(table, index, axes=(0,)), wide)
        for table in (ops.permuted(rounded.integers, order), rounded.scales)
    )
    scales = ops.spread(scales, rows, tuple(range(index.ndim, node.ndim)))
    return ops.converted(rows * scales, node.dtype)
