"""Attention and its gradient, as composites for which a backend may have tiled kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from graphcore.ir import dtypes
from graphcore.ir.node import Node
from graphcore.ir.op import Composite, Cotangents, Kind, composite
from graphcore.ir.ops import elementwise as e
from graphcore.ir.ops.annotations import stop_gradient
from graphcore.ir.ops.composites import rounded_once, softmax
from graphcore.ir.ops.contraction import LETTERS, contracted
from graphcore.ir.ops.movement import broadcasted
from graphcore.ir.ops.reductions import max_, spread, sum_
from graphcore.ir.ops.sources import dim, iota
from graphcore.ir.ops.tuples import tuple_, unpacked
from graphcore.ir.spec import Axes


@Composite
@rounded_once
def masked_softmax(x: Node, *, axes: Axes) -> Node:
    """A softmax in which a row of nothing but `-inf` gives zeros."""
    peak = max_(x, axes=axes)
    empty = e.equal(peak, -math.inf)
    weights = e.exp(x - spread(e.where(empty, 0, peak), x, axes))
    return weights * spread(e.where(empty, 0, 1 / sum_(weights, axes=axes)), x, axes)


masked_softmax.differentiate = softmax.differentiate


class _Scores:
    """The whole matrix of scores. In its labels a is a query, b a key, and c a feature."""

    def __init__(
        self, q: Node, k: Node, scale: Node, *masks: Node, causal: bool, dropout: bool, empty: float
    ):
        self._factors = masks[-1] if dropout else None
        batch, group = LETTERS[5 : k.ndim + 3], "e" * (q.ndim - k.ndim)
        self._queries, self._keys = batch + group + "ac", batch + "bc"
        self._scores = batch + group + "ab"
        self.products = self.between(q, k)
        self.scale = broadcasted(scale, self.products.shape)
        scores = self.products * self.scale
        for mask in masks[: len(masks) - dropout]:
            if not dtypes.is_float(mask.dtype):
                scores = e.where(mask, scores, -math.inf)
            elif empty == 0:
                scores = e.where(mask <= -math.inf, mask, scores + mask)
            else:
                scores = scores + mask
        if causal:
            query, key = (iota(shape=scores.shape, axis=axis) for axis in (q.ndim - 2, q.ndim - 1))
            if (past := k.shape[-2] - q.shape[-2]) != 0:
                query = query + broadcasted(dim(size=past), scores.shape)
            scores = e.where(key <= query, scores, -math.inf)
        self.masked = scores
        self._softmax = (masked_softmax if empty == 0 else softmax)(scores, axes=(scores.ndim - 1,))
        self._hidden = e.equal(scores, -math.inf) if empty == 0 else None
        self.weights = self.visible(self._dropped(self._softmax))

    def _dropped(self, x: Node) -> Node:
        return x * self._factors if self._factors else x

    def visible(self, x: Node) -> Node:
        """`x`, which has an element for each score, with 0 where the key is hidden."""
        return e.where(self._hidden, 0, x) if self._hidden else x

    def finite(self, x: Node) -> Node:
        """`x` without the NaNs and infinities that a hidden key's factor of 0 would let through."""
        return e.where(e.abs_(x) < math.inf, x, 0) if self._hidden else x

    def weighted(self, over: Callable[[Node, Node], Node], values: Node) -> Node:
        """Sums `values` under the weights. What is not finite reaches just the sums that see it."""
        total = over(self.weights, self.finite(values))
        if not self._hidden:
            return total
        seen = e.cast(e.not_(self._hidden), dtype=values.dtype)
        for infinity, short in (math.inf, values < math.inf), (-math.inf, values > -math.inf):
            # A NaN counts as both infinities, whose sum is NaN.
            count = over(seen, e.cast(e.not_(short), dtype=values.dtype))
            total = e.where(count > 0, total + infinity, total)
        return total

    def between(self, of_queries: Node, of_keys: Node) -> Node:
        return contracted(of_queries, self._queries, of_keys, self._keys, self._scores)

    def over_keys(self, weights: Node, of_keys: Node) -> Node:
        return contracted(weights, self._scores, of_keys, self._keys, self._queries)

    def over_queries(self, weights: Node, of_queries: Node) -> Node:
        return contracted(weights, self._scores, of_queries, self._queries, self._keys)

    def gradient(self, g: Node, mean: Node, v: Node) -> Node:
        shares = self._dropped(self.between(g, v))
        return self._softmax * (shares - spread(mean, shares, (shares.ndim - 1,)))


@composite(Kind.ATTENTION)
@rounded_once
def attention(
    q: Node, k: Node, v: Node, scale: Node, *masks: Node, causal: bool, dropout: bool, empty: float
) -> Node:
    """`softmax(q @ k.T * scale) @ v`, under masks that have the shape of the scores.

    `k` and `v` share the leading axes of `q`, which may have one more: the heads of a group. With
    `dropout`, the last mask is a constant factor for each weight.

    A query that sees no key gives `empty`. If that is 0, a key whose score or mask is `-inf` is
    hidden: it is left out of every sum, whatever it holds. If it is NaN, this is the formula as
    written, where `0 * inf` is NaN.
    """
    scores = _Scores(q, k, scale, *masks, causal=causal, dropout=dropout, empty=empty)
    return scores.weighted(scores.over_keys, v)


@Composite
@rounded_once
def attention_weights(
    q: Node, k: Node, scale: Node, *masks: Node, causal: bool, dropout: bool, empty: float
) -> Node:
    """What `attention` never stores: how much each query takes of each key."""
    return _Scores(q, k, scale, *masks, causal=causal, dropout=dropout, empty=empty).weights


@composite(Kind.ATTENTION)
def attention_forward(*operands: Node, causal: bool, dropout: bool, empty: float) -> Node:
    """`attention`, and then its normalisers: each query's `peak` and `total`.

    A weight is `exp(score - peak) / total`. Merged into a log-sum-exp, the two would lose the ties
    of huge scores. Both are 0 for a query that sees no key, and neither passes a gradient.
    """
    y = attention(*operands, causal=causal, dropout=dropout, empty=empty)
    q, k, _, *others = map(e.upcast, operands)
    scores = _Scores(q, k, *others, causal=causal, dropout=dropout, empty=empty).masked
    peak = max_(scores, axes=(keys := (scores.ndim - 1,)))
    peak = e.where(e.equal(peak, -math.inf), 0, peak)
    total = sum_(e.exp(scores - spread(peak, scores, keys)), axes=keys)
    return tuple_(y, stop_gradient(peak), stop_gradient(total))


@composite(Kind.ATTENTION)
def attention_gradient(
    g: Node,
    mean: Node,
    peak: Node,
    total: Node,
    *operands: Node,
    causal: bool,
    dropout: bool,
    empty: float,
) -> Node:
    """The gradients of `q`, `k` and `v`. `mean` is each query's dot product of `g` and the result.

    It works the weights out again, so that nothing of their size is kept from the forward pass.
    A kernel does so from the normalisers, which must be those of `operands`. This definition takes
    the softmax afresh, so that its own derivative is whole.
    """
    wide_g, q, k, v, *others = map(e.upcast, (g, *operands))
    scores = _Scores(q, k, *others, causal=causal, dropout=dropout, empty=empty)
    # If a visible key or query is not finite, its products are NaN already.
    products = scores.visible(scores.gradient(wide_g, mean, v) * scores.scale)
    dq = scores.over_keys(products, scores.finite(k))
    dk = scores.over_queries(products, scores.finite(q))
    dv = scores.weighted(scores.over_queries, wide_g)
    return tuple_(*(e.converted(x, g.dtype) for x in (dq, dk, dv)))


@attention.derivative
def _(g: Node, y: Node, *operands: Node, **attrs: Any) -> Cotangents:
    wide_g, y, q, k, v, scale, *masks = map(e.upcast, (g, y, *operands))
    _, peak, total = unpacked(attention_forward(*operands, **attrs))
    mean = sum_(wide_g * y, axes=(y.ndim - 1,))
    scores = _Scores(q, k, scale, *masks, **attrs)
    bias = scores.visible(scores.gradient(wide_g, mean, v))
    masks = masks[: len(masks) - attrs["dropout"]]
    return [
        *unpacked(attention_gradient(g, mean, peak, total, *operands, **attrs)),
        sum_(bias * scores.visible(scores.products), axes=tuple(range(bias.ndim))),
        *(bias if dtypes.is_float(mask.dtype) else None for mask in masks),
    ]
