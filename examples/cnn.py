"""Trains a convolutional network on handwritten digits.

Run it with `python examples/cnn.py`. Stop it at any time: the same command goes on from the last
epoch that it finished, and ends with the very weights of an unbroken run.
"""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from matplotlib.figure import Figure
from rich.progress import track

import graphcore as gx
from graphcore import nn, optim

BATCH = 32


def network(g: gx.Graph) -> nn.Module:
    def convolution(before: int, after: int) -> nn.Module:
        conv = nn.Conv2d(g, before, after, 3, padding=1, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(g, after), nn.ReLU())

    return nn.Sequential(
        convolution(1, 16),
        convolution(16, 32),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(g, 32 * 4 * 4, 10),
    )


def load_data(seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """8x8 images and their labels: four fifths to train on, and a fifth held out."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    parts = train_test_split(images, labels, test_size=0.2, stratify=labels, random_state=seed)
    return {"x": parts[0], "y": parts[2]}, {"x": parts[1], "y": parts[3]}


def plot(history: list[list[float]], path: Path) -> None:
    figure = Figure(layout="tight")
    axes = figure.add_subplot(xlabel="epoch", ylabel="cross-entropy")
    axes.plot(range(1, len(history) + 1), history, ".-", label=["training", "held out"])
    axes.locator_params("x", integer=True)
    axes.legend()
    figure.savefig(path)


def main(
    backend: str = "numba",
    epochs: Annotated[int, typer.Option(min=1)] = 15,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For a new run.")] = 0,
    folder: Annotated[Path, typer.Option(help="For the checkpoint and the plot.")] = Path(
        "runs/cnn"
    ),
    resume: Annotated[bool, typer.Option(help="Go on from the checkpoint, if any.")] = True,
) -> None:
    """Train a convolutional network on scikit-learn's handwritten digits."""
    g = gx.Graph(seed=seed)
    model = network(g)
    optimizer = optim.AdamW(model.parameters(), lr=5e-3)

    checkpoint, history = folder / "checkpoint.safetensors", []
    if resume and checkpoint.exists():
        history = gx.load_checkpoint(checkpoint, model, optimizer)["history"]
        print(f"Resuming {checkpoint}, with its seed {g.seed}, after epoch {len(history)}")
    folder.mkdir(parents=True, exist_ok=True)
    data, held_out = load_data(g.seed)  # A checkpoint restores the seed, and so the split.
    optimizer.schedule = optim.CosineDecay(epochs * math.ceil(len(data["y"]) / BATCH))

    # One model gives both programs. The first also updates batch norm's statistics.
    x, y = g.input("x", ("batch", 1, 8, 8)), g.input("y", ("batch",), "int64")
    loss = nn.cross_entropy(model(x, training=True), y, label_smoothing=0.05)
    updates = optimizer.step(gx.grad(loss, model.parameters()))
    train = g.compile(loss, updates=updates, backend=backend)
    logits = model(x, training=False)
    scores = nn.cross_entropy(logits, y, label_smoothing=0.05), (logits.argmax(-1) == y).mean()
    evaluate = g.compile(scores, backend=backend)

    for epoch in track(range(len(history), epochs), description="Training"):
        batches = gx.batches(data, BATCH, shuffle=True, seed=g.seed, epoch=epoch)
        losses = [train(batch) for batch in batches]
        history.append([float(np.mean(losses)), float(evaluate(held_out)[0])])
        gx.save_checkpoint(checkpoint, model, optimizer, metadata={"history": history})

    plot(history, folder / "loss.png")
    print(f"Loss: {history[0][0]:.3f} to {history[-1][0]:.3f}, plotted in {folder / 'loss.png'}")
    print(f"Held-out accuracy: {evaluate(held_out)[1]:.1%} of {len(held_out['y'])} images")


if __name__ == "__main__":
    try:
        typer.run(main)
    except (gx.GraphError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
