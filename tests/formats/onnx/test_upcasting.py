"""Models in float16 and bfloat16 compute in float32 between their own casts."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphcore as gx
from graphcore import optim
from tests.formats.onnx.models import load, run

LAYER_NORM = """(float16[n, 4] x) => (float16[n, 4] y) {
    mean = ReduceMean<axes = [-1]>(x)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squares)
    padded = Add(variance, eps)
    spread = Sqrt(padded)
    normal = Div(centred, spread)
    y = Mul(normal, scale)
}"""
SPIKE, NORMAL = np.float16([[400, 0, 0, 0]]), np.float16([[3, -1, -1, -1]] / np.sqrt(3))


def layer_norm():
    numbers = {"two": 2, "eps": 1e-5, "scale": np.ones(4)}
    return load(LAYER_NORM, 14, **{name: np.float16(x) for name, x in numbers.items()})


def test_a_written_out_layer_norm_does_not_overflow(backend):
    assert_array_equal(run(layer_norm(), backend, x=SPIKE), NORMAL, strict=True)


def test_eval_and_saved_files_agree(tmp_path):
    g = layer_norm()
    assert_array_equal(g.outputs["y"].eval(x=SPIKE), NORMAL)
    g.save(tmp_path / "norm.gx")
    assert_array_equal(run(gx.load(tmp_path / "norm.gx"), x=SPIKE), NORMAL)


def test_its_pieces_are_recovered():
    module = layer_norm().compile(backend="numpy", passes=["recover"]).module
    assert "power" not in {node.op.name for node in module.live_nodes()}


def test_named_values_keep_their_dtype_and_stay_on_the_way_to_the_outputs():
    g = layer_norm()
    y, spread, squares = map(g.tensor, ["y", "spread", "squares"])
    assert_array_equal(squares.eval(x=SPIKE), np.float16([[np.inf, 1e4, 1e4, 1e4]]), strict=True)
    assert g.tensor("scale").get().dtype == "float16"
    assert_array_equal(gx.substitute(y, {spread: gx.ones_like(spread)}).eval(x=SPIKE), SPIKE - 100)
    found = gx.grad(y[0, 0], spread)[spread].eval(x=SPIKE)
    assert_allclose(found, [[-0.01]], rtol=1e-3)


def test_gradients_do_not_underflow_between_ops():
    g, x = layer_norm(), np.float64([[4000, 0, 1000, 0]])
    found = gx.grad(g.outputs["y"][0, 0], g.inputs["x"])[g.inputs["x"]].eval(x=x)
    normal = (x - x.mean()) / x.std()
    assert_allclose(found, (np.eye(4)[0] - (1 + normal * normal[0, 0]) / 4) / x.std(), rtol=5e-3)


def test_it_can_be_fine_tuned():
    g = layer_norm()
    loss = ((g.outputs["y"].astype("float32") - 2 * NORMAL) ** 2).sum()
    updates = optim.SGD(g.parameters(), lr=0.2).step(gx.grad(loss, g.parameters()))
    step = g.compile(loss, updates=updates, backend="numpy")
    for _ in range(50):
        step(x=SPIKE)
    assert_allclose(g.tensor("scale").get(), 2, atol=0.01)


BRANCH = "b () => (t) { t = Mul(x, x) }"
BODY = "b (trip, c, v) => (d, w) { d = Identity(c) w = Mul(v, x) }"
FUNCTION = '<domain: "own", opset_import: ["": 18]> Square (a) => (b) { b = Mul(a, a) }'


@pytest.mark.parametrize(
    ("square", "root"),
    [
        (f"If(yes) <then_branch = {BRANCH}, else_branch = {BRANCH}>", 400),
        (f"Loop(once, yes, x) <body = {BODY}>", 400),
        ("own.Square(x)", 400),
        ("Mul(big, big)", 400),
        ("Cast<to = 10>(product)", 400),
        ("Cast<to = 10>(wide)", np.inf),
        ("CastLike(wide, x)", np.inf),
    ],
)
def test_only_a_cast_from_another_dtype_rounds(square, root):
    g = load(
        f"""(float16 x) => (float16 y) {{
            product = Mul(x, x)
            wide = Cast<to = 1>(product)
            square = {square}
            y = Sqrt(square)
        }} {FUNCTION}""",
        yes=True,
        once=1,
        big=np.float16(400),
    )
    assert run(g, x=400) == root
    assert g.tensor("wide").eval(x=400) == 160_000


def test_bfloat16_keeps_small_terms():
    g = load("(bfloat16[1] x, bfloat16[1] big) => (y) { sum = Add(x, big) y = Sub(sum, big) }")
    assert_array_equal(run(g, x=[1], big=[1024]), np.ones(1, ml_dtypes.bfloat16), strict=True)


def test_half_statistics_are_not_trained():
    parts = {name: np.float16([1, 2]) for name in "sbmv"}
    g = load("(float16[n, 2] x) => (y) { y = BatchNormalization(x, s, b, m, v) }", **parts)
    assert [p.name for p in g.parameters()] == ["s", "b"]
