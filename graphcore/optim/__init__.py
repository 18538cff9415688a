"""Optimizers, written as graph: `step` returns updates, so a training step is one program."""

from graphcore.language.functions.advice import advise_on_missing_names
from graphcore.optim import spellings
from graphcore.optim.accumulator import Accumulator
from graphcore.optim.adagrad import AdaGrad
from graphcore.optim.adam import Adam, AdamW, SparseAdam
from graphcore.optim.decay import L2, Decoupled
from graphcore.optim.optimizer import Optimizer
from graphcore.optim.registry import from_config
from graphcore.optim.rmsprop import RMSprop
from graphcore.optim.schedules import CosineDecay, LinearDecay, StepDecay, Warmup
from graphcore.optim.sgd import SGD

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
    "SparseAdam",
    "StepDecay",
    "Warmup",
    "from_config",
]

advise_on_missing_names(__name__, spellings.NAMES)
