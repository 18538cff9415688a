"""Training steps that are no neural network's: of a Gaussian process, and of a large table."""

from __future__ import annotations

from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np

from benchmarks.contenders import compile_ours, import_jax, import_torch
from benchmarks.workload import Call, Data, Setup, Workload

POINTS, FEATURES, GP_RATE = 300, 3, 1e-4
ROWS, WIDTH, PAIRS, BATCHES, TABLE_RATE = 1_000_000, 32, 1024, 64, 1.0


def _gp_data(dtype: str) -> Callable[[np.random.Generator], Data]:
    def make(rng: np.random.Generator) -> Data:
        x = rng.standard_normal((POINTS, FEATURES))
        y = np.sin(x.sum(1)) + rng.standard_normal(POINTS) / 10
        data = {"x": x, "y": y[:, None], "logs": np.zeros(FEATURES + 2), "eye": np.eye(POINTS)}
        return {name: array.astype(dtype) for name, array in data.items()}

    return make


def _gp_loss(xp: Any, solve_lower: Callable[[Any, Any], Any], logs: Any, data: Any) -> Any:
    """The negative log of the marginal likelihood, for the logs of the kernel's parameters."""
    scaled = data["x"] * xp.exp(-logs[:FEATURES])
    distances = ((scaled[:, None] - scaled) ** 2).sum(-1)
    kernel = xp.exp(logs[-2] - distances / 2) + xp.exp(logs[-1]) * data["eye"]
    factor = xp.linalg.cholesky(kernel)
    return (solve_lower(factor, data["y"]) ** 2).sum() / 2 + xp.log(xp.diagonal(factor)).sum()


def _our_gp(data: Data) -> Call:
    import graphcore as gx

    g = gx.Graph()
    held = {name: g.parameter(name, array) for name, array in data.items()}
    logs = held["logs"]
    loss = _gp_loss(gx, lambda a, b: gx.linalg.solve_triangular(a, b, lower=True), logs, held)
    step: Call = compile_ours(g, loss, updates={logs: logs - GP_RATE * gx.grad(loss, [logs])[logs]})
    return step


def _jax_gp(data: Data) -> Call:
    jax = import_jax()
    jax.config.update("jax_enable_x64", data["x"].dtype == np.float64)
    held = jax.device_put(data)

    def solve(a: Any, b: Any) -> Any:
        return jax.scipy.linalg.solve_triangular(a, b, lower=True)

    def update(logs: Any, held: Any) -> Any:
        loss, slope = jax.value_and_grad(lambda at: _gp_loss(jax.numpy, solve, at, held))(logs)
        return logs - GP_RATE * slope, loss

    jitted, logs = jax.jit(update), held["logs"]

    def step() -> Any:
        nonlocal logs
        logs, loss = jitted(logs, held)
        return loss.block_until_ready()

    return step


def _table_data(rng: np.random.Generator) -> Data:
    return {
        "table": rng.standard_normal((ROWS, WIDTH), np.float32) / 4,
        "pairs": rng.integers(ROWS, size=(BATCHES, PAIRS, 2)),
        "ratings": rng.standard_normal(PAIRS, np.float32),
    }


def _squared_error(vectors: Any, ratings: Any) -> Any:
    return (((vectors[:, 0] * vectors[:, 1]).sum(-1) - ratings) ** 2).mean()


def _our_table(data: Data) -> Call:
    import graphcore as gx

    g, batches = gx.Graph(), cycle(data["pairs"])
    table, pairs = g.parameter("table", data["table"]), g.input("pairs", (PAIRS, 2), "int64")
    loss = _squared_error(gx.nn.embedding(pairs, table), g.constant(data["ratings"]))
    updates = gx.optim.SGD([table], TABLE_RATE).step(gx.grad(loss, [table]))
    train = compile_ours(g, loss, updates=updates)
    return lambda: train(next(batches))


def _torch_table(data: Data) -> Call:
    torch = import_torch()
    table, pairs, ratings = map(torch.tensor, data.values())
    optimizer, batches = torch.optim.SGD([table.requires_grad_()], TABLE_RATE), cycle(list(pairs))

    def step() -> Any:
        optimizer.zero_grad()
        vectors = torch.nn.functional.embedding(next(batches), table, sparse=True)
        (loss := _squared_error(vectors, ratings)).backward()
        optimizer.step()
        return loss.detach()

    return step


_GP: dict[str, Setup] = {"graphcore": _our_gp, "jax": _jax_gp}
WORKLOADS = [
    *(
        Workload(
            f"gp-train-{dtype}",
            f"a step of gradient descent on a Gaussian process of {POINTS} points, in {dtype}",
            _gp_data(dtype),
            _GP,
            checked_calls=3,
        )
        for dtype in ("float32", "float64")
    ),
    Workload(
        "table-train",
        f"a step of SGD on {PAIRS:,} pairs of rows of a table of {ROWS:,} by {WIDTH}; PyTorch's "
        "gradient is sparse",
        _table_data,
        {"graphcore": _our_table, "torch": _torch_table},
        checked_calls=BATCHES + 2,
    ),
]
