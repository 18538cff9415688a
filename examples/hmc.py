"""Samples a banana-shaped density by Hamiltonian Monte Carlo, with the whole chain in one call."""

import time
from pathlib import Path
from typing import Annotated

import typer
from matplotlib.figure import Figure

import graphcore as gx

STEP_SIZE, LEAPS = 0.1, 25

Pair = tuple[gx.Tensor, gx.Tensor]


def energy(q: gx.Tensor) -> gx.Tensor:
    """Minus the log density: `q[0]` is normal, and `q[1]` lies within about 0.5 of its square."""
    return q[0] ** 2 / 2 + 2 * (q[1] - q[0] ** 2) ** 2


def leap(state: Pair, _: None) -> tuple[Pair, None]:
    """One leapfrog step of the position `q` and the momentum `p`."""
    q, p = state
    q = q + STEP_SIZE / 2 * p
    p = p - STEP_SIZE * gx.grad(energy(q), q)[q]
    return (q + STEP_SIZE / 2 * p, p), None


def transition(q: gx.Tensor, _: None) -> tuple[gx.Tensor, Pair]:
    """Proposes where a random momentum leads, and accepts that by Metropolis's rule."""
    p = q.graph.normal(q.shape)
    (new_q, new_p), _ = gx.scan(leap, (q, p), length=LEAPS)
    gain = energy(new_q) - energy(q) + (new_p @ new_p - p @ p) / 2
    accepted = gx.log(q.graph.uniform(())) < -gain
    q = gx.where(accepted, new_q, q)
    return q, (q, accepted)


def main(
    plot: Path = Path("hmc.png"),
    samples: Annotated[int, typer.Option(min=1)] = 100_000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    backend: str = "numba",
) -> None:
    """Draw the samples, print their moments, and plot them."""
    g = gx.Graph(seed)
    chain = g.compile(gx.scan(transition, g.zeros(2), length="samples")[1], backend=backend)
    start = time.perf_counter()
    points, accepted = chain(samples=samples)
    seconds = time.perf_counter() - start
    print(f"{samples:,} samples in {seconds:.3f} s, {accepted.mean():.0%} of proposals accepted")
    print("Means: {:.2f} {:.2f}, for 0 and 1".format(*points.mean(0)))
    print("Deviations: {:.2f} {:.2f}, for 1 and 1.5".format(*points.std(0)))

    figure = Figure()
    figure.subplots().hexbin(*points.T, bins="log", gridsize=70)
    figure.savefig(plot)
    print(f"Wrote {plot}")


if __name__ == "__main__":
    typer.run(main)
