"""A training step of a graph network, which gathers rows along edges and scatters their sums."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from benchmarks import training
from benchmarks.training import weights
from benchmarks.workload import Array, Data, Workload

NODES, EDGES, WIDTH, LAYERS, CLASSES = 10_000, 100_000, 64, 3, 10


@cache
def _edges() -> tuple[Array, Array, Array]:
    """Returns each edge's source, its target, and its share of what that target gets."""
    sources, targets = np.random.default_rng(1).integers(NODES, size=(2, EDGES))
    return sources, targets, (1 / np.bincount(targets)[targets, None]).astype(np.float32)


def _make_data(rng: np.random.Generator) -> Data:
    data = training.batch(rng.standard_normal((NODES, WIDTH), np.float32), NODES, CLASSES, rng)
    for name in (f"{part}{at}" for at in range(LAYERS) for part in ("own", "message")):
        data |= training.layer(name, (WIDTH, WIDTH), rng)
    return data | training.layer("head", (CLASSES, WIDTH), rng)


def _logits(
    nn: Any, linear: Callable[[str, Any], Any], passed: Callable[[Any], Any], x: Any
) -> Any:
    for at in range(LAYERS):
        x = nn.relu(linear(f"own{at}", x) + passed(linear(f"message{at}", x)))
    return linear("head", x)


def _graphcore(gx: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    # As state, so that no pass can work anything out from them beforehand.
    sources, targets, shares = (x.graph.state("edges", array) for array in _edges())
    return _logits(
        gx.nn,
        lambda name, x: gx.nn.linear(x, *weights(parameters, name)),
        lambda x: gx.zeros_like(x).at[targets].add(x[sources] * shares),
        x,
    )


def _torch(torch: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    sources, targets, shares = (torch.as_tensor(array, device=x.device) for array in _edges())
    return _logits(
        torch.nn.functional,
        lambda name, x: torch.nn.functional.linear(x, *weights(parameters, name)),
        lambda x: torch.zeros_like(x).index_add(0, targets, x.index_select(0, sources) * shares),
        x,
    )


def _jax(jax: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    sources, targets, shares = _edges()
    return _logits(
        jax.nn,
        lambda name, x: x @ parameters[f"{name}.weight"] + parameters[f"{name}.bias"],
        lambda x: jax.ops.segment_sum(x[sources] * shares, targets, NODES),
        x,
    )


WORKLOADS = [
    Workload(
        "messages-train",
        f"training step, {LAYERS} layers that pass {WIDTH} features along {EDGES:,} edges between "
        f"{NODES:,} nodes; RMSprop",
        _make_data,
        {
            "graphcore": training.graphcore(_graphcore),
            "torch": training.torch(_torch),
            "jax": training.jax(_jax, training.inputs_first),
        },
        checked_calls=training.LABELLINGS,
    )
]
