"""Optimizers, written as graph: `step` returns updates, so a training step is one program."""

from graphcore.optim.decay import L2, Decoupled
from graphcore.optim.optimizer import Optimizer
from graphcore.optim.rmsprop import RMSprop

__all__ = ["L2", "Decoupled", "Optimizer", "RMSprop"]
