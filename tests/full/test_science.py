"""Linear algebra and sparse steps against PyTorch, and the Gaussian process example."""

import numpy as np
import pytest
import torch

import graphcore as gx
from examples import gaussian_process
from graphcore import nn, optim

LOSSES = {
    "cholesky": lambda la, a: la.cholesky(a) ** 3,
    "solve": lambda la, a: la.solve(a, a[..., :2] ** 2),
    "inv": lambda la, a: la.inv(a) ** 2,
    "det": lambda la, a: la.det(a),
    "slogdet": lambda la, a: la.slogdet(a).logabsdet,
    "eigh": lambda la, a: (x := la.eigh(a)).eigenvectors ** 4 * x.eigenvalues[:, None],
    "qr": lambda la, a: (x := la.qr(a[:, :3])).Q ** 4 @ x.R**2,
    "svd": lambda la, a: ((x := la.svd(a[..., :3], False)).U ** 4 * x.S[:, None]) @ x.Vh**4,
}


@pytest.mark.parametrize("name", LOSSES)
def test_values_and_gradients_are_pytorchs(name, backend):
    g, x = gx.Graph(), np.random.default_rng(0).normal(size=(2, 5, 5))
    x = x @ x.mT + np.eye(5)
    a, theirs = g.input("a", x.shape, "float64"), torch.tensor(x, requires_grad=True)
    loss, expected = LOSSES[name](gx.linalg, a).sum(), LOSSES[name](torch.linalg, theirs).sum()
    expected.backward()
    value, gradient = g.compile([loss, gx.grad(loss, a)[a]], backend=backend)(x)
    assert value == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient, theirs.grad, rtol=1e-7, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("rows", [50, 20_000])
@pytest.mark.parametrize("name", ["SGD", "AdaGrad", "SparseAdam"])
def test_steps_are_pytorchs_on_sparse_gradients(name, rows, backend):
    g, rng = gx.Graph(), np.random.default_rng(0)
    start = rng.standard_normal((rows, 4), np.float32)
    table, theirs = g.parameter("table", start), torch.tensor(start, requires_grad=True)
    loss = gx.sin(nn.embedding(g.input("ids", ("n",), "int64"), table)).sum()
    updates = getattr(optim, name)([table], 0.1).step(gx.grad(loss, table))
    step = g.compile([], updates=updates, backend=backend)
    peer = getattr(torch.optim, name.replace("Grad", "grad"))([theirs], 0.1)
    for ids in rng.integers(20, size=(6, 9)):
        step(ids)
        peer.zero_grad()
        torch.nn.functional.embedding(torch.tensor(ids), theirs, sparse=True).sin().sum().backward()
        peer.step()
    np.testing.assert_allclose(table.get(), theirs.detach(), atol=1e-5)


def test_the_gaussian_process_finds_the_noise(tmp_path, capsys):
    gaussian_process.main(tmp_path / "fit.png")
    noise = float(capsys.readouterr().out.split("Noise: ")[1].split()[0])
    assert noise == pytest.approx(gaussian_process.NOISE, rel=0.1)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
