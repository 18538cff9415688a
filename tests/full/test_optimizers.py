"""Twenty steps of each optimizer, with schedules and clipping, against PyTorch's."""

import os

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

import graphcore as gx
from graphcore import nn, optim

BACKEND = os.environ.get("GRAPHCORE_TEST_BACKEND")
TOLERANCES = {"float32": 2e-5, "float64": 1e-11}
STEPS = 20
CASES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.02, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.02, "weight_decay": 0.3}),
    ("AdaGrad", {}),
    (
        "AdaGrad",
        {"lr": 0.1, "lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.2},
    ),
]


def assert_same_path(dtype, ours, theirs, scheduler=None, clips=None):
    torch.manual_seed(0)
    peer = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.SiLU(), torch.nn.Linear(7, 3))
    peer.to(getattr(torch, dtype))
    peer_optimizer = theirs(peer.parameters())
    scheduler = scheduler and scheduler(peer_optimizer)

    g = gx.Graph()
    model = nn.Sequential(nn.Linear(g, 5, 7, dtype=dtype), nn.silu, nn.Linear(g, 7, 3, dtype=dtype))
    gx.load_weights(model, peer.state_dict())
    loss = nn.cross_entropy(model(g.input("x", (16, 5), dtype)), g.input("y", 16, "int64"))
    grads = gx.grad(loss, model.parameters())
    updates = ours(model.parameters()).step(clips[0](grads) if clips else grads)
    train = g.compile(updates=updates, backend=BACKEND)

    random = np.random.default_rng(0)
    for _ in range(STEPS):
        x, y = random.normal(size=(16, 5)).astype(dtype), random.integers(0, 3, 16)
        train(x=x, y=y)
        peer_optimizer.zero_grad()
        torch.nn.functional.cross_entropy(peer(torch.tensor(x)), torch.tensor(y)).backward()
        if clips:
            clips[1](peer.parameters())
        peer_optimizer.step()
        if scheduler:
            scheduler.step()
        for name, expected in peer.state_dict().items():
            found = gx.state_dict(model)[name].get()
            np.testing.assert_allclose(found, expected.numpy(), 0, TOLERANCES[dtype], err_msg=name)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_optimizer(name, options, dtype):
    ours, theirs = getattr(optim, name), getattr(torch.optim, name.replace("Grad", "grad"))
    assert_same_path(dtype, lambda p: ours(p, **options), lambda p: theirs(p, **options))


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_rmsprop(dtype):
    options = {"alpha": 0.99, "momentum": 0.5, "centered": True}
    own = {"weight_decay": optim.L2(0.1), "initial_square_avg": 0, "eps_in_sqrt": False}
    assert_same_path(
        dtype,
        lambda p: optim.RMSprop(p, **options, **own),
        lambda p: torch.optim.RMSprop(p, **options, weight_decay=0.1),
    )


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        (optim.CosineDecay(STEPS, 0.1), lambda o: lr_scheduler.CosineAnnealingLR(o, STEPS, 0.002)),
        (optim.LinearDecay(15, 0.1), lambda o: lr_scheduler.LinearLR(o, 1, 0.1, 15)),
        (optim.StepDecay(6, 0.5), lambda o: lr_scheduler.StepLR(o, 6, 0.5)),
        (optim.StepDecay(1, 0.9), lambda o: lr_scheduler.ExponentialLR(o, 0.9)),
        (optim.Warmup(5), lambda o: lr_scheduler.LinearLR(o, 1 / 5, 1, 4)),
    ],
)
def test_schedule(schedule, scheduler):
    assert_same_path(
        "float64",
        lambda p: optim.AdamW(p, 0.02, schedule=schedule),
        lambda p: torch.optim.AdamW(p, 0.02),
        scheduler,
    )


@pytest.mark.parametrize(
    "clips",
    [
        (lambda g: g.clip_by_global_norm(0.3), lambda p: torch.nn.utils.clip_grad_norm_(p, 0.3)),
        (lambda g: g.clip_by_value(0.02), lambda p: torch.nn.utils.clip_grad_value_(p, 0.02)),
    ],
    ids=["norm", "value"],
)
def test_clipping(clips):
    assert_same_path(
        "float64", lambda p: optim.SGD(p, 0.1), lambda p: torch.optim.SGD(p, 0.1), clips=clips
    )
