"""Learning-rate schedules. Each is graph: a factor of `lr`, from the number of steps taken."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from graphcore.errors import UsageError
from graphcore.language.functions import cos, floor, maximum, minimum, where
from graphcore.language.scalars import real, whole
from graphcore.language.tensor import Tensor

Field: TypeAlias = Callable[[str], Tensor]
"""Reads the variable that holds a field, so that a schedule's numbers can change too."""


@dataclass(frozen=True)
class Schedule:
    """The base of schedules. Each rises in a line for `warmup` steps, and then decays."""

    type: ClassVar[str]

    def __post_init__(self) -> None:
        kind, values = self.__class__.__name__, vars(self)
        for name, value in values.items():
            what = f"{kind}: {name}"
            if name in ("steps", "every", "warmup"):
                values[name] = whole(what, value, low=0 if name == "warmup" else 1)
            else:
                values[name] = real(what, value, high=1)
        if values["warmup"] > values.get("steps", math.inf):
            raise UsageError(f"{kind}: steps counts the warmup too, so it cannot be less: {self}")

    def _factor(self, taken: Tensor, field: Field) -> Tensor:
        warmup = field("warmup")
        # The first step already moves: one at a rate of 0 would be wasted.
        rising = (taken + 1) / maximum(warmup, 1)
        return where(taken < warmup, rising, self._decay(maximum(taken - warmup, 0), field))

    def _decay(self, since: Tensor, field: Field) -> Tensor | float:
        """Returns the factor, `since` steps after the warmup."""
        return 1.0


@dataclass(frozen=True)
class Warmup(Schedule):
    """Rises to `lr`, and stays there."""

    type = "warmup"
    warmup: int


@dataclass(frozen=True)
class _Annealing(Schedule):
    steps: int
    final: float = 0.0
    warmup: int = 0

    def _decay(self, since: Tensor, field: Field) -> Tensor:
        length = field("steps") - field("warmup")
        progress = where(length > 0, minimum(since / maximum(length, 1), 1), 1)
        return field("final") + (1 - field("final")) * self._height(progress)

    def _height(self, progress: Tensor) -> Tensor:
        """Goes from 1 to 0 as `progress` goes from 0 to 1."""
        raise NotImplementedError


@dataclass(frozen=True)
class CosineDecay(_Annealing):
    """Falls along half a cosine, to `final * lr` after `steps` steps in all."""

    type = "cosine"

    def _height(self, progress: Tensor) -> Tensor:
        return (1 + cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class LinearDecay(_Annealing):
    """Falls in a line, to `final * lr` after `steps` steps in all."""

    type = "linear"

    def _height(self, progress: Tensor) -> Tensor:
        return 1 - progress


@dataclass(frozen=True)
class StepDecay(Schedule):
    """Multiplies the rate by `gamma` each time that `every` more steps have been taken."""

    type = "step"
    every: int
    gamma: float = 0.1
    warmup: int = 0

    def _decay(self, since: Tensor, field: Field) -> Tensor:
        return field("gamma") ** floor(since / field("every"))


SCHEDULES = {kind.type: kind for kind in (Warmup, CosineDecay, LinearDecay, StepDecay)}
