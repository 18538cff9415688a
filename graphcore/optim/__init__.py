"""Optimizers, written as graph: `step` returns updates, so a training step is one program."""

from typing import TYPE_CHECKING, NoReturn

from graphcore.optim import spellings
from graphcore.optim.accumulator import Accumulator
from graphcore.optim.adagrad import AdaGrad
from graphcore.optim.adam import Adam, AdamW
from graphcore.optim.decay import L2, Decoupled
from graphcore.optim.optimizer import Optimizer
from graphcore.optim.registry import from_config
from graphcore.optim.rmsprop import RMSprop
from graphcore.optim.schedules import CosineDecay, LinearDecay, StepDecay, Warmup
from graphcore.optim.sgd import SGD
from graphcore.tensor import NoSuchAttributeError

__all__ = [
    "L2",
    "SGD",
    "Accumulator",
    "AdaGrad",
    "Adam",
    "AdamW",
    "CosineDecay",
    "Decoupled",
    "LinearDecay",
    "Optimizer",
    "RMSprop",
    "StepDecay",
    "Warmup",
    "from_config",
]

if not TYPE_CHECKING:  # Type checkers would take it to mean that every attribute exists.

    def __getattr__(name: str) -> NoReturn:
        advice = f"; use {spellings.NAMES[name]}" if name in spellings.NAMES else ""
        raise NoSuchAttributeError(f"module {__name__!r} has no attribute {name!r}{advice}")
