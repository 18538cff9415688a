"""Calls that only a runtime with dynamic shapes would take, and that import the model again."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import patch
from weakref import WeakSet

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphcore as gx
from graphcore.formats.onnx import load_onnx
from graphcore.formats.onnx.origin import OnnxOrigin
from graphcore.formats.onnx.weights import stored_tensors
from graphcore.program import profiling
from graphcore.runtime import module_cache, random_state
from tests.formats.onnx.models import load, model, run

SCALED = "(float[n, 3] a, float[m, 3] b) => (y) { low = Min(a, b) y = Mul(low, w) }"


def counted(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


@pytest.fixture
def imports(monkeypatch):
    """The inputs of each variant that is imported."""
    seen, real = [], OnnxOrigin.imported
    monkeypatch.setattr(OnnxOrigin, "imported", lambda *xs: seen.append(xs[-1]) or real(*xs))
    return seen


def test_a_named_dim_that_is_1_broadcasts_at_any_size_of_the_other(backend, imports):
    program = load(SCALED, w=[1.0, 2, 3]).compile(backend=backend)
    for n, m in (4, 4), (1, 4), (1, 7), (1, 1), (5, 1), (1, 0):
        a, b = counted(n, 3) + 4, counted(m, 3)
        assert_array_equal(program(a=a, b=b)["y"], np.minimum(a, b) * [1, 2, 3])
    assert len(imports) == 3


def test_sizes_that_do_not_broadcast_get_the_graphs_own_error():
    with pytest.raises(gx.ShapeError, match="this call has m = 3, n = 2"):
        run(load(SCALED, w=[1.0, 2, 3]), a=counted(2, 3), b=counted(3, 3))


def test_a_wrong_fixed_size_or_name_imports_nothing(imports):
    g = load(SCALED, w=[1.0, 2, 3])
    with pytest.raises(gx.ShapeError, match=r"input 'a' must be f32\[n, 3\]"):
        run(g, a=counted(2, 1), b=counted(2, 3))
    with pytest.raises(gx.InputError, match="'w' is not an input"):
        run(g, a=counted(2, 3), b=counted(2, 3), w=[1, 1, 1])
    assert not imports


def test_a_size_that_is_computed_broadcasts_too():
    g = load("(float[n] x) => (y) { z = Slice(x, two, end) y = Add(x, z) }", two=[2], end=[99])
    assert_array_equal(run(g, x=[1, 2, 3]), [4, 5, 6])


def test_two_sizes_from_data_broadcast(backend):
    text = "(float[3] x, bool[3] p, bool[3] q) => (y) { a = Compress(x, p) b = Compress(x, q) "
    program = load(text + "y = Add(a, b) }").compile(backend=backend)
    x, first, ends = [1, 2, 4], [True, False, False], [True, False, True]
    assert_array_equal(program(x=x, p=first, q=ends)["y"], [2, 5])
    assert_array_equal(program(x=x, p=ends, q=first)["y"], [2, 5])
    with pytest.raises(ValueError, match="neither 1 nor"):
        program(x=x, p=ends, q=[True] * 3)


def test_one_name_stands_for_several_sizes(backend, imports):
    program = load("(float[n, 2, n, n] x) => (y) { y = Relu(x) }").compile(backend=backend)
    for shape in (1, 2, 3, 5), (1, 2, 6, 4):
        assert_array_equal(program(x=counted(*shape) - 9)["y"], np.maximum(counted(*shape) - 9, 0))
    assert len(imports) == 1


def test_an_initializer_that_is_also_an_input_may_be_fed(backend):
    program = load("(float[2] x, float[2] w) => (y) { y = Mul(x, w) }", w=[2.0, 3]).compile(
        backend=backend
    )
    assert_array_equal(program(x=[1, 2], w=[5, 5])["y"], [5, 10])
    assert_array_equal(program(x=[1, 2])["y"], [2, 6])


@pytest.mark.parametrize("length", [2, "n"])
@pytest.mark.parametrize(
    ("op", "size", "step", "expected"),
    [("MaxPool", 3, 1, []), ("MaxPool", 3, 2, [2]), ("AveragePool", 3, 3, [1.5])],
)
def test_a_window_may_be_larger_than_its_input(op, size, step, expected, length, backend):
    pool = f"{op}<kernel_shape = [{size}], strides = [{step}]>"
    g = load(f"(float[1, 1, {length}] x) => (y) {{ y = {pool}(x) }}")
    assert_array_equal(run(g, backend, x=[[[1, 2]]]), np.float32([[expected]]), strict=True)


def test_a_window_cannot_overhang_by_two_steps():
    g = load("(float[1, 1, n] x) => (y) { y = MaxPool<kernel_shape = [4]>(x) }")
    with pytest.raises(gx.ShapeError, match="does not fit"):
        run(g, x=[[[1, 2]]])


@pytest.mark.parametrize(
    ("old", "like", "new"), [((2, 3), (0, 3), (2, 3)), ((2, 0), (0, 0), (2, 0))]
)
def test_a_dim_that_is_0_in_a_new_shape_copies_the_old_size(old, like, new):
    g = load("(float[a, b] x, float[c, d] z) => (y) { s = Shape(z) y = Reshape(x, s) }")
    assert run(g, x=np.ones(old), z=np.ones(like)).shape == new


def test_a_slice_of_one_element_may_be_empty():
    g = load("(float[n] x) => (y) { y = Slice(x, two, three) }", two=[2], three=[3])
    assert run(g, x=[1, 2]).shape == (0,)


def test_outputs_that_the_first_graph_merged_keep_their_own_values():
    g = load("(float[n, 3] x) => (y, z) { y = Squeeze(x) z = Identity(x) }")
    assert [y.shape for y in g.compile()(x=counted(1, 3)).values()] == [(3,), (1, 3)]


def test_a_variant_reads_the_variables_as_they_are_now():
    text = "(float[n] a, float[m] b) => (y) { s = Add(a, b) t = Mul(s, w) y = Add(t, w) }"
    g = load(text, w=[1.0])
    program = g.compile()
    for scale, shift in (2, 10), (3, 20):
        g.tensor("w").set([scale]), g.tensor("w@y").set([shift])
        assert_array_equal(program(a=[1], b=[1, 2])["y"], np.array([2, 3]) * scale + shift)


def test_branches_keep_their_own_weights_of_one_name():
    def branch(value):
        return f"b () => (float[1] r) <float[1] w = {{{value}}}> {{ r = Identity(w) }}"

    g = load(
        f"""(float[n] a, float[m] b) => (y) {{
            size = Size(a) many = Greater(size, one) s = Add(a, b)
            k = If(many) <then_branch = {branch(2)}, else_branch = {branch(3)}>
            y = Mul(s, k)
        }}""",
        one=1,
    )
    assert_array_equal(run(g, a=[1], b=[1, 2]), [6, 9])
    assert all(x in g.parameters() for x in (g.tensor("w"), g.tensor("w_1")))


def test_it_needs_neither_the_file_nor_a_cold_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(module_cache, "MIN_NODES", 0)
    onnx.save(model(SCALED, w=[1.0, 2, 3]), path := tmp_path / "scaled.onnx")
    graphs = gx.load(path), gx.load(path)
    path.unlink()
    for g in graphs:
        assert_array_equal(run(g, a=[[1, 1, 1]], b=counted(2, 3)), [[0, 2, 3], [1, 2, 3]])


def test_the_users_own_proto_and_constants_stay():
    proto = model(SCALED, w=[1.0, 2, 3])
    before, g = proto.SerializeToString(), load_onnx(proto, {"w": [5, 5, 5]})
    assert proto.SerializeToString() == before
    assert_allclose(run(g, a=[[1, 1, 1]], b=np.ones((2, 3))), np.full((2, 3), 5))


def test_what_a_user_has_built_on_the_model_keeps_the_graphs_rules():
    g = load(SCALED, w=[1.0, 2, 3])
    with pytest.raises(gx.ShapeError):
        g.compile(g.outputs["y"] + 1)(a=counted(1, 3), b=counted(4, 3))


def test_a_name_may_stand_for_sizes_that_cannot_be_equal():
    g = load("(float[n] a, float[n] b) => (y) { c = Pad(a, pads) y = Add(c, b) }", pads=[1, 0])
    assert_array_equal(run(g, a=[1, 2], b=[1, 2, 3]), [1, 3, 5])


def test_a_rank_may_depend_on_a_fed_shape():
    program = load("(float[6] x, int64[2] s) => (y) { z = Reshape(x, s) y = Squeeze(z) }").compile()
    assert [program(x=counted(6), s=s)["y"].shape for s in ([2, 3], [1, 6])] == [(2, 3), (6,)]


def test_a_model_that_needs_a_dim_squeezed_says_how_to_load_it():
    proto = model("(float[n, 2] x) => (y) { z = Squeeze(x) y = Transpose<perm = [0]>(z) }")
    with pytest.raises(gx.GraphError, match="if one is 1, fix it with dims="):
        load_onnx(proto)
    assert load_onnx(proto, dims={"n": 1}).outputs["y"].shape == (2,)


def test_a_result_is_not_mistaken_for_a_variable_of_its_name():
    branch = "b () => (float[1] r) <float[1] y = {7}> { r = Identity(y) }"
    g = load(
        f"""(float[n] a, float[m] b) => (y) {{
            k = If(yes) <then_branch = {branch}, else_branch = {branch}> s = Add(a, b) y = Mul(s, k)
        }}""",
        yes=True,
    )
    assert_array_equal(run(g, a=[1], b=[1, 2]), [14, 21])


def test_a_variant_leaves_the_parameters_trainable():
    text = """(float[n] a, float[1] k) => (y) {
        s = Mul(k, w) size = Cast<to = 7>(s) z = Expand(a, size) t = Squeeze(z) y = Mul(t, s)
    }"""
    g = load(text, w=[1.0])
    program = g.compile(backend="numpy")
    with suppress(gx.ShapeError):  # Its rank depends on the parameter.
        program(a=[3], k=[1])
    assert [x.name for x in g.parameters()] == ["w"]
    g.tensor("w").set([2])
    assert program(a=[3], k=[1])["y"].tolist() == [6, 6]


def test_a_variant_folds_what_is_pinned_already():
    text = '(float[n] a, float[m] b) => (y) { s = Add(a, b) y = Resize(s, "", scale) }'
    assert run(load(text, scale=[2.0]), a=[1], b=[1, 2]).tolist() == [2, 2, 3, 3]


@pytest.mark.parametrize(("seed", "alike"), [("", False), ("<seed = 1.0>", True)])
def test_a_fork_draws_apart_unless_the_model_has_a_seed(seed, alike, monkeypatch):
    monkeypatch.setattr(random_state, "_states", WeakSet())
    text = f"(float[n] a, float[m] b) => (y) {{ s = Add(a, b) y = RandomNormalLike{seed}(s) }}"
    program = load(text).compile(backend="numpy")
    assert program(a=[1], b=[1, 2])["y"].shape == (2,)

    def counters():
        return [state.saved().counters for state in random_state._states]

    before = counters()
    random_state._in_child()
    assert [old == new for old, new in zip(before, counters(), strict=True)] == [alike] * 2


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_it_needs_no_file_of_external_data(is_rewritten, tmp_path):
    text = """(float[n] a, float[m] b, bool flag) => (y) {
        s = Add(a, b) shape = Shape(s) c = ConstantOfShape<value = float[1] {2}>(shape)
        k = If(flag) <then_branch = t () => (p) { p = Identity(c) },
            else_branch = e () => (q) <float[1] w = {5}> { q = Mul(c, w) }>
        y = Mul(s, k)
    }"""
    proto = model(text, flag=True)
    for tensor in stored_tensors(proto):
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    external = {"location": "data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, **external)
    g, data = gx.load(tmp_path / "model.onnx"), tmp_path / "data"
    if is_rewritten:
        data.write_bytes(bytes(data.stat().st_size))
    else:
        data.unlink()
    assert_array_equal(run(g, a=[1], b=[1, 2]), [4, 6])
    assert_array_equal(run(g, a=[1], b=[1, 2], flag=False), [20, 30])


@pytest.mark.parametrize(("start", "end"), [(0, 1), (-1, 2**62)])
def test_a_slice_of_what_is_found_may_be_empty(start, end):
    text = "(float[n] x) => (y) { at = NonZero(x) y = Slice(at, start, end, one) }"
    g = load(text, start=[start], end=[end], one=[1])
    assert run(g, x=np.zeros(20)).shape == (1, 0)
    assert run(g, x=np.eye(20)[7]).tolist() == [[7]]


@pytest.mark.parametrize(
    ("node", "expected"),
    [("Add(a, b)", [3]), ("Squeeze(a)", []), ("Slice(a, one, two)", [0])],
)
def test_a_shape_is_right_though_nothing_reads_its_tensor(node, expected):
    text = f"(float[n] a, float[m] b) => (z, y) {{ z = {node} y = Shape(z) }}"
    g = load(text, one=[1], two=[2])
    assert g.compile(g.outputs["y"], backend="numpy")(a=[1], b=[1, 2, 3]).tolist() == expected


@pytest.mark.parametrize(
    ("feed", "error", "match"),
    [
        ({}, gx.InputError, "the input 'x', .* is missing"),
        ({"x": [1], "z": [1]}, gx.InputError, "'z' is not an input .* has 'x', 'w'"),
        ({"x": [1, 2, 3]}, gx.ShapeError, "this call has m = 2, n = 3"),
        ({"x": [[1]]}, gx.ShapeError, "input 'x' must be"),
    ],
)
def test_a_fed_initializer_is_not_blamed_for_another_fault(feed, error, match):
    g = load("(float[n] x, float[m] w) => (y) { y = Mul(x, w) }", w=[2.0, 3])
    with pytest.raises(error, match=match):
        run(g, w=[5, 5], **feed)


def test_a_program_that_cannot_take_a_fed_initializer_says_why():
    g = load("(float[2] x, float[2] w) => (y) { y = Mul(x, w) }", w=[2.0, 3])
    with pytest.raises(gx.InputError, match=r"its own value for 'w'.*constants="):
        (g.outputs["y"] + 1).eval(x=[1, 2], w=[5, 5])


def test_threads_share_one_import(imports):
    program = load(SCALED, w=[1.0, 2, 3]).compile(backend="numpy")
    start = threading.Barrier(4)

    def call(rows):
        start.wait()
        return program(a=counted(1, 3), b=counted(rows, 3))["y"].shape[0]

    real = OnnxOrigin.imported
    with (
        patch.object(OnnxOrigin, "imported", lambda *xs: time.sleep(0.02) or real(*xs)),
        ThreadPoolExecutor(4) as pool,
    ):
        assert list(pool.map(call, range(2, 6))) == [2, 3, 4, 5]
    assert len(imports) == 1


def test_an_import_that_failed_is_not_repeated(imports):
    program = load(SCALED, w=[1.0, 2, 3]).compile(backend="numpy")
    for _ in range(3):
        with pytest.raises(gx.ShapeError):
            program(a=counted(2, 3), b=counted(3, 3))
    assert len(imports) == 2


def test_a_profile_is_that_of_the_variant(monkeypatch):
    monkeypatch.setattr(profiling, "MIN_SECONDS", 0)
    program = load(SCALED, w=[1.0, 2, 3]).compile(backend="numpy")
    rows = program.profile(a=counted(1, 3), b=counted(4, 3))
    assert any("minimum" in row.kernel.ops for row in rows)


@pytest.mark.parametrize(
    ("loading", "calling", "expected"), [("bfloat16", "float32", 1), ("float32", "bfloat16", 1.001)]
)
def test_a_variant_has_the_precision_that_the_model_was_loaded_in(loading, calling, expected):
    text = "(float[n, 1] a, float[m, 1] b) => (y) { low = Min(a, b) y = MatMul(low, w) }"
    with gx.autocast(loading):
        g = load(text, w=[[1.0]])
    with gx.autocast(calling):
        assert_allclose(run(g, a=[[1.001]], b=[[2], [2]]), [[expected]] * 2)


def test_what_a_branch_measures_binds_only_the_calls_that_take_it(backend, imports):
    text = """(float[n] x, bool c) => (y) { y = If(c) <
        then_branch = a() => (p) { one = Squeeze(x, axes) p = Size(one) },
        else_branch = b() => (q) { q = Size(x) }> }"""
    program = load(text, axes=[0]).compile(backend=backend)
    assert program(x=counted(5), c=False)["y"] == 5
    assert program(x=counted(1), c=True)["y"] == 1
    assert not imports
