"""The training step that the README draws. This makes the picture:

graphc dump docs/fused.py:step --stage kernels --format dot |
    dot -Tsvg -Glabeljust=l -Gfontname=sans-serif -o docs/fused.svg
"""

import numpy as np

import graphcore as gx


def step() -> tuple[gx.Tensor, dict[gx.Tensor, gx.Tensor]]:
    g = gx.Graph()
    x, y = g.input("x", ("n", 64)), g.input("y", ("n", 32))
    w = g.parameter("w", np.zeros((64, 32), "float32"))
    loss = gx.square(x @ w - y).sum()
    return loss, {w: w - 0.01 * gx.grad(loss, w)[w]}
