"""Trains a PyTorch model by `torch.compile`, then as one fused step, and ships it in 8 bits."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer
from sklearn.datasets import load_digits
from torch import nn

import graphcore as gx
from graphcore import optim

BATCH, TESTED = 50, 297


def main(file: Path = Path("digits.gxb")) -> None:
    """Train a classifier of handwritten digits both ways, and save it to run with no PyTorch."""
    digits = load_digits()
    images, labels = digits.images[:, None].astype("float32") / 16, digits.target
    batches = list(
        zip(*(x[TESTED:].reshape(-1, BATCH, *x.shape[1:]) for x in (images, labels)), strict=True)
    )
    unseen = images[:TESTED]

    def report(what: str, logits: Any) -> None:
        print(f"{what}: {np.mean(np.asarray(logits.argmax(1)) == labels[:TESTED]):.1%}")

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(512, 64), nn.GELU(), nn.Linear(64, 10)),
    )

    # PyTorch's own loop, with one word changed.
    fast, optimizer = (
        torch.compile(model, backend="graphcore"),
        torch.optim.AdamW(model.parameters()),
    )
    for x, y in batches * 8:
        optimizer.zero_grad()
        nn.functional.cross_entropy(fast(torch.tensor(x)), torch.tensor(y)).backward()
        optimizer.step()
    model.eval()
    report("Trained through torch.compile", fast(torch.tensor(unseen)))

    # The same model as a graph, whose gradients and optimizer are in one program.
    g = gx.from_torch(model, unseen, dynamic_shapes=[{0: torch.export.Dim("batch")}])
    [logits] = g.outputs.values()
    loss = gx.nn.cross_entropy(logits, g.input("labels", ("batch",), "int64"))
    updates = optim.AdamW(g.parameters(), lr=3e-4).step(gx.grad(loss, g.parameters()))
    step = g.compile(loss, updates=updates)
    for x, y in batches * 8:
        step(input=x, labels=y)
    report("Fine-tuned as one fused step", g.compile(logits)(unseen))

    model.load_state_dict(gx.state_dict(g))
    report("Back in PyTorch", model(torch.tensor(unseen)))

    g.save(file, gx.quantize_weights({"logits": logits}))
    report(f"From {file}, in 8 bits", gx.load(file).compile()(unseen)["logits"])


if __name__ == "__main__":
    typer.run(main)
