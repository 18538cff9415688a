"""Whatever a user passes, a function either works or raises an error that names it."""

import inspect

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.language import functions
from graphcore.language.functions.naming import operation
from tests.language.functions.oracle import refused

PUBLIC = {name: getattr(module, name) for module in (functions, nn) for name in module.__all__}
PUBLIC = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
GRAPH_METHODS = [
    "arange",
    "bernoulli",
    "categorical",
    "constant",
    "eye",
    "full",
    "input",
    "linspace",
    "normal",
    "ones",
    "permutation",
    "randint",
    "state",
    "uniform",
    "zeros",
]


def sound_arguments(g, name, function):
    """A value for each parameter that has no default."""
    rank = int(name[-2]) if name[-2:] in ("1d", "2d", "3d") else 1
    dtype = (
        "int32" if name.startswith("bitwise") or name.endswith(("shift", "invert")) else "float32"
    )
    x, indices = g.ones((2,) * (rank + 2), dtype), g.zeros((2, 2, 2), "int32")
    known = {
        **dict.fromkeys(["x", "a", "b", "condition", "q", "v", "logits"], x),
        "weight": x[0] if name == "linear" else x,
        "k": x if name == "attention" else 1,
        "indices": indices,
        "labels": indices[0],
        "tensors": [x, x],
        "shape": (2, 2, 2),
        "dtype": "int8",
        "name": "new",
        "array": [1.0],
        "window_shape": (1, 1, 1),
    }
    parameters = inspect.signature(function).parameters.values()
    given = {p.name: known.get(p.name, 1) for p in parameters if p.default is p.empty}
    special = {
        "dropout": {"training": True},
        "interpolate": {"size": 3},
        "randint": {"low": 0},
        "searchsorted": {"a": g.ones(2)},
    }
    return given | special.get(name, {})


def odd_values(g):
    plain = [
        None,
        True,
        -1,
        0,
        2.5,
        10**400,
        np.nan,
        "",
        "text",
        (),
        [None],
        [[1], 2],
        (9, -9),
        {},
        ...,
    ]
    arrays = [np.ones(()), np.ones((2, 2), int), np.ones(0), 1j, object()]
    tensors = [g.ones(()), g.ones(2, "bool"), g.zeros((0, 2, 2), "uint8"), gx.Graph().ones(2)]
    return [*plain, *arrays, *tensors, g.dim("n"), g.input("loose", ("n", "m", "k"))]


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - {"einsum"}) + GRAPH_METHODS)
def test_odd_arguments(name):
    g = gx.Graph()
    function = PUBLIC.get(name) or getattr(g, name)
    sound, faults = sound_arguments(g, name, function), []
    function(**sound)
    for parameter in inspect.signature(function).parameters:
        for value in odd_values(g):
            try:
                function(**sound | {parameter: value})
            except gx.GraphError as error:
                if not error.message.startswith(name) or error.source.file != __file__:
                    faults.append((parameter, value, error))
            except Exception as error:
                faults.append((parameter, value, error))
    assert not faults, "\n".join(f"{p}={v!r:.30}: {e!r:.100}" for p, v, e in faults)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.sum(dim=1), "sum: `dim` is called `axis` here"),
        (lambda x: nn.softmax(x, dim=1), "softmax: `dim` is called `axis` here"),
        (lambda x: gx.exp(x, dim=1), "exp: .* keyword argument 'dim'; its arguments are x\n"),
        (lambda x: gx.maximum(x), "maximum: missing .* 'b'; its arguments are a, b\n"),
        (lambda x: x.graph.normal(2, std=1), "normal: .*; its arguments are shape, dtype\n"),
    ],
)
def test_arguments_that_do_not_fit_the_signature(call, message):
    with refused(TypeError, message):
        call(gx.Graph().ones((2, 3)))


def test_a_type_error_from_inside_is_not_blamed_on_the_call():
    with pytest.raises(TypeError, match="has no len") as caught:
        operation(lambda x: len(x))(1)
    assert not isinstance(caught.value, gx.GraphError)
