"""Attention on NaNs, infinities and the ends of the floats' range, which no tiling may affect."""

import functools

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn

QUERIES, KEYS, SIZE = 70, 200, 5
PADDING = np.arange(KEYS) % 7 == 3
JUNK = np.array([np.nan, np.inf, -np.inf, 3e38, 1], "float32")


@functools.cache
def compiled(backend, causal=False):
    """The result, and the gradients of `q`, `k`, `v`, the mask and the scale."""
    g = gx.Graph()
    q, dy = (g.input(name, ("n", SIZE)) for name in ("q", "dy"))
    k, v = (g.input(name, ("m", SIZE)) for name in "kv")
    mask, scale = g.input("mask", ("n", "m")), g.input("scale", ())
    y = nn.attention(q, k, v, mask, causal, scale)
    return g.compile([y, *gx.vjp(y, [q, k, v, mask, scale], dy).values()], backend=backend)


def operands(queries=QUERIES, keys=KEYS):
    rng = np.random.default_rng(0)
    rows = {"q": queries, "dy": queries, "k": keys, "v": keys}
    feed = {name: rng.normal(size=(n, SIZE)).astype("float32") for name, n in rows.items()}
    return feed | {"mask": np.zeros((queries, keys), "float32"), "scale": 1.0}


@pytest.mark.parametrize("queries", [1, QUERIES])
@pytest.mark.parametrize("spoilt", ["k", "v"])
def test_padding_changes_no_bit_of_the_result_or_the_gradients(backend, spoilt, queries):
    feed = operands(queries)
    feed["mask"][:, PADDING] = -np.inf
    expected = compiled(backend)(feed)
    feed[spoilt][PADDING] = JUNK
    for found, clean in zip(compiled(backend)(feed), expected, strict=True):
        assert np.isfinite(found).all()
        np.testing.assert_array_equal(found, clean)


def test_a_query_that_sees_nothing_adds_nothing_whatever_it_holds(backend):
    feed = operands()
    feed["mask"][9] = -np.inf
    expected = compiled(backend)(feed)
    feed["q"][9] = feed["dy"][9] = JUNK
    for found, clean in zip(compiled(backend)(feed), expected, strict=True):
        np.testing.assert_array_equal(found, clean)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_a_mask_of_bools_hides_as_well(backend, dtype):
    g, feed = gx.Graph(), operands()
    q, k, v = (g.input(name, feed[name].shape, dtype) for name in "qkv")
    program = g.compile(nn.attention(q, k, v, ~PADDING), inputs=[q, k, v], backend=backend)
    q, k, v = (feed[name].astype(dtype) for name in "qkv")
    expected = program(q, k, v)
    k[PADDING] = v[PADDING] = JUNK
    assert program(q, k, v).tobytes() == expected.tobytes()


def test_a_later_token_reaches_only_the_queries_that_see_it(backend):
    feed, program = operands(QUERIES, QUERIES), compiled(backend, causal=True)
    y, dq, *_ = program(feed)
    feed["v"][41, :3], feed["v"][50, 1], feed["k"][60] = JUNK[:3], -np.inf, np.nan
    y[41:, :3], y[50:, 1], y[60:] = JUNK[:3], np.nan, np.nan
    found, found_dq, *_ = program(feed)
    np.testing.assert_array_equal(found, y)
    np.testing.assert_array_equal(found_dq[:41], dq[:41])


def test_a_visible_infinity_counts_however_small_its_weight(backend):
    feed = operands()
    feed["mask"][:, 2], feed["v"][2, 0] = -1e4, np.inf
    feed["mask"][:, 100] = 200  # All that came before it underflows too.
    y, *_ = compiled(backend)(feed)
    assert (y[:, 0] == np.inf).all()
    assert np.isfinite(y[:, 1:]).all()


def test_a_finite_mean_of_huge_values_does_not_overflow(backend):
    feed = operands()
    feed["q"] *= 0.1
    feed["v"] = np.tanh(feed["v"]) + np.float32(2)
    expected, *_ = compiled(backend)(feed)
    feed["v"] *= np.float32(1e38)
    np.testing.assert_allclose(compiled(backend)(feed)[0], expected * 1e38, rtol=1e-5)


def test_huge_gradients_do_not_overflow(backend):
    feed = operands()
    _, *expected = compiled(backend)(feed)
    feed["dy"] *= np.float32(2.0**110)
    for found, small in zip(compiled(backend)(feed)[1:], expected, strict=True):
        np.testing.assert_allclose(found * 2.0**-110, small, rtol=1e-5, atol=1e-12)


def test_a_tiny_weight_still_counts(backend):
    feed = operands(1, 2)
    feed["q"][:], feed["dy"][:], feed["mask"][0, 1], feed["v"][:] = 0, 1, -85, [[1], [1e37]]
    y, _, _, dv, *_ = compiled(backend)(feed)
    np.testing.assert_allclose(y, 1 + np.exp(-85) * 1e37, rtol=1e-5)
    np.testing.assert_allclose(dv[1], np.exp(-85), rtol=1e-5)


def test_attention_that_is_written_out_keeps_its_nans(backend):
    g, feed = gx.Graph(), operands()
    q, k, v = (g.input(name, feed[name].shape) for name in "qkv")
    y = nn.softmax(gx.where(~PADDING, q @ k.T, -np.inf), -1) @ v
    feed["v"][3, 0] = np.inf
    found = g.compile(y, inputs=[q, k, v], backend=backend)(*(feed[name] for name in "qkv"))
    assert np.isnan(found).all(0).tolist() == [True, False, False, False, False]
