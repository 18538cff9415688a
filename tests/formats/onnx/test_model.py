"""What a loaded model is: its names, its parameters, its functions and its branches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, save

import graphcore as gx
from graphcore import optim
from graphcore.formats.errors import FormatError
from graphcore.formats.onnx import load_onnx
from tests.formats.onnx.models import load, model, run

RNG = np.random.default_rng(0)
MLP = """(float[batch, 3] x) => (float[batch, 1] y) {
    [first] product = MatMul(x, w1)
    hidden = Tanh(product)
    y = Gemm(hidden, w2, b)
}"""
WEIGHTS = {"w1": RNG.normal(size=(3, 8)) / 4, "w2": RNG.normal(size=(8, 1)), "b": np.zeros(1)}


def test_a_file_loads_with_its_names(tmp_path, backend):
    save(model(MLP, **WEIGHTS), tmp_path / "mlp.onnx")
    g = gx.load(tmp_path / "mlp.onnx")
    assert {name: x.shape for name, x in (g.inputs | g.outputs).items()} == {
        "x": ("batch", 3),
        "y": ("batch", 1),
    }
    assert [p.name for p in g.parameters()] == ["w1", "w2", "b"]
    assert str(g.tensor("product").node.source) == "mlp.onnx:1, in first"
    x = RNG.normal(size=(5, 3))
    assert_allclose(run(g, backend, x=x), np.tanh(x @ WEIGHTS["w1"]) @ WEIGHTS["w2"], atol=1e-5)


def test_values_inside_can_be_read_and_replaced():
    g, x = load(MLP, **WEIGHTS), RNG.normal(size=(5, 3))
    assert_allclose(g.tensor("product").eval(x=x), x @ WEIGHTS["w1"], atol=1e-6)
    linear = gx.substitute(g.outputs["y"], {g.tensor("hidden"): g.tensor("product")})
    assert_allclose(linear.eval(x=x), x @ WEIGHTS["w1"] @ WEIGHTS["w2"], atol=1e-5)


def test_a_model_can_be_fine_tuned(backend):
    g, x = load(MLP, **WEIGHTS), RNG.normal(size=(32, 3))
    target = x[:, :1] / 2 + 1
    loss = ((g.outputs["y"] - g.input("target", ("batch", 1))) ** 2).mean()
    updates = optim.Adam(g.parameters(), lr=0.03).step(gx.grad(loss, g.parameters()))
    step = g.compile(loss, updates=updates, backend=backend)
    losses = [step(x=x, target=target) for _ in range(150)]
    assert losses[-1] < losses[0] / 100
    assert_allclose(run(g, backend, x=x), target, atol=0.2)


def test_only_weights_are_parameters():
    g = load(
        """(float[n, 2, 1] x) => (float[n, 2, 2] y) {
            normal = BatchNormalization(x, scale, bias, mean, variance)
            squared = Pow(normal, two)
            wide = Resize(squared, "", scales)
            y = Add(wide, mask)
        }""",
        **dict.fromkeys(["scale", "bias", "mean", "variance", "unused"], np.ones(2)),
        two=2.0,
        scales=[1.0, 1, 2],
        mask=[0, -np.inf],
    )
    assert [p.name for p in g.parameters()] == ["scale", "bias"]
    assert_array_equal(g.tensor("variance").get(), [1, 1])


def test_an_initializer_that_is_listed_as_an_input_is_not_fed():
    g = load("(float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=[2.0, 3])
    assert list(g.inputs) == ["x"]


def test_dims_with_no_name_are_independent():
    g = load("(float[?] a, float[?] b) => (float[?] y) { y = Concat<axis=0>(a, b) }")
    assert g.outputs["y"].shape == (g.dim("a_0") + g.dim("b_0"),)


def test_a_shape_that_is_data_may_be_fixed():
    proto = model("(float[6] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }")
    g = load_onnx(proto, constants={"shape": [2, 3]})
    assert (list(g.inputs), g.outputs["y"].shape) == (["x"], (2, 3))
    with pytest.raises(gx.InputError, match="no input or initializer named 'form'"):
        load_onnx(proto, constants={"form": [2, 3]})
    with pytest.raises(gx.ShapeError, match="the constant 'shape'"):
        load_onnx(proto, constants={"shape": [1, 2, 3]})


def test_functions_take_attributes_defaults_and_omitted_inputs():
    g = load("""(float[2] x) => (float[2] y) {
            a = own.Leak<slope = 0.5>(x)
            y = own.Leak(a, high)
        }
        <domain: "own", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (x, most) => (y) {
            leaked = LeakyRelu<alpha: float = @slope>(x)
            y = Clip(leaked, "", most)
        }""", high=3.0)  # fmt: skip
    assert_array_equal(run(g, x=[-8, 8]), [-1, 3])


BRANCHES = """(float[n, 3] x) => (float[n, 3] y) {
    width = Shape<start = 1>(x)
    same = Equal(width, wanted)
    y = If(same) <
        then_branch = a () => (float[n, 3] t) { t = Neg(x) },
        else_branch = b () => (float[n, 3] e) { e = own.Unknown(x) }
    >
}"""


def test_only_the_branch_taken_has_to_be_supported():
    assert_array_equal(run(load(BRANCHES, wanted=[3]), x=[[1, 2, 3]]), [[-1, -2, -3]])
    with pytest.raises(FormatError, match=r"not supported: own\.Unknown"):
        load(BRANCHES, wanted=[4])


def test_a_branch_on_a_named_dim_is_refused_only_by_a_call_that_takes_it():
    g = load(BRANCHES.replace("start = 1", "end = 1"), wanted=[1])
    assert_array_equal(run(g, x=[[1, 2, 3]]), [[-1, -2, -3]])
    with pytest.raises(gx.ShapeError, match=r"not supported: own\.Unknown"):
        run(g, x=np.ones((2, 3)))


def test_nodes_may_come_in_any_order():
    g = load("(float[1] x) => (float[1] y) { y = Neg(a) a = Abs(x) }")
    assert run(g, x=[-2]) == -2


def test_a_long_chain_needs_no_recursion():
    proto = model("(float x) => (float y) { v0 = Identity(x) y = Identity(v2000) }")
    proto.graph.node.extend(helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in range(2000))
    assert run(load_onnx(proto), x=3.0) == 3
