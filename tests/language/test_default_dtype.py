"""`Graph(dtype="float64")`."""

import copy
import pickle

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import refused


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_float_with_no_dtype_of_its_own_takes_the_graphs(dtype):
    g = gx.Graph(dtype=dtype)
    ids = g.arange(3)
    made = [g.input("x", 2), g.parameter("w", [0.1]), g.state("s", 0.1), g.constant([0.1])]
    made += [g.zeros(2), g.ones(2), g.full(2, 0.1), g.eye(2), g.linspace(0, 1), g.arange(0.5)]
    made += [g.uniform(2), g.normal(2), ids / 3, ids * 0.1, ids.mean(), gx.exp(ids)]
    made += [gx.where(ids > 0, 0.1, 0.2), gx.scan(lambda c, x: (c + x, None), 0.1, ids)[0]]
    layers = [nn.Linear(g, 2, 2), nn.Conv2d(g, 1, 1, 1), nn.ConvTranspose1d(g, 1, 1, 1)]
    layers += [nn.Embedding(g, 2, 2), nn.LSTM(g, 2, 2), nn.BatchNorm1d(g, 2), nn.RMSNorm(g, 2)]
    layers += [nn.TransformerEncoderLayer(g, 2, 1, 2), nn.GroupNorm(g, 1, 2)]
    made += [*g.parameters(), layers[5].running_var, nn.KVCache(g, 1, 1, 4, 2).keys]
    assert [x.dtype.name for x in made] == [g.dtype.name] * len(made) == [dtype] * len(made)


def test_a_dtype_that_is_given_stays():
    g = gx.Graph(dtype="float64")
    x = g.input("x", 2, "float32")
    kept = [x * 0.1, gx.full_like(x, 0.5), g.constant(np.float32(1)), g.ones(2, "float32")]
    kept += [nn.Linear(g, 2, 2, dtype="float32")(x), g.arange(2).astype("float32") / 3]
    assert {each.dtype.name for each in kept} == {"float32"}
    assert (g.constant([1]).dtype, g.full(2, True).dtype) == (np.int64, bool)


def test_no_number_passes_through_float32(backend):
    g = gx.Graph(dtype="float64")
    n = g.input("n", (), "int64")
    outputs = [g.constant(1e300), g.full((), 0.1), n / 3, n < 2**24 + 1.5, g.arange(0.1, 0.2)[0]]
    found = g.compile([*outputs, gx.where(n > 0, 0.1, 0.2)], backend=backend)(2**24 + 1)
    assert [x.item() for x in found] == [1e300, 0.1, (2**24 + 1) / 3, True, 0.1, 0.1]


@pytest.mark.parametrize("suffix", [".gx", ".gxb"])
@pytest.mark.parametrize(("fed", "loaded"), [("int64", "float64"), ("float32", "float32")])
def test_a_loaded_graph_is_float64_if_its_inputs_and_variables_are(tmp_path, suffix, fed, loaded):
    g, path = gx.Graph(dtype="float64"), tmp_path / f"g{suffix}"
    y = g.input("x", (), fed) / 3 * g.parameter("w", 0.1)
    g.save(path, y)
    again = gx.load(path)
    assert again.dtype == again.zeros(2).dtype == loaded
    assert again.outputs["output"].eval(x=1) == y.eval(x=1)


def test_numbers_in_loops_and_under_vmap_have_the_graphs_dtype():
    rows = gx.Graph(dtype="float64").arange(1)
    last, stacked = gx.scan(lambda carry, row: (carry, 0.1), 0.1, rows)
    assert [y.eval().item() for y in (last, stacked, gx.vmap(lambda row: 0.1)(rows))] == [0.1] * 3


def test_a_copy_keeps_the_dtype():
    g = gx.Graph(dtype="float64")
    assert copy.deepcopy(g).dtype == pickle.loads(pickle.dumps(g)).dtype == "float64"


def test_other_dtypes_are_refused():
    with refused(TypeError, "Graph: the dtype must be float32 or float64"):
        gx.Graph(dtype="bfloat16")
