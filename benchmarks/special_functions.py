"""Measures the error of the special functions: `python -m benchmarks.special_functions`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import mpmath
import numpy as np

import graphcore as gx
from benchmarks.workload import Array

DIGITS = 40


class Function(NamedTuple):
    ours: Callable[[gx.Tensor], gx.Tensor]
    exact: Callable[[Any], Any]
    points: Callable[[np.random.Generator, int], Array]
    floor: float = 0
    """A result below this is measured in the last place of this."""


def _slope(function: Callable[[gx.Tensor], gx.Tensor]) -> Callable[[gx.Tensor], gx.Tensor]:
    return lambda x: gx.grad(function(x).sum(), x)[x]


def _positive(random: np.random.Generator, count: int) -> Array:
    """Small and extreme numbers, and those beside the roots of `lgamma` and `digamma`."""
    offsets = random.choice([-1, 1], count) * 10 ** random.uniform(-15, -1, count)
    roots = random.choice([1, 1.4616321449683622, 2], count) + offsets
    return np.concatenate(
        [random.uniform(0, 12, count), 10 ** random.uniform(-30, 30, count), roots]
    )


def _negative(random: np.random.Generator, count: int) -> Array:
    poles = random.integers(-30, 1, count) - 10 ** random.uniform(-12, -1, count)
    return np.concatenate([random.uniform(-12, 0, 2 * count), poles])


def _below_one(random: np.random.Generator, count: int) -> Array:
    ends = 10 ** random.uniform(-16, 0, (2, count))
    return np.concatenate([random.uniform(-1, 1, count), ends[0], 1 - ends[1]])


_GAMMAS: dict[str, tuple[Callable[[gx.Tensor], gx.Tensor], Callable[[Any], Any]]] = {
    "`lgamma`": (gx.lgamma, lambda x: mpmath.loggamma(x).real),
    "`digamma`": (gx.digamma, mpmath.digamma),
    "`digamma`'s derivative": (_slope(gx.digamma), partial(mpmath.psi, 1)),
    "`digamma`'s second derivative": (_slope(_slope(gx.digamma)), partial(mpmath.psi, 2)),
}
FUNCTIONS = {
    "`erfc`": Function(gx.erfc, mpmath.erfc, lambda random, n: random.uniform(-6, 28, 3 * n)),
    "`erfinv`": Function(gx.erfinv, mpmath.erfinv, _below_one),
    **{f"{name}, x > 0": Function(*pair, _positive) for name, pair in _GAMMAS.items()},
    **{f"{name}, x < 0": Function(*pair, _negative, floor=1) for name, pair in _GAMMAS.items()},
}


def worst_error(name: str, dtype: str, count: int, backend: str | None = None) -> float:
    """Returns the largest error on `3 * count` points, in units of the last place."""
    function, g = FUNCTIONS[name], gx.Graph()
    points = function.points(np.random.default_rng(0), count).astype(dtype)
    points = points[(points > 0) | (points != np.rint(points))]
    found = g.compile(function.ours(g.input("x", "n", dtype)), backend=backend)(points)
    errors = []
    with mpmath.workdps(DIGITS):
        for x, y in zip(points.tolist(), found.tolist(), strict=True):
            exact = function.exact(mpmath.mpf(x))
            if (size := max(abs(float(exact)), function.floor)) < float(np.finfo(dtype).max):
                errors.append(float(abs(exact - y) / float(np.spacing(np.array(size, dtype)))))
    return float(np.max(errors))


def main() -> None:
    """Prints the largest error of each function, in Markdown."""
    print("| function | float32, ulp | float64, ulp |\n|---|---|---|")
    for name in FUNCTIONS:
        errors = (f"{worst_error(name, dtype, 1000):.2f}" for dtype in ("float32", "float64"))
        print(f"| {name} | {' | '.join(errors)} |", flush=True)


if __name__ == "__main__":
    main()
