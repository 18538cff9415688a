"""Sizes that reach each size of team and of tile, and the edges of each."""

from functools import partial

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.backends.cuda import device
from graphcore.backends.cuda.codegen import generator, rows, sorts, splits
from tests.backends.numba import reference
from tests.backends.numba.codegen import test_attention
from tests.backends.numba.codegen.test_attention import with_gradients
from tests.cuda import driver, harness

matches = partial(reference.matches, backend="cuda")
close = partial(test_attention.close, backend="cuda")


@pytest.fixture(autouse=True, params=["few", "many"] if driver.has_gpu() else ["few"])
def blocks(request, monkeypatch):
    """Makes work take several launches, or blocks loop over it and reuse their memory.

    A GPU also runs it with all its blocks at once, which the stand-in cannot.
    """
    if request.param == "few":
        monkeypatch.setattr(generator, "MAX_BLOCKS", 2)
        monkeypatch.setattr(rows, "MAX_WORKSPACE_BYTES", 1)


@pytest.fixture
def processors(monkeypatch):
    """Sets how many the GPU is taken to have."""
    return partial(monkeypatch.setattr, device.current(), "processors")


def functions(program, **sizes):
    return set(harness.launches(program, **sizes))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "float64"])
def test_packs_that_are_ragged_or_misaligned(dtype):
    def outputs(x, row):
        return [x * row + 1, x[:, ::-1].T, gx.pad(x, 1)[:, 1:] > 0]

    matches(outputs, ("m", "n"), ("n",), dtype=dtype, m=[0, 3], n=[0, 1, 8, 13, 1030])


def test_teams_of_every_size_along_and_across_the_rows():
    def outputs(x):
        return [f(x, axis) for axis in (0, 1) for f in (gx.sum, gx.argmax, gx.cumsum, nn.softmax)]

    matches(outputs, ("m", "n"), m=[1, 3, 70], n=[1, 9, 33, 300, 2100])


@pytest.mark.parametrize("length", [5, 256, 9000])
def test_local_buffers_in_shared_memory_and_in_the_workspace(length):
    program = matches(nn.softmax, (11, length))
    assert (program.scratch_bytes() > 0) == (length == 9000)


def test_local_buffers_of_symbolic_size_are_in_shared_memory_while_they_fit():
    program = matches(nn.softmax, (3, "n"), n=[1, 40, 4096, 4097])
    assert [program.scratch_bytes(n=n) > 0 for n in (40, 4096, 4097)] == [False, False, True]


@pytest.mark.parametrize(("length", "widened"), [(4096, False), (40000, True)])
def test_a_sum_is_widened_only_if_a_thread_has_many_terms(length, widened):
    g = gx.Graph()
    x = g.input("x", (2, length))
    program = g.compile(x / x.sum(1, keepdims=True), backend="cuda")
    assert any("LongSum" in kernel.code for kernel in program.kernels) == widened
    assert program(np.full((2, length), 0.1)) == pytest.approx(1 / length, rel=1e-6)


def test_a_long_sum_is_shared_between_blocks_and_does_not_drift():
    g = gx.Graph()
    program = g.compile(g.input("x", ("n",)).sum(), backend="cuda")
    assert [functions(program, n=n) for n in (7, 10**6)] == [{"rows"}, {"rows in stages"}]
    for count in 0, 7, 10**6:
        assert program(np.full(count, 0.1)) == pytest.approx(count / 10, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_kernels_of_several_loops_run_in_stages(dtype, monkeypatch):
    def outputs(x):
        peaks = [x - x.max(axis, keepdims=True) for axis in (0, 1)]
        return [gx.argmax(x, 0), gx.argmin(x, 1), (x > 2).any(1), (x * x[0]).sum(), *peaks]

    monkeypatch.setattr(splits, "MIN_ELEMENTS", 2)
    program = matches(outputs, ("m", "n"), dtype=dtype, m=[1, 90], n=[3, 45])
    assert "rows in stages" in functions(program, m=90, n=45)


@pytest.mark.parametrize("shape", [(2, 16500), (2100, 9)])
def test_long_softmax_and_statistics_in_stages(shape):
    axis = int(np.argmax(shape))
    program = close(lambda x: [nn.softmax(x, axis), x.var(axis), x.cumsum(axis) / 99], shape)
    assert functions(program) == {"rows in stages"}


def test_loops_that_cannot_be_cut_have_a_stage_to_themselves():
    def outputs(x, y, one):
        return [x.sum() + one.max() + y.prod(), (y * x.max()).cumprod(0)]

    program = matches(outputs, ("n",), (3,), (1,), n=[2, 17000])
    assert "rows in stages" in functions(program, n=17000)


def test_a_check_fails_in_any_part_and_leaves_the_variable():
    g, at = gx.Graph(), np.arange(20000) % 3
    total, table = g.state("total", np.float32(0)), g.input("table", (3,))
    step = total + table[g.input("at", ("n",), "int64")].sum()
    program = g.compile([], updates={total: step}, backend="cuda")
    program(table=np.ones(3), at=at)
    at[-1] = 3
    with pytest.raises(IndexError):
        program(table=np.ones(3), at=at)
    assert total.get() == 20000
    assert "rows in stages" in functions(program, n=20000)


def test_transposes_are_taken_in_patches():
    def outputs(x):
        return [x.T + 1, x.reshape(1, *x.shape)[:, ::-1].mT * x.T, (x.T * x.T[::-1]).sum()]

    program = matches(outputs, ("m", "n"), m=[0, 3, 37], n=[1, 16, 35])
    assert "* 16 +" in program.kernels[0].code
    matches(outputs, (32, 48), dtype="int8")


def test_a_recurrence_over_several_rounds_of_a_team():
    def outputs(x):
        signs = gx.where(x < 0, -1.0, 1.0)
        return list(gx.grad(signs.cumprod(1).sum(), signs).values())

    matches(outputs, (3, "n"), n=[1, 40, 2500])


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_sorting(dtype):
    def outputs(x):
        return [gx.argsort(x), gx.sort(x, 0, descending=True), gx.top_k(x, 1).indices]

    matches(outputs, ("m", "n"), dtype=dtype, m=[1, 5], n=[1, 2, 37, 600])


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_long_rows_are_sorted_in_runs_and_merged(dtype, monkeypatch):
    def outputs(x):
        tops = [gx.top_k(x, count).indices for count in (3, 11)]
        return [gx.argsort(x), gx.argsort(x.T * 2, 0, descending=True), *tops]

    monkeypatch.setattr(sorts, "MAX_SHORT", 4)
    monkeypatch.setattr(sorts, "RUN", 8)
    monkeypatch.setattr(sorts, "MAX_WORKSPACE_BYTES", 2 * 2 * 37 * sorts.ENTRY_BYTES)
    program = matches(outputs, ("m", "n"), dtype=dtype, m=[0, 3], n=[11, 16, 37, 300])
    assert functions(program, m=3, n=11) == {"sort_runs", "merge_runs", "use_order"}


def test_a_long_sort_is_stable_and_puts_nan_last():
    g, x = gx.Graph(), np.random.default_rng(0).integers(-9, 9, 4500).astype("f")
    x[::7], x[::11], x[::13] = np.nan, -0.0, np.inf
    program = g.compile(gx.argsort(g.input("x", x.shape)), backend="cuda")
    assert program(x).tolist() == np.argsort(x, kind="stable").tolist()
    assert "merge_runs" in functions(program)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_long_scan_is_shared_between_blocks(dtype, monkeypatch):
    def outputs(x):
        return [x.cumsum(1) + 1, gx.cummax(x.T, 0), gx.cummin(x.reshape(-1, 1), 0), x.cumsum(0)]

    monkeypatch.setattr(splits, "MIN_ELEMENTS", 2)
    program = matches(outputs, ("m", "n"), dtype=dtype, m=[0, 3, 700], n=[0, 2, 5])
    matches(outputs, (3, 2500), dtype=dtype)
    assert ["rows in stages" in functions(program, m=m, n=1) for m in (2, 700)] == [False, True]


def test_a_long_scan_can_replace_its_operand():
    g = gx.Graph()
    x = g.state("x", np.ones((2, 17000), "f"))
    program = g.compile([], updates={x: x.cumsum(1)}, backend="cuda")
    program()
    assert x.get().tolist() == [list(range(1, 17001))] * 2
    assert functions(program) == {"rows in stages"}


def test_a_running_product_is_not_cut_as_a_part_could_overflow():
    g, x = gx.Graph(), np.full(20000, 2.0)
    x[0] = 0
    assert not g.compile(g.input("x", x.shape).cumprod(0), backend="cuda")(x).any()


def test_a_long_sort_leaves_the_kernel_that_it_was_fused_in():
    def nucleus(x):
        return gx.argsort(nn.relu(x - x.max())).cumsum(0)

    assert functions(matches(nucleus, (300,))) == {"rows"}
    assert "merge_runs" in functions(matches(nucleus, (2100,)))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int64"])
def test_scatters_whose_indices_repeat(dtype):
    def outputs(x, at, values):
        place = x.at[at.astype("int64")]
        return [place.set(values), place.add(values)]

    matches(outputs, ("m", 3), ("n",), ("n", 3), dtype=dtype, m=[5], n=[0, 1, 300])


def test_atomic_sums_keep_subnormals():
    g, least = gx.Graph(), np.finfo("float32").smallest_subnormal
    x, terms = g.input("x", (4,)), g.input("terms", (5,))
    program = g.compile(x.at[g.input("at", (5,), "int64")].add(terms), backend="cuda")
    start, added = np.float32([0, 3, 2**23, 5]) * least, np.float32([1, 2, 0, -1, 2**60]) * least
    total = program(x=start, terms=added, at=[0, 0, 1, 2, 3])
    assert (total / least).tolist() == [3, 3, 2**23 - 1, 2**60]


@pytest.mark.parametrize(("count", "dtype"), [(1, "float32"), (1, "float64"), (100, "bfloat16")])
def test_every_tile_from_one_compile(count, dtype, processors):
    def outputs(a, b, transposed, bias):
        return [nn.relu(a @ b + bias), (a * 2) @ transposed.T]

    processors(count)
    shapes = ("m", "k"), ("k", "n"), ("n", "k"), ("n",)
    program = matches(outputs, *shapes, dtype=dtype, m=[0, 1, 5, 40, 131], k=[0, 19], n=[2, 270])
    assert len(program.kernels) == 2


@pytest.mark.parametrize(
    ("m", "n", "function"),
    [(128, 128, "matmul_8x8"), (250, 60, "matmul_8x4"), (64, 250, "matmul_4x8")],
)
def test_the_tile_suits_the_shape(m, n, function, processors):
    processors(1)
    program = matches(gx.matmul, (m, "k"), ("k", n), k=[1, 8, 16, 17, 48])
    assert functions(program, k=1) == {function}


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_a_deep_product_is_cut_and_its_epilogue_runs_once(dtype):
    def outputs(a, b, bias):
        return [nn.relu(a.mT @ b + bias)]

    shapes = (2, "k", "m"), (2, "k", 9), (9,)
    program = matches(outputs, *shapes, dtype=dtype, k=[0, 20, 1030], m=[2, 35])
    assert ["merge" in functions(program, k=k, m=35) for k in (20, 1030)] == [False, True]


def test_a_cut_product_can_update_a_variable_in_place():
    g = gx.Graph()
    w, x = g.state("w", np.ones((6, 6), "f")), g.input("x", (2000, 6))
    program = g.compile([], updates={w: w - x.T @ x}, backend="cuda")
    program(x=np.ones((2000, 6)))
    assert w.get().tolist() == [[-1999] * 6] * 6
    assert functions(program) == {"matmul_2x2", "merge"}


def test_a_convolution_and_its_gradients_are_matrix_products():
    def outputs(x, w):
        y = nn.conv2d(x, w, padding=1)
        return [y, *gx.grad((y * y).sum(), [x, w]).values()]

    program = matches(outputs, (2, 5, 6, 7), (9, 5, 3, 3))
    assert sum("sums.accumulate" in kernel.code for kernel in program.kernels) == 3


def test_attention_at_every_edge_of_a_tile():
    def outputs(q, k, v, g):
        return with_gradients(nn.attention(q, k, v, causal=True), g, q, k, v)

    shapes = (2, "n", "d"), (1, "m", "d"), (1, "m", "e"), (2, "n", "e")
    close(outputs, *shapes, n=[0, 1, 75], m=[0, 1, 130], d=[3, 70], e=[66])


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_few_queries_shares_its_keys_between_blocks(causal):
    def outputs(q, k, v):
        return [nn.attention(q, k, v, causal=causal)]

    program = close(outputs, (4, "n", 5), (2, "m", 5), (2, "m", 70), n=[1, 40], m=[128, 129, 330])
    assert [len(functions(program, n=1, m=m)) for m in (128, 129)] == [1, 2]


def test_parts_of_the_keys_that_are_hidden_huge_or_nan():
    g, bias = gx.Graph(), np.zeros((5, 200), "f")
    bias[0], bias[1, :130], bias[2, 70:], bias[3, [5, 199]] = -np.inf, -np.inf, -np.inf, 1e30
    bias[4, :100], bias[4, 3] = -np.inf, np.nan
    q, k = (np.random.default_rng(n).normal(size=(n, 4)).astype("f") for n in bias.shape)
    feeds = {"q": q, "k": k, "v": k, "mask": bias}
    y = nn.attention(**{name: g.input(name, x.shape) for name, x in feeds.items()})
    ours, reference = (g.compile(y, backend=name) for name in ("cuda", "numpy"))
    np.testing.assert_allclose(ours(feeds), reference(feeds), atol=1e-6)
    assert functions(ours) == {"attend", "merge"}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float16", 3e-3)])
def test_attention_under_masks(dtype, tolerance):
    def outputs(q, k, g, bias):
        return with_gradients(nn.attention(q, k, k, gx.where(bias > -1, bias, -np.inf)), g, q, k)

    close(outputs, (37, 6), (70, 6), (37, 6), (37, 70), dtype=dtype, tolerance=tolerance)
