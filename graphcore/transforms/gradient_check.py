"""Compares the gradients that autodiff builds with float64 finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphcore.backend import Backend
from graphcore.errors import DTypeError, GradientError, UsageError
from graphcore.ir import dtypes
from graphcore.ir.dtypes import FLOAT64, Array
from graphcore.ir.signature import Extent, solve_dims
from graphcore.ir.spec import resolve_shape
from graphcore.language.arrays import read_array
from graphcore.language.graph import Graph
from graphcore.language.snapshot import Outputs, flatten
from graphcore.language.tensor import Tensor
from graphcore.program.program import Program
from graphcore.transforms.gradients import vjp

MAX_PROBES = 64
"""Nudging an element costs two calls. Past this many, a random direction covers the rest."""


class _Order(NamedTuple):
    """One round of differentiation: `gradients` are those of the sum of `weights * outputs`."""

    outputs: list[Tensor]
    weights: list[Array]
    gradients: dict[str, Tensor]


def check_gradients(
    function: Callable[..., Outputs],
    *arrays: Any,
    order: int = 1,
    backend: str | Backend | None = None,
    shapes: Sequence[Any] | None = None,
    step: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-6,
) -> None:
    """Raises an `AssertionError` unless the gradients of `function` match finite differences.

    Args:
        function: Takes a tensor for each array, and returns a tensor or a structure of them.
        arrays: The point to check at. Floats become float64; the others are held fixed.
        order: 2 checks the gradients of the gradients too, and so on.
        backend: What computes both the values and the gradients.
        shapes: A shape to declare for each array, to check with symbolic dims.
        step: How far an element is nudged; relative to its size, where that is above 1.
        rtol: The error allowed, as a share of the finite difference.
        atol: The error allowed on top of that.
    """
    if not isinstance(order, int) or order < 1:
        raise UsageError(f"check_gradients: the order must be an integer from 1 up, not {order!r}")
    if not step > 0:
        raise UsageError(f"check_gradients: the step must be above 0, not {step}")
    point = {f"argument {at}": _read(array, at) for at, array in enumerate(arrays)}
    if shapes is None:
        shapes = [array.shape for array in point.values()]
    if len(shapes) != len(point):
        raise UsageError(
            f"check_gradients: there are {len(point)} arrays, but {len(shapes)} shapes"
        )

    graph, random = Graph(seed=0), np.random.default_rng(0)
    inputs = [graph.input(n, s, point[n].dtype) for n, s in zip(point, shapes, strict=True)]
    outputs = _differentiable(flatten(function(*inputs))[0], inputs)
    orders = _differentiate(graph, outputs, point, order, random)
    # Read-only, so that every call makes the same random draws and sees the same state.
    program = Program(graph, [(o.outputs, o.gradients) for o in orders], backend, read_only=True)

    at_point = program(point)
    failures = []
    for name in orders[-1].gradients:
        for place, nudge in _nudges(point[name], step, random):
            above, below = (program(point | {name: point[name] + d}) for d in (nudge, -nudge))
            length = np.linalg.norm(nudge)
            for level, (_, gradients) in enumerate(at_point):
                if name in gradients:
                    found = np.vdot(gradients[name][nudge != 0], nudge[nudge != 0]) / length
                    change = _change(orders[level].weights, above[level][0], below[level][0])
                    expected = change / (2 * length)
                    if not abs(found - expected) <= atol + rtol * abs(expected) < np.inf:
                        failures.append((level + 1, name, place, found, expected))
    if failures:
        level, name, place, found, expected = min(failures, key=lambda failure: failure[0])
        raise GradientError(
            f"check_gradients: the gradient of order {level} with respect to {name} is wrong "
            f"{place}: with the results weighted at random, autodiff gives {found:.8g}, and "
            f"finite differences give {expected:.8g}"
        )


def _read(value: Any, at: int) -> Array:
    array = read_array(value, f"check_gradients: argument {at}")
    return array.astype(FLOAT64) if dtypes.is_float(array.dtype) else array


def _differentiable(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    floats = [output for output in outputs if dtypes.is_float(output.dtype)]
    if not floats or not any(x.dtype == FLOAT64 for x in inputs):
        raise DTypeError("check_gradients: needs an argument and a result that are floats")
    for output in floats:
        if output.dtype != FLOAT64:
            raise DTypeError(
                f"check_gradients: finite differences need float64, but a result is {output.spec}"
            )
    return floats


def _differentiate(
    graph: Graph,
    outputs: list[Tensor],
    point: dict[str, Array],
    count: int,
    random: np.random.Generator,
) -> list[_Order]:
    """Differentiates `count` times. The weights join `point`, as a gradient depends on them too."""
    sizes = solve_dims([Extent(n, graph.tensor(n).spec, x.shape) for n, x in point.items()], {})
    orders: list[_Order] = []
    for level in range(1, count + 1):
        wrt = {name: graph.tensor(name) for name, x in point.items() if x.dtype == FLOAT64}
        names = [f"the cotangent of result {at} at order {level}" for at in range(len(outputs))]
        cotangents = []
        for name, output in zip(names, outputs, strict=True):
            shape = resolve_shape(output.shape, sizes)
            # Kept away from 0, where a weight would hide an error.
            point[name] = np.asarray(
                random.uniform(0.5, 1.5, shape) * random.choice([-1, 1], shape)
            )
            cotangents.append(graph.input(name, output.shape, FLOAT64))
        store = vjp(outputs, wrt.values(), cotangents, missing="zeros")
        gradients = {name: store[tensor] for name, tensor in wrt.items()}
        orders.append(_Order(outputs, [point[name] for name in names], gradients))
        outputs = list(gradients.values())
    return orders


def _nudges(x: Array, step: float, random: np.random.Generator) -> Iterator[tuple[str, Array]]:
    """Small changes to `x`, each with the words that say where it is."""
    scale = step * np.where(np.isfinite(x), np.maximum(abs(x), 1), 1)
    for flat in np.sort(random.permutation(x.size)[:MAX_PROBES]):
        index = np.unravel_index(flat, x.shape)
        nudge = np.zeros(x.shape)
        nudge[index] = np.asarray(scale)[index]
        yield f"at {list(map(int, index))}, where it is {x[index]:.8g}", nudge
    if x.size > MAX_PROBES:
        yield "along a random direction", scale * random.uniform(-1, 1, x.shape)


def _change(weights: Sequence[Array], above: Sequence[Array], below: Sequence[Array]) -> float:
    """How far the weighted sum moves. A result that stays infinite, as under a mask, does not."""
    with np.errstate(all="ignore"):
        triples = zip(weights, above, below, strict=True)
        return float(sum(np.vdot(w, np.where(a == b, 0, a - b)) for w, a, b in triples))
