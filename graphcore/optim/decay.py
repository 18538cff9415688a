"""The two kinds of weight decay."""

from dataclasses import dataclass


@dataclass(frozen=True)
class L2:
    """Adds `rate * p` to the gradient, so the decay is scaled as the gradient is."""

    rate: float


@dataclass(frozen=True)
class Decoupled:
    """Adds `rate * p` to the step, after any scaling, as AdamW does."""

    rate: float
