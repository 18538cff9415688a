"""Measures the error of the maths functions: `python -m benchmarks.accuracy`.

It tries every float32 against the float64 result. With `--float64`, it tries a sample of float64s
against NumPy's long double.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
import typer

import graphcore as gx
from benchmarks.workload import Array

FUNCTIONS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "erf"),
    *("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"),
)
FLOAT64_FUNCTIONS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "power"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "erf"),
)
BATCH = 1 << 20
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > np.finfo(np.float64).nmant

_EDGES = np.array([
    *(0, 5e-324, 2.0**-1022, 2.0**-54, 2.0**-53, math.log(2) / 2, 0.5, math.sqrt(0.5), 1),
    *(math.sqrt(2), 2, 3, 6, 10, 19.0615474653985, 37.4299477502371, 708.396418532264),
    *(709.782712893384, 710.475860073944, 745.133219101941, 1022, 1024, 1074, 1075),
    *(2.0**40, 2.0**53, np.finfo(np.float64).max, math.inf, math.nan),
])  # fmt: skip
"""Where a function overflows, underflows, saturates or changes its method."""
_PI = np.arccos(np.longdouble(-1))


class Worst(NamedTuple):
    ulp: float
    at: tuple[float, ...]
    """The operands."""


def worst_error(name: str, stride: int = 1) -> Worst:
    """The largest error of a float32 function, on one input in every `stride`."""
    g = gx.Graph()
    x, function = g.input("x", ("n",)), getattr(gx, name)
    program = g.compile([function(x), function(x.astype("float64"))])
    worst = []
    for start in range(0, 1 << 32, BATCH * stride):
        stop = min(start + BATCH * stride, 1 << 32)
        values = np.arange(start, stop, stride, dtype=np.uint32).view(np.float32)
        found, exact = program(values)
        worst.append(_worst(found, exact, [values]))
    return max(worst, key=lambda each: each.ulp)


def worst_float64_error(name: str, samples: int) -> Worst:
    """The largest error of a float64 function, on its edge cases and about `samples` others."""
    g, rng, worst = gx.Graph(), np.random.default_rng(0), []
    names = "xy" if name == "power" else "x"
    program = g.compile(getattr(gx, name)(*(g.input(each, ("n",), "float64") for each in names)))
    with np.errstate(all="ignore"):
        for start in range(0, samples, BATCH):
            for operands in _float64_cases(name, rng, min(samples - start, BATCH) // 8):
                long = (operand.astype(np.longdouble) for operand in operands)
                exact = _long_erf(*long) if name == "erf" else getattr(np, name)(*long)
                found = program(dict(zip(names, operands, strict=True)))
                worst.append(_worst(found, exact, operands))
    return max(worst, key=lambda each: each.ulp)


def _worst(found: Array, exact: Array, operands: list[Array]) -> Worst:
    """Counts in units of the last place. A wrong NaN, infinity or sign counts as infinite."""
    with np.errstate(all="ignore"):
        nearest = exact.astype(found.dtype)
        unit = np.spacing(np.minimum(np.abs(nearest), np.finfo(found.dtype).max * 0.9))
        errors = np.abs(found - exact) / unit
    special = ~np.isfinite(errors)
    errors[special] = np.where(found[special] == nearest[special], 0, np.inf)
    errors[np.signbit(found) != np.signbit(exact)] = np.inf
    errors[np.isnan(found) & np.isnan(exact)] = 0
    at = errors.argmax()
    return Worst(float(errors[at]), tuple(float(operand[at]) for operand in operands))


def _float64_cases(name: str, rng: np.random.Generator, count: int) -> Iterator[list[Array]]:
    """Yields the operands for the edges, and then for eight kinds of `count` cases."""

    def scattered(low: float, high: float) -> Array:
        return np.asarray(rng.choice([-1, 1], count) * np.exp2(rng.uniform(low, high, count)))

    edges = np.concatenate([_EDGES, np.nextafter(_EDGES, 0), np.nextafter(_EDGES, np.inf)])
    edges = np.concatenate([edges, -edges])
    yield [*np.reshape(np.meshgrid(edges, edges), (2, -1))] if name == "power" else [edges]
    for x in (
        rng.integers(1 << 64, size=count, dtype=np.uint64).view(np.float64),
        *(rng.uniform(-size, size, count) for size in (1.5, 8, 40, 1100)),
        scattered(-60, 60),
        rng.choice(edges, count) * (1 + scattered(-53, -1)),
        (scattered(0, 44).round() * _PI / 2).astype(np.float64),
    ):
        if name != "power":
            yield [x]
            continue
        # Exponents that spread the results over the whole range. A negative base needs whole ones.
        y = rng.uniform(-750, 750, count) / np.log(np.abs(x))
        yield [x, np.where(x < 0, y.round(), y)]


def _long_erf(x: Array) -> Array:
    """Sums a series of positive terms, as NumPy has no `erf`. From 7 on it is 1 to 70 bits."""
    x = np.clip(x, -7, 7)
    ratio, total = 2 * x * x, np.ones_like(x)
    for odd in range(301, 1, -2):
        total = total * ratio / odd + 1
    return np.asarray(total * x * np.exp(-x * x) * 2 / np.sqrt(_PI))


def main(
    functions: Annotated[list[str] | None, typer.Argument(help="By default, all.")] = None,
    stride: Annotated[int, typer.Option(min=1, help="Try only one float32 in so many.")] = 1,
    float64: Annotated[bool, typer.Option(help="Measure the float64 functions.")] = False,
    samples: Annotated[int, typer.Option(min=8, help="How many float64s to try.")] = 1 << 24,
) -> None:
    """Print the largest error of each function, in Markdown."""
    if float64 and not HAS_LONG_DOUBLE:
        raise typer.BadParameter("this platform's long double is no wider than float64")
    print("| function | largest error, ulp | at |\n|---|---|---|")
    for name in functions or (FLOAT64_FUNCTIONS if float64 else FUNCTIONS):
        ulp, at = worst_float64_error(name, samples) if float64 else worst_error(name, stride)
        operands = ", ".join(f"{x:.{17 if float64 else 9}g}" for x in at)
        print(f"| `{name}` | {ulp:.2f} | {operands} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
