"""A small training run with dropout, which tests stop and resume. As a script, it resumes one."""

import sys

import numpy as np

import graphcore as gx
from graphcore import nn, optim

DATA = {"x": np.random.default_rng(0).normal(size=(10, 4)), "y": np.arange(10) % 3}


class Net(nn.Module):
    def __init__(self, g):
        self.hidden, self.out = nn.Linear(g, 4, 8), nn.Linear(g, 8, 3)

    def forward(self, x):
        return self.out(nn.dropout(nn.relu(self.hidden(x)), 0.3, training=True))


class Run:
    def __init__(self, seed=None, make=None, backend="numpy"):
        self.g, self.backend, self.train = gx.Graph(seed), backend, None
        self.model = Net(self.g)
        self.optimizer = (make or adamw)(self.model.parameters())

    def build(self):
        x, y = self.g.input("x", ("n", 4)), self.g.input("y", ("n",), "int64")
        loss = nn.cross_entropy(self.model(x), y)
        grads = gx.grad(loss, self.model.parameters()).clip_by_global_norm(1)
        self.train = self.g.compile(loss, updates=self.optimizer.step(grads), backend=self.backend)
        return self

    def epochs(self, *epochs):
        """The bits of each loss, and of each weight at the end."""
        losses = [
            self.train(batch)
            for epoch in epochs
            for batch in gx.batches(DATA, 4, shuffle=True, seed=self.g.seed, epoch=epoch)
        ]
        return [x.tobytes().hex() for x in [*losses, *(v.get() for v in gx.state_set(self.model))]]


def adamw(params):
    return optim.AdamW(params, 0.1, schedule=optim.CosineDecay(12, warmup=2))


if __name__ == "__main__":
    run = Run(make=optim.AdamW, backend="numba")
    done = gx.load_checkpoint(sys.argv[1], run.model, run.optimizer)["epochs"]
    print(*run.build().epochs(done, done + 1))
