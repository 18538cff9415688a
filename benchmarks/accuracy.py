"""Measures the error of the float32 functions: `python -m benchmarks.accuracy`.

It tries every float32 against the C library's float64 result.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
import typer

import graphcore as gx

FUNCTIONS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "erf"),
    *("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"),
)
BATCH = 1 << 20


class Worst(NamedTuple):
    ulp: float
    at: float


def worst_error(name: str, stride: int = 1) -> Worst:
    """The largest error, in units of the last place. A wrong NaN or infinity counts as infinite."""
    g = gx.Graph()
    x, function = g.input("x", ("n",)), getattr(gx, name)
    program = g.compile([function(x), function(x.astype("float64"))])
    worst = Worst(0.0, 0.0)
    for start in range(0, 1 << 32, BATCH * stride):
        stop = min(start + BATCH * stride, 1 << 32)
        values = np.arange(start, stop, stride, dtype=np.uint32).view(np.float32)
        found, exact = program(values)
        with np.errstate(all="ignore"):
            nearest = exact.astype(np.float32)
            errors = np.abs(found - exact) / np.spacing(np.minimum(np.abs(nearest), 3e38))
        special = ~np.isfinite(errors)
        if special.any():
            errors[special] = np.inf
            errors[special & ((found == nearest) | (np.isnan(found) & np.isnan(exact)))] = 0
        at = errors.argmax()
        worst = max(worst, Worst(float(errors[at]), float(values[at])), key=lambda each: each.ulp)
    return worst


def main(
    functions: Annotated[list[str] | None, typer.Argument(help="By default, all.")] = None,
    stride: Annotated[int, typer.Option(min=1, help="Try only one float32 in so many.")] = 1,
) -> None:
    """Print the largest error of each function, in Markdown."""
    print("| function | largest error, ulp | at |\n|---|---|---|")
    for name in functions or FUNCTIONS:
        ulp, at = worst_error(name, stride)
        print(f"| `{name}` | {ulp:.2f} | {at:.9g} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
