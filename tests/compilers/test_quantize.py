import weakref

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.compilers.quantize import quantizer
from graphcore.ir import ops
from tests.rewriting import assert_rewrites

QUANTIZED = ["quantize", "default"]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def rounded(weight, axes):
    """What 8 bits leave of `weight`, with one scale along `axes`."""
    weight = weight.astype(np.float32)
    peaks = np.abs(weight).max(axes, keepdims=True)
    return np.rint(weight / peaks * 127) * (peaks / 127)


def test_a_product_sums_integers_and_is_then_scaled():
    assert_rewrites(["quantize", "dead_code", "toposort"], before="""
        %x = input "x" : f32[64]
        %w = variable "w" : f32[128, 64]
        %y = contract %x, %w {subscripts="a,ba->b"}
        return %y
    """, after="""
        %x = input "x" : f32[64]
        %w = variable "w" : f32[128, 64]
        %sizes = abs %w
        %peaks = max %sizes {axes=[1]}
        %column = reshape %peaks : f32[128, 1]
        %spread = broadcast %column : f32[128, 64]
        %shares = div %w, %spread
        %known = equal %shares, %shares
        %zero = full 0 : f32[128, 64]
        %safe = where %known, %shares, %zero
        %levels = full 127 : f32[128, 64]
        %steps = mul %safe, %levels
        %whole = rint %steps
        %integers = cast %whole : i8[128, 64]
        %wide = cast %integers : f32[128, 64]
        %sums = contract %x, %wide {subscripts="a,ba->b"}
        %count = full 127 : f32[128]
        %scales = div %peaks, %count
        %y = mul %sums, %scales
        return %y
    """)  # fmt: skip


def test_leaves_small_weights_and_trained_ones():
    g = gx.Graph()
    small, trained = g.parameter("small", normal(64, 63)), g.parameter("trained", normal(64, 64))
    x = normal(2, 64)
    fed = g.input("x", x.shape)
    outputs = fed @ small, fed @ trained, fed @ g.input("w", (64, 64)), fed @ g.uniform((64, 64))
    program = g.compile(outputs, updates={trained: trained * 2}, passes=QUANTIZED, backend="numpy")
    assert all(node.dtype != np.int8 for node in program.module.nodes)


CASES = {
    "linear": ((3, 64), (80, 64), 1, nn.linear),
    "vector": ((64,), (80, 64), 1, nn.linear),
    "matmul": ((2, 3, 64), (64, 80), 0, lambda x, w: x @ w),
    "transposed": ((3, 64), (80, 64), 1, lambda x, w: x @ w.T),
    "on the left": ((2, 64, 3), (80, 64), 1, lambda x, w: w @ x),
    "reshaped": ((3, 64), (64, 8, 10), 0, lambda x, w: x @ w.reshape(64, 80)),
    "computed": ((3, 64), (80, 64), 1, lambda x, w: nn.linear(x, w * 4)),
    "heads": ((4, 3, 32), (4, 32, 40), 1, lambda x, w: x @ w),
    "einsum": ((3, 32), (40, 32, 4), 1, lambda x, w: gx.einsum("nd,hod->onh", x, w.swapaxes(1, 2))),
    "convolution": ((2, 16, 7, 7), (32, 16, 3, 3), (1, 2, 3), nn.conv2d),
    "groups": ((2, 32, 9), (96, 16, 3), (1, 2), lambda x, w: nn.conv1d(x, w, groups=2)),
    "embedding": ((2, 3), (80, 64), 1, lambda x, w: nn.embedding((x * x).astype("int64"), w)),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("way", ["pass", "function"])
def test_each_output_has_its_own_scale(case, way):
    x_shape, w_shape, axes, function = CASES[case]
    g, x, values = gx.Graph(), normal(*x_shape), normal(*w_shape)
    weight = g.parameter("w", values)
    y = function(g.input("x", ("n", *x_shape[1:]) if case == "matmul" else x_shape), weight)
    if way == "pass":
        found = g.compile(y, passes=QUANTIZED, backend="numpy")(x)
    else:
        found = gx.quantize_weights(y, backend="numpy").eval(x)
    assert np.abs(found - y.eval(x)).max() > 1e-3
    weight.set(rounded(values, axes))
    np.testing.assert_allclose(found, y.eval(x), atol=2e-4)


@pytest.mark.parametrize("rows", [(), ("n",)])
def test_a_program_rounds_once_and_again_when_the_weight_changes(rows):
    g, x = gx.Graph(), normal(*[3 for _ in rows], 256)
    weight = g.parameter("w", normal(256, 256))
    program = g.compile(nn.linear(g.input("x", (*rows, 256)), weight), passes=QUANTIZED)
    [kernel] = program.kernels
    assert "b1: i8" in kernel.loops
    for values in (normal(256, 256), normal(256, 256)[::-1] * 3):
        weight.set(values)
        np.testing.assert_allclose(program(x), x @ rounded(values, 1).T, atol=2e-3)


def test_a_constant_is_rounded_while_compiling():
    g, values = gx.Graph(), normal(1024, 512)
    program = g.compile(g.input("x", (1024,)) @ values, passes=QUANTIZED, backend="numpy")
    stored = [str(node.spec) for node in program.module.nodes if node.op is ops.constant]
    assert sorted(stored) == ["f32[512]", "i8[1024, 512]"]
    np.testing.assert_allclose(program(np.ones(1024)), rounded(values, 0).sum(0), atol=1e-3)


def test_a_constant_table_stays_exact():
    g, mask = gx.Graph(), np.triu(np.full((64, 64), -np.inf, np.float32), 1)
    row = g.constant(mask)[g.input("at", (), "int64")]
    np.testing.assert_equal(g.compile(row, passes=QUANTIZED, backend="numpy")(3), mask[3])


def test_zeros_stay_zeros_and_a_fault_stays_in_its_own_output(backend):
    g, values = gx.Graph(), np.ones((64, 64), np.float32)
    values[0], values[1, 5], values[2, 5], values[3] = 0, np.nan, np.inf, 1e-30
    y = nn.linear(g.input("x", (64,)), g.parameter("w", values))
    found = g.compile(y, passes=QUANTIZED, backend=backend)(np.ones(64))
    np.testing.assert_allclose(found[:5], [0, np.nan, np.nan, 64e-30, 64], rtol=1e-6)


def test_float16_sums_do_not_overflow_before_they_are_scaled():
    g = gx.Graph()
    y = g.input("x", (64,), "float16") @ g.parameter("w", np.ones((64, 64), np.float16))
    found = g.compile(y, passes=QUANTIZED, backend="numpy")(np.full(64, 100))
    assert found.dtype == np.float16
    assert (found == 6400).all()


def test_tied_weights_share_their_integers_and_the_originals_are_freed(no_automatic_collection):
    g = gx.Graph(seed=0)
    table = nn.Embedding(g, 80, 64, dtype="bfloat16")
    logits = nn.linear(table(g.input("ids", ("n",), "int64")).astype("float32"), table.weight)
    values, original = rounded(table.weight.get(), 1), weakref.ref(table.weight.node)
    program = g.compile(gx.quantize_weights({"y": logits}), backend="numpy")
    del table, logits
    assert original() is None
    assert {name: str(variable.spec) for name, variable in gx.state_dict(g).items()} == {
        "embedding.weight.int8": "i8[80, 64]",
        "embedding.weight.scales": "f32[80]",
    }
    np.testing.assert_allclose(program([7])["y"][0], values @ values[7], atol=0.1)
    with pytest.raises(IndexError, match="80 is out of range"):
        program([80])


def test_state_updates_keep_their_order():
    def statistics(prepare):
        g = gx.Graph(seed=0)
        norm, x = nn.BatchNorm1d(g, 64, momentum=0.5), g.input("x", (4, 64))
        first = norm(x @ g.parameter("w", 8 * np.eye(64, dtype=np.float32)), training=True)
        g.compile(prepare(first + norm(x, training=True)), backend="numpy")(normal(4, 64))
        return norm.running_mean.get()

    found = statistics(lambda y: gx.quantize_weights(y, "numpy"))
    np.testing.assert_allclose(found, statistics(lambda y: y), atol=1e-5)


SCHEMES = [(4, None, 0.1), (4, "int8", 0.1), (4, "bfloat16", 0.1), (8, "int8", 0.015)]
"""The bits, the activations, and the error allowed, as a share of the result's own spread."""


@pytest.mark.parametrize(("bits", "activations", "error"), [*SCHEMES, (8, "bfloat16", 0.015)])
@pytest.mark.parametrize("case", CASES)
def test_every_scheme_is_close_on_every_kind_of_product(case, bits, activations, error):
    x, w, _, product = CASES[case]
    g, x = gx.Graph(), normal(*x)
    y = product(g.input("x", x.shape), g.parameter("w", normal(*w)))
    passes = [quantizer(bits, activations), "default"]
    found, exact = (g.compile(y, backend="numpy", passes=p)(x) for p in (passes, None))
    assert 1e-4 < np.std(found - exact) / np.std(exact) < error * 1.2


@pytest.mark.parametrize(("bits", "activations", "error"), SCHEMES)
def test_zeros_nans_infinities_and_a_ragged_width(backend, bits, activations, error):
    g, w, x = gx.Graph(), normal(300, 233), normal(7, 233)
    w[1, :64], w[2], w[3, 232], w[4, 5] = 0, 0, np.nan, np.inf
    w[:, 70] = 2
    x[0], x[1, :64], x[2, 232] = 0, 0, np.nan
    x[3, 70], x[4, 70], x[5, 70:72] = np.inf, -np.inf, np.inf
    y = nn.linear(g.input("x", ("n", 233)), g.parameter("w", w))
    y = gx.quantize_weights(y, "numpy", bits=bits, activations=activations)
    program = g.compile(y, backend=backend)
    for found in program(x), np.concatenate([program(row[None]) for row in x]):
        assert np.isnan(found[:, 3:5]).all()
        found, rest = np.delete(found, [3, 4], 1), np.delete(w, [3, 4], 0)
        assert (found[0] == 0).all()
        assert np.isnan(found[2]).all()
        assert (found[3] == np.inf).all()
        assert (found[4] == -np.inf).all()
        assert not np.isfinite(found[5]).any()
        exact = x[[1, 6]] @ rest.T
        assert np.std(found[[1, 6]] - exact) / np.std(exact) < error * 1.2


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_4_bits_keep_the_range_of_float32(scale):
    g, w = gx.Graph(), normal(64, 64)
    y = nn.linear(g.input("x", (64, 64)), g.parameter("w", w * scale))
    found = gx.quantize_weights(y, "numpy", bits=4).eval(np.eye(64))
    assert np.std(found.T / scale - w) < 0.09


def test_4_bits_are_saved_as_4_and_a_looked_up_table_keeps_8(tmp_path):
    g = gx.Graph()
    table, w = g.parameter("table", normal(64, 256)), g.parameter("w", normal(256, 256))
    y = nn.linear(nn.linear(table[g.input("ids", ("n",), "int64")], w), table)
    y = gx.quantize_weights(y, "numpy", bits=4, activations="int8")
    assert [g.tensor(name).dtype for name in ("table.int8", "w.int4")] == ["int8", "uint8"]
    g.save(path := tmp_path / "model.gxb", {"y": y})
    assert path.stat().st_size < 64 * 256 + 256 * 256 * 4.5 / 8 + 12_000
    np.testing.assert_array_equal(gx.load(path).compile()([3, 5])["y"], g.compile(y)([3, 5]))


def test_4_bits_have_gradients_and_can_be_mapped_and_looped_over():
    g, x = gx.Graph(), normal(3, 64)
    fed, w = g.input("x", x.shape), g.parameter("w", normal(64, 64))
    y, (_, looped) = nn.linear(fed, w), gx.scan(lambda _, row: (None, w @ row), None, fed)
    y, looped = gx.quantize_weights([y, looped], "numpy", bits=4)
    [gradient] = gx.grad(y.sum(), [fed]).values()
    mapped = gx.vmap(lambda rows: gx.substitute(y, {fed: rows}))(fed[None])[0]
    y, looped, mapped, gradient = g.compile([y, looped, mapped, gradient])(x)
    np.testing.assert_allclose([looped, mapped], [y, y], atol=1e-4)
    np.testing.assert_allclose((gradient * x).sum(1), y.sum(1), atol=1e-3)


@pytest.mark.parametrize("bits", [4, 8])
def test_gradients_pass_straight_through_rounded_activations(bits):
    g = gx.Graph()
    x = g.input("x", (3, 70))
    y = nn.linear(x, g.parameter("w", normal(64, 70)))
    ys = [gx.quantize_weights(y, "numpy", bits=bits, activations=a) for a in ("int8", None)]
    ys.append(gx.vmap(lambda rows: gx.substitute(ys[0], {x: rows}))(x[None]))
    program = g.compile([gx.grad(y.sum(), x)[x] for y in ys], inputs=[x], backend="numpy")
    found, wanted, mapped = program(normal(3, 70))
    np.testing.assert_allclose([found, mapped], [wanted, wanted], atol=1e-4)


@pytest.mark.parametrize("options", [{"bits": 3}, {"bits": "4"}, {"activations": "int4"}])
def test_other_schemes_are_refused(options):
    with pytest.raises(gx.UsageError, match="must be"):
        gx.quantize_weights(gx.Graph().ones(3), **options)
