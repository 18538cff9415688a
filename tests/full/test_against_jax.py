"""Loops, branches and transforms against JAX's, and recurrent layers against packed PyTorch's."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch

import graphcore as gx
from graphcore import nn

RNG = np.random.default_rng(0)
W, XS = RNG.normal(size=(12, 12)) / 4, RNG.normal(size=(5, 12))


def _of_tensor(transform):
    return lambda f: lambda x: transform(f(x := x + 0), x)[x]


OURS = SimpleNamespace(
    **{name: getattr(gx, name) for name in ("scan", "cond", "vmap", "remat", "tanh", "sin")},
    while_loop=lambda *given: gx.while_loop(*given, max_steps=50),
    grad=_of_tensor(gx.grad),
    jacobian=_of_tensor(gx.jacobian),
    hessian=_of_tensor(gx.hessian),
    jvp=lambda f, x, v: gx.jvp(f(x := x + 0), x, v),
)
JAX = SimpleNamespace(
    **{name: getattr(jax.lax, name) for name in ("scan", "cond", "while_loop", "tanh", "sin")},
    **{name: getattr(jax, name) for name in ("vmap", "grad", "jacobian", "hessian")},
    remat=jax.checkpoint,
    jvp=lambda f, x, v: jax.jvp(f, [x], [v])[1],
)


def rnn(m, w, xs, reverse=False):
    def step(h, x):
        h = m.cond(x[0] > 0, lambda: m.tanh(h @ w + x), lambda: m.sin(h) * x)
        return h, (h * x).sum()

    last, ys = m.scan(m.remat(step) if reverse else step, xs[0], xs, reverse=reverse)
    return last.sum() + (ys**2).sum()


def nested(m, w, xs):
    def outer(h, x):
        return m.scan(lambda h, scale: (m.tanh(w @ h) * scale + x, h[0]), h, x[:3])

    return m.scan(outer, xs[1], xs)[1]


def shrunk(m, w, x):
    return m.while_loop(lambda x: (x * x).sum() > 0.1, lambda x: m.tanh(w @ x) * 0.8, x)


CASES = {
    "scan": lambda m, w, xs: rnn(m, w, xs),
    "gradient": lambda m, w, xs: m.grad(lambda w: rnn(m, w, xs))(w),
    "reversed, with remat": lambda m, w, xs: m.grad(lambda xs: rnn(m, w, xs, True))(xs),
    "hessian": lambda m, w, xs: m.hessian(lambda xs: rnn(m, w, xs))(xs),
    "third order": lambda m, w, xs: m.grad(m.grad(m.grad(lambda s: rnn(m, w * s, xs))))(w[0, 0]),
    "nested": lambda m, w, xs: m.jacobian(lambda w: nested(m, w, xs))(w),
    "jvp of while": lambda m, w, xs: m.jvp(lambda w: shrunk(m, w, xs[0]), w, w.T),
    "vmap of while": lambda m, w, xs: m.vmap(lambda x: shrunk(m, w, x))(xs),
    "vmap of gradient": lambda m, w, xs: m.vmap(
        lambda x: m.grad(lambda w: rnn(m, w, xs * x))(w), 0, 2
    )(xs),
    "gradient of vmap": lambda m, w, xs: m.grad(
        lambda w: m.vmap(lambda s: nested(m, w * s, xs))(xs[0]).sum()
    )(w),
}


@pytest.mark.parametrize("name", CASES)
def test_as_jax(name, backend):
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        wanted = CASES[name](JAX, jax.numpy.array(W), jax.numpy.array(XS))
    g = gx.Graph()
    result = CASES[name](
        OURS, g.input("w", W.shape, "float64"), g.input("xs", ("n", 12), "float64")
    )
    found = g.compile(result, backend=backend)(w=W, xs=XS)
    np.testing.assert_allclose(found, wanted, 1e-8, 1e-10)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_lengths_as_packed_sequences(kind, batch_first):
    g, lengths, utilities = gx.Graph(), [2, 6, 1, 4], torch.nn.utils.rnn
    options = {"batch_first": batch_first, "bidirectional": True}
    theirs = getattr(torch.nn, kind)(3, 5, 2, **options).double()
    ours = getattr(nn, kind)(g, 3, 5, 2, **options, dtype="float64")
    for name, value in theirs.named_parameters():
        getattr(ours, name).set(value.detach().numpy())
    data = RNG.normal(size=(4, 6, 3) if batch_first else (6, 4, 3))

    packed = utilities.pack_padded_sequence(torch.tensor(data), lengths, batch_first, False)
    outputs, last = theirs(packed)
    wanted = [utilities.pad_packed_sequence(outputs, batch_first)[0]]
    wanted += last if kind == "LSTM" else [last]
    wanted += torch.autograd.grad(sum((y**3).sum() for y in wanted), list(theirs.parameters()))

    outputs, last = ours(g.input("x", ("a", "b", 3), "float64"), lengths=lengths)
    found = [outputs, *(last if kind == "LSTM" else [last])]
    grads = gx.grad(sum((y**3).sum() for y in found), ours.parameters())
    found += [grads[getattr(ours, name)] for name, _ in theirs.named_parameters()]
    for got, expected in zip(g.compile(found)(data), wanted, strict=True):
        np.testing.assert_allclose(got, expected.detach(), 1e-9, 1e-11)
