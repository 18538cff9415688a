"""Makes the optimizer that a config names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from graphcore.errors import DTypeError
from graphcore.language.tensor import Tensor
from graphcore.optim.adagrad import AdaGrad
from graphcore.optim.adam import Adam, AdamW, SparseAdam
from graphcore.optim.optimizer import Optimizer
from graphcore.optim.options import kind_named
from graphcore.optim.rmsprop import RMSprop
from graphcore.optim.sgd import SGD

_KINDS: dict[str, Callable[[Iterable[Tensor]], Optimizer]] = {
    kind._type: kind for kind in (SGD, Adam, AdamW, SparseAdam, AdaGrad, RMSprop)
}


def from_config(params: Iterable[Tensor], config: Mapping[str, Any]) -> Optimizer:
    """Makes an optimizer of the config's `"type"`. Options left out take their defaults."""
    if not isinstance(config, Mapping):
        raise DTypeError(f"from_config: a config is a dict, not {config!r}")
    optimizer = kind_named("from_config: the config", _KINDS, config)(params)
    optimizer.configure(config)
    return optimizer
