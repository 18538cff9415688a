"""Trains on the `tiny` backend, which graphcore finds by name once it is installed."""

import numpy as np

import graphcore as gx


def main() -> None:
    g = gx.Graph()
    x, y = g.input("x", ("n", 2)), g.input("y", ("n",))
    w = g.parameter("w", [0.0, 0.0])
    loss = ((x @ w - y) ** 2).mean()
    train = g.compile(loss, updates={w: w - 0.2 * gx.grad(loss, w)[w]}, backend="tiny")

    points = np.random.default_rng(0).normal(size=(100, 2))
    for _ in range(50):
        train(x=points, y=points @ [3, -2])
    print("w =", w.get().round(3))


if __name__ == "__main__":
    main()
