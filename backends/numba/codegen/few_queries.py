"""Attention for a few queries, as in decoding, where the keys and values stream from memory.

The lanes go along the features, so each key and each value is loaded once for all the queries.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from graphcore.backends.numba.codegen.careful_attention import HIDDEN, is_hidden
from graphcore.backends.numba.codegen.gemv import PREFETCH_BYTES, lane_sums
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm.loops import VectorStep
from graphcore.backends.numba.llvm.pointers import BYTE, Block
from graphcore.backends.numba.llvm.target import Target
from graphcore.backends.numba.llvm.values import Value, fma, greater, lesser, select
from graphcore.compilers.kernels import kir
from graphcore.ir import dims
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import BOOL, FLOAT32

MAX_QUERIES = 8
"""With more queries, they had better lie along the lanes."""

MAX_TILE_QUERIES = 4
"""The queries that share each load. Their scores have to fit in the workspace of `attention.py`."""

MAX_FEATURES = 256
"""The loops along them are unrolled."""

KEYS = 64
"""The values that are weighted at a time. They stay in the first-level cache meanwhile."""


def few_queries(of: kir.Attention) -> int:
    """Returns the queries of one position, which share their keys; or 0, if this does not suit."""
    if of.stores.keys() != {"result"} or "dropout" in of.operands or of.product.dtype != FLOAT32:
        return 0
    if not all(isinstance(x.extent, int) and 0 < x.extent <= MAX_FEATURES for x in of.axes[2:]):
        return 0
    count = math.gcd(*dims.terms(of.query.extent).values())
    attends_to_itself = of.query.extent == of.key.extent * count  # It then has few keys too.
    return count if count <= MAX_QUERIES and not attends_to_itself else 0


class FewQueries:
    def __init__(self, of: kir.Attention, target: Target, exp: Callable[[Value], Value]) -> None:
        self._of, self._exp, self._lanes = of, exp, target.lanes(FLOAT32)
        count = few_queries(of)
        self._height = math.ceil(count / math.ceil(count / MAX_TILE_QUERIES))
        self._vectors = max((target.registers // 2) // self._height, 1)

    def emit(self, scope: Scope, memory: Mapping[str, Block]) -> Value:
        """Emits one head, and returns whether all its results are finite."""
        f, of, lanes = scope.f, self._of, self._lanes
        count, keys = scope.index(of.query.extent), scope.index(of.key.extent)
        scores = Block(memory["scoresT"].start, (keys + (lanes - 1)) // lanes * lanes)
        nonfinite = f.variable(f.constant(False, BOOL, lanes))
        with f.loop(0, count, self._height) as first:
            places = (lesser(first + at, count - 1) for at in range(self._height))
            queries = [scope.bound([of.query], [at]) for at in places]
            self._multiply_keys(scope, queries, scores)
            factors = [
                self._softmax(query, scores.from_row(at)) for at, query in enumerate(queries)
            ]
            self._weigh_values(scope, scores, sums := memory["g"])
            for at, (query, factor) in enumerate(zip(queries, factors, strict=True)):
                for step in self._steps(of.width):
                    vector, store = query.along(of.width, step), of.stores["result"]
                    result = sums.at(at, step.at).load(lanes) * factor
                    is_bad = ~(abs(result) < math.inf)
                    nonfinite.value |= is_bad & vector.mask if vector.mask else is_bad
                    vector.known[kir.reachable([store.value])[0]] = result
                    vector.run([store])
        return ~nonfinite.value.any()

    def _steps(self, axis: Axis) -> list[VectorStep]:
        size, lanes = dims.evaluate(axis.extent, {}), self._lanes
        starts = range(0, size, lanes)
        return [VectorStep(at, lanes, size - at if size - at < lanes else None) for at in starts]

    def _features(
        self, scope: Scope, name: str, axis: Axis, steps: Sequence[VectorStep]
    ) -> list[Value]:
        """Loads vectors of an operand, with zeros after its last feature."""
        vectors = [scope.along(axis, step) for step in steps]
        found = [x.value(self._of.operands[name]).splat(self._lanes) for x in vectors]
        return [select(x.mask, y, 0) if x.mask else y for x, y in zip(vectors, found, strict=True)]

    def _prefetch(self, scope: Scope, name: str, axis: Axis, steps: Sequence[VectorStep]) -> None:
        for load in kir.reachable([self._of.operands[name]]):
            if isinstance(load, kir.Load) and not load.inputs and self._of.key in load.varies:
                every = max(FLOAT32.itemsize // load.dtype.itemsize, 1)
                for step in steps[::every]:
                    start = scope.bound([axis], [step.at]).address(load.buffer, load.index)
                    (start.to(BYTE) + PREFETCH_BYTES).prefetch()

    def _multiply_keys(self, scope: Scope, queries: Sequence[Scope], products: Block) -> None:
        f, of, lanes, steps = scope.f, self._of, self._lanes, self._steps(self._of.head_dim)
        features = [self._features(query, "q", of.head_dim, steps) for query in queries]
        partial = Block(f.array(FLOAT32, len(queries) * lanes * lanes), lanes * lanes, lanes)
        keys = scope.index(of.key.extent)
        with f.loop(0, keys, lanes) as first:
            with f.loop(0, lanes) as at:
                here = scope.bound([of.key], [lesser(first + at, keys - 1)])
                self._prefetch(here, "k", of.head_dim, steps)
                key = self._features(here, "k", of.head_dim, steps)
                for row, query in enumerate(features):
                    total = query[0] * key[0]
                    for pair in zip(query[1:], key[1:], strict=True):
                        total = fma(*pair, total)
                    partial.at(row, at).store(total)
            with f.loop(0, len(queries)) as each:
                sums = lane_sums([partial.at(each, at).load(lanes) for at in range(lanes)])
                products.at(each, first).store(sums)

    def _softmax(self, query: Scope, row: Block) -> Value:
        """Turns a query's products into weights, and returns the factor that normalises them."""
        f, of, lanes = query.f, self._of, self._lanes
        keys = seen = query.index(of.key.extent)
        if "visible" in of.operands:
            seen = lesser(query.value(of.operands["visible"]), keys)
        peak, total = (f.variable(f.constant(x, FLOAT32, lanes)) for x in (-math.inf, 0))
        with f.loop(0, keys, lanes) as key:
            vector = query.along(of.key, VectorStep(key, lanes, seen - key))
            vector.known[of.product] = row.at(0, key).load(lanes)
            assert vector.mask
            score = select(vector.mask, vector.value(of.operands["score"]), -math.inf)
            row.at(0, key).store(score)
            peak.value = greater(score, peak.value)  # A NaN is left to spoil the total.
        most = peak.value.reduced(greater)
        shift = select(most.equals(-math.inf), 0, most)
        with f.loop(0, keys, lanes) as key:
            score = row.at(0, key).load(lanes)
            total.value += (weight := self._exp(score - shift))
            hidden = select(score.equals(-math.inf), HIDDEN, weight)
            row.at(0, key).store(hidden if of.omits_hidden else weight)
        whole = total.value.reduced(Value.__add__)
        return select(whole.equals(0), query.value(of.operands["empty"]), 1 / whole)

    def _weigh_values(self, scope: Scope, weights: Block, sums: Block) -> None:
        f, of, lanes, steps = scope.f, self._of, self._lanes, self._steps(self._of.width)
        rows, keys = range(self._height), scope.index(of.key.extent)
        zero = f.constant(0, FLOAT32, lanes)
        for row in rows:
            for step in steps:
                sums.at(row, step.at).store(zero)
        with f.loop(0, keys, KEYS) as first:
            for start in range(0, len(steps), self._vectors):
                own = steps[start : start + self._vectors]
                totals = [[f.variable(zero) for _ in own] for _ in rows]
                with f.loop(first, lesser(first + KEYS, keys)) as key:
                    here = scope.bound([of.key], [key])
                    self._prefetch(here, "v", of.width, own)
                    value = self._features(here, "v", of.width, own)
                    for row in rows:
                        with f.when(~is_hidden(weight := weights.at(row, key).load()), likely=True):
                            for total, vector in zip(totals[row], value, strict=True):
                                total.value = fma(weight, vector, total.value)
                for row in rows:
                    for step, total in zip(own, totals[row], strict=True):
                        place = sums.at(row, step.at)
                        place.store(place.load(lanes) + total.value)
