import numpy as np
import pytest

import graphcore as gx
from graphcore import nn


def failure(program, **inputs):
    with pytest.raises(FloatingPointError) as caught:
        program(**inputs)
    assert isinstance(caught.value, gx.GraphError)
    return caught.value


def test_names_the_first_op_and_its_line_and_changes_nothing(backend):
    g = gx.Graph(seed=0)
    x = g.input("x", ("n",))
    w, steps = g.state("w", [1.0, 2.0]), g.state("steps", 0)
    seen = g.state("seen", np.zeros(0, "float32"), ("past",))
    logs = gx.log(x)
    noise = g.uniform(())
    updates = {w: w + gx.sqrt(logs).sum(), steps: steps + 1, seen: gx.concatenate([seen, x])}
    step = g.compile(noise, updates=updates, keep=[logs], check_finite=True, backend=backend)
    step(x=[1])
    next_draw = noise.eval()
    error = failure(step, x=[1, -2])
    assert error.message == (
        "check_finite: log gave nan at [1] of f32[n], from -2.0, though its operands are finite"
    )
    assert error.source == logs.node.source
    assert [t.get().tolist() for t in (w, steps, seen, logs)] == [[1, 2], 1, [1], [0]]
    assert step(x=[]) == next_draw


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_the_largest_numbers_pass_and_an_overflow_does_not(backend, dtype):
    g = gx.Graph()
    x = g.input("x", ("n",), dtype)
    program = g.compile(x * 2, check_finite=True, backend=backend)
    half = {"float16": 2.0**14, "float64": 2.0**1022}.get(dtype, 2.0**126)
    assert (program(x=np.full(99, half)) == 2 * half).all()
    assert "mul gave -inf at [98]" in failure(program, x=[0] * 98 + [-2 * half]).message


def test_a_masked_fault_is_neither_reported_nor_blamed(backend):
    g = gx.Graph()
    x = g.input("x", (2,))
    masked = nn.softmax(gx.where(x > 0, gx.log(x), -np.inf))
    program = g.compile(masked / x.sum(), check_finite=True, backend=backend)
    assert program(x=[2, -1]).tolist() == [1, 0]
    assert failure(program, x=[1, -1]).message.startswith("check_finite: div gave nan at [1]")
    assert failure(program, x=[-1, -1]).message.startswith("check_finite: a constant holds -inf")
    assert "and softmax then gave nan" in failure(program, x=[-1, -1]).message


def test_a_nan_gradient_points_to_the_forward_line():
    g = gx.Graph()
    x = g.input("x", (1,))
    root = gx.sqrt(x)
    slope = gx.grad(gx.where(x > 0, root, 0).sum(), x)[x]
    error = failure(g.compile(slope, check_finite=True, backend="numpy"), x=[0])
    assert error.message.startswith("check_finite: div gave nan")
    assert error.message.endswith("it is part of the gradient of sqrt")
    assert error.source == root.node.source


def test_a_bad_input_or_variable_is_named(backend):
    g = gx.Graph()
    w = g.state("w", 1.0)
    program = g.compile(g.input("x", (2,)) * w, check_finite=True, backend=backend)
    assert "the input 'x' holds nan at [1]" in failure(program, x=[1, np.nan]).message
    assert "the input 'x' holds nan" in failure(program.profile, x=[1, np.nan]).message
    w.set(np.inf)
    assert failure(program, x=[1, 2]).message == "check_finite: the variable 'w' holds inf"


def test_a_bad_index_stays_an_index_error(backend):
    g = gx.Graph()
    picked = g.constant([1.0, 0.0])[g.input("i", (), "int64")]
    with pytest.raises(IndexError, match="2 is out of range"):
        g.compile(1 / picked, check_finite=True, backend=backend)(i=2)


def test_integer_results_need_no_check():
    g = gx.Graph()
    program = g.compile(g.input("x", (2,)).argmax(), check_finite=True, backend="numpy")
    assert program(x=[-np.inf, 0]) == 1


def test_an_overflow_that_the_reference_avoids_is_still_an_error():
    g = gx.Graph()
    x = g.input("x", (2, 2))
    program = g.compile(x @ g.input("y", (2, 2)), check_finite=True)
    error = failure(program, x=np.full((2, 2), 3e38), y=[[2, 2], [-2, -2]])
    assert "the reference backend finds it so" in error.message
