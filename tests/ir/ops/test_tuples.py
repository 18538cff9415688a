"""Nodes with several results, through the text form, the passes, autodiff and a user's eyes."""

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.drawing.description import describe
from graphcore.ir import Composite, TensorSpec, TupleSpec, ops
from graphcore.ir.text.parser import parse_module
from graphcore.ir.text.printer import format_module
from graphcore.language.snapshot import snapshot
from graphcore.runtime.pipelines import optimize
from tests.rewriting import assert_rewrites

TEXT = """\
%x = input "x" : f32[n]
%0 = constant [1, 2] : i64[2]
%1 = tuple %x, %0 : (f32[n], i64[2])
%2 = result %1 {index=1} : i64[2]
%3 = add %2, %2 : i64[2]
return %3
"""


@Composite
def powers(x):
    square = x * x
    return ops.tuple_(square, ops.cast(x, dtype="int64"), square * x, square)


def attending():
    g = gx.Graph()
    x = g.input("x", (3, 2))
    return g, x, gx.grad(gx.tanh(nn.attention(x, x, x)).sum(), x)[x]


def test_specs_are_equal_only_in_all_their_parts():
    a, b = TensorSpec([2]), TensorSpec([3])
    assert TupleSpec([a, b]) == TupleSpec([a, b])
    assert len({a, TupleSpec([a]), TupleSpec([a, b]), TupleSpec([a, a])}) == 4


def test_the_text_form_reads_back_and_is_drawn():
    module = parse_module(TEXT)
    assert format_module(module) == TEXT
    drawn = describe(module)["nodes"][2]
    assert (drawn["type"], drawn["dtype"], drawn["shape"]) == ("(f32[n], i64[2])", None, None)


def test_inlining_leaves_no_tuple_and_lets_constants_fold():
    after = '%x = input "x" : f32[n]\n%y = constant [2, 4] : i64[2]\nreturn %y'
    assert_rewrites(["inline", "constant_folding", "dead_code"], before=TEXT, after=after)


@pytest.mark.parametrize("passes", [None, []])
def test_a_composite_with_several_results_and_its_derivatives(backend, passes):
    g = gx.Graph()
    x = g.input("x", ())
    square, whole, cube, again = map(g.core.wrap, ops.unpacked(powers(x.node)))
    first = gx.grad(square + cube + 10 * again, x)[x]
    outputs = [whole, first, gx.grad(first, x)[x], gx.grad(cube, x)[x]]
    assert g.compile(outputs, backend=backend, passes=passes)(2.0) == [2, 56, 34, 12]


def test_a_pass_may_ask_every_node_for_its_dtype():
    @gx.Pass
    def through_float64(module):
        def replace(node):
            if node.dtype != np.float32 or not node.operands:
                return node
            return ops.cast(ops.cast(node, dtype="float64"), dtype=node.dtype)

        return module.rewrite(replace)

    g, _, dx = attending()
    x = np.arange(6).reshape(3, 2) / 4
    found = g.compile(dx, passes=[through_float64, "default"])(x)
    np.testing.assert_allclose(found, g.compile(dx, backend="numpy")(x), atol=1e-6)


def test_a_backend_with_a_kernel_for_attention_alone_meets_no_tuple():
    g, _, dx = attending()
    module = optimize(snapshot(g, [dx], None), [], {ops.attention})
    assert not any(node.is_tuple or node.op is ops.result for node in module.nodes)
    assert [node.op for node in module.nodes].count(ops.attention) == 1


def test_a_tuple_is_no_tensor_of_the_graph():
    g, x, dx = attending()
    graph = g.to_networkx()
    assert not any(tensor.node.is_tuple for tensor in g.toposort())
    assert sorted(graph) == sorted(tensor.id for tensor in g.toposort())
    assert "attention_gradient" in {graph.nodes[at]["op"] for at in graph.successors(x.id)}
    assert dx.id in graph


def test_check_finite_names_the_op_behind_a_result():
    g = gx.Graph()
    x, v = g.input("x", (2, 1)), g.input("v", (2, 1))
    dv = gx.vjp(nn.attention(x, x, v), v, g.constant([[3e38], [3e38]]))[v]
    with pytest.raises(FloatingPointError, match="attention_gradient gave inf"):
        g.compile(dv, check_finite=True, backend="numpy")(x=[[1], [9]], v=[[0], [0]])
