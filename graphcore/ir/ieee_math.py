"""Makes Python's `math` give NaN or an infinity outside its domain, as it does once compiled."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np


def _log(x: float, base: float = math.e) -> Any:
    return np.log(x) / np.log(base)


def _gamma(x: float) -> float:
    """What `gamma` gives where it raises: at 0, for a large `x`, and at the negative integers."""
    return math.nan if x <= -1 else math.copysign(math.inf, x)


_SAME_IN_NUMPY = "sqrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh asin acos acosh atanh"
_SAME_IN_NUMPY += " pow fmod ldexp tanh asinh atan atan2 cbrt hypot fabs copysign degrees radians"

_OUTSIDE_DOMAIN: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    "log": _log,
    "gamma": _gamma,
    "lgamma": lambda x: math.inf,
    "erf": math.erf,
    "erfc": math.erfc,
}
"""For each function that gives a float, what to call where it raises."""


def _total(name: str) -> Callable[..., Any]:
    """Makes a function total. It gives NumPy's floats, as to divide by Python's 0.0 would raise."""
    exact, outside = getattr(math, name), _OUTSIDE_DOMAIN[name]

    def total(*numbers: Any) -> Any:
        try:
            value = exact(*numbers)
        except (ValueError, OverflowError):
            value = outside(float(numbers[0]), *numbers[1:])
        return np.result_type(*numbers, 1.0).type(value)

    return total


_TOTALS = {name: _total(name) for name in _OUTSIDE_DOMAIN}
_REPLACEMENTS = {id(getattr(math, name)): total for name, total in _TOTALS.items()}
_REPLACEMENTS[id(math)] = SimpleNamespace(**vars(math) | _TOTALS)  # type: ignore[assignment]


def with_ieee_math(function: Any) -> Any:
    """`function`, with `math` and its functions replaced among its globals and in its closure."""
    return _substituted(function, lambda value: _REPLACEMENTS.get(id(value), value))


def interpreted(function: Any) -> Any:
    """As `with_ieee_math`, and what it calls of `numba.njit` runs in Python, which formats text."""

    def replacement(value: Any) -> Any:
        if type(value).__name__ != "CPUDispatcher":
            return _REPLACEMENTS.get(id(value), value)
        return lambda *arguments, **named: interpreted(value.py_func)(*arguments, **named)

    return _substituted(function, replacement)


def _substituted(function: Any, replacement: Callable[[Any], Any]) -> Any:
    def replaced(cell: CellType) -> CellType:
        try:
            return CellType(replacement(cell.cell_contents))
        except ValueError:  # The cell is empty.
            return cell

    names = {name: replacement(value) for name, value in function.__globals__.copy().items()}
    closure = tuple(map(replaced, function.__closure__ or ()))
    return FunctionType(function.__code__, names, function.__name__, function.__defaults__, closure)
