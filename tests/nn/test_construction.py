"""What holds for every layer: clear errors, any float dtype, and no fill before it is needed."""

import inspect

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import refused

LAYERS = {name: layer for name in nn.__all__ if inspect.isclass(layer := getattr(nn, name))}
WEIGHTED = [name for name, layer in LAYERS.items() if "g" in inspect.signature(layer).parameters]
ODD = [None, True, -1, 0, 2.5, np.nan, "text", (), [None], (9, -9), {}, np.ones(2), object()]


def sizes(name):
    parameters = list(inspect.signature(LAYERS[name]).parameters.values())[1:]
    return {p.name: 2 for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD}


@pytest.mark.parametrize("name", WEIGHTED)
def test_the_graph_comes_first(name):
    with refused(TypeError, rf"{name}: .* takes its graph first, as in {name}\(g, \.\.\.\), not 4"):
        LAYERS[name](4, 4)


@pytest.mark.parametrize("name", WEIGHTED)
def test_variables_take_the_dtype_and_wait_to_be_filled(name, monkeypatch):
    monkeypatch.setattr(np.random, "default_rng", None)
    named = LAYERS[name](gx.Graph(), **sizes(name), dtype="bfloat16").named_variables()
    others = {"num_batches_tracked": "int64", "running_mean": "float32", "running_var": "float32"}
    assert all(v.dtype.name == others.get(key, "bfloat16") for key, v in named)
    for _, variable in named:
        variable.set(np.ones(variable.shape, variable.dtype))
        assert (variable.get() == 1).all()


@pytest.mark.parametrize("name", WEIGHTED)
def test_odd_arguments(name):
    g, faults = gx.Graph(), []
    for parameter in inspect.signature(LAYERS[name]).parameters:
        for value in ODD:
            try:
                LAYERS[name](**{"g": g, **sizes(name), parameter: value})
            except gx.GraphError as error:
                if not error.message.startswith(name) or error.source.file != __file__:
                    faults.append((parameter, value, error))
            except Exception as error:
                faults.append((parameter, value, error))
    assert not faults


def test_layers_of_functions_take_the_functions_arguments():
    g = gx.Graph()
    x = g.constant(np.arange(-8.0, 8).reshape(1, 1, 4, 4))
    model = nn.Sequential(nn.MaxPool2d(2), nn.LeakyReLU(negative_slope=0.5), nn.Flatten())
    assert model(x).eval().tolist() == [[-1.5, -0.5, 5, 7]]
    assert nn.Flatten()(g.input("x", ("n", 2, "m"))).shape == (g.dim("n"), 2 * g.dim("m"))
    with refused(TypeError, "MaxPool2d: missing a required argument: 'kernel_size'"):
        nn.MaxPool2d()
    with refused(TypeError, "Softmax: `dim` is called `axis` here"):
        nn.Softmax(dim=1)
    with refused(TypeError, "Dropout: has no variables of its own, so it takes no graph"):
        nn.Dropout(g, 0.1)
    with refused(ValueError, "Flatten: axis 2 of .* comes after axis 1"):
        nn.Flatten(2, 1)(x)


def test_unflatten_undoes_flatten():
    x = gx.Graph().input("x", ("n", 2, 3))
    flat, values = nn.Flatten()(x), np.arange(12).reshape(2, 2, 3)
    assert nn.Unflatten(-1, (2, -1))(flat).eval(values).tolist() == values.tolist()
    assert nn.Unflatten(1, (2, -1))(x.graph.ones((0, 6))).shape == (0, 2, 3)
    with refused(ValueError, "Unflatten: cannot make"):
        nn.Unflatten(1, (4, -1))(flat)
