"""Fits a Gaussian process to noisy samples of a curve, by the gradient of their likelihood."""

import math
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure

import graphcore as gx
from graphcore import linalg, optim

NOISE = 0.2


def covariance(a: gx.Tensor, b: gx.Tensor, length: gx.Tensor, height: gx.Tensor) -> gx.Tensor:
    return height**2 * gx.exp(-(((a[:, None] - b) / length) ** 2) / 2)


def main(
    plot: Path = Path("gaussian_process.png"),
    points: Annotated[int, typer.Option(min=1)] = 300,
    steps: Annotated[int, typer.Option(min=1)] = 200,
    backend: str = "numba",
) -> None:
    """Learn the kernel's length and height and the noise, and plot the posterior."""
    g = gx.Graph()
    x, y = (g.input(name, ("n",), "float64") for name in "xy")
    at = g.input("at", ("m",), "float64")
    logs = g.parameter("logs", np.zeros(3))
    length, height, noise = gx.exp(logs)

    factor = linalg.cholesky(covariance(x, x, length, height) + noise**2 * g.eye(x.shape[0]))
    whitened = linalg.solve_triangular(factor, y, lower=True)
    loss = (whitened**2 / 2 + gx.log(gx.diagonal(factor)) + math.log(2 * math.pi) / 2).mean()
    updates = optim.Adam([logs], lr=0.05).step(gx.grad(loss, logs))
    train = g.compile(loss, updates=updates, backend=backend)

    known = linalg.solve_triangular(factor, covariance(x, at, length, height), lower=True)
    spread = gx.sqrt(gx.maximum(height**2 - (known**2).sum(0), 0))
    predict = g.compile([whitened @ known, spread], backend=backend)

    random = np.random.default_rng(0)
    seen = random.uniform(0, 8, points)
    data = {"x": seen, "y": np.sin(2 * seen) + seen / 3 + random.normal(0, NOISE, points)}
    losses = [train(data) for _ in range(steps)]
    print(f"Loss: {losses[0]:.4f} at the first step, {losses[-1]:.4f} at the last")
    print(f"Noise: {np.exp(logs.get()[2]):.3f} for {NOISE}")

    figure, fine = Figure(), np.linspace(-1, 10, 400)
    mean, deviation = predict(**data, at=fine)
    axes = figure.subplots(subplot_kw={"xlabel": "x", "ylabel": "y"})
    axes.scatter(data["x"], data["y"], s=8, color="grey", label="samples")
    axes.plot(fine, mean, label="posterior mean")
    band = mean - 2 * deviation, mean + 2 * deviation
    axes.fill_between(fine, *band, alpha=0.3, label="two standard deviations")
    axes.legend()
    figure.savefig(plot)
    print(f"Wrote {plot}")


if __name__ == "__main__":
    typer.run(main)
