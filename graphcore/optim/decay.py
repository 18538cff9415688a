"""The two kinds of weight decay."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class L2:
    """Adds `rate * p` to the gradient, so the decay is scaled as the gradient is."""

    type: ClassVar[str] = "l2"
    rate: float


@dataclass(frozen=True)
class Decoupled:
    """Adds `rate * p` to the step, after any scaling, as AdamW does."""

    type: ClassVar[str] = "decoupled"
    rate: float


DECAYS: dict[str, type[L2 | Decoupled]] = {L2.type: L2, Decoupled.type: Decoupled}
