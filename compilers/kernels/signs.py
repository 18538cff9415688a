"""What the form of a float value says about its sign. Any of these values may also be NaN."""

from graphcore.compilers.kernels import ir
from graphcore.ir import ops


def never_positive(value: ir.Value) -> bool:
    match value:
        case ir.Apply(op=ops.neg, operands=[x]):
            return _never_negative(x)
        case ir.Apply(op=ops.mul, operands=[a, b]):
            return any(_is_square(x, y) for x, y in ((a, b), (b, a)))
    return False


def _never_negative(value: ir.Value) -> bool:
    match value:
        case ir.Apply(op=ops.mul, operands=[a, b]):
            return a is b
    return isinstance(value, ir.Apply) and value.op is ops.abs_


def _is_square(x: ir.Value, y: ir.Value) -> bool:
    """Whether `x * y` is a square, or a multiple of one, with a minus sign."""
    match x:
        case ir.Apply(op=ops.neg, operands=[inner]):
            return inner is y
    return isinstance(x, ir.Constant) and x.number <= 0 and _never_negative(y)
