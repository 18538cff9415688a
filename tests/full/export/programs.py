"""Programs of each kind to export, with the calls to make, and a C session that makes them."""

from pathlib import Path

import numpy as np

import graphcore as gx
from graphcore import nn, optim
from graphcore.ir import dims
from tests.full.export.library import listed, run
from tests.processes import installed


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def cnn(g):
    layers = nn.Sequential(
        *(nn.Conv2d(g, 3, 64, 3, stride=2), nn.BatchNorm2d(g, 64), nn.relu),
        *(nn.Conv2d(g, 64, 64, 3, padding=1), nn.relu, nn.MaxPool2d(2)),
        *(nn.Conv2d(g, 64, 64, 3, groups=64), nn.Conv2d(g, 64, 300, 1)),
    )
    y = nn.Linear(g, 300, 10)(layers(g.input("x", ("n", 3, "h", 37)), training=False).mean((2, 3)))
    return g.compile(y), [{"n": n, "h": h, "x": normal(n, 3, h, 37)} for n, h in [(2, 40), (1, 19)]]


def decoder(g):
    layer = nn.GroupedQueryAttention(g, 128, 4, num_kv_heads=2, rotary=nn.RotaryEmbedding(32))
    x = nn.Embedding(g, 50, 128)(g.input("tokens", ("length",), "int64"))
    x = x + layer(x, layer.new_cache(80), past=g.dim("past"))
    calls = [
        {"length": length, "past": past, "tokens": np.arange(past, past + length) % 50}
        for past, length in [(0, 61), (61, 1), (62, 5), (30, 1)]
    ]
    return g.compile(nn.Linear(g, 128, 300)(x)), calls


def loop(g):
    sequence, _ = nn.GRU(g, 8, 24)(g.input("x", ("steps", 3, 8)))
    total = sequence.sum() ** 2 + 1
    halved = gx.while_loop(lambda x: x > 1e-3, lambda x: x / 2, total)
    either = gx.cond(total > 9, lambda x: x * 2, lambda x: -x, sequence)
    calls = [{"steps": steps, "x": normal(steps, 3, 8)} for steps in (7, 0, 1)]
    return g.compile([halved, either]), calls


def training(g):
    layers = nn.Sequential(nn.Linear(g, 64, 200), nn.relu, nn.Dropout(0.2), nn.Linear(g, 200, 10))
    logits = layers(g.input("x", ("n", 64)), training=True)
    loss = nn.cross_entropy(logits, g.input("y", ("n",), "int64"))
    adam = optim.Adam(layers.parameters(), lr=0.01)
    step = g.compile(loss, updates=adam.step(gx.grad(loss, layers.parameters())))
    return step, [{"n": n, "x": normal(n, 64), "y": np.arange(n) % 10} for n in (300, 17, 17)]


PROGRAMS = cnn, decoder, loop, training


def in_python(program, folder, calls):
    """Returns each call's outputs, and then the state that the header lists."""
    found = []
    for call in calls:
        outputs = program(call)
        found += outputs if isinstance(outputs, list) else [outputs]
    slots = {node.attrs["name"]: slot for node, slot in program._calls.variables.items()}
    return found + [slots[name].array for name in listed(folder, "STATE")]


def in_c(program, folder, calls, *flags, compiler="cc", emulator=()):
    """Returns the bytes of the same, from an export."""
    sources = Path(__file__).with_name("session.c"), "model.o", "-lm", "-pthread"
    run(installed(compiler), "-I.", *flags, "-o", "session", *sources, cwd=folder)
    given = bytearray()
    for call in calls:
        given += np.array([call[name] for name in listed(folder, "DIM")], "int64").tobytes()
        for name in listed(folder, "INPUT"):
            spec = program.inputs[name]
            assert call[name].shape == tuple(dims.evaluate(size, call) for size in spec.shape)
            given += call[name].astype(spec.dtype).tobytes()
    return run(*emulator, "./session", "model.weights", str(len(calls)), cwd=folder, input=given)
