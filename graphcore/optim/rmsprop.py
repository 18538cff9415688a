"""RMSprop, with the options that set dfdx's, PyTorch's and nevermind-neu's versions apart."""

from __future__ import annotations

from collections.abc import Iterable

from graphcore.language.functions import sqrt, where
from graphcore.language.tensor import Tensor
from graphcore.optim.decay import L2, Decoupled
from graphcore.optim.optimizer import Optimizer
from graphcore.optim.options import Flag, Number, OptionalNumber, WeightDecay
from graphcore.optim.schedules import Schedule
from graphcore.optim.setups import Config, Tensors


class RMSprop(Optimizer):
    """Divides each gradient by the root of a running average of its square.

    Args:
        alpha: How much of the average each step keeps.
        eps: Keeps the divisor above 0.
        momentum: If given, the share of the previous step that is added to each one.
        centered: Divide by the deviation of the gradient, not by its root mean square.
        weight_decay: `L2(rate)` or `Decoupled(rate)`.
        initial_square_avg: What the average starts from.
        eps_in_sqrt: Add `eps` under the root, not after it.
        skip_zero_grads: An element whose gradient is exactly 0 keeps its value and its state.
        schedule: Scales `lr` as the steps go by.
    """

    _type = "rmsprop"
    alpha = Number(high=1)
    eps = Number()
    momentum = OptionalNumber()
    centered = Flag()
    weight_decay = WeightDecay(plain=None)
    initial_square_avg = Number(live=False)
    eps_in_sqrt = Flag()
    skip_zero_grads = Flag()

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-2,
        alpha: float = 0.9,
        eps: float = 1e-8,
        *,
        momentum: float | None = None,
        centered: bool = False,
        weight_decay: L2 | Decoupled | None = None,
        initial_square_avg: float = 1.0,
        eps_in_sqrt: bool = True,
        skip_zero_grads: bool = False,
        schedule: Schedule | None = None,
    ) -> None:
        super().__init__(params, locals())

    def _buffer_starts(self, config: Config) -> dict[str, float]:
        starts = {"square_avg": config["initial_square_avg"]}
        if config["centered"]:
            starts["grad_avg"] = 0
        if config["momentum"] is not None:
            starts["momentum_buffer"] = 0
        return starts

    def _scalars(self) -> Tensors:
        alpha = self._number("alpha")
        scalars = {"alpha": alpha, "1-alpha": 1 - alpha, "eps": self._number("eps")}
        return (
            scalars if self.momentum is None else scalars | {"momentum": self._number("momentum")}
        )

    def _direction(self, grad: Tensor, state: Tensors, k: Tensors) -> tuple[Tensor, Tensors]:
        variance = k["alpha"] * state["square_avg"] + k["1-alpha"] * grad * grad
        new = {"square_avg": variance}
        if self.centered:
            new["grad_avg"] = mean = k["alpha"] * state["grad_avg"] + k["1-alpha"] * grad
            # Rounding can take the difference below 0 when the gradient is steady.
            variance = (variance - mean * mean).clip(0)

        step = grad / (sqrt(variance + k["eps"]) if self.eps_in_sqrt else sqrt(variance) + k["eps"])
        if "momentum_buffer" in state:
            new["momentum_buffer"] = step = k["momentum"] * state["momentum_buffer"] + step
        return step, new

    def _applied(self, changes: dict[Tensor, Tensor], grad: Tensor) -> dict[Tensor, Tensor]:
        if not self.skip_zero_grads:
            return changes
        return {old: where(grad == 0, old, new) for old, new in changes.items()}
