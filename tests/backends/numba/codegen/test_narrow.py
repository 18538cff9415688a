"""Products of bytes, of bfloat16s and of blocks, by each dot instruction, against the reference."""

import itertools

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.backends.numba.codegen import dots
from graphcore.backends.numba.llvm import listing, target
from graphcore.backends.numba.llvm.target import ByteDots
from graphcore.ir import dtypes, ops
from tests.backends.numba.conftest import generating_for
from tests.backends.numba.reference import matches
from tests.fuzz.case import Case
from tests.fuzz.checks import check
from tests.guard_pages import fenced

pytestmark = pytest.mark.usefixtures("eager_threads")

TARGETS = {
    "host": {},
    "avx-vnni": {"vector_bytes": 32, "registers": 16, "byte_dots": ByteDots.VNNI},
    "avx2": {"vector_bytes": 32, "registers": 16, "byte_dots": ByteDots.PAIRS},
    "arm": {"vector_bytes": 16, "registers": 32, "byte_dots": ByteDots.SDOT},
    "plain": {"vector_bytes": 16, "registers": 16, "byte_dots": ByteDots.NONE},
}


def _stand_in(kind, a, b, sums):
    """What the instruction does, for a CPU that lacks it."""
    parts = zip(dots._bytes(a, kind is ByteDots.SDOT), dots._bytes(b, True), strict=True)
    return sum((x * y for x, y in parts), sums)


@pytest.fixture(params=TARGETS)
def any_dot(request, monkeypatch):
    changes, own = TARGETS[request.param], target.host().byte_dots
    if changes.get("byte_dots") is ByteDots.PAIRS and own not in (ByteDots.PAIRS, ByteDots.VNNI):
        pytest.skip("it needs AVX2")
    if changes.get("byte_dots", own) is not own:
        monkeypatch.setattr(dots, "_instruction", _stand_in)
    with generating_for(
        **changes, **({"pairs_bfloat16": False, "scales": False} if changes else {})
    ):
        yield
    listing._routine_listing.cache_clear()


def dots_of(program):
    generators = (code.generator for code in program._executable.main.codes)
    each = (x for generator in generators for x in getattr(generator, "generators", [generator]))
    return {(type(x).__name__, x._dot.name) for x in each if hasattr(x, "_dot")}


def extremes(shape, dtype, rng):
    """Mostly the ends of the range, where a sum of two products leaves 16 bits."""
    low, high = dtypes.extremes(np.dtype(dtype))
    ends = rng.choice([low, high, high], shape)
    return np.where(rng.random(shape) < 0.2, rng.integers(low, high, shape), ends).astype(dtype)


def test_sums_of_bytes_are_exact_for_each_signedness(any_dot):
    g, rng = gx.Graph(), np.random.default_rng(0)
    arrays = {dtype: extremes((37, 131), dtype, rng) for dtype in ("int8", "uint8")}
    weights = {dtype: extremes((131, 133), dtype, rng) for dtype in arrays}
    xs = {name: g.input(name, (37, 131), name).astype("int32") for name in arrays}
    pairs = list(itertools.product(arrays, weights))
    program = g.compile([xs[a] @ g.constant(weights[b]).astype("int32") for a, b in pairs])
    assert len(dots_of(program)) == 4
    results = program({name: fenced(array, True) for name, array in arrays.items()})
    for (a, b), found in zip(pairs, results, strict=True):
        np.testing.assert_array_equal(found, arrays[a].astype(int) @ weights[b].astype(int))


def test_a_sum_of_bytes_wraps_as_int32_does():
    g, depth = gx.Graph(), 70_000
    x, w = g.input("x", (2, depth), "uint8"), g.input("w", (depth, 3), "int8")
    y = (x.astype("int32") @ w.astype("int32")).eval(
        x=np.full(x.shape, 255), w=np.full(w.shape, -128)
    )
    assert (y == 255 * -128 * depth + 2**32).all()


def test_few_rows_of_bytes_stream_their_matrix_and_more_pack_it():
    def outputs(x, w):
        return x.astype("int32") @ w.astype("int32").T

    program = matches(outputs, ("n", 1024), (259, 1024), dtype="int8", n=[0, 1, 5, 50])
    assert {name for name, _ in dots_of(program)} == {"Gemv", "Matmul"}


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint32", "int64"])
def test_products_of_any_integers_use_the_microkernel(dtype):
    program = matches(lambda x, w: x @ w, (13, "k"), ("k", 19), dtype=dtype, k=[0, 1, 6, 300])
    assert dots_of(program)


def test_convolutions_of_bytes_read_words_where_they_lie():
    def outputs(x, first, second):
        y = nn.conv2d(x.astype("int32"), first.astype("int32"), stride=2).astype("uint8")
        return nn.conv2d(y.astype("int32"), second.astype("int32"), padding=1).sum(1)

    program = matches(outputs, (2, 3, 9, 11), (20, 3, 3, 3), (17, 20, 3, 3), dtype="int8")
    assert {name.partition("_")[2] for _, name in dots_of(program)} == {"int8_int8", "uint8_int8"}


@pytest.mark.parametrize("turned", [False, True])
def test_bfloat16_products_keep_their_subnormals_and_their_bits(turned):
    g, rng = gx.Graph(), np.random.default_rng(0)
    x, w = g.input("x", (41, "k"), "bfloat16"), g.input("w", ("k", 35), "bfloat16")
    left = g.input("x.T", ("k", 41), "bfloat16").T if turned else x
    program = g.compile(left.astype("float32") @ w.astype("float32"))
    assert (("Matmul", "dpbf16ps") in dots_of(program)) == target.host().pairs_bfloat16

    def product(a, b):
        a, b = (fenced(each.astype(dtypes.BFLOAT16), True) for each in (a.T if turned else a, b))
        return program({"x.T" if turned else "x": a, "w": b})

    a, b = rng.integers(-9, 9, (41, 77)), rng.integers(-9, 9, (77, 35))
    for first, second in (1, 1), (2.0**-130, 2.0**100), (2.0**-70, 2.0**-70):
        np.testing.assert_array_equal(product(a * first, b * second), a @ b * (first * second))
    a, b = rng.normal(size=a.shape), rng.normal(size=b.shape)
    plain, a[0, 0] = product(a, b), 1e-39
    np.testing.assert_array_equal(product(a, b)[1:], plain[1:])


@pytest.mark.parametrize(("bits", "size"), [(4, 16), (8, 64)])
def test_blocks_at_the_ends_of_their_integers(any_dot, bits, size):
    g, rng, blocks, columns = gx.Graph(), np.random.default_rng(0), 9, 259
    x = g.input("x", ("n", blocks, size * 8 // bits), "uint8")
    scales = g.input("scales", ("n", blocks))
    stored = [
        extremes((columns, blocks, size), "int8" if bits == 8 else "uint8", rng),
        rng.choice([-1, 0.5, 1], (columns, blocks)).astype(dtypes.BFLOAT16),
        *[extremes((columns, blocks), "uint8", rng)] * (bits < 8),
    ]
    operands = (each.node for each in (x, scales, *map(g.constant, stored)))
    y = g.core.wrap(ops.block_product(*operands, bits=bits)) + 1
    ours, reference = g.compile(y), g.compile(y, backend="numpy")
    assert {name for name, _ in dots_of(ours)} == {"BlockGemv", "BlockMatmul"}
    for n in 0, 1, 3, 17:
        given = {
            "x": fenced(extremes((n, *x.shape[1:]), "uint8", rng), True),
            "scales": fenced(rng.choice([0, 1], (n, blocks)).astype("float32"), True),
        }
        np.testing.assert_array_equal(ours(given), reference(given))


@pytest.mark.parametrize("bits", [2, 4])
def test_a_lone_block_whose_sum_is_split_between_the_parts_of_its_bytes(bits):
    lines = {
        "t0": f'g.input("t0", (2, 1, {256 // bits}), "uint8")',
        "t1": 'g.state("t1", array((2, 1), "float32", 1, smooth=True))',
        "t2": 'g.state("t2", array((31, 1, 32), "uint8", 5))',
        "t3": 'g.state("t3", array((31, 1), "float32", 1, smooth=True))',
        "t4": 'g.input("t4", (31, 1), "uint8")',
        "t5": f"in_blocks(t0, t1, t2, t3, t4, bits={bits})",
    }
    check(Case(lines, outputs=["t5"], seed=129, threads=2, small_blocks=True))


def test_floats_that_are_made_of_bytes_are_not_taken_for_a_block_of_bytes():
    def outputs(x, x_scales, w, w_scales):
        x_scales = gx.where(x_scales > 0, 1, x_scales.astype("float32"))
        operands = x.astype("float32") - 5, x_scales, w, w_scales
        return x.graph.core.wrap(ops.block_product(*(each.node for each in operands), bits=8))

    matches(outputs, (9, 3, 16), (9, 3), (20, 3, 16), (20, 3), dtype="int8")
