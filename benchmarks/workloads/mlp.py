"""A training step of a perceptron: ReLU layers, cross-entropy, and RMSprop as PyTorch defines it.

Every contender starts from the same weights and returns the loss, so the losses of the first few
steps check the gradients and the update too. ONNX Runtime does not train.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import cycle, pairwise
from typing import Any

import numpy as np

from benchmarks.contenders import compile_ours, compile_torch, import_jax, import_torch
from benchmarks.workload import Array, Call, Data, Workload

LR, ALPHA, EPS = 1e-4, 0.99, 1e-8

LABELLINGS = 4
"""The batch takes this many sets of labels in turn. One set would soon be learnt by heart, and the
rest of the run would time gradients that have underflowed."""


def _make_data(batch: int, widths: Sequence[int], rng: np.random.Generator) -> Data:
    data: Data = {
        "x": rng.standard_normal((batch, widths[0]), np.float32),
        "labels": rng.integers(widths[-1], size=(LABELLINGS, batch)),
    }
    for layer, (fan_in, fan_out) in enumerate(pairwise(widths)):
        for name, shape in ("weight", (fan_out, fan_in)), ("bias", (fan_out,)):
            data[f"{name}{layer}"] = (rng.uniform(-1, 1, shape) / fan_in**0.5).astype(np.float32)
    return data


def _parameters(data: Data) -> list[Array]:
    """Each layer's weight, of shape `(out, in)`, and then its bias."""
    return [array for name, array in data.items() if name.startswith(("weight", "bias"))]


def _logits(x: Any, parameters: Sequence[Any], linear: Any, relu: Any) -> Any:
    for at in range(0, len(parameters), 2):
        x = linear(relu(x) if at else x, parameters[at], parameters[at + 1])
    return x


def _graphcore(data: Data) -> Call:
    import graphcore as gx
    from graphcore import nn, optim

    g = gx.Graph()
    x, labels = data["x"], cycle(data["labels"])
    parameters = [g.parameter("p", array) for array in _parameters(data)]
    logits = _logits(g.input("x", x.shape), parameters, nn.linear, nn.relu)
    loss = nn.cross_entropy(logits, g.input("y", x.shape[:1], "int64"))
    optimizer = optim.RMSprop(parameters, LR, ALPHA, EPS, initial_square_avg=0, eps_in_sqrt=False)
    train = compile_ours(g, loss, updates=optimizer.step(gx.grad(loss, parameters)))
    return lambda: train(x=x, y=next(labels))


def _torch(data: Data) -> Call:
    torch = import_torch()
    nn = torch.nn.functional
    x, labels = torch.tensor(data["x"]), cycle(torch.tensor(data["labels"]))
    parameters = [torch.tensor(array, requires_grad=True) for array in _parameters(data)]
    optimizer = torch.optim.RMSprop(parameters, LR, ALPHA, EPS)

    def step() -> Any:
        optimizer.zero_grad()
        loss = nn.cross_entropy(_logits(x, parameters, nn.linear, nn.relu), next(labels))
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _torch_compile(data: Data) -> Call:
    """The whole step, gradients and update included, is one compiled graph."""
    torch = import_torch()
    nn = torch.nn.functional
    x, labels = torch.tensor(data["x"]), cycle(torch.tensor(data["labels"]))
    parameters = [torch.tensor(array) for array in _parameters(data)]
    squares = [torch.zeros_like(parameter) for parameter in parameters]

    def loss_of(parameters: Any, y: Any) -> Any:
        return nn.cross_entropy(_logits(x, parameters, nn.linear, nn.relu), y)

    def step(y: Any) -> Any:
        grads, loss = torch.func.grad_and_value(loss_of)(parameters, y)
        for parameter, square, grad in zip(parameters, squares, grads, strict=True):
            square.copy_(ALPHA * square + (1 - ALPHA) * grad * grad)
            parameter.sub_(LR * grad / (square.sqrt() + EPS))
        return loss

    compiled = compile_torch(step)
    return lambda: compiled(next(labels))


def _jax(data: Data) -> Call:
    jax = import_jax()
    jnp = jax.numpy
    x, labels = jax.device_put(data["x"]), cycle(map(jax.device_put, data["labels"]))
    # JAX's own layout for a weight is (in, out).
    parameters = [jax.device_put(array.T.copy()) for array in _parameters(data)]
    squares = [jax.device_put(np.zeros(p.shape, np.float32)) for p in parameters]

    def loss_of(parameters: Any, x: Any, y: Any) -> Any:
        logits = _logits(x, parameters, lambda x, weight, bias: x @ weight + bias, jax.nn.relu)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean()

    def update(parameters: Any, squares: Any, x: Any, y: Any) -> Any:
        loss, grads = jax.value_and_grad(loss_of)(parameters, x, y)
        squares = jax.tree.map(lambda s, g: ALPHA * s + (1 - ALPHA) * g * g, squares, grads)
        parameters = jax.tree.map(
            lambda p, s, g: p - LR * g / (jnp.sqrt(s) + EPS), parameters, squares, grads
        )
        return parameters, squares, loss

    jitted = jax.jit(update, donate_argnums=(0, 1))

    def step() -> Any:
        nonlocal parameters, squares
        parameters, squares, loss = jitted(parameters, squares, x, next(labels))
        return loss.block_until_ready()

    return step


def _numpy(data: Data) -> Call:
    """Backpropagation written out."""
    labels, rows = cycle(data["labels"]), np.arange(len(data["x"]))
    parameters = [array.copy() for array in _parameters(data)]
    squares = [np.zeros_like(parameter) for parameter in parameters]

    def descend(at: int, grad: Array) -> None:
        squares[at] *= ALPHA
        squares[at] += (1 - ALPHA) * grad * grad
        parameters[at] -= LR * grad / (np.sqrt(squares[at]) + EPS)

    def step() -> Any:
        y, inputs = next(labels), []

        def linear(x: Array, weight: Array, bias: Array) -> Any:
            inputs.append(x)
            return x @ weight.T + bias

        logits = _logits(data["x"], parameters, linear, partial(np.maximum, 0))
        grad = np.exp(logits - logits.max(1, keepdims=True))
        grad /= grad.sum(1, keepdims=True)
        loss = -np.log(grad[rows, y]).mean()
        grad[rows, y] -= 1
        grad /= len(rows)
        for layer, x in reversed([*enumerate(inputs)]):
            weight_grad, bias_grad = grad.T @ x, grad.sum(0)
            if layer:
                grad = (grad @ parameters[2 * layer]) * (x > 0)
            descend(2 * layer, weight_grad)
            descend(2 * layer + 1, bias_grad)
        return loss

    return step


def mlp(name: str, batch: int, widths: Sequence[int]) -> Workload:
    weights = [fan_in * fan_out for fan_in, fan_out in pairwise(widths)]
    return Workload(
        name,
        f"training step, batch {batch}, {'-'.join(map(str, widths))}, ReLU, cross-entropy, RMSprop",
        partial(_make_data, batch, widths),
        {
            "graphcore": _graphcore,
            "torch": _torch,
            "torch.compile": _torch_compile,
            "jax": _jax,
            "numpy": _numpy,
        },
        # Three products a layer, but the first layer's input needs no gradient.
        flops=2 * batch * (3 * sum(weights) - weights[0]),
        checked_calls=2 * LABELLINGS,
    )


WORKLOADS = [
    mlp("mlp-small", 32, (64, 64, 64, 10)),
    mlp("mlp-small-ragged", 31, (61, 67, 59, 11)),
    mlp("mlp-mnist", 128, (784, 512, 256, 10)),
    mlp("mlp-mnist-ragged", 125, (781, 509, 263, 11)),
]
