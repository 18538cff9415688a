"""Evaluates elementwise ops on dims. A bool is a dim that is 0 or 1, and a float is a ratio."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphcore.ir import Node, Op, Size, dims, dtypes, ops
from graphcore.ir.dims import is_less
from graphcore.ir.dtypes import BOOL

MAX_DENOMINATOR = 1024
"""Floats with few bits, as 0.5 and 1.25, multiply a size exactly. Others round, as dims do not."""


@dataclass(frozen=True)
class Ratio:
    """A float that depends on dims, as in `floor(height * 0.5)`."""

    top: Size
    bottom: int = 1


_ON_INTEGERS: dict[Op, Callable[..., Size]] = {
    ops.add: operator.add,
    ops.sub: operator.sub,
    ops.mul: operator.mul,
    ops.floor_div: operator.floordiv,
    ops.mod: operator.mod,
    ops.neg: operator.neg,
    ops.abs_: lambda a: dims.maximum(a, -a),
    ops.maximum: dims.maximum,
    ops.minimum: dims.minimum,
    ops.less: is_less,
    ops.less_equal: lambda a, b: is_less(a, b + 1),
    ops.not_equal: dims.differs,
    ops.equal: lambda a, b: 1 - dims.differs(a, b),
    ops.where: lambda test, a, b: test * (a - b) + b,
}
_ON_BOOLS: dict[Op, Callable[..., Size]] = _ON_INTEGERS | {
    ops.and_: operator.mul,
    ops.or_: lambda a, b: a + b - a * b,
    ops.xor: dims.differs,
    ops.not_: lambda a: 1 - a,
}


def _quotient(a: Ratio, b: Ratio) -> Ratio | None:
    if isinstance(b.top, int) and b.top > 0:
        return Ratio(a.top * b.bottom, a.bottom * b.top)
    return None


_ON_RATIOS: dict[Op, Callable[..., Ratio | None]] = {
    ops.add: lambda a, b: Ratio(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom),
    ops.sub: lambda a, b: Ratio(a.top * b.bottom - b.top * a.bottom, a.bottom * b.bottom),
    ops.mul: lambda a, b: Ratio(a.top * b.top, a.bottom * b.bottom),
    ops.div: _quotient,
    ops.floor: lambda a: Ratio(a.top // a.bottom),
    ops.ceil: lambda a: Ratio(dims.ceil_divide(a.top, a.bottom)),
}


def applied(node: Node, elements: list[Any]) -> Size | Ratio | None:
    """Computes an element of `node` from its operands', or None if no dim expression gives it."""
    source = node.operands[-1].dtype
    if node.op is ops.cast:
        return _cast(elements[0], node.dtype)
    if not dtypes.is_float(source):
        function = (_ON_BOOLS if source == BOOL else _ON_INTEGERS).get(node.op)
        return function(*elements) if function else None
    ratios = [x if isinstance(x, Ratio) else _exact(x) for x in elements]
    if node.op not in _ON_RATIOS or None in ratios:
        return None
    result = _ON_RATIOS[node.op](*ratios)
    # A third is rounded, which does no harm only if a floor or a cast comes next.
    rounded = any(x.bottom & (x.bottom - 1) for x in ratios if x)
    return None if rounded and node.op not in (ops.floor, ops.ceil) else result


def _exact(number: float) -> Ratio | None:
    return Ratio(*number.as_integer_ratio()) if number * MAX_DENOMINATOR % 1 == 0 else None


def _cast(x: Size | Ratio, dtype: dtypes.DType) -> Size | Ratio | None:
    if dtype == BOOL:
        return dims.differs(x.top if isinstance(x, Ratio) else x, 0)
    if dtype.itemsize < 4 or dtypes.kind(dtype) == "u":
        return None
    if dtypes.is_float(dtype):
        return x if isinstance(x, Ratio) else Ratio(x)
    if not isinstance(x, Ratio):
        return x
    return (x.top + is_less(x.top, 0) * (x.bottom - 1)) // x.bottom
