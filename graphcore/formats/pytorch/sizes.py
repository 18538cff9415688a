"""Translates PyTorch's symbolic integers, which are SymPy's expressions, into dims."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import torch

from graphcore.formats.errors import UnsupportedError
from graphcore.ir import Shape, Size, dims
from graphcore.ir.dims import Symbol, is_less

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool

_FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "CeilDiv": dims.ceil_divide,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": dims.maximum,
    "Min": dims.minimum,
    "And": dims.minimum,
    "Or": dims.maximum,
    "Equality": lambda a, b: 1 - dims.differs(a, b),
    "Unequality": dims.differs,
    "StrictLessThan": is_less,
    "StrictGreaterThan": lambda a, b: is_less(b, a),
    "LessThan": lambda a, b: 1 - is_less(b, a),
    "GreaterThan": lambda a, b: 1 - is_less(a, b),
}

_ROUNDINGS: dict[str, Callable[[Size, Size], Size]] = {
    "FloorToInt": operator.floordiv,
    "CeilToInt": dims.ceil_divide,
    "TruncToInt": operator.floordiv,
}


class Sizes:
    """The dims of one traced graph."""

    def __init__(self, names_unknowns: bool) -> None:
        """With `names_unknowns`, a size that dims cannot express is a new one, for the caller."""
        self._names_unknowns = names_unknowns
        self._dims: dict[Any, Size] = {}
        self.expressions: dict[str, Any] = {}
        """What each named dim stands for."""

    def declare(self, value: Any, name: str | None = None) -> None:
        """Makes a dim of each new symbol in an integer, if it cannot be negative."""
        if isinstance(value, torch.SymInt):
            ranges = value.node.shape_env.var_to_range
            for symbol in value.node.expr.free_symbols - self._dims.keys():
                if symbol.is_integer and symbol in ranges and ranges[symbol].lower >= 0:
                    self._name(symbol, name or str(symbol))

    def shape(self, sizes: Iterable[Any]) -> Shape:
        return tuple(map(self.size, sizes))

    def size(self, value: Any) -> Size:
        if (size := self.number(value)) is not None:
            return size
        if not self._names_unknowns or not value.node.expr.free_symbols <= self._dims.keys():
            raise UnsupportedError(f"the size {value} is not arithmetic on whole dims, from 0 up")
        return self._name(value.node.expr, str(value.node.expr))

    def number(self, value: Any) -> Size | None:
        """Returns an integer as a dim expression, if there is one for it."""
        return value if isinstance(value, int) else self.converted(value.node.expr)

    def converted(self, expression: Any) -> Size | None:
        """As `number`, for an expression. A truth is 0 or 1."""
        if expression in self._dims:
            return self._dims[expression]
        kind, parts = type(expression).__name__, expression.args
        if expression.is_Integer:
            return int(expression)
        if kind == "Pow" and parts[1].is_Integer and parts[1] > 0:
            kind, parts = "Mul", [parts[0]] * int(parts[1])
        if kind in _ROUNDINGS:
            ratio = self._ratio(parts[0])
            is_exact = ratio and (kind != "TruncToInt" or all(map(dims.is_nonnegative, ratio)))
            return _ROUNDINGS[kind](*ratio) if ratio and is_exact else None
        if kind not in _FUNCTIONS:
            return None
        found = [size for size in map(self.converted, parts) if size is not None]
        return reduce(_FUNCTIONS[kind], found) if len(found) == len(parts) else None

    def _ratio(self, expression: Any) -> tuple[Size, Size] | None:
        """Writes a float as a quotient of dims, unless it may have been rounded on the way."""
        kind, parts = type(expression).__name__, expression.args
        if kind == "Mul" and len(parts) == 2 and parts[0].is_Float:
            top, bottom = float(parts[0]).as_integer_ratio()
            is_whole = type(parts[1]).__name__ == "ToFloat"
            size = self.converted(parts[1].args[0]) if is_whole else None
            return None if size is None or bottom > 1024 else (size * top, bottom)
        if kind not in ("ToFloat", "IntTrueDiv"):
            return None
        above, below, *_ = *map(self.converted, parts), 1
        return None if above is None or below is None else (above, below)

    def _name(self, expression: Any, name: str) -> Size:
        self.expressions[name], self._dims[expression] = expression, Symbol(name).dim
        return self._dims[expression]
