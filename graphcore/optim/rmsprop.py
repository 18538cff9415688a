"""RMSprop, with the options that set dfdx's, PyTorch's and nevermind-neu's versions apart."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from graphcore.functions import sqrt, where
from graphcore.ir.errors import DTypeError, UsageError
from graphcore.optim.decay import L2, Decoupled
from graphcore.optim.optimizer import Hyperparameter, Optimizer
from graphcore.tensor import Tensor


class RMSprop(Optimizer):
    """Divides each gradient by the root of a running average of its square.

    Args:
        params: The variables to train.
        lr: The learning rate.
        alpha: How much of the average each step keeps.
        eps: Keeps the divisor above 0.
        momentum: If given, the share of the previous step that is added to each one.
        centered: Divide by the deviation of the gradient, not by its root mean square.
        weight_decay: `L2(rate)` or `Decoupled(rate)`.
        initial_square_avg: What the average starts from.
        eps_in_sqrt: Add `eps` under the root, not after it.
        skip_zero_grads: An element whose gradient is exactly 0 keeps its value and its state.
    """

    alpha = Hyperparameter(high=1)
    eps = Hyperparameter()

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-2,
        alpha: float = 0.9,
        eps: float = 1e-8,
        momentum: float | None = None,
        centered: bool = False,
        weight_decay: L2 | Decoupled | None = None,
        initial_square_avg: float = 1.0,
        eps_in_sqrt: bool = True,
        skip_zero_grads: bool = False,
    ) -> None:
        super().__init__(params, lr)
        self.alpha, self.eps = alpha, eps
        if momentum is not None:
            self._set("momentum", momentum)
        if isinstance(weight_decay, L2 | Decoupled):
            self._set("weight_decay", weight_decay.rate)
        elif weight_decay is not None:
            raise DTypeError(
                f"RMSprop: weight_decay must be optim.L2({weight_decay}) or "
                f"optim.Decoupled({weight_decay}), since the two differ"
            )
        self._decay = type(weight_decay)
        self._centered = centered
        self._eps_in_sqrt = eps_in_sqrt
        self._skip_zero_grads = skip_zero_grads
        self._initial_square_avg = self._checked("initial_square_avg", initial_square_avg)

    @property
    def momentum(self) -> float | None:
        """It can change only if it was given, since without it the step keeps no buffer."""
        return float(self._settings["momentum"].get()) if "momentum" in self._settings else None

    @momentum.setter
    def momentum(self, value: float) -> None:
        if "momentum" not in self._settings:
            raise UsageError("RMSprop: it was made without momentum; give momentum=0.0 to vary it")
        self._set("momentum", value)

    def _update(
        self, param: Tensor, grad: Tensor, setting: Callable[..., Tensor]
    ) -> dict[Tensor, Tensor]:
        alpha, fresh, eps = setting("alpha"), setting("alpha", complement=True), setting("eps")
        g = grad + setting("weight_decay") * param if self._decay is L2 else grad

        square_avg = self._state(param, "square_avg", self._initial_square_avg)
        updates = {square_avg: alpha * square_avg + fresh * g * g}
        variance = updates[square_avg]
        if self._centered:
            grad_avg = self._state(param, "grad_avg")
            updates[grad_avg] = mean = alpha * grad_avg + fresh * g
            # Rounding can take the difference below 0 when the gradient is steady.
            variance = (variance - mean * mean).clip(0)

        step = g / (sqrt(variance + eps) if self._eps_in_sqrt else sqrt(variance) + eps)
        if "momentum" in self._settings:
            velocity = self._state(param, "momentum_buffer")
            updates[velocity] = step = setting("momentum") * velocity + step
        if self._decay is Decoupled:
            step = step + setting("weight_decay") * param
        updates[param] = param - setting("lr") * step

        if self._skip_zero_grads:
            return {old: where(grad == 0, old, new) for old, new in updates.items()}
        return updates
