"""Which readers of an initializer share a parameter, and which initializers cannot change."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphcore as gx
from graphcore.formats.onnx import load_onnx
from graphcore.language.tensor import slot_of
from tests.formats.onnx.models import load, model, run

TWICE = "(float[2] x) => (y) { shape = Shape(w) h = Mul(x, w) y = Add(h, w) }"
RENAMED = "(float[2] x) => (y) { v = Identity(w) h = Mul(x, w) y = Add(h, v) }"


def gradients(g):
    grads = gx.grad(g.outputs["y"].sum(), g.parameters())
    return {p.name: grads[p].eval(x=[3, 3]).tolist() for p in g.parameters()}


@pytest.mark.parametrize(("text", "copy"), [(TWICE, "w@y"), (RENAMED, "v")])
def test_one_repeated_value_is_a_parameter_for_each_reader(text, copy):
    assert gradients(load(text, w=[1.0, 1])) == {"w": [3, 3], copy: [1, 1]}
    assert_array_equal(run(load(text, w=[2.0, 2]), x=[3, 4]), [8, 10])


def test_other_weights_stay_tied_and_so_do_these_if_asked():
    assert gradients(load(TWICE, w=[1.0, 2])) == {"w": [4, 4]}
    for text, w in (TWICE, [1.0, 1]), (RENAMED, [1.0, 1]), (RENAMED, [1.0, 2]):
        assert gradients(load_onnx(model(text, w=w), untie=False)) == {"w": [4, 4]}


@pytest.mark.parametrize("trained", ["w", "v"])
def test_an_identity_of_any_weight_is_a_copy_that_has_memory_once_it_is_written(backend, trained):
    g = load(RENAMED, w=[1.0, 2])
    assert gradients(g) == {"w": [3, 3], "v": [1, 1]}
    assert np.shares_memory(*(slot_of(p, "test").array for p in g.parameters()))
    g.compile((), updates={g.tensor(trained): g.tensor(trained) * 2}, backend=backend)()
    assert {p.name: p.get().tolist() for p in g.parameters()} == {
        name: [2, 4] if name == trained else [1, 2] for name in "wv"
    }


@pytest.mark.parametrize(("bias", "count"), [("b", 2), ("c", 4)])
def test_a_folded_weight_is_untied_if_its_layer_was_copied_and_not_reused(bias, count):
    copy = "c = Identity(b)" if bias == "c" else ""
    text = f"""(float[2] x) => (y) {{
        {copy} "onnx::Mul_2" = Identity(w)
        h = Mul(x, w) i = Add(h, b) j = Mul(i, "onnx::Mul_2") y = Add(j, {bias})
    }}"""
    assert len(load(text, w=[1.0, 2], b=[3.0, 4]).parameters()) == count


def test_the_first_identity_of_a_weight_with_no_other_reader_is_that_weight():
    text = "(float[2] x) => (y) { u = Identity(w) v = Identity(w) h = Mul(x, u) y = Add(h, v) }"
    assert gradients(load(text, w=[1.0, 1])) == {"w": [3, 3], "v": [1, 1]}


def test_statistics_that_were_merged_with_weights_do_not_freeze_them():
    text = "(float[n, 2] x) => (y) { y = BatchNormalization(x, ones, zeros, zeros, ones) }"
    g = load(text, ones=np.ones(2), zeros=np.zeros(2))
    assert [p.name for p in g.parameters()] == ["ones", "zeros"]
    g.tensor("ones").set([2, 2])
    assert_array_equal(g.tensor("ones@y").get(), [1, 1])


def test_the_trips_of_a_loop_and_the_inside_of_a_function_are_one_reader():
    g = load(
        """(float[2] x) => (y) {
            h = Loop(trips, "", x) <body = b (i, c, v) => (d, u) { d = Identity(c) u = Add(v, w) }>
            y = own.Twice(h, w)
        }
        <domain: "own", opset_import: ["": 18]>
        Twice (a, w) => (c) { b = Add(a, w) c = Add(b, w) }""",
        trips=3,
        w=[0.0, 0],
    )
    assert gradients(g) == {"w": [3, 3], "w@y": [2, 2]}


def test_a_value_that_shaped_the_graph_cannot_change(tmp_path):
    text = '(float[2] x) => (y) { y = Resize(x, "", scales) }'
    g, other = load(text, scales=[2.0]), load(text, scales=[3.0])
    scales = g.tensor("scales")
    gx.save_checkpoint(tmp_path / "same.safetensors", g)
    gx.save_checkpoint(tmp_path / "other.safetensors", other)
    gx.load_checkpoint(tmp_path / "same.safetensors", g)
    for change in (
        lambda: scales.set([3]),
        lambda: g.compile(updates={scales: scales + 1}, backend="numpy"),
        lambda: gx.load_checkpoint(tmp_path / "other.safetensors", g),
        lambda: gx.transfer_data([other.tensor("scales")], [scales], copy=True),
    ):
        with pytest.raises(gx.GraphError, match=r"'scales' cannot change.*constants=\{'scales'"):
            change()
    assert scales.get() == [2]
    fixed = load_onnx(model(text, scales=[2.0]), constants={"scales": [3]})
    assert fixed.outputs["y"].shape == (6,)
