"""Reads the formulas on sizes that export writes as Python's text. They are parsed, never run."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.pytorch.model import Linear
from graphcore.ir import Size, dims, limits
from graphcore.ir.dims import Symbol, is_less

Function = Callable[[Size, Size], Size]

_OPERATORS: dict[type, Function] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.And: dims.minimum,
    ast.Or: dims.maximum,
    ast.Lt: is_less,
    ast.Gt: lambda a, b: is_less(b, a),
    ast.LtE: lambda a, b: 1 - is_less(b, a),
    ast.GtE: lambda a, b: 1 - is_less(a, b),
    ast.NotEq: dims.differs,
    ast.Eq: lambda a, b: 1 - dims.differs(a, b),
}
_FUNCTIONS: dict[str, Function] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "max": dims.maximum,
    "min": dims.minimum,
}


def evaluated(text: str, known: Mapping[str, Size]) -> Size:
    """Returns a formula's value. A truth is 0 or 1.

    `known` has the sizes of inputs by their words: `x_0_size_1` is `L['x'][0].size()[1]`.
    """
    limits.check("the length of a formula", len(text), limits.MAX_DIM_TEXT)

    def value(node: Any) -> Size:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub() | ast.Not() as op, x):
                return isinstance(op, ast.Not) - value(x)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
                limits.check_product(*(sides := (value(a), value(b))))
                return limits.checked_size(_OPERATORS[type(op)](*sides))
            case ast.BoolOp(op, parts):
                return reduce(_OPERATORS[type(op)], map(value, parts))
            case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
                return Symbol(name).dim
            case ast.Call(ast.Name("Integer"), [x]):
                return value(x)
            case ast.Call(ast.Name(name), parts) if name in _FUNCTIONS:
                limits.check_product(*(sizes := list(map(value, parts))))
                return reduce(_FUNCTIONS[name], sizes)
        words = re.findall(r"\w+", ast.unparse(node))
        for term in "_".join(words[1:]), "_".join(words[2:]):  # The second is within `**kwargs`.
            if isinstance(node, ast.Subscript | ast.Attribute) and term in known:
                return known[term]
        raise UnsupportedError(f"the formula {text!r} is not made of + - * // and % of sizes")

    try:
        return value(ast.parse(text, mode="eval").body)
    except SyntaxError:
        raise UnsupportedError(f"the formula {text!r} cannot be read") from None


def linear(text: str, example: int) -> int | Linear:
    """Reads the size of an input."""
    if isinstance(size := evaluated(text, {}), int):
        return size
    symbol = min(dims.symbols([size]))
    slope, offset = dims.split_multiple(size, Symbol(symbol).dim)
    if not (isinstance(slope, int) and isinstance(offset, int)):
        raise UnsupportedError(f"an input has the size {size}, which is not linear in one dim")
    return Linear(symbol, slope, offset, example)
