"""AdaGrad."""

from __future__ import annotations

from collections.abc import Callable, Iterable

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
        params: The variables to train.
        lr: The learning rate.
        lr_decay: After `t` steps, the rate is divided by `1 + t * lr_decay`.
        weight_decay: `L2(rate)` or `Decoupled(rate)`. A number means `L2`.
        initial_accumulator_value: What the sum starts from.
        eps: Keeps the divisor above 0.
        schedule: Scales `lr` as the steps go by.
    """

    _type = "adagrad"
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
        super().__init__(
            params,
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
            schedule=schedule,
        )

    def _buffer_starts(self, config: Config) -> dict[str, float]:
        return {"sum": config["initial_accumulator_value"]}

    def _counts_steps(self, config: Config) -> bool:
        return True

    def _rate(self) -> Tensor:
        return super()._rate() / (1 + self._number("steps") * self._number("lr_decay"))

    def _scalars(self, number: Callable[[str], Tensor]) -> Tensors:
        return {"eps": number("eps")}

    def _direction(self, grad: Tensor, state: Tensors, k: Tensors) -> tuple[Tensor, Tensors]:
        total = state["sum"] + grad * grad
        return grad / (sqrt(total) + k["eps"]), {"sum": total}
