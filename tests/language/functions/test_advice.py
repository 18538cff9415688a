"""What NumPy or PyTorch spell another way gets an error that says what to write here."""

import re

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn, optim
from graphcore.language.functions import spellings
from tests.language.functions.oracle import refused


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("gx.cat", "gx.concatenate(tensors, axis)"),
        ("gx.relu", "nn.relu(x, ...)"),
        ("gx.zeros", "g.zeros(...)"),
        ("gx.randn_like", "x.graph.normal(x.shape)"),
        ("gx.float32", 'the name "float32"'),
        ("g.randn", "g.normal(shape)"),
        ("g.exp", "gx.exp(x)"),
        ("x.numel", "x.size"),
        ("x.split", "gx.split(x, indices_or_sections)"),
        ("nn.tanh", "gx.tanh(x)"),
        ("nn.init.zeros_", "weight.set(array)"),
        ("nn.BCELoss", "nn.binary_cross_entropy_with_logits"),
        ("nn.ReLU().apply", "model.named_parameters()"),
        ("optim.LBFGS", "optim.SGD, optim.Adam"),
    ],
)
def test_a_missing_name(written, advice):
    g = gx.Graph()
    names = {"gx": gx, "nn": nn, "optim": optim, "g": g, "x": g.ones(2)}
    with refused(AttributeError, rf".* has no attribute '\w+'; use {re.escape(advice)}"):
        eval(compile(written, __file__, "eval"), names)


def test_all_advice_is_of_names_that_exist():
    g = gx.Graph()
    owners = {"gx": gx, "nn": nn, "optim": optim, "np": np, "g": g, "x": g.ones((2, 2))}
    owners |= {"model": nn.Module, "opt": optim.Optimizer, "grads": gx.GradStore}
    tables = [spellings.NAMES, nn.spellings.NAMES, nn.spellings.METHODS, optim.spellings.NAMES]
    text = " ".join(advice for table in tables for advice in table.values())
    used = set(re.findall(rf"\b({'|'.join(owners)})\.(\w+)", text))
    assert len(used) > 50
    assert not [(owner, name) for owner, name in used if not hasattr(owners[owner], name)]


@pytest.mark.parametrize("package", [nn, optim])
def test_no_submodule_hides_advice(package):
    assert not vars(package).keys() & package.spellings.NAMES.keys()


@pytest.mark.parametrize(
    ("call", "name", "advice"),
    [
        (np.sin, "sin", "gx.sin(x)"),
        (np.abs, "absolute", "gx.abs(x)"),
        (np.mean, "mean", "gx.mean(x)"),
        (lambda x: np.add(x, 1), "add", "gx.add(a, b)"),
        (lambda x: np.add(1, x, dtype=float), "add", "gx.add(a, b)"),
        (lambda x: np.add.outer([1], x), "add.outer", "graphcore's functions"),
        (lambda x: np.maximum(0, x), "maximum", "gx.maximum(a, b)"),
        (lambda x: np.hstack([x, x]), "hstack", "gx.concatenate(tensors, axis)"),
    ],
)
def test_numpys_functions_name_ours(call, name, advice):
    with refused(TypeError, f".*NumPy's {name} cannot take one; use {re.escape(advice)}"):
        call(gx.Graph().ones(2))


def test_what_numpy_may_do_with_a_tensor():
    x, array = gx.Graph().constant([[2, 3]]), np.array([7])
    assert (np.shape(x), np.ndim(x)) == ((1, 2), 2)
    assert (array @ x).eval().tolist() == [14, 21]
    assert [part.eval().tolist() for part in divmod(array, x)] == [[[3, 2]], [[1, 1]]]
    with refused(TypeError, "an array cannot hold a tensor"):
        array += x


@pytest.mark.parametrize("name", ["zeros", "ones", "normal", "uniform"])
def test_sizes_given_one_by_one(name):
    with refused(TypeError, f"{name}: takes the shape as one tuple, and then a dtype, not 4"):
        getattr(gx.Graph(), name)(3, 4)


@pytest.mark.parametrize("size", [None, -1])
def test_a_size_that_varies_needs_a_name(size):
    with refused(
        ValueError, f'input: a size that varies needs a name, such as "batch", not {size}'
    ):
        gx.Graph().input("x", (size, 3))
