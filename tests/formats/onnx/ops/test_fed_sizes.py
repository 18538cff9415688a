"""Sizes that come from a call's data, and sizes that are fixed on loading."""

import numpy as np
import onnx
import pytest
import typer
from numpy.testing import assert_array_equal

import graphcore as gx
from graphcore.cli import main
from graphcore.cli.options import parse_fixed
from graphcore.formats.onnx import graph_cache
from tests.formats.onnx.models import load, model, run

RESHAPE = "(float[n] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }"


def test_one_compile_takes_any_fed_shape(backend):
    program = load(RESHAPE).compile(backend=backend)
    for shape, expected in ([2, 3], (2, 3)), ([-1, 2], (3, 2)), ([0, -1], (6, 1)):
        assert_array_equal(
            program(x=np.arange(6), shape=shape)["y"], np.arange(6).reshape(expected)
        )
    for shape in [4, 2], [-2, -3], [-1, -1]:
        with pytest.raises(gx.ShapeError):
            program(x=np.arange(6), shape=shape)


def test_what_is_known_of_a_shape_stays_known():
    g = load(
        """(float[n, 6] x, int64[1] k) => (y) {
            rows = Shape<end = 1>(x) shape = Concat<axis = 0>(rows, two, k) y = Reshape(x, shape)
        }""",
        two=[2],
    )
    assert g.outputs["y"].shape[:2] == ("n", 2)
    assert run(g, x=np.ones((5, 6)), k=[3]).shape == (5, 2, 3)


def test_dims_and_constants_fix_a_model_here_and_in_graphc(tmp_path, capsys):
    onnx.save(model(RESHAPE), path := tmp_path / "model.onnx")
    g = gx.load(path, dims={"n": 6}, constants={"shape": [-1, 3]})
    assert (list(g.inputs), g.outputs["y"].shape) == (["x"], (2, 3))
    assert gx.load(path).inputs["x"].shape == ("n",)
    with pytest.raises(gx.InputError, match="'m' is not a dim; the model has 'n'"):
        gx.load(path, dims={"m": 6})
    with pytest.raises(SystemExit, match="0"):
        main(["dump", str(path), "--fix-dim", "n=6", "--constant", "shape=[-1,3]"])
    assert "f32[2, 3]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("given", "complaint"),
    [(["[2,3]"], "is not NAME=JSON"), (["shape=[2,3]", "shape=[3,2]"], "is given two values")],
)
def test_a_constant_needs_a_name_and_one_value(given, complaint):
    with pytest.raises(typer.BadParameter, match=complaint):
        parse_fixed(None, given)


def test_graphc_profiles_a_model_with_a_size_from_data(tmp_path, capsys):
    onnx.save(model("(float[n] x) => (y) { y = NonZero(x) }"), path := tmp_path / "model.onnx")
    with pytest.raises(SystemExit, match="0"):
        main(["profile", str(path), "--dim", "n=6", "--backend", "numpy"])
    assert "model.onnx:1" in capsys.readouterr().out


def test_a_name_that_stands_for_any_size_is_no_shared_dim():
    g = load('(float["None", 2, "None", "-1"] x) => (y) { y = Relu(x) }')
    assert run(g, x=np.ones((1, 2, 3, 5))).shape == (1, 2, 3, 5)


def test_the_cache_keeps_bound_dims_and_gives_draws_afresh(tmp_path, monkeypatch):
    monkeypatch.setattr(graph_cache.module_cache, "MIN_NODES", 0)
    text = "(int64[1] shape) => (y) { zeros = ConstantOfShape(shape) y = RandomNormalLike(zeros) }"
    onnx.save(model(text), path := tmp_path / "model.onnx")
    first = gx.load(path)
    monkeypatch.setattr("graphcore.formats.onnx.building.build_graph", None)
    second = gx.load(path)
    draws = [run(g, shape=[4000]) for g in (first, second, second)]
    assert np.abs(np.corrcoef(draws) - np.eye(3)).max() < 0.1
    assert np.std(draws) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormal<shape = [20000], mean = 2.0, scale = 3.0, seed = 1.5>()", 2, 3),
        ("RandomUniformLike<low = -1.0, high = 5.0, seed = 1.5>(x)", 2, 3**0.5),
        ("Bernoulli<seed = 1.5>(x)", 0.2, 0.4),
        ("Multinomial<sample_size = 20000, seed = 1.5>(logits)", 1.5, 0.75**0.5),
        ("Dropout<seed = 1>(x, half, yes)", 0.2, 0.2),
    ],
)
def test_draws_have_their_moments_and_follow_a_seed(node, mean, deviation):
    text, logits = f"(float[n] x) => (y) {{ y = {node} }}", [[0, -np.inf, np.log(3)]]
    first, second = (
        run(load(text, logits=logits, half=0.5, yes=True), x=np.full(20000, 0.2)) for _ in "ab"
    )
    assert_array_equal(first, second)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), rel=0.05)


@pytest.mark.parametrize("opset", [6, 7, 8])
def test_old_opsets(opset):
    g = load("(float[2] x) => (float[2] y) { a = Mul(x, x) y = Max(a, x) }", opset)
    assert run(g, x=[0.5, 3]).tolist() == [0.5, 9]
