"""A module compiles and runs with no graph."""

import numpy as np
import pytest

from graphcore.errors import InputError
from graphcore.ir import Module, ops
from graphcore.ir.dims import Symbol
from graphcore.program.build import Options, build
from graphcore.program.calls import Calls
from graphcore.program.finite_check import NotFiniteError
from graphcore.runtime.variables import Slot

x = ops.input_(name="x", shape=(Symbol("n").dim, 2), dtype="float32")
total = ops.variable(name="total", shape=(2,), dtype="float32")
last = ops.variable(name="last", shape=(Symbol("m").dim, 2), dtype="float32")
MODULE = Module.of(
    [x + ops.broadcasted(total, x.shape), ops.sum_(last, axes=(0,))],
    {total: total + ops.sum_(x, axes=(0,)), last: x * 2},
)


def slots(start):
    found = {total: Slot("unset", trainable=False), last: Slot("unset", trainable=False)}
    found[total].assign(np.full(2, start, "float32"))
    found[last].assign(np.zeros((0, 2), "float32"))
    return found


def call(calls, rows):
    return [each.tolist() for each in calls.run([np.array(rows, "float32")], ())]


def test_one_build_serves_any_sizes_and_any_variables(backend):
    built, first, second = build(MODULE, backend), slots(0), slots(100)
    calls = Calls(built, first)
    assert call(calls, [[1, 2], [3, 4]]) == [[[1, 2], [3, 4]], [0, 0]]
    assert call(calls, [[1, 1]]) == [[[5, 7]], [8, 12]]
    assert call(Calls(built, second), [[1, 2]]) == [[[101, 102]], [0, 0]]
    assert (first[total].read().tolist(), first[last].read().tolist()) == ([5, 7], [[2, 2]])
    assert second[total].read().tolist() == [101, 102]


def test_options_apply_and_a_failed_call_changes_nothing():
    held = slots(1)
    calls = Calls(build(MODULE, "numpy", Options(passes=[], check_finite=True)), held)
    with pytest.raises(NotFiniteError, match="the input 'x' holds nan"):
        call(calls, [[np.nan, 0]])
    assert held[total].read().tolist() == [1, 1]


def test_a_dim_that_no_array_gives_comes_with_the_call():
    calls = Calls(build(Module.of([ops.iota(shape=(Symbol("k").dim,), axis=0)]), "numpy"), {})
    assert calls.run([], (("k", 3),))[0].tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="no input fixes the dim 'k'"):
        calls.run([], ())
