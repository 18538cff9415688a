"""Algebraic simplification. Each rule holds for NaN, infinities, signed zeros and wrap-around.

So `x * 0`, `x - x`, `x + 0.0` and `log(exp(x))` stay as they are for floats.
"""

import math

from graphcore.compilers.passes import Pass
from graphcore.compilers.rewrite import Match, Rule, Var, rewrite_pass, rule
from graphcore.ir import Kind, Literal, Module, Node, Op, dims, dtypes, ops
from graphcore.ir.module import reader_counts
from graphcore.ir.op import evaluate

x, y, condition = Var("x"), Var("y"), Var("condition")
FULL = Match(ops.full, name="fill")
ANY_FULL = Match(ops.full)

MAX_START_TERMS = 4
"""A merged slice's start gains a term from each symbolic one, and its bounds get slow to prove."""


@rule(*(Match(ops.of_kind(Kind.ELEMENTWISE), *[ANY_FULL] * count) for count in (1, 2, 3)))
def arithmetic_of_fulls(node: Node) -> Node | None:
    """Folds arithmetic on numbers, to uncover other rules: a derivative's `x ** (2 - 1)` is `x`."""
    value = evaluate(node, [operand.attrs["value"].array for operand in node.operands], {})
    return ops.full(value=Literal(value), shape=node.shape)


@rule(
    Match(ops.copy, x),
    Match(ops.add, x, -0.0),
    Match(ops.sub, x, 0.0),
    Match([ops.mul, ops.div, ops.power], x, 1),
    Match([ops.or_, ops.xor, ops.shift_left, ops.shift_right], x, 0),
    Match([op for op in ops.BY_NAME.values() if op.idempotent], x, x),
    Match(ops.where, condition, x, x),
    Match(ops.where, True, x, y),
    Match(ops.where, False, y, x),
)
def identity(x: Node) -> Node:
    return x


@rule(Match(ops.neg, Match(ops.neg, x)), Match(ops.not_, Match(ops.not_, x)))
def double_negation(x: Node) -> Node:
    return x


@rule(Match(ops.add, x, Match(ops.neg, y)))
def add_negation(x: Node, y: Node) -> Node:
    return x - y


@rule(Match(ops.mul, x, 0), Match(ops.sub, x, x))
def integer_zero(x: Node) -> Node | None:
    return None if dtypes.is_float(x.dtype) else ops.filled(x.spec, 0)


@rule(Match(ops.div, x, FULL))
def divide_by_power_of_two(x: Node, fill: Node) -> Node | None:
    """Multiplies by the reciprocal, where that is exact in every float dtype."""
    fraction, exponent = math.frexp(ops.fill_value(fill))
    return x * (1 / ops.fill_value(fill)) if abs(fraction) == 0.5 and abs(exponent) < 14 else None


@rule(Match(ops.power, x, FULL))
def small_power(x: Node, fill: Node) -> Node | None:
    exponent = ops.fill_value(fill)
    if exponent == 0:
        return ops.filled(x.spec, 1)
    if exponent == 2:
        return x * x
    if exponent == -1 and dtypes.is_float(x.dtype):
        return 1 / x
    if exponent in (3, 4) and not dtypes.is_half(x.dtype):  # 16 bits would round twice.
        square = x * x
        return square * (x if exponent == 3 else square)
    return None


@rule(Match([ops.cast, ops.reshape, ops.broadcast, ops.conform], x))
def same_type(node: Node, x: Node) -> Node | None:
    return x if x.spec == node.spec else None


@rule(Match(ops.cast, Match(ops.cast, x, name="inner")))
def cast_through_wider(node: Node, inner: Node, x: Node) -> Node | None:
    """Skips a wider dtype of the same kind, which changes no value."""
    same_kind = dtypes.kind(x.dtype) == dtypes.kind(inner.dtype)
    if same_kind and inner.dtype.itemsize > x.dtype.itemsize:
        return ops.converted(x, node.dtype)
    return None


@rule(Match(ops.of_kind(Kind.VIEW), FULL))
def view_of_full(node: Node, fill: Node) -> Node:
    return ops.full(value=fill.attrs["value"], shape=node.shape)


@rule(Match(ops.reshape, Match(ops.reshape, x)))
def merge_reshapes(node: Node, x: Node) -> Node:
    return ops.reshaped(x, node.shape)


@rule(Match(ops.broadcast, Match(ops.broadcast, x)))
def merge_broadcasts(node: Node, x: Node) -> Node:
    return ops.broadcasted(x, node.shape)


@rule(Match(ops.broadcast, Match(ops.reshape, x, name="inner")))
def broadcast_adds_leading_axes(node: Node, inner: Node, x: Node) -> Node | None:
    """Drops a reshape that only puts sizes of 1 in front, as the broadcast would."""
    padded = (1,) * (inner.ndim - x.ndim) + x.shape
    return ops.broadcasted(x, node.shape) if inner.shape == padded else None


@rule(Match(ops.reshape, Match(ops.broadcast, x, name="inner")))
def reshape_before_broadcast(node: Node, inner: Node, x: Node) -> Node | None:
    """Moves broadcasts last, where they merge: the gradients of nested sums come to one."""
    if x.spec.size == 1:
        return ops.broadcasted(ops.reshaped(x, ()), node.shape)
    if [n for n in inner.shape if n != 1] != [n for n in node.shape if n != 1]:
        return None
    aligned = (1,) * (inner.ndim - x.ndim) + x.shape
    sizes = (size for size, n in zip(aligned, inner.shape, strict=True) if n != 1)
    shape = tuple(1 if n == 1 else next(sizes) for n in node.shape)
    return ops.broadcasted(ops.reshaped(x, shape), node.shape)


@rule(Match(ops.pad, Match(ops.reshape, x, name="inner")))
def pad_before_reshape(node: Node, inner: Node, x: Node) -> Node | None:
    """Pads an image before its channels are put in groups, so that it can be written in place."""
    places = list(zip(node.attrs["starts"], node.attrs["steps"], node.shape, strict=True))
    changed = [at for at, size in enumerate(inner.shape) if places[at] != (0, 1, size)]
    count = node.ndim - changed[0] if changed else 0
    if not 0 < count < x.ndim or x.shape[-count:] != inner.shape[-count:]:
        return None
    kept = ((0, 1, size) for size in x.shape[:-count])
    starts, steps, shape = zip(*kept, *places[-count:], strict=True)
    if dims.product(shape) != node.spec.size:
        return None
    return ops.reshaped(ops.pad(x, starts=starts, steps=steps, shape=shape), node.shape)


@rule(Match(ops.pad, Match(ops.cast, x, name="inner")))
def pad_before_widening(node: Node, inner: Node, x: Node) -> Node | None:
    """Pads bytes, so that a convolution of their widened values can read them as they are."""
    is_widened = (
        x.dtype.itemsize == 1 and dtypes.is_integer(x.dtype) and dtypes.is_integer(node.dtype)
    )
    return ops.converted(ops.pad(x, **node.attrs), node.dtype) if is_widened else None


@rule(Match(ops.permute, Match(ops.permute, x, name="inner")))
def merge_permutes(node: Node, inner: Node, x: Node) -> Node:
    return ops.permuted(x, [inner.attrs["order"][axis] for axis in node.attrs["order"]])


@rule(Match(ops.slice_, Match(ops.slice_, x, name="inner")))
def merge_slices(node: Node, inner: Node, x: Node) -> Node | None:
    if 0 in node.shape:
        return None
    axes = list(
        zip(*(n.attrs[key] for n in (inner, node) for key in ("starts", "steps")), strict=True)
    )
    starts = tuple(first + second * step for first, step, second, _ in axes)
    steps = tuple(step * again for _, step, _, again in axes)
    if any(abs(step) > dims.MAX_MERGED_FACTOR for step in steps):
        return None
    if any(len(dims.terms(start)) > MAX_START_TERMS for start in starts):
        return None
    return ops.slice_(x, starts=starts, steps=steps, shape=node.shape)


@rule(Match(ops.of_kind(Kind.REDUCTION), x))
def reduce_single_elements(node: Node, x: Node) -> Node | None:
    """Drops a reduction of one element. Not a float sum, which turns -0.0 into 0.0."""
    if node.op is ops.sum_ and dtypes.is_float(x.dtype):
        return None
    return ops.reshaped(x, node.shape) if all(x.shape[a] == 1 for a in node.attrs["axes"]) else None


RULES = tuple(each for each in globals().values() if isinstance(each, Rule))
"""The rules above, which are tried in that order. Those below need to know who reads a node."""

_apply_rules = rewrite_pass("simplify", RULES)


@rule(Match(ops.permute, Match(ops.contract, x, y, name="inner")))
def permute_contraction(node: Node, inner: Node, x: Node, y: Node) -> Node:
    """Merges a transpose into its product, so that a weight's gradient can have an epilogue."""
    left, right, out = inner.attrs["subscripts"].labels
    return ops.contracted(x, left, y, right, "".join(out[axis] for axis in node.attrs["order"]))


@rule(Match(ops.slice_, Match(ops.contract, x, y, name="inner")))
def slice_contraction(node: Node, inner: Node, x: Node, y: Node) -> Node:
    """Slices the operands instead, which skips the padding of a convolution's gradient."""
    *labels, out = inner.attrs["subscripts"].labels
    operands = [x, y]
    for label, start, count, step in zip(
        out, node.attrs["starts"], node.shape, node.attrs["steps"], strict=True
    ):
        for at, own in enumerate(labels):
            if label in own:
                operands[at] = ops.sliced(operands[at], own.index(label), start, count, step)
    return ops.contract(*operands, **inner.attrs)


@Pass
def simplify(module: Module) -> Module:
    """Applies algebraic identities that hold for every value."""
    return _absorb_views(_apply_rules(module))


def _absorb_views(module: Module) -> Module:
    """Merges views into the products that nothing else reads, so that none is computed twice."""
    rules: dict[Op, Rule] = {ops.permute: permute_contraction, ops.slice_: slice_contraction}
    views = [n for n in module.nodes if n.op in rules and n.operands[0].op is ops.contract]
    if not views:
        return module
    readers = reader_counts(module)
    chosen = {node for node in views if readers[node] and readers[node.operands[0]] == 1}
    return module.rewrite(lambda node: rules[node.op].apply(node) or node, only=chosen)
