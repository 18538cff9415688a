"""Fits the rates of a predator-prey model to noisy counts, through an adaptive solver.

The solver is a `while_loop` inside a `scan`, and the gradient goes back through both.
"""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure

import graphcore as gx
from graphcore import optim

TRUE_RATES, START = [1.1, 0.4, 0.4, 0.1], [10.0, 3.0]
TOLERANCE, MAX_STEPS = 1e-4, 64

State = tuple[gx.Tensor, gx.Tensor, gx.Tensor]
"""The time, the two populations, and the size of the next step."""


def slope(rates: gx.Tensor, u: gx.Tensor) -> gx.Tensor:
    """The Lotka-Volterra equations."""
    birth, predation, death, feeding = (rates[at] for at in range(4))
    return u * gx.stack([birth - predation * u[1], feeding * u[0] - death])


def attempt(rates: gx.Tensor, end: gx.Tensor, state: State) -> State:
    """Tries a step of Bogacki and Shampine's method, and keeps it if its error is small."""
    t, u, size = state
    dt = gx.minimum(size, end - t)
    a = slope(rates, u)
    b = slope(rates, u + dt / 2 * a)
    c = slope(rates, u + dt * 0.75 * b)
    new = u + dt * (2 * a + 3 * b + 4 * c) / 9
    error = dt * (-5 * a + 6 * b + 8 * c - 9 * slope(rates, new)) / 72
    ratio = gx.stop_gradient((abs(error) / (TOLERANCE * (1 + abs(u)))).max())
    t, u = gx.cond(ratio <= 1, lambda: (t + dt, new), lambda: (t, u))
    return t, u, size * (0.9 * ratio ** (-1 / 3)).clip(0.2, gx.where(dt < size, 1, 5))


def solve(rates: gx.Tensor, times: gx.Tensor) -> gx.Tensor:
    """The populations at each of `times`."""

    def until(state: State, end: gx.Tensor) -> tuple[State, gx.Tensor]:
        step = partial(attempt, rates, end)
        state = gx.while_loop(lambda now: now[0] < end, step, state, max_steps=MAX_STEPS)
        return state, state[1]

    populations: gx.Tensor = gx.scan(until, (0.0, rates.graph.constant(START), 0.1), times)[1]
    return populations


def main(
    plot: Path = Path("fit_ode.png"),
    steps: Annotated[int, typer.Option(min=1)] = 1500,
    backend: str = "numba",
) -> None:
    """Recover the four rates from 30 noisy counts of each species, and plot the fit."""
    g = gx.Graph()
    times, counts = g.input("times", ("n",)), g.input("counts", ("n", 2))
    logs = g.parameter("log rates", np.log(TRUE_RATES, dtype="float32"))
    populations = solve(gx.exp(logs), times)
    loss = (gx.log(populations / counts) ** 2).mean()
    updates = optim.Adam([logs], lr=0.01).step(gx.grad(loss, logs))
    train = g.compile(loss, updates=updates, backend=backend)
    predict = g.compile(populations, backend=backend)

    seen = np.linspace(0.5, 15, 30)
    data = predict(seen) * np.random.default_rng(0).lognormal(0, 0.05, (len(seen), 2))
    logs.set(np.log([0.8, 0.3, 0.6, 0.15]))
    losses = [train(times=seen, counts=data) for _ in range(steps)]
    print(f"Loss: {losses[0]:.4f} at the first step, {losses[-1]:.4f} at the last")
    print("Rates:", *(f"{rate:.3f}" for rate in np.exp(logs.get())), "for", *TRUE_RATES)

    figure, fine = Figure(), np.linspace(0, 15, 300)
    axes = figure.subplots(subplot_kw={"xlabel": "time", "ylabel": "population"})
    for name, fitted, noisy in zip(["prey", "predators"], predict(fine).T, data.T, strict=True):
        axes.plot(fine, fitted, label=name)
        axes.scatter(seen, noisy, s=12)
    axes.legend()
    figure.savefig(plot)
    print(f"Wrote {plot}")


if __name__ == "__main__":
    typer.run(main)
