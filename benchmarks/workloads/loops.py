"""Long loops of small steps, their gradients, and a recurrent layer's training step."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from benchmarks import contenders, training
from benchmarks.workload import Call, Data, Setup, Workload

STEPS, DT, UNITS = 10_000, 1e-4, 32
"""The Lorenz system is chaotic, so it is followed only while contenders can still agree."""

LENGTH, BATCH, FEATURES, HIDDEN, CLASSES = 200, 32, 64, 128, 10

WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
"""Has XLA compile a loop into one function, which is faster for some and slower for others."""

Loss = Callable[[Any, Any, Any, Any], Any]
"""`(functions, scan, parameters, data)` gives a scalar. `functions` has NumPy's names."""


def _lorenz(xp: Any, scan: Any, p: Any, start: Any) -> Any:
    def slope(u: Any) -> Any:
        x, y, z = u[0], u[1], u[2]
        return xp.stack([p[0] * (y - x), x * (p[1] - z) - y, x * y - p[2] * z])

    def step(u: Any, _: None) -> Any:
        a = slope(u)
        b = slope(u + DT / 2 * a)
        c = slope(u + DT / 2 * b)
        d = slope(u + DT * c)
        return u + DT / 6 * (a + 2 * b + 2 * c + d), None

    return scan(step, start, None, length=STEPS)[0].sum()


def _rnn(xp: Any, scan: Any, weight: Any, xs: Any) -> Any:
    def step(h: Any, x: Any) -> Any:
        h = xp.tanh(h @ weight + x)
        return h, h

    return (scan(step, xs[0] * 0, xs)[1] ** 2).sum()


def _ours(loss: Loss, differentiates: bool, gx: Any, parameters: Any, data: Any) -> Any:
    value = loss(gx, gx.scan, parameters, data)
    return gx.grad(value, parameters)[parameters] if differentiates else value


def _jax(loss: Loss, differentiates: bool, jax: Any, *arrays: Any) -> Any:
    function = partial(loss, jax.numpy, jax.lax.scan)
    return (jax.grad(function) if differentiates else function)(*arrays)


def _both_ways(setup: Setup) -> dict[str, Setup]:
    """JAX as it comes, and with the flag. That has a process of its own, as XLA reads it once."""

    def with_flag(data: Data) -> Call:
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {WHOLE_LOOPS}".strip()
        return setup(data)

    return {"jax": setup, "jax-loops": with_flag}


def _small(name: str, what: str, data: Callable[[Any], Data], loss: Loss) -> list[Workload]:
    return [
        Workload(
            name + "-grad" * differentiates,
            f"{'the gradient through ' * differentiates}{STEPS:,} steps of {what}",
            data,
            {
                "graphcore": contenders.graphcore(partial(_ours, loss, differentiates)),
                **_both_ways(contenders.jax(partial(_jax, loss, differentiates))),
            },
        )
        for differentiates in (False, True)
    ]


def _lorenz_data(rng: np.random.Generator) -> Data:
    return {"p": np.array([10, 28, 8 / 3], np.float32), "start": np.ones(3, np.float32)}


def _rnn_data(rng: np.random.Generator) -> Data:
    weight = rng.standard_normal((UNITS, UNITS), np.float32) / np.float32(UNITS**0.5)
    return {"weight": weight, "xs": rng.standard_normal((STEPS, UNITS), np.float32)}


def _lstm_data(rng: np.random.Generator) -> Data:
    x = rng.standard_normal((LENGTH, BATCH, FEATURES), np.float32)
    data = training.batch(x, BATCH, CLASSES, rng)
    for direction in "", "_reverse":
        for side, width in ("ih", FEATURES), ("hh", HIDDEN):
            weight, bias = training.layer("", (4 * HIDDEN, width), rng).values()
            data |= {f"weight_{side}_l0{direction}": weight, f"bias_{side}_l0{direction}": bias}
    return data | training.layer("head", (CLASSES, 2 * HIDDEN), rng)


def _recurrent(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if "_l0" in name}


def _lstm_graphcore(gx: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    layer = gx.nn.LSTM(x.graph, FEATURES, HIDDEN, bidirectional=True)
    for name, value in _recurrent(parameters).items():
        setattr(layer, name, value)
    return gx.nn.linear(layer(x)[0].mean(0), *training.weights(parameters, "head"))


def _lstm_torch(torch: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    first, weights = [x.new_zeros(2, BATCH, HIDDEN)] * 2, _recurrent(parameters)
    kinds = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
    flat = [weights[f"{kind}_l0{direction}"] for direction in ("", "_reverse") for kind in kinds]
    outputs, *_ = torch.lstm(
        x, first, flat, True, 1, 0.0, True, True, False
    )  # As nn.LSTM calls it.
    return torch.nn.functional.linear(outputs.mean(0), *training.weights(parameters, "head"))


def _lstm_jax(jax: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    jnp, sigmoid = jax.numpy, jax.nn.sigmoid

    def direction(cell: str) -> Any:
        def step(state: Any, from_x: Any) -> Any:
            i, f, new, o = jnp.split(from_x + state[0] @ parameters[f"weight_hh{cell}"], 4, -1)
            c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(new)
            return (h := sigmoid(o) * jnp.tanh(c), c), h

        bias = parameters[f"bias_ih{cell}"] + parameters[f"bias_hh{cell}"]
        first, rows = (jnp.zeros((BATCH, HIDDEN)),) * 2, x @ parameters[f"weight_ih{cell}"] + bias
        return jax.lax.scan(step, first, rows, reverse="reverse" in cell)[1]

    weight, bias = training.weights(parameters, "head")
    return jnp.concatenate([direction("_l0"), direction("_l0_reverse")], -1).mean(0) @ weight + bias


WORKLOADS = [
    *_small("lorenz", "the Lorenz system, by RK4", _lorenz_data, _lorenz),
    *_small("rnn", f"a recurrent network of {UNITS} units", _rnn_data, _rnn),
    Workload(
        "lstm-train",
        f"training step, {LENGTH} steps of a batch of {BATCH}, a bidirectional LSTM from "
        f"{FEATURES} features to {HIDDEN} units; a linear layer; RMSprop",
        _lstm_data,
        {
            "graphcore": training.graphcore(_lstm_graphcore),
            "torch": training.torch(_lstm_torch),
            **_both_ways(training.jax(_lstm_jax, lambda name, x: x.T if "weight" in name else x)),
        },
        flops=2 * 2 * LENGTH * BATCH * 4 * HIDDEN * (2 * FEATURES + 3 * HIDDEN),
        checked_calls=2 * training.LABELLINGS,
    ),
]
