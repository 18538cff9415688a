"""Rounds weights to 8-bit integers, with a scale for each output. Kernels widen them as they read.

The activations keep their precision, so nothing has to be calibrated.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from graphcore.compilers.passes import Pass
from graphcore.ir import Kind, Literal, Module, Node, Region, dims, dtypes, ops
from graphcore.ir.op import evaluate_constants
from graphcore.ir.spec import Axes
from graphcore.source import attributed_to

LEVELS = 127
"""The largest integer. -128 goes unused, so that rounding favours neither sign."""

MIN_ELEMENTS = 1 << 12
"""A smaller weight stays in the cache anyway, so rounding it would lose accuracy for nothing."""

MIN_SHARING = 16
"""With fewer numbers to a scale, as in a depthwise convolution, the scales eat up the saving."""


class Weight(NamedTuple):
    node: Node
    axes: Axes
    """Those along which the numbers share a scale."""


class Rounded(NamedTuple):
    integers: Node
    scales: Node


class Use(NamedTuple):
    """How a node reads some weights."""

    weights: tuple[Weight, ...]
    rebuild: Callable[..., Node]
    """Gives the node again, from itself and from each weight rounded."""

    def applied(self, node: Node, rounded: Mapping[Weight, Rounded]) -> Node:
        return self.rebuild(node, *map(rounded.__getitem__, self.weights))


@partial(Pass, whole=True)
def quantize(module: Module) -> Module:
    """Rounds the weights of products, convolutions and embeddings to 8 bits. It loses accuracy."""
    uses = weight_uses(module)
    return _rebuilt(module, uses, {x: round_weight(x) for x in weights_of(uses.values())})


def _rebuilt(module: Module, uses: Mapping[Node, Use], rounded: Mapping[Weight, Rounded]) -> Module:
    pending = iter(uses.values())  # `rewrite` shows the nodes in order, but with new operands.
    return module.rewrite(lambda node: next(pending).applied(node, rounded), only=uses)


def weights_of(uses: Iterable[Use]) -> list[Weight]:
    return list(dict.fromkeys(weight for use in uses for weight in use.weights))


def stored_size(node: Node) -> int:
    return dims.estimate(node.spec.size) if node.op.kind is Kind.STORED else 0


def weight_uses(module: Module, given: Mapping[Node, int] = {}) -> dict[Node, Use]:
    """Finds the readers of weights: the same at every call, and no larger than their sources.

    `given` has the inputs of a region that are such, each with the size of its source.
    """
    frozen = dict(given)
    uses: dict[Node, Use] = {}
    for node in module.nodes:
        fed = node.op is ops.input_ or node in module.updates or any(True for _ in node.sizes())
        if not fed and all(x in frozen for x in node.operands):
            frozen[node] = max([stored_size(node), *(frozen[x] for x in node.operands)])
            continue
        if node.regions and (use := _use_inside(node, frozen)):
            uses[node] = use
        for at, x in enumerate(node.operands):
            if x in frozen and dtypes.is_float(x.dtype) and (use := _use(node, at)):
                [(weight, axes)] = use.weights
                sharing = dims.estimate(dims.product(weight.shape[axis] for axis in axes))
                size = dims.estimate(weight.spec.size)
                if MIN_ELEMENTS <= size <= frozen[x] and sharing >= MIN_SHARING:
                    uses[node] = use
    return uses


def _use_inside(node: Node, frozen: Mapping[Node, int]) -> Use | None:
    """The use of the weights that a loop or a branch captures. It takes the rounded ones too."""
    is_loop, arguments = node.op in (ops.scan, ops.while_), ops.arguments_of(node, node.operands)
    places = range(len(arguments))
    captured = ops.by_role(node, places).captured if is_loop else places
    inner: dict[str, dict[Node, Use]] = {}
    outer: dict[Weight, Weight] = {}
    for name, region in node.regions.items():
        stands_for = {region.parameters[at]: arguments[at] for at in captured}
        sizes = {x: frozen[operand] for x, operand in stands_for.items() if operand in frozen}
        found = weight_uses(region.module, sizes).items()
        inner[name] = {x: use for x, use in found if all(w.node in sizes for w in use.weights)}
        outer |= {w: Weight(stands_for[w.node], w.axes) for w in weights_of(inner[name].values())}
    weights = tuple(dict.fromkeys(outer.values()))

    def rebuild(node: Node, *rounded: Rounded) -> Node:
        added, attrs, unread = list(chain(*rounded)), dict(node.attrs), set(captured)
        for name, region in node.regions.items():
            more = [
                ops.input_(name=f"rounded{at}", shape=x.shape, dtype=x.dtype)
                for at, x in enumerate(added, len(arguments))
            ]
            pairs = dict(zip(weights, map(Rounded, more[::2], more[1::2]), strict=True))
            module = _rebuilt(region.module, inner[name], {w: pairs[x] for w, x in outer.items()})
            module = replace(Module.of([*module.outputs, *module.checks]), outputs=module.outputs)
            attrs[name] = Region([*region.parameters, *more], module)
            unread -= {at for at, x in enumerate(region.parameters) if x in module.inputs}
        # Zeros stand for the weights that are no longer read, so that they can be freed.
        operands = enumerate(node.operands, len(arguments) - len(node.operands))
        kept = (ops.filled(x.spec, 0) if at in unread else x for at, x in operands)
        return node.op(*kept, *added, **attrs)

    return Use(weights, rebuild) if weights else None


def _use(node: Node, at: int) -> Use | None:
    """The use of the operand `at`, if a scale can move from it to the result."""
    operand = node.operands[at]
    if node.op is ops.contract:
        *sides, out = node.attrs["subscripts"].labels
        return _scaling(at, operand, {a: out.index(x) for a, x in enumerate(sides[at]) if x in out})
    if node.op is ops.convolve and at == 1:
        # Both end in the channels and the spatial axes; the weight has one more, for the input's.
        channels = range(operand.ndim - len(node.attrs["steps"]) - 1)
        return _scaling(at, operand, {a: a + node.ndim - operand.ndim + 1 for a in channels})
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


def _scaling(at: int, operand: Node, places: dict[int, int]) -> Use:
    """The use that scales a product. `places` has the result's axis for each one not summed."""
    weight, order = _stored(operand, places)
    goes = [places[order.index(a)] for a in range(operand.ndim) if a not in weight.axes]

    def rebuild(node: Node, rounded: Rounded) -> Node:
        wide = dtypes.compute_dtype(node.dtype)  # The unscaled sums could overflow float16.
        operands = [*node.operands]
        operands[at] = ops.permuted(rounded.integers, order)
        sums = node.op(*(ops.converted(x, wide) for x in operands), **node.attrs)
        scales = ops.permuted(rounded.scales, sorted(range(len(goes)), key=goes.__getitem__))
        others = tuple(axis for axis in range(node.ndim) if axis not in goes)
        scales = ops.spread(ops.converted(scales, wide), sums, others)
        return ops.converted(sums * scales, node.dtype)

    return Use((weight,), rebuild)


def _looked_up(node: Node, rounded: Rounded, order: Axes) -> Node:
    wide, index = dtypes.compute_dtype(node.dtype), node.operands[1]
    rows, scales = (
        ops.converted(ops.gather(table, index, axes=(0,)), wide)
        for table in (ops.permuted(rounded.integers, order), rounded.scales)
    )
    scales = ops.spread(scales, rows, tuple(range(index.ndim, node.ndim)))
    return ops.converted(rows * scales, node.dtype)


def round_weight(weight: Weight) -> Rounded:
    """Rounds to 8 bits. A row that is not finite gets zeros and such a scale, and so gives NaN."""
    with attributed_to(weight.node.source):
        wide = ops.upcast(weight.node)
        maxima = ops.max_(ops.abs_(wide), axes=weight.axes)
        shares = wide / ops.spread(maxima, wide, weight.axes)
        shares = ops.where(ops.equal(shares, shares), shares, ops.filled(shares.spec, 0))
        rounded = Rounded(ops.cast(ops.rint(shares * LEVELS), dtype="int8"), maxima / LEVELS)
        if weight.node.op is not ops.constant:
            return rounded
        # So that the program, and a file of it, hold the integers alone, however many they are.
        return Rounded(*(ops.constant(value=Literal(x)) for x in evaluate_constants(*rounded)))
