"""The slope of a float64 function by central differences, with an estimate of its error."""

import math
from typing import NamedTuple

STEPS = 1e-5, 1.3e-6
"""Two, whose disagreement measures the error. No power of two relates them, nor their rounding."""

MAX_MAGNITUDE = 1e6
"""A value above this rounds away too much of a step."""

SMOOTHNESS = 1e-3
"""Slopes from the two sides, or of the two steps, that differ by more show a kink or a jump."""


class Slope(NamedTuple):
    value: float
    error: float


def slope(function, magnitude):
    """That of `function` at 0, or None if it has none. No value within it exceeds `magnitude`."""
    centre = function(0)
    sides = [(function(step) - centre) / step for size in STEPS for step in (size, -size)]
    if not magnitude < MAX_MAGNITUDE or not all(map(math.isfinite, sides)):
        return None
    noise = 100 * math.ulp(magnitude) / STEPS[1]
    if max(sides) - min(sides) > SMOOTHNESS * max(map(abs, sides)) + 1e-4 * magnitude**0.5:
        return None
    coarse, fine = (sides[0] + sides[1]) / 2, (sides[2] + sides[3]) / 2
    # At a kink the true slope lies between those of the two sides.
    return Slope(fine, noise + 4 * abs(coarse - fine) + abs(sides[2] - sides[3]))
