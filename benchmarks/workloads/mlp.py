"""A training step of a perceptron with ReLU layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle, pairwise
from typing import Any

import numpy as np

from benchmarks import training
from benchmarks.training import ALPHA, EPS, LR, weights
from benchmarks.workload import Array, Call, Data, Workload


def _make_data(batch: int, widths: Sequence[int], rng: np.random.Generator) -> Data:
    data = training.batch(
        rng.standard_normal((batch, widths[0]), np.float32), batch, widths[-1], rng
    )
    for layer, (fan_in, fan_out) in enumerate(pairwise(widths)):
        data |= training.layer(str(layer), (fan_out, fan_in), rng)
    return data


def _logits(x: Any, parameters: Mapping[str, Any], linear: Any, relu: Any) -> Any:
    for layer in range(len(parameters) // 2):
        x = linear(relu(x) if layer else x, *weights(parameters, str(layer)))
    return x


def _graphcore(gx: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    return _logits(x, parameters, gx.nn.linear, gx.nn.relu)


def _torch(torch: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    return _logits(x, parameters, torch.nn.functional.linear, torch.relu)


def _jax(jax: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    return _logits(x, parameters, lambda x, weight, bias: x @ weight + bias, jax.nn.relu)


def _numpy(data: Data) -> Call:
    """Backpropagation written out."""
    labels, rows = cycle(data["labels"]), np.arange(len(data["x"]))
    parameters = {name: array.copy() for name, array in training.parameters_in(data).items()}
    squares = {name: np.zeros_like(parameter) for name, parameter in parameters.items()}

    def descend(at: str, grad: Array) -> None:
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
                grad = (grad @ parameters[f"{layer}.weight"]) * (x > 0)
            descend(f"{layer}.weight", weight_grad)
            descend(f"{layer}.bias", bias_grad)
        return loss

    return step


def mlp(name: str, batch: int, widths: Sequence[int]) -> Workload:
    sizes = [fan_in * fan_out for fan_in, fan_out in pairwise(widths)]
    return Workload(
        name,
        f"training step, batch {batch}, {'-'.join(map(str, widths))}, ReLU, cross-entropy, RMSprop",
        partial(_make_data, batch, widths),
        {
            "graphcore": training.graphcore(_graphcore),
            "torch": training.torch(_torch),
            "torch.compile": training.torch(_torch, compiled=True),
            "jax": training.jax(_jax, training.inputs_first),
            "numpy": _numpy,
        },
        # Three products a layer, but the first layer's input needs no gradient.
        flops=2 * batch * (3 * sum(sizes) - sizes[0]),
        checked_calls=2 * training.LABELLINGS,
    )


WORKLOADS = [
    mlp("mlp-small", 32, (64, 64, 64, 10)),
    mlp("mlp-small-ragged", 31, (61, 67, 59, 11)),
    mlp("mlp-mnist", 128, (784, 512, 256, 10)),
    mlp("mlp-mnist-ragged", 125, (781, 509, 263, 11)),
]
