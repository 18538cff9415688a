from dataclasses import replace

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.compilers.autodiff import backward
from graphcore.compilers.passes import Pass
from graphcore.errors import UsageError
from graphcore.ir import Composite, Module, ops
from tests.rewriting import assert_rewrites


@Pass
def differentiate(module):
    """Returns, in place of the output, its gradient with respect to the first input."""
    [loss], x = module.outputs, module.inputs[0]
    gradient = backward([(loss, ops.filled(loss.spec, 1))], [x])[x]
    nodes = Module.of([*module.inputs, gradient]).nodes
    return replace(module, nodes=nodes, outputs=(gradient,))


def test_adds_ordinary_nodes_that_reuse_the_forward_ones():
    assert_rewrites(
        [differentiate, "simplify", "dead_code"],
        before="""
            %x = input "x" : f32[]
            %e = exp %x
            %y = mul %e, %x
            return %y
        """,
        after="""
            %x = input "x" : f32[]
            %e = exp %x
            %through_exp = mul %x, %e
            %dx = add %e, %through_exp
            return %dx
        """,
    )


def test_a_composite_survives_and_gives_its_own_derivative():
    assert_rewrites(
        [differentiate, "simplify", "dead_code"],
        before="""
            %x = input "x" : f32[]
            %y = sigmoid %x
            return %y
        """,
        after="""
            %x = input "x" : f32[]
            %y = sigmoid %x
            %rest = sub 1.0, %y
            %dx = mul %y, %rest
            return %dx
        """,
    )


def test_the_gradient_of_nested_sums_is_one_broadcast():
    g = gx.Graph()
    x, scale = g.input("x", ("n", 3, "m")), g.input("scale", ())
    gradient = gx.grad(x.sum(2).sum(1).sum() * scale, x)[x]
    module = g.compile(gradient, backend="numpy").module
    assert [node.op.name for node in module.nodes] == ["input", "broadcast"]


@pytest.mark.parametrize("rows", [0, 1, 19])
def test_a_network_matches_finite_differences(backend, rows):
    def network(x, w, b, labels):
        hidden = gx.tanh(x @ w + b)
        return nn.cross_entropy(hidden * hidden.max(-1, keepdims=True), labels, reduction="sum")

    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape) for shape in [(rows, 3), (3, 5), 5]]
    shapes = [("n", 3), (3, 5), 5, "n"]
    gx.check_gradients(network, *arrays, np.arange(rows) % 5, backend=backend, shapes=shapes)


def test_gradients_of_gradients(backend):
    g = gx.Graph()
    x = g.input("x", ())
    derivatives = [x**3]
    for _ in range(4):
        derivatives.append(gx.grad(derivatives[-1], x, missing="zeros")[x])
    assert g.compile(derivatives, backend=backend)(-2) == [-8, 12, -12, 6, 0]


def test_with_respect_to_intermediates_and_the_loss_itself():
    x = gx.Graph().input("x", ())
    square = x * x
    loss = square * x
    grads = gx.grad(loss, {"a": square, "b": x, "c": loss})
    assert [grads[t].eval(x=3) for t in (square, x, loss)] == [3, 27, 1]


def test_a_gradient_has_the_dtype_of_its_tensor():
    x = gx.Graph().input("x", 2, "float16")
    gradient = gx.grad((x.astype("float64") * 3).sum(), x)[x].eval(x=[1, 2])
    assert (gradient.dtype, gradient.tolist()) == (np.float16, [3, 3])


def test_a_composite_with_no_derivative_is_differentiated_through():
    @Composite
    def ratio(a, b):
        return a * a / b

    def function(x):
        return x.graph.core.wrap(ratio(x.node, x.node) + ratio(x.node, ops.exp(x.node)))

    gx.check_gradients(function, [0.5, 2.0], order=2, backend="numpy")


def test_backward_nodes_point_to_the_forward_line():
    x = gx.Graph().input("x", ())
    y = gx.log(x)
    assert gx.grad(y, x)[x].node.source == y.node.source


def test_what_the_loss_does_not_depend_on():
    g = gx.Graph()
    x, unused, rounded, stopped = (g.input(name, 2) for name in ("x", "u", "r", "s"))
    loss = (x * rounded.astype("int32") * gx.stop_gradient(stopped)).sum()
    wrt = [x, unused, rounded, stopped]
    assert gx.grad(loss, wrt).ids() == [x.id]
    assert gx.grad(loss, wrt, missing="zeros")[unused].eval().tolist() == [0, 0]
    with pytest.raises(UsageError, match="grad: the result does not depend on <Tensor input 'u'"):
        gx.grad(loss, wrt, missing="error")


def test_vjp_weights_each_output():
    g = gx.Graph()
    x, v = g.input("x", "n"), g.input("v", "n")
    square = x * x
    assert gx.vjp(square, x, [1, 10])[x].eval(x=[1, 2]).tolist() == [2, 40]
    both = gx.vjp([square, x.sum(), square], [x], [v, 100, v])[x]
    assert both.eval(x=[1, 2], v=[1, 10]).tolist() == [104, 180]


def test_vjp_holds_the_cotangent_fixed():
    x = gx.Graph().input("x", ())
    assert gx.vjp(x * 2, x, x * x)[x].eval(x=3) == 18


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, i: gx.grad(x, x), gx.ShapeError, r"must be a scalar, but is f32\[3\]"),
        (lambda x, i: gx.grad(1.0, x), gx.DTypeError, "grad: needs a tensor"),
        (lambda x, i: gx.grad(i, x), gx.DTypeError, "only floats have gradients"),
        (lambda x, i: gx.grad(x.sum(), i), gx.DTypeError, "only floats have gradients"),
        (lambda x, i: gx.grad(x.sum(), None), gx.DTypeError, "grad: needs tensors, not NoneType"),
        (lambda x, i: gx.grad(x.sum(), gx.Graph().ones(3)), UsageError, "another graph"),
        (lambda x, i: gx.grad(x.sum(), x, missing="none"), UsageError, "missing must be"),
        (lambda x, i: gx.vjp(x, x, [1, 2]), gx.ShapeError, r"cotangent .* cannot be f32\[2\]"),
        (lambda x, i: gx.vjp([x, x], x, [x]), UsageError, "a list of 2 cotangents"),
        (lambda x, i: gx.vjp([], x, []), gx.DTypeError, "vjp: needs a tensor"),
        (lambda x, i: gx.vjp(i, x, 1), gx.DTypeError, "only floats have gradients"),
    ],
)
def test_bad_arguments(call, error, message):
    g = gx.Graph()
    with pytest.raises(error, match=message):
        call(g.input("x", 3), g.input("i", (), "int32"))


def test_a_module_in_place_of_its_parameters_gets_advice():
    g = gx.Graph()
    layer = nn.Linear(g, 1, 1)
    with pytest.raises(gx.GraphError, match=r"not Linear; give its \.parameters\(\)"):
        gx.grad(layer(g.ones(1)), layer)


def test_a_scalar_constant_is_a_tensor_like_any_other():
    g = gx.Graph()
    x, zero, half = g.constant([1.0, 4.0]), g.zeros(()), g.constant(0.5)
    y = (x * half + x**half).sum() + gx.pad(x, 1, constant_values=zero).sum() + half
    grads = gx.grad(y, [half, zero])
    np.testing.assert_allclose(
        [grads[half].eval(), grads[zero].eval()], [6 + 2 * np.log(4), 2], 1e-6
    )
    assert gx.substitute(x * half, {half: 5.0}).eval().tolist() == [5, 20]
