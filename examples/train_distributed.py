"""Trains a classifier of handwritten digits on every rank of an MPI job.

Run it with `mpiexec -n 2 python examples/train_distributed.py`, or alone. Any number of ranks gives
the same model, within rounding. With `--checkpoint FILE`, a run resumes on any other number. The
two arguments `shard` are all that a script for one machine lacks. To see the all-reduces:

    graphc dump examples/train_distributed.py:training_step --passes data_parallel,default \\
        --stage optimized
"""

import sys
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

import graphcore as gx
from graphcore import distributed, nn, optim

BATCH = 128
HELD_OUT = 360


class Training(NamedTuple):
    model: nn.Module
    optimizer: optim.Optimizer
    loss: gx.Tensor
    updates: dict[gx.Tensor, gx.Tensor]
    accuracy: gx.Tensor


def build(g: gx.Graph) -> Training:
    """Written for the whole batch: nothing here knows of ranks."""
    x = g.input("x", ("batch", 64))
    y = g.input("y", ("batch",), "int64")
    model = nn.Sequential(nn.Linear(g, 64, 256), nn.ReLU(), nn.Dropout(0.2), nn.Linear(g, 256, 10))
    loss = nn.cross_entropy(model(x, training=True), y)
    optimizer = optim.Adam(model.parameters(), lr=5e-3)
    grads = gx.grad(loss, model.parameters()).clip_by_global_norm(1.0)
    accuracy = (model(x, training=False).argmax(-1) == y).mean()
    return Training(model, optimizer, loss, optimizer.step(grads), accuracy)


def training_step() -> tuple[gx.Tensor, dict[gx.Tensor, gx.Tensor]]:
    """The outputs and the updates, for `graphc`."""
    training = build(gx.Graph(seed=0))
    return training.loss, training.updates


def load_data() -> tuple[dict[str, Any], dict[str, Any]]:
    """8x8 images and their labels: those to train on, and those held out."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    held_out, rest = np.split(np.random.default_rng(0).permutation(len(labels)), [HELD_OUT])
    train, test = ({"x": pixels[rows] / 16, "y": labels[rows]} for rows in (rest, held_out))
    return train, test


def say(text: str) -> None:
    if distributed.rank() == 0:
        print(text, flush=True)


def main(
    epochs: Annotated[int, typer.Option(min=1)] = 20,
    checkpoint: Annotated[Path | None, typer.Option(help="Saved each epoch; resumed.")] = None,
    backend: str = "numba",
) -> None:
    """Train a classifier on scikit-learn's handwritten digits, under mpiexec or alone."""
    say(f"Ranks: {distributed.size()}, sharing batches of {BATCH}")
    g = gx.Graph(seed=0)
    model, optimizer, loss, updates, accuracy = build(g)
    train = g.compile(loss, updates=updates, backend=backend, shard="batch")
    evaluate = g.compile(accuracy, backend=backend, shard="batch")
    data, held_out = load_data()

    done = 0
    if checkpoint and checkpoint.exists():
        done = gx.load_checkpoint(checkpoint, model, optimizer)["epochs"]
        say(f"Resuming after epoch {done}")
    for epoch in range(done, epochs):
        batches = gx.batches(data, BATCH, shuffle=True, seed=0, epoch=epoch, shard=True)
        say(f"Epoch {epoch + 1}: loss {np.mean([train(batch) for batch in batches]):.4f}")
        if checkpoint:
            gx.save_checkpoint(checkpoint, model, optimizer, metadata={"epochs": epoch + 1})
    say(f"Held-out accuracy: {evaluate(distributed.shard(held_out)):.1%} of {HELD_OUT} images")


if __name__ == "__main__":
    try:
        typer.run(main)
    except gx.GraphError as error:
        sys.exit(f"error: {error}")
