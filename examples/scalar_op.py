"""Makes an op of a scalar Python function, gives it a gradient, and fits a model with it.

Run it with `python examples/scalar_op.py`.
"""

import math

import numpy as np

import graphcore as gx
from graphcore import optim


def lambert_w_gradient(g: gx.Tensor, w: gx.Tensor, x: gx.Tensor) -> gx.Tensor:
    """Differentiating `w * exp(w) = x` gives this, with no need to go through the loop."""
    return g / (x + gx.exp(w))


@gx.scalar_op(gradient=lambert_w_gradient)
def lambert_w(x: float) -> float:
    """The `w` with `w * exp(w) = x`, for `x` from 0 up. Tensors could not write this loop."""
    w = math.log1p(x)
    for _ in range(50):
        step = (w - x * math.exp(-w)) / (w + 1)
        w -= step
        if abs(step) <= 1e-9 * w:
            break
    return w


def main(backend: str = "numba") -> None:
    gx.check_gradients(lambert_w, [0.1, 1.0, 30.0], order=2, backend=backend)

    g = gx.Graph()
    x, target = g.input("x", "n"), g.input("target", "n")
    scale = g.parameter("scale", 1.0)
    loss = ((lambert_w(scale * x) - target) ** 2).mean()
    optimizer = optim.RMSprop([scale], lr=0.1, eps=1e-2)
    train = g.compile(loss, updates=optimizer.step(gx.grad(loss, scale)), backend=backend)

    w = np.linspace(0, 3, 50)
    for _ in range(300):
        train(x=w * np.exp(w) / 2.5, target=w)
    print(f"The data was made with a scale of 2.5, and the fit gives {scale.get():.3f}")


if __name__ == "__main__":
    main()
