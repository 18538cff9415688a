"""Stochastic gradient descent, with plain or Nesterov momentum."""

from __future__ import annotations

from collections.abc import Iterable

from graphcore.language.tensor import Tensor
from graphcore.optim.decay import L2, Decoupled
from graphcore.optim.optimizer import Optimizer
from graphcore.optim.options import Flag, OptionalNumber
from graphcore.optim.schedules import Schedule
from graphcore.optim.setups import Config, Tensors


class SGD(Optimizer):
    """Steps against the gradient.

    Args:
        momentum: If given, the share of the previous step that is added to each one.
        weight_decay: `L2(rate)` or `Decoupled(rate)`. A number means `L2`.
        nesterov: Look one step of momentum ahead.
        schedule: Scales `lr` as the steps go by.
    """

    _type = "sgd"
    momentum = OptionalNumber()
    nesterov = Flag()

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float | None = None,
        *,
        weight_decay: L2 | Decoupled | float | None = None,
        nesterov: bool = False,
        schedule: Schedule | None = None,
    ) -> None:
        super().__init__(params, locals())

    def _conflict(self, config: Config) -> str | None:
        lacking = config["nesterov"] and config["momentum"] is None
        return "nesterov needs a momentum" if lacking else None

    @property
    def _rests_at_zero(self) -> bool:
        return self.momentum is None

    def _buffer_starts(self, config: Config) -> dict[str, float]:
        return {} if config["momentum"] is None else {"momentum_buffer": 0}

    def _scalars(self) -> Tensors:
        return {} if self.momentum is None else {"momentum": self._number("momentum")}

    def _direction(self, grad: Tensor, state: Tensors, k: Tensors) -> tuple[Tensor, Tensors]:
        if "momentum_buffer" not in state:
            return grad, {}
        velocity = k["momentum"] * state["momentum_buffer"] + grad
        direction = grad + k["momentum"] * velocity if self.nesterov else velocity
        return direction, {"momentum_buffer": velocity}
