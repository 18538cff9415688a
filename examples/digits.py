"""Trains a classifier of handwritten digits, with the whole step compiled into one program.

Run it with `python examples/digits.py`, or see what the compiler makes of it with
`graphc optimize examples/digits.py:training_step`.
"""

import time
from typing import Annotated, Any

import numpy as np
import typer
from rich.progress import track

import graphcore as gx
from graphcore import nn, optim

BATCH = 32
NOISE = 0.2
"""Added afresh to the pixels, which span 0 to 1, so the model cannot learn so few by heart."""


def build(g: gx.Graph) -> tuple[gx.Tensor, gx.Tensor, dict[gx.Tensor, gx.Tensor]]:
    """The predicted digits, the loss, and the updates of one training step. Nothing runs yet."""
    x = g.input("x", ("batch", 64))
    y = g.input("y", ("batch",), "int64")
    model = nn.Sequential(
        nn.Linear(g, 64, 128), nn.ReLU(), nn.Linear(g, 128, 64), nn.ReLU(), nn.Linear(g, 64, 10)
    )
    logits = model(x)
    loss = nn.cross_entropy(logits, y)
    optimizer = optim.RMSprop(model.parameters(), lr=1e-3)
    return logits.argmax(-1), loss, optimizer.step(gx.grad(loss, model.parameters()))


def training_step() -> tuple[gx.Tensor, dict[gx.Tensor, gx.Tensor]]:
    """The outputs and the updates, for `graphc`."""
    _, loss, updates = build(gx.Graph(seed=0))
    return loss, updates


def load_data(seed: int) -> Any:
    """8x8 images and their labels: four fifths to train on, and a fifth held out."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32)
    return train_test_split(images, labels, test_size=0.2, stratify=labels, random_state=seed)


def main(
    backend: str = "numba",
    epochs: Annotated[int, typer.Option(min=1)] = 100,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
) -> None:
    """Train a classifier on scikit-learn's handwritten digits."""
    images, test_images, labels, test_labels = load_data(seed)
    g = gx.Graph(seed=seed)
    digits, loss, updates = build(g)

    start = time.perf_counter()
    train = g.compile(loss, updates=updates, backend=backend)
    predict = g.compile(digits, backend=backend)
    print(f"Compiled for {backend} in {time.perf_counter() - start:.2f} s")
    print(
        f"Forward, gradients and RMSprop: {len(g.toposort())} nodes as built, "
        f"{len(train.module.nodes)} after the passes, in {len(train.kernels)} kernels"
    )

    rng = np.random.default_rng(seed)
    losses = []
    seconds = 0.0
    for _ in track(range(epochs), description="Training"):
        order = rng.permutation(len(images))
        x = images[order] + NOISE * rng.standard_normal(images.shape, np.float32)
        y = labels[order]
        start = time.perf_counter()
        for at in range(0, len(x), BATCH):
            losses.append(train(x=x[at : at + BATCH], y=y[at : at + BATCH]))
        seconds += time.perf_counter() - start

    print(f"{len(losses):,} steps, {len(losses) / seconds:,.0f} steps a second")
    print(f"Loss: {losses[0]:.3f} at the first step, {losses[-1]:.3f} at the last")
    accuracy = np.mean(predict(test_images) == test_labels)
    print(f"Held-out accuracy: {accuracy:.1%} of {len(test_labels)} images")


if __name__ == "__main__":
    typer.run(main)
