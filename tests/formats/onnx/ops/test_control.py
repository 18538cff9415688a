"""Branches, loops and sequences."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphcore as gx
from graphcore.formats.onnx import load_onnx
from graphcore.ir import ops
from graphcore.ir.node import ancestry
from tests.formats.onnx.models import load, model, run


def has(graph, op):
    return any(node.op is op for node in ancestry([graph.outputs["y"].node]))


def branching(condition, then, otherwise):
    return f"""(bool flag, float[n, 2] x) => (y) {{
        rows = Shape<end = 1>(x) single = Equal(rows, one)
        y = If({condition}) <then_branch = t () => (a) {{ a = {then} }},
            else_branch = e () => (b) {{ b = {otherwise} }}>
    }}"""


def test_a_fed_condition_chooses_between_shapes(backend):
    g = load(branching("flag", "Concat<axis = 0>(x, x)", "Neg(x)"), one=[1])
    program, x = g.compile(backend=backend), np.float32([[1, 2], [3, 4]])
    assert has(g, ops.cond)
    assert_array_equal(program(flag=True, x=x)["y"], [*x, *x])
    assert_array_equal(program(flag=False, x=x[:1])["y"], -x[:1])


def test_a_branch_on_a_dim_may_need_what_it_tests(backend):
    g = load(
        branching("single", "Reshape(x, row)", "ReduceSum(x, zero)"), one=[1], row=[1, 2], zero=[0]
    )
    assert not g.core.tensors.binders
    for x in np.ones((1, 2)), np.ones((3, 2)):
        assert_array_equal(run(g, backend, x=x), x.sum(0, keepdims=True))


def test_a_rank_may_depend_on_a_dim():
    proto = model(branching("single", "Squeeze(x, zero)", "Identity(x)"), one=[1], zero=[0])
    assert run(load_onnx(proto), x=np.ones((1, 2))).shape == (2,)
    assert run(load_onnx(proto), x=np.ones((3, 2))).shape == (3, 2)
    assert run(load_onnx(proto, dims={"n": 3}), x=np.ones((3, 2))).shape == (3, 2)


def test_a_branch_that_cannot_be_built_fails_only_if_it_is_taken():
    g = load(branching("flag", "own.Thing(x)", "Neg(x)"), one=[1])
    assert run(g, flag=False, x=[[1, 2]]).tolist() == [[-1, -2]]
    with pytest.raises(gx.UsageError, match=r"takes the then_branch.*own\.Thing"):
        run(g, flag=True, x=[[1, 2]])


def doubling(trips, going, condition, outputs="y, all"):
    stacked = ", v" * ("," in outputs)
    return load(
        f"""(int64 count, bool go, float[n] x) => ({outputs}) {{
            length = Size(x)
            {outputs} = Loop({trips}, {going}, x) <body = b (trip, c, v) => (d, w{stacked}) {{
                w = Add(v, v) top = ReduceMax<keepdims = 0>(w) d = {condition}
            }}>
        }}""",
        limit=10.0,
    )


@pytest.mark.parametrize(
    ("trips", "going", "condition", "count", "made"),
    [
        ("count", '""', "Identity(c)", 5, 5),
        ("count", '""', "Identity(c)", -1, 0),
        ("length", "go", "Identity(c)", 0, 2),
        ("count", "go", "Less(top, limit)", 2**62, 3),
        ("count", "go", "Less(top, limit)", 2, 2),
        ('""', "go", "Less(top, limit)", 0, 3),
    ],
)
def test_loops_are_native_at_any_count(trips, going, condition, count, made, backend):
    x, feed = np.float32([1, 2]), {"count": count, "go": True}
    g = doubling(trips, going, condition)
    found = g.compile(backend=backend)(x=x, **feed)
    assert has(g, ops.scan)
    assert_array_equal(found["y"], x * 2**made)
    assert_array_equal(found["all"], 2.0 ** np.arange(made)[:, None] * x)
    assert_array_equal(
        run(doubling(trips, going, condition, "y"), backend, x=x, **feed), found["y"]
    )


def test_a_scan_takes_any_length_and_has_a_gradient(backend):
    g = load(
        """(float[n, 2] x) => (last, y) {
            last, y = Scan<num_scan_inputs = 1, scan_output_directions = [1],
                body = b (total, row) => (new, out) { new = Add(total, row) out = Mul(new, w) }
            >(zeros, x)
        }""",
        zeros=[0.0, 0],
        w=[1.0, 2],
    )
    y, w = g.outputs["y"], g.tensor("w")
    program = g.compile([y, gx.grad(y.sum(), w)[w]], backend=backend)
    for x in np.ones((0, 2)), np.arange(8).reshape(4, 2):
        found, slope = program(x=x)
        assert_array_equal(found, x.cumsum(0)[::-1] * [1, 2])
        assert_array_equal(slope, x.cumsum(0).sum(0))


@pytest.mark.parametrize(
    ("first", "step", "last"),
    [
        ("Identity(x)", "w = Concat<axis = 0>(v, x)", "Identity(all)"),
        (
            "SequenceConstruct(x)",
            "u = SequenceAt(v, i) w = SequenceInsert(v, u)",
            "ConcatFromSequence<axis = 0>(all)",
        ),
    ],
)
def test_a_loop_whose_state_grows_is_built_for_each_count(first, step, last):
    text = f"""(int64 count, float[2] x) => (y) {{
        first = {first}
        all = Loop(count, "", first) <body = b (i, c, v) => (c, w) {{ {step} }}>
        y = {last}
    }}"""
    assert run(load_onnx(model(text), {"count": 2}), x=[1, 2]).tolist() == [1, 2] * 3
    g = load(text)
    program = g.compile(backend="numpy")
    for count in 1, 3, 0, -1:
        assert program(count=count, x=[1, 2])["y"].tolist() == [1, 2] * (1 + max(count, 0))
    with pytest.raises(gx.GraphError, match=r"Loop.*fix its trip count with dims= or constants="):
        (g.outputs["y"] + 1).eval(count=2, x=[1, 2])


@pytest.mark.parametrize(("new_axis", "join"), [(0, np.concatenate), (1, np.stack)])
def test_a_loop_over_a_sequence_appends_to_another_at_any_length(new_axis, join, backend):
    text = f"""(float[2, n, 3] x, float[2, 3] h) => (y) {{
        rows = SplitToSequence<axis = 1, keepdims = 0>(x) count = SequenceLength(rows)
        first = SequenceConstruct(h)
        all, last = Loop(count, "", first, h) <body = b (i, c, s, v) => (c, t, w) {{
            row = SequenceAt(rows, i) w = Add(v, row)
            more = SequenceInsert(s, row) t = SequenceInsert(more, w)
        }}>
        whole = SequenceInsert(all, last)
        y = ConcatFromSequence<axis = -1, new_axis = {new_axis}>(whole)
    }}"""
    program, h = load(text).compile(backend=backend), np.ones((2, 3))
    for n in 0, 1, 4:
        x, items = np.arange(6 * n).reshape(2, n, 3), [h]
        for row in x.swapaxes(0, 1):
            items += [row, items[-1] + row]
        assert_array_equal(program(x=x, h=h)["y"], join([*items, items[-1]], -1))


def test_a_size_may_come_from_data_in_a_nested_branch(backend):
    g = load(
        """(bool outer, bool inner, float[n] x) => (y) {
            y = If(outer) <else_branch = e () => (b) { b = Neg(x) }, then_branch = t () => (a) {
                a = If(inner) <else_branch = f () => (d) { d = Add(x, x) },
                    then_branch = u () => (c) { m = Greater(x, zero) c = Compress(x, m) }>
            }>
        }""",
        zero=0.0,
    )
    program, x = g.compile(backend=backend), [1, -2, 3]
    assert program(outer=False, inner=True, x=x)["y"].tolist() == [-1, 2, -3]
    assert program(outer=True, inner=True, x=x)["y"].tolist() == [1, 3]
    assert program(outer=True, inner=False, x=x)["y"].tolist() == [2, -4, 6]


def test_a_branch_with_a_size_from_data_does_not_run_where_it_would_fail():
    g = load(
        """(bool flag, float[n] x) => (y) {
            y = If(flag) <else_branch = e () => (b) { b = Identity(zero) },
                then_branch = t () => (a) {
                    m = Greater(x, zero) c = Compress(x, m) a = Gather(c, at)
                }>
        }""",
        zero=0.0,
        at=0,
    )
    assert run(g, flag=False, x=[-1, -2]) == 0
    assert run(g, flag=True, x=[-1, 2]) == 2


def test_a_loop_slices_by_its_trip(backend):
    body = """b (i, c, v) => (c, v, row) {
        start = Unsqueeze(i, zero) end = Add(start, two) row = Slice(x, start, end)
    }"""
    text = f'(float[n] x, int64 m) => (y) {{ last, y = Loop(m, "", x) <body = {body}> }}'
    program = load(text, zero=[0], two=[2]).compile(backend=backend)
    assert_array_equal(program(x=[1, 2, 3], m=2)["y"], [[1, 2], [2, 3]])
    assert program(x=[1, 2, 3], m=0)["y"].shape == (0, 2)
    with pytest.raises(ValueError, match="has to keep 2 elements"):
        program(x=[1, 2, 3], m=3)


GROWING = "<body = b (i, c, v) => (c, w, top) { w = Concat<axis = 0>(v, v) top = ReduceMax(w) }>"


def test_a_growing_loop_may_count_by_a_dim_and_be_only_measured():
    g = load(f'(float[n] x) => (y) {{ m = Size(x) z, s = Loop(m, "", x) {GROWING} y = Size(z) }}')
    assert [run(g, x=np.ones(n)) for n in (1, 3)] == [2, 24]


@pytest.mark.parametrize("count", ["count", "two"])
def test_a_growing_loop_may_have_a_fed_condition(count):
    text = (
        f"(int64 count, bool go, float[1] x) => (z, y) {{ z, y = Loop({count}, go, x) {GROWING} }}"
    )
    g = load(text, two=2)
    assert run(g, count=2, go=True, x=[5]).tolist() == [[5], [5]]
    assert run(g, count=2, go=False, x=[5]).shape == (0, 1)


def test_a_growing_loop_of_no_trips_stacks_nothing():
    g = load(f'(float[2] x) => (z, y) {{ z, y = Loop(zero, "", x) {GROWING} }}', zero=0)
    assert_array_equal(run(g, x=[1, 2]), np.zeros((0, 1), "float32"), strict=True)


def test_a_growing_loop_that_stops_by_its_data_is_refused_on_loading():
    body = """b (i, c, v) => (d, w) {
        w = Concat<axis = 0>(v, v) s = ReduceSum<keepdims = 0>(w) d = Less(s, limit)
    }"""
    text = f"(int64 m, float[2] x) => (y) {{ y = Loop(m, go, x) <body = {body}> }}"
    with pytest.raises(gx.GraphError, match="its condition must be known on loading"):
        load(text, go=True, limit=9.0)


def test_a_growing_loop_may_lie_in_a_branch():
    g = load(
        f"""(bool flag, int64 m, float[1] x) => (y) {{
            y = If(flag) <else_branch = e () => (r) {{ r = Neg(x) }},
                then_branch = t () => (a) {{ a, s = Loop(m, "", x) {GROWING} }}>
        }}"""
    )
    assert [run(g, flag=flag, m=2, x=[3]).tolist() for flag in (True, False)] == [[3] * 4, [-3]]


def test_a_fed_condition_chooses_between_ranks(backend):
    g = load(branching("flag", "Gather(x, two)", "Neg(x)"), one=[1], two=2)
    program, x = g.compile(backend=backend), np.float32([[1, 2], [3, 4], [5, 6]])
    assert_array_equal(program(flag=True, x=x)["y"], x[2])
    assert_array_equal(program(flag=False, x=x[:2])["y"], -x[:2])


def nested(inner):
    return f"""(bool outer, bool inner, float[n] x, float[m] z) => (y) {{
        y = If(outer) <else_branch = e () => (b) {{ b = Neg(x) }},
            then_branch = t () => (a) {{ {inner} }}>
    }}"""


def test_a_nested_condition_chooses_between_ranks(backend):
    inner = """q = If(inner) <then_branch = u () => (c) { c = Identity(x) },
        else_branch = f () => (d) { d = ReduceSum<keepdims = 0>(x) }> a = Add(q, x)"""
    program = load(nested(inner)).compile(backend=backend)
    assert program(outer=True, inner=False, x=[1, 2], z=[])["y"].tolist() == [4, 5]


def test_a_dim_broadcasts_inside_a_branch(backend):
    program = load(nested("a = Add(x, z)")).compile(backend=backend)
    assert program(outer=True, inner=True, x=[1, 2], z=[5])["y"].tolist() == [6, 7]


def test_a_shape_that_is_read_inside_a_branch_is_the_broadcast_one():
    g = load(nested("s = Add(x, z) k = Size(s) f = Cast<to = 1>(k) a = Mul(x, f)"))
    assert run(g, outer=True, inner=True, x=[2], z=[0, 0, 0]).tolist() == [6]
    assert run(g, outer=False, inner=True, x=[2, 2], z=[0, 0, 0]).tolist() == [-2, -2]


@pytest.mark.parametrize("count", ["m", "three"])
def test_a_loops_last_slice_may_be_short(count, backend):
    body = """b (i, c, v) => (c, w) {
        start = Mul(i, two) end = Add(start, two) part = Slice(x, start, end)
        top = ReduceSum(part) w = Add(v, top)
    }"""
    text = f'(float[n] x, int64 m) => (y) {{ y = Loop({count}, "", zero) <body = {body}> }}'
    program = load(text, zero=[0.0], two=[2], three=3).compile(backend=backend)
    assert [program(x=np.arange(n), m=3)["y"].item() for n in (6, 5)] == [15, 10]


def test_a_slices_bound_may_be_a_long_and_shared_sum():
    doubled = " ".join(f"s{at + 1} = Add(s{at}, s{at})" for at in range(40))
    shifted = " ".join(f"e{at + 1} = Add(e{at}, one)" for at in range(600))
    body = f"""b (i, c) => (c, row) {{
        s0 = Mul(i, zero) {doubled} e0 = Sub(s40, many) {shifted} row = Slice(x, s40, e600)
    }}"""
    text = f'(float[n] x, int64 m) => (y) {{ y = Loop(m, "") <body = {body}> }}'
    g = load(text, zero=[0], one=[1], many=[598])
    assert g.outputs["y"].shape[1] == 2
