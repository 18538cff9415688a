"""What the form of a float value says about its sign. Any of these values may also be NaN."""

from collections.abc import Iterator, Mapping

from graphcore.compilers.kernels import kir
from graphcore.ir import Size, dims, ops
from graphcore.ir.dims import Unknown

MAX_COMPARED_DEPTH = 4
"""How far two expressions are compared. A costlier one is stored, and not worked out twice."""


def never_positive(value: kir.Value) -> bool:
    match value:
        case kir.Apply(op=ops.neg, operands=[x]):
            return _never_negative(x)
        case kir.Apply(op=ops.mul, operands=[a, b]):
            return any(_is_minus_square(x, y) for x, y in ((a, b), (b, a)))
    return False


def minus_maxima(kernel: kir.Kernel) -> Iterator[kir.Value]:
    """Each `x - max(x)`, as a softmax has, where both are over the same elements."""
    loops = {reduction: loop for loop in kernel.loops for reduction in loop.carried}
    for loop in kernel.loops:
        for value in kir.reachable(kir.needs([loop]), through_reductions=False):
            match value:
                case kir.Apply(op=ops.sub, operands=[x, kir.Reduce(combine=ops.maximum) as top]):
                    before = loops[top].axes
                    if [axis.extent for axis in before] == [axis.extent for axis in loop.axes]:
                        pairs = zip(before, loop.axes, strict=True)
                        moved: dict[Unknown, Size] = {a: b.dim for a, b in pairs}
                        if _is_same(top.operands[0], x, moved, MAX_COMPARED_DEPTH):
                            yield value


def _is_same(a: kir.Value, b: kir.Value, moved: Mapping[Unknown, Size], depth: int) -> bool:
    """Whether `a` becomes `b` when its axes are moved."""
    if a is b and a.varies.isdisjoint([*moved, kir.STEP]):
        return True
    if not depth or a.dtype != b.dtype or dims.substitute(a.index, moved) != b.index:
        return False
    match a, b:
        case kir.Load(), kir.Load():
            alike = a.buffer is b.buffer and not (a.rereads or b.rereads)
        case kir.Apply(), kir.Apply():
            alike = a.op is b.op and not isinstance(a.op, ops.UserOp)
        case kir.Constant(), kir.Constant():
            alike = repr(a.number) == repr(b.number)  # 0.0 is not -0.0.
        case _:
            return False
    return (
        alike
        and not kir.indirections(a.index)
        and len(a.operands) == len(b.operands)
        and all(
            _is_same(x, y, moved, depth - 1) for x, y in zip(a.operands, b.operands, strict=True)
        )
    )


def _never_negative(value: kir.Value) -> bool:
    match value:
        case kir.Apply(op=ops.mul, operands=[a, b]):
            return a is b
    return isinstance(value, kir.Apply) and value.op is ops.abs_


def _is_minus_square(x: kir.Value, y: kir.Value) -> bool:
    """Whether `x * y` is a square, or a multiple of one, with a minus sign."""
    match x:
        case kir.Apply(op=ops.neg, operands=[inner]):
            return inner is y
    return isinstance(x, kir.Constant) and x.number <= 0 and _never_negative(y)
