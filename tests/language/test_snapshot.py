"""State updates, such as those of a layer's statistics."""

import pytest

import graphcore as gx
from graphcore.ir import ops


def updating(result, variable, value):
    return result.graph.core.wrap(ops.with_update(result.node, variable.node, value.node))


def test_only_a_program_that_computes_the_result_applies_it(backend):
    g = gx.Graph()
    x, total = g.input("x", ()), g.state("total", 0.0)
    y = updating(x * 2, total, total + x)
    assert (y.eval(x=1), g.compile(x * 2, backend=backend)(1), total.get()) == (2, 2, 0)
    program = g.compile(y + 1, backend=backend)
    assert (program(3), total.get()) == (7, 3)
    assert [variable.name for variable in program.updates] == ["total"]


def test_several_of_one_variable_apply_in_the_order_built(backend):
    g = gx.Graph()
    y, digits = g.input("x", ()), g.state("digits", 9.0)
    for _ in range(3):
        y = y + digits / 9
        y = updating(y, digits, digits * 10 + y)
    assert (y.eval(x=0), g.compile(y, backend=backend)(0), digits.get()) == (3, 3, 9123)


def test_one_update_on_two_results_applies_once():
    g = gx.Graph()
    x, count = g.input("x", ()), g.state("count", 0)
    following = count + 1
    g.compile([updating(x, count, following), updating(-x, count, following)], backend="numpy")(0)
    assert count.get() == 1


def test_the_callers_own_update_of_that_variable_is_an_error():
    g = gx.Graph()
    count = g.state("count", 0)
    with pytest.raises(gx.GraphError, match="'count' is updated twice"):
        g.compile(updating(count * 2, count, count + 1), updates={count: 0}, backend="numpy")


def test_gradients_are_not_updates():
    w = gx.Graph().parameter("w", 1.0)
    grads = gx.grad(w * w, w)
    for updates in grads, [{}, grads.clip_by_value(1)]:
        with pytest.raises(gx.GraphError, match=r"are gradients, .* updates=opt\.step\(grads\)"):
            w.graph.compile(w, updates=updates, backend="numpy")
