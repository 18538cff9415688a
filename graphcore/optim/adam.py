"""Adam; AdamW, in which a plain `weight_decay` means another thing; and SparseAdam."""

from __future__ import annotations

from collections.abc import Iterable

from graphcore.errors import UsageError
from graphcore.ir import Node
from graphcore.language.functions import maximum, sqrt
from graphcore.language.tensor import Tensor
from graphcore.optim.decay import L2, Decoupled
from graphcore.optim.look_ups import look_ups_of
from graphcore.optim.optimizer import Optimizer
from graphcore.optim.options import Betas, Flag, Number, WeightDecay
from graphcore.optim.schedules import Schedule
from graphcore.optim.setups import Config, Tensors


class Adam(Optimizer):
    """Divides a running average of the gradient by the root of one of its square.

    Args:
        betas: How much of each of the two averages a step keeps.
        eps: Keeps the divisor above 0.
        weight_decay: `L2(rate)` or `Decoupled(rate)`. A number means `L2`.
        amsgrad: Divide by the largest average so far.
        schedule: Scales `lr` as the steps go by.
    """

    _type = "adam"
    _counts_steps = True
    betas = Betas()
    eps = Number()
    amsgrad = Flag()

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: L2 | Decoupled | float | None = None,
        amsgrad: bool = False,
        *,
        schedule: Schedule | None = None,
    ) -> None:
        super().__init__(params, locals())

    def _buffer_starts(self, config: Config) -> dict[str, float]:
        starts: dict[str, float] = {"exp_avg": 0, "exp_avg_sq": 0}
        return starts | {"max_exp_avg_sq": 0} if config["amsgrad"] else starts

    def _scalars(self) -> Tensors:
        beta1, beta2, taken = map(self._number, ("betas.0", "betas.1", "steps"))
        step = taken + 1
        # Both bias corrections go into `gain` and `eps`, which leaves an element one division.
        root = sqrt(1 - beta2**step)
        return {
            "beta1": beta1,
            "beta2": beta2,
            "1-beta1": 1 - beta1,
            "1-beta2": 1 - beta2,
            "gain": root / (1 - beta1**step),
            "eps": self._number("eps") * root,
        }

    def _direction(self, grad: Tensor, state: Tensors, k: Tensors) -> tuple[Tensor, Tensors]:
        mean = k["beta1"] * state["exp_avg"] + k["1-beta1"] * grad
        square = k["beta2"] * state["exp_avg_sq"] + k["1-beta2"] * grad * grad
        new = {"exp_avg": mean, "exp_avg_sq": square}
        if self.amsgrad:
            new["max_exp_avg_sq"] = square = maximum(state["max_exp_avg_sq"], square)
        return k["gain"] * mean / (sqrt(square) + k["eps"]), new


class AdamW(Adam):
    """`Adam`, in which a number as `weight_decay` means `Decoupled`, and is 0.01 by default."""

    _type = "adamw"
    weight_decay = WeightDecay(plain=Decoupled)

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: L2 | Decoupled | float | None = 1e-2,
        amsgrad: bool = False,
        *,
        schedule: Schedule | None = None,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, schedule=schedule)


class SparseAdam(Adam):
    """`Adam` for tables, as PyTorch's: a row that was not looked up keeps its value and its state.

    `eps` is added before the correction of the bias, and any weight decay reaches those rows alone.
    """

    _type = "sparseadam"

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        weight_decay: L2 | Decoupled | float | None = None,
        amsgrad: bool = False,
        schedule: Schedule | None = None,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, schedule=schedule)

    def _scalars(self) -> Tensors:
        return super()._scalars() | {"eps": self._number("eps")}

    def _limiting_look_ups(self, param: Tensor, grad: Tensor) -> list[Node]:
        if (look_ups := look_ups_of(grad.node)) is not None:
            return look_ups
        raise UsageError(
            f"SparseAdam: the gradient of {param.name!r} is not that of look-ups of its rows "
            "alone; give that parameter to Adam"
        )
