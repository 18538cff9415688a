import inspect
from dataclasses import replace

import numpy as np
import pytest

import graphcore as gx
from graphcore.backend import KernelInfo
from graphcore.ir import ops
from graphcore.program import profiling
from graphcore.program.profiling import KernelTime
from graphcore.source import Source


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    monkeypatch.setattr(profiling, "MIN_SECONDS", 0)


def test_a_profile_has_a_row_for_each_kernel_and_changes_nothing(backend):
    g = gx.Graph()
    x, w = g.input("x", ("n", 4)), g.parameter("w", np.eye(4, dtype="float32"))
    seen = g.state("seen", np.zeros((0, 4), "float32"), ("past", 4))
    updates = {w: w * 2, seen: gx.concatenate([seen, x])}
    program = g.compile(gx.tanh(x @ w), updates=updates, backend=backend)
    profile = program.profile(np.ones((3, 4)))
    assert [row.kernel.ops for row in profile] == [kernel.ops for kernel in program.kernels]
    assert "tanh" in str(profile)
    np.testing.assert_array_equal(w.get(), np.eye(4))
    assert seen.get().shape == (0, 4)


def test_a_profile_raises_as_a_call_would(backend):
    g = gx.Graph()
    program = g.compile(g.arange(3)[g.input("i", (), "int64")], backend=backend)
    with pytest.raises(IndexError, match="3"):
        program.profile(i=3)
    with pytest.raises(gx.InputError, match="missing"):
        program.profile()


def test_each_kernel_gets_the_median_of_its_times():
    rounds = iter([[9.0, 1.0], [2.0, 5.0], [3.0, 4.0]])
    a, b = KernelInfo(("a",), str, str), KernelInfo(("b",), str, str)
    profile = profiling.measure([a, b], {}, lambda: next(rounds))
    assert tuple(profile) == ((a, 3.0, None, None), (b, 4.0, None, None))
    assert profile.seconds == 7


def test_the_table_has_the_slowest_first_with_rates_and_lines():
    def kernel(names, *sources):
        nodes = [replace(ops.dim(size=1), source=Source(*each)) for each in sources]
        return KernelInfo(names, str, str, tuple(nodes))

    lines = [("/a/m.py", line, "f") for line in (7, 3, 7)]
    rows = [
        KernelTime(kernel(("exp", "add", "add"), *lines), 1e-6, 2000, 8000),
        KernelTime(kernel(tuple("abcdef"), ("\x1b[2J\nall.gx", 1, "f")), 3e-6, None, None),
        KernelTime(kernel(("copy",)), 0, 0, 4000),
    ]
    assert str(profiling.Profile(rows)).splitlines() == [
        "kernel   µs   share  GFLOP/s  GB/s  ops            source",
        "     1  3.0   75.0%        -     -  a, b, c, d +2  \\x1b[2J\\nall.gx:1",
        "     0  1.0   25.0%      2.0   8.0  exp, add x2    m.py:3,7",
        "     2  0.0    0.0%        -     -  copy",
        "   all  4.0  100.0%      0.5   3.0",
    ]
    assert [rows[0].gflops, rows[0].gbps] == pytest.approx([2, 8])
    assert rows[1].gflops is rows[2].gbps is None


def test_a_product_costs_the_same_on_every_backend(backend):
    g = gx.Graph()
    a, b = g.input("a", ("n", 8)), g.input("b", (8, 6))
    line, y = inspect.currentframe().f_lineno, a @ b
    [row] = g.compile(y, backend=backend).profile(a=np.ones((5, 8)), b=np.ones((8, 6)))
    assert (row.flops, row.bytes) == (2 * 5 * 8 * 6, 4 * (5 * 8 + 8 * 6 + 5 * 6))
    assert [(source.file, source.line) for source in row.kernel.sources] == [(__file__, line)]


def test_a_kernel_with_no_results_costs_nothing():
    g = gx.Graph()
    y = g.input("x", ("n", 64)) @ g.parameter("w", np.ones((64, 64), "float32"))
    program = g.compile(gx.quantize_weights(y, activations="int8"))
    assert {row.flops for row in program.profile(x=np.ones((0, 64), "float32"))} == {0}


def test_the_interpreter_counts_what_lies_behind_a_view():
    g = gx.Graph()
    x, row = g.input("x", (5, 8)), g.input("row", (8,))
    kernels = g.compile(((x + row) * 2).sum(), backend="numpy").kernels
    assert {kernel.ops[0]: kernel.cost({}) for kernel in kernels} == {
        "broadcast": (0, 0),
        "add": (40, 4 * (40 + 8 + 40)),
        "mul": (40, 4 * (40 + 40)),
        "sum": (40, 4 * (40 + 1)),
    }
