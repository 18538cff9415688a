"""AdaGrad."""

from __future__ import annotations

from collections.abc import Iterable

from graphcore.language.functions import sqrt
from graphcore.language.tensor import Tensor
from graphcore.optim.decay import L2, Decoupled
from graphcore.optim.optimizer import Optimizer
from graphcore.optim.options import Number
from graphcore.optim.schedules import Schedule
from graphcore.optim.setups import Config, Tensors


class AdaGrad(Optimizer):
    """Divides each gradient by the root of the sum of its squares so far.

    Args:
        lr_decay: After `t` steps, the rate is divided by `1 + t * lr_decay`.
        weight_decay: `L2(rate)` or `Decoupled(rate)`. A number means `L2`.
        initial_accumulator_value: What the sum starts from.
        eps: Keeps the divisor above 0.
        schedule: Scales `lr` as the steps go by.
    """

    _type = "adagrad"
    _counts_steps = True
    lr_decay = Number()
    initial_accumulator_value = Number(live=False)
    eps = Number()

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: L2 | Decoupled | float | None = None,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        *,
        schedule: Schedule | None = None,
    ) -> None:
        super().__init__(params, locals())

    @property
    def _rests_at_zero(self) -> bool:
        return True

    def _buffer_starts(self, config: Config) -> dict[str, float]:
        return {"sum": config["initial_accumulator_value"]}

    def _rate(self) -> Tensor:
        return super()._rate() / (1 + self._number("steps") * self._number("lr_decay"))

    def _scalars(self) -> Tensors:
        return {"eps": self._number("eps")}

    def _direction(self, grad: Tensor, state: Tensors, k: Tensors) -> tuple[Tensor, Tensors]:
        total = state["sum"] + grad * grad
        return grad / (sqrt(total) + k["eps"]), {"sum": total}
