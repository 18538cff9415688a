"""Every public function, and its gradient, against PyTorch.

It runs on the default backend; set GRAPHCORE_TEST_BACKEND=numpy for the reference one.
"""

import inspect
import os

import numpy as np
import pytest
import torch

import graphcore as gx
from graphcore import nn
from graphcore.language import functions
from tests.full import pytorch_layer_table  # noqa: F401 (it adds to CASES)
from tests.full.pytorch_table import CASES, RANDOM

BACKEND = os.environ.get("GRAPHCORE_TEST_BACKEND")
TOLERANCES = {"float32": 5e-5, "float64": 1e-10}
PUBLIC = {
    name: getattr(module, name)
    for module in (functions, nn)
    for name in module.__all__
    if not inspect.isclass(getattr(module, name))
}


def test_the_table_has_every_public_function():
    assert PUBLIC.keys() - {case.name for case in CASES} - set(RANDOM) == set()


# Between them, the two runs take each function through both dtypes and both kinds of size.
@pytest.mark.parametrize(("dtype", "symbolic"), [("float32", False), ("float64", True)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_value_and_gradient(case, dtype, symbolic):
    random = np.random.default_rng(0)
    arrays = [np.asarray(make(random)) for make in case.inputs]
    arrays = [x.astype(dtype) if x.dtype.kind == "f" else x for x in arrays]

    theirs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    expected = case.theirs(*theirs)
    cotangent = random.standard_normal(expected.shape).astype(dtype)
    if expected.requires_grad:
        expected.backward(torch.tensor(cotangent))

    g = gx.Graph()
    # Only the integer 1 broadcasts, so that size stays fixed.
    shapes = [[f"n{n}" if symbolic and n != 1 else n for n in x.shape] for x in arrays]
    inputs = [g.input(f"x{at}", shapes[at], x.dtype) for at, x in enumerate(arrays)]
    result = case.ours(PUBLIC.get(case.name), *inputs)
    wrt = [at for at, x in enumerate(theirs) if x.grad is not None]
    store = gx.vjp(result, [inputs[at] for at in wrt], cotangent, "zeros") if wrt else {}
    program = g.compile(
        [result, *(store[inputs[at]] for at in wrt)], inputs=inputs, backend=BACKEND
    )

    wanted = [expected.detach(), *(theirs[at].grad for at in wrt)]
    for found, tensor in zip(program(*arrays), wanted, strict=True):
        tolerance = TOLERANCES.get(found.dtype.name, 0)
        np.testing.assert_allclose(found, tensor.numpy(), tolerance, tolerance, strict=True)


@pytest.mark.parametrize("name", RANDOM)
def test_moments_of_random_functions(name):
    torch.manual_seed(0)
    g, ones = gx.Graph(seed=0), np.ones(200_000, "float32")
    ours, theirs = RANDOM[name]
    found = g.compile(ours(g.input("x", ones.shape)), backend=BACKEND)(x=ones)
    expected = theirs(torch.tensor(ones)).numpy()
    for power in 1, 2, 3:
        error = 5 * np.std(expected**power) * np.sqrt(2 / ones.size)
        assert np.mean(found**power) == pytest.approx(np.mean(expected**power), abs=error)
