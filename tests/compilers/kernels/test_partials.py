import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.backends.numba.reference import matches


def test_a_long_sum_is_reduced_in_parts_and_then_finished():
    program = matches(lambda x: (x * x).sum() + 1, (1 << 18,))
    parts, finish = (kernel.loops for kernel in program.kernels)
    assert "parallel %part < 32:" in parts
    assert "for %part < 32:" in finish


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_what_the_parts_leave_over_counts_too(dtype):
    program = matches(lambda x: [x.sum(0), x.T @ x, x.max(0)], (65_537, 3), dtype=dtype)
    assert len(program.kernels) == 9


def test_one_compile_serves_lengths_below_and_above_a_part():
    program = matches(lambda x: x.sum() * 2, ("n", 600), n=[0, 1, 8, 9, 200])
    assert len(program.kernels) == 3


def test_short_reductions_and_those_with_many_results_stay_whole():
    g = gx.Graph()
    outputs = [g.input("x", (1000,)).sum(), g.input("y", (300, 5000)).sum(1)]
    assert len(g.compile(outputs).kernels) == 2


def test_the_number_of_threads_does_not_change_a_bit():
    g, data = gx.Graph(), np.random.default_rng(0).normal(size=300_001)
    total = g.input("x", data.shape).sum()
    assert len({float(g.compile(total, threads=n)(data)) for n in (1, 2, 3)}) == 1


def test_a_sum_that_may_outgrow_its_operands_has_parts_between_which_a_call_can_pause():
    pairs = matches(lambda x: abs(x[:, None] - x).sum(), ("n",), n=[0, 1, 5, 300])
    assert "parallel %part" in pairs.kernels[0].loops
    assert len(matches(lambda x: abs(x).sum(), ("n",), n=[5]).kernels) == 1


def test_sums_down_the_columns_of_an_image_read_it_in_parts_and_in_order():
    def outputs(x, w):
        y = nn.conv2d(x, w)
        centred = y - y.max((0, 2, 3), keepdims=True)
        return [y.sum((0, 2, 3)), (centred * centred.sum((0, 2, 3), keepdims=True)).min(1)]

    program = matches(outputs, (3, 1, 47, 61), (17, 1, 1, 1), dtype="float64")
    assert (
        sum("parallel" in k.loops and "%part" in k.loops.split("for")[0] for k in program.kernels)
        >= 2
    )


def test_a_scatter_of_many_updates_has_parts_that_give_the_same_bits_on_any_threads():
    g, rng = gx.Graph(), np.random.default_rng(0)
    rows, updates = rng.integers(50, size=4099), rng.normal(size=(4099, 17)).astype("float32")
    base = rng.normal(size=(50, 17)).astype("float32")
    sums = g.constant(base).at[g.input("rows", (4099,), "int64")].add(g.input("x", updates.shape))
    programs = [g.compile(sums, threads=n) for n in (1, 3)]
    assert any("< 4" in kernel.loops.split("for")[0] for kernel in programs[0].kernels)
    np.add.at(exact := base.astype(float), rows, updates)
    one, three = (program(rows=rows, x=updates) for program in programs)
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one, exact, rtol=1e-7)


def test_a_sum_over_pairs_has_no_parts_that_outgrow_its_result():
    g = gx.Graph()
    a, b = g.input("a", (512, 4096), "int32"), g.input("b", (4096, 512), "int32")
    program = g.compile([a @ b, abs(a[:, :, None] - b).sum(1)])
    assert program.scratch_bytes() < 512 * 512 * 4
