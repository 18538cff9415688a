"""How each contender takes a training step: cross-entropy, and RMSprop as PyTorch defines it.

Every contender starts from the same weights and returns the loss, so the losses of the first few
steps check the gradients and the update too. ONNX Runtime does not train.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np

from benchmarks.contenders import (
    compile_ours,
    compile_torch,
    device,
    finished,
    import_jax,
    import_torch,
)
from benchmarks.workload import Array, Call, Data, Setup

LR, ALPHA, EPS = 1e-4, 0.99, 1e-8

LABELLINGS = 4
"""The batch takes this many sets of labels in turn. One set would soon be learnt by heart, and the
rest of the run would time gradients that have underflowed."""

Model: TypeAlias = Callable[[Any, Mapping[str, Any], Any], Any]
"""`(library, parameters, x)` gives the logits, a row for each label."""
Layout: TypeAlias = Callable[[str, Any], Any]
"""`(name, array)` gives the array as a peer runs fastest on it."""


def batch(x: Array, labels: int, classes: int, rng: np.random.Generator) -> Data:
    """The part of a workload's data that is not its parameters."""
    return {"x": x, "labels": rng.integers(classes, size=(LABELLINGS, labels))}


def layer(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Data:
    """A weight in PyTorch's layout, with the outputs first, and its bias."""
    bound = float(np.prod(shape[1:])) ** -0.5
    shapes = {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return {key: rng.uniform(-bound, bound, own).astype(np.float32) for key, own in shapes.items()}


def weights(parameters: Mapping[str, Any], name: str) -> tuple[Any, Any]:
    return parameters[f"{name}.weight"], parameters[f"{name}.bias"]


def parameters_in(data: Data) -> Data:
    return {name: array for name, array in data.items() if name not in ("x", "labels")}


def graphcore(model: Model) -> Setup:
    def setup(data: Data) -> Call:
        import graphcore as gx
        from graphcore import nn, optim

        g = gx.Graph()
        x, labels = data["x"], cycle(data["labels"])
        parameters = {name: g.parameter(name, array) for name, array in parameters_in(data).items()}
        logits = model(gx, parameters, g.input("x", x.shape, x.dtype))
        loss = nn.cross_entropy(logits, g.input("y", logits.shape[:1], "int64"))
        optimizer = optim.RMSprop(
            parameters.values(), LR, ALPHA, EPS, initial_square_avg=0, eps_in_sqrt=False
        )
        train = compile_ours(g, loss, updates=optimizer.step(gx.grad(loss, parameters.values())))
        return lambda: train(x=x, y=next(labels))

    return setup


def torch(model: Model, compiled: bool = False, layout: Layout = lambda name, x: x) -> Setup:
    """If it is `compiled`, the whole step is one graph, gradients and update included."""

    def setup(data: Data) -> Call:
        torch = import_torch()
        tensors = {
            name: layout(name, torch.tensor(array, device=device())) for name, array in data.items()
        }
        x, labels, parameters = tensors["x"], cycle(tensors["labels"]), parameters_in(tensors)

        def loss_of(parameters: Any, y: Any) -> Any:
            return torch.nn.functional.cross_entropy(model(torch, parameters, x), y)

        step = (_compiled_step if compiled else _eager_step)(torch, loss_of, parameters)
        return finished(lambda: step(next(labels)))

    return setup


def _eager_step(torch: Any, loss_of: Callable[..., Any], parameters: Any) -> Any:
    optimizer = torch.optim.RMSprop(
        [p.requires_grad_() for p in parameters.values()], LR, ALPHA, EPS
    )

    def step(y: Any) -> Any:
        optimizer.zero_grad()
        loss = loss_of(parameters, y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _compiled_step(torch: Any, loss_of: Callable[..., Any], parameters: Any) -> Any:
    squares = {name: torch.zeros_like(parameter) for name, parameter in parameters.items()}

    def step(y: Any) -> Any:
        grads, loss = torch.func.grad_and_value(loss_of)(parameters, y)
        for name, grad in grads.items():
            squares[name].copy_(ALPHA * squares[name] + (1 - ALPHA) * grad * grad)
            parameters[name].sub_(LR * grad / (squares[name].sqrt() + EPS))
        return loss

    return compile_torch(step)


def jax(model: Model, layout: Layout) -> Setup:
    def setup(data: Data) -> Call:
        jax = import_jax()
        jnp = jax.numpy
        arrays = {name: jax.device_put(layout(name, array).copy()) for name, array in data.items()}
        x, labels, parameters = arrays["x"], cycle(list(arrays["labels"])), parameters_in(arrays)
        squares = jax.tree.map(jnp.zeros_like, parameters)

        def loss_of(parameters: Any, x: Any, y: Any) -> Any:
            chances = jax.nn.log_softmax(model(jax, parameters, x))
            return -jnp.take_along_axis(chances, y[:, None], 1).mean()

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

    return setup


def channels_last(name: str, tensor: Any) -> Any:
    """PyTorch's faster layout for convolutions."""
    import torch

    return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def inputs_first(name: str, array: Array) -> Array:
    """JAX's own layout for a linear layer's weight is `(in, out)`."""
    return array.T if name.endswith(".weight") else array
