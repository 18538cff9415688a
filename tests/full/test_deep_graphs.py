"""Graphs far deeper than Python's stack. A walk that revisited nodes would never end here."""

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.ir.text.parser import parse_module
from graphcore.ir.text.printer import format_module

PASSES = ["inline", "simplify", "constant_folding", "cse", "dead_code", "dead_inputs", "toposort"]


def test_a_chain_of_50_000_additions():
    g = gx.Graph()
    x = y = g.input("x", ())
    one = g.constant(1.0)
    for _ in range(50_000):
        y = y + one
    program = g.compile([y, gx.grad(y, x)[x]], backend="numpy", passes=PASSES)
    assert program(0) == [50_000, 1]


@pytest.mark.parametrize("passes", [[], None], ids=["plain", "optimised"])
def test_50_000_additions_of_a_number(backend, passes):
    g = gx.Graph()
    total = g.input("x", ())
    for _ in range(50_000):
        total = total + 1
    assert g.compile(total, backend=backend, passes=passes)(0) == 50_000


def test_a_stack_of_diamonds_differentiates_twice():
    g = gx.Graph()
    x = y = g.input("x", "n", "float64")
    for _ in range(1_100):
        y = (y + nn.relu(y)) / 2
    slope = gx.grad((y * y).sum(), x)[x]
    program = g.compile([y, slope, gx.grad(slope.sum(), x)[x]], backend="numpy", passes=PASSES)
    np.testing.assert_array_equal(program([3, 5]), [[3, 5], [6, 10], [2, 2]])
    text = format_module(program.module)
    assert format_module(parse_module(text)) == text


def test_chains_of_views_and_of_constants_collapse():
    g = gx.Graph()
    x, total = g.input("x", (2, 3)), g.constant([0.0, 1.0])
    for _ in range(1_500):
        x, total = x.T, total + 1
    program = g.compile([x, total], backend="numpy", passes=PASSES)
    assert [node.op.name for node in program.module.nodes] == ["input", "constant"]
    assert program(np.ones((2, 3)))[1].tolist() == [1_500, 1_501]


def test_the_sizes_of_slices_of_slices_stay_short():
    g = gx.Graph()
    x = tail = window = strided = g.input("x", "n")
    for _ in range(70):
        tail, window, strided = tail[1:], gx.pad(window, (0, 1))[:5], strided[::2]
    assert (tail.shape, window.shape) == (x[70:].shape, (5,))
    results = g.compile([tail, window, strided], backend="numpy")(np.arange(1, 73))
    assert [result.tolist() for result in results] == [[71, 72], [1, 2, 3, 4, 5], [1]]


def test_fifty_thousand_additions_compile_to_a_few_distinct_kernels():
    g = gx.Graph()
    x = g.input("x", ())
    for _ in range(50_000):
        x = x + 1
    program = g.compile(x)
    assert program(0.0) == 50_000
    assert len({kernel.loops for kernel in program.kernels}) <= 3
