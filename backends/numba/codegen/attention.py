"""The code generator for attention and its gradients, a block of queries at a time.

The queries lie along the lanes. So the softmax combines no lanes, and keys and values are used as
they come, with no transposing. A block's scores are kept for all its keys, which takes memory in
proportion to the length, and spares an online softmax its rescaling. The gradients are given each
query's normalisers, so they need only one block of keys at a time. Blocks of keys that `causal`
hides are skipped. Results that are not finite get a second attempt: see `careful_attention.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple

from graphcore.backends.numba.codegen import arithmetic, costs, maths, prefetch
from graphcore.backends.numba.codegen import careful_attention as careful
from graphcore.backends.numba.codegen.blocks import Blocks
from graphcore.backends.numba.codegen.careful_attention import HIDDEN, Attempt, attempts
from graphcore.backends.numba.codegen.few_queries import FewQueries, few_queries
from graphcore.backends.numba.codegen.generator import Frame, Work
from graphcore.backends.numba.codegen.microkernel import Tile
from graphcore.backends.numba.codegen.planning import Number, Sizes, ceil_divide, real, size_of
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.loops import Span, VectorStep, unflatten
from graphcore.backends.numba.llvm.pointers import Block
from graphcore.backends.numba.llvm.target import Target
from graphcore.backends.numba.llvm.values import Integer, Value, greater, lesser, select
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import extent
from graphcore.ir import Size, dims, ops
from graphcore.ir.dtypes import BOOL, FLOAT32, INT32

QUERY_VECTORS = 4
"""The vectors of queries in a block, which share each copy of a block of keys."""

KEYS = 48
"""The keys in a block: whole tiles of any height, whose scores fit in the first-level cache."""

EXP_SCALE = 2.0**35
"""A factor that keeps float32 weights far from the subnormals, which are slow on some CPUs."""


class _Head(NamedTuple):
    """The LLVM values that one head's code is emitted from."""

    scope: Scope
    blocks: Blocks
    memory: Mapping[str, Block]


class _Queries(NamedTuple):
    """A block of queries."""

    head: _Head
    scope: Scope
    """With the queries along its lanes."""
    span: Span
    keys: Integer
    """How many keys any of them can see, rounded up to whole tiles if there are so many."""
    attempt: Attempt

    @property
    def size(self) -> Integer:
        return self.span.stop - self.span.start


class Attention:
    def __init__(self, kernel: kir.Kernel, statement: kir.Attention, target: Target) -> None:
        self.kernel, self._of, self._target = kernel, statement, target
        self._registers, self._tile_vectors = target.registers, target.tile_vectors
        self._dtype = statement.product.dtype
        self._lanes = lanes = target.lanes(self._dtype)
        self._exp_scale = EXP_SCALE if self._dtype == FLOAT32 else 1.0
        self._backward = "g" in statement.operands
        self._wide = lanes * QUERY_VECTORS
        if isinstance(count := statement.query.extent, int):
            self._wide = min(self._wide, 1 << (max(count, lanes) - 1).bit_length())

    def _tile(self, columns: Size) -> Tile:
        """Chooses the tile: as few across `columns` as the registers allow, all of one width."""
        vectors = self._tile_vectors
        if isinstance(columns, int):
            needed = max(math.ceil(columns / self._lanes), 1)
            vectors = math.ceil(needed / math.ceil(needed / vectors))
        if self._registers < 32:
            return Tile(6, vectors, self._lanes)
        # These heights divide a head's usual sizes.
        return Tile(4 if vectors > 2 else 8, vectors, self._lanes)

    def _shapes(self) -> dict[str, tuple[Size, Size]]:
        """The blocks of the workspace. Those named "..T" have a column for each query."""
        of, wide = self._of, self._wide
        head_dim, width = (
            dims.round_up(axis.extent, self._tile(axis.extent).width)
            for axis in (of.head_dim, of.width)
        )
        shapes: dict[str, tuple[Size, Size]] = {
            "q": (wide, head_dim),
            "k": (KEYS, head_dim),
            "v": (KEYS, width),
            "g": (wide, width),
        }
        scored = KEYS if self._backward else of.key.extent
        shapes |= {"qT": (head_dim, wide), "gT": (width, wide), "scoresT": (scored, wide)}
        if self._backward:
            shapes |= {"dqT": (head_dim, wide), "dscoresT": (KEYS, wide)}
            shapes |= {"dk": (of.key.extent, head_dim), "dv": (of.key.extent, width)}
        spare = self._tile(1).rows
        return {name: (rows + spare, columns) for name, (rows, columns) in shapes.items()}

    @cached_property
    def _extents(self) -> tuple[Size, ...]:
        """The sizes of the batch, of each axis, and of the workspace."""
        elements = dims.total(rows * columns for rows, columns in self._shapes().values())
        return extent(self.kernel.rows), *(axis.extent for axis in self._of.axes), elements

    def work(self, sizes: Sizes, threads: Number, /) -> Work:
        batch, queries, keys, head_dim, width, elements = (
            size_of(size, sizes) for size in self._extents
        )
        products = 3 * head_dim + 2 * width if self._backward else head_dim + width
        vectors = batch * ceil_divide(queries, self._lanes) * (keys + 1)
        units = batch if self._backward else batch * ceil_divide(queries, self._wide)
        cycles = real(vectors) * (real(products) / 2 + costs.INLINE_FUNCTION)
        return Work(units, cycles, elements * self._dtype.itemsize)

    def emit(self, frame: Frame, /) -> None:
        scope, f, of = frame.scope, frame.scope.f, self._of
        memory, start = dict[str, Block](), frame.workspace.to(self._dtype)
        for name, (rows, columns) in self._shapes().items():
            memory[name] = Block(start, scope.index(columns))
            start += scope.index(rows * columns)
        batch = [scope.index(axis.extent) for axis in self.kernel.rows]
        blocks = 1 if self._backward else scope.index(dims.ceil_divide(of.query.extent, self._wide))
        with f.loop(frame.begin, frame.end) as unit:
            *index, block = unflatten(unit, [*batch, blocks])
            head = _Head(scope.bound(self.kernel.rows, index), Blocks(f, self._lanes), memory)
            head.scope.hoist(of.operands.values())
            if self._backward:
                with attempts(f, self._lanes) as attempt:
                    self._emit_gradients(head, attempt)
            elif few := few_queries(of):
                self._emit_few_or_many(head, block * self._wide, few)
            else:
                self._emit_forward(head, block * self._wide)

    def _emit_few_or_many(self, head: _Head, first: Integer, few: int) -> None:
        """Emits the queries of one position their own way. What is not finite is done again."""
        f, count = head.scope.f, head.scope.index(self._of.query.extent)
        is_done = f.variable(f.constant(False, BOOL))
        with f.when(f.integer(count) <= min(few, self._wide)):
            generator = FewQueries(self._of, self._target, partial(self._scaled_exp, f))
            is_done.value = generator.emit(head.scope, head.memory)
        with f.when(~is_done.value):
            self._emit_forward(head, first)

    def _emit_forward(self, head: _Head, first: Integer) -> None:
        """Emits attention. A few queries, as in decoding, take a vector at a time, not a tile."""
        f, count, half = head.scope.f, head.scope.index(self._of.query.extent), self._wide // 2
        always = self._wide == self._lanes or (
            isinstance(count, int) and -count % self._wide < half
        )
        for many in f.either(always or f.integer(count - first) > half):
            stop = first + 1 if many else count
            lanes = self._wide if many else self._lanes
            with f.loop(first, stop, self._lanes) as start, attempts(f, self._lanes) as attempt:
                self._forward_block(self._queries(head, start, lanes, attempt))

    def _forward_block(self, queries: _Queries) -> None:
        scope, blocks, memory = queries.head
        f, of = scope.f, self._of
        lanes, width, sums = queries.scope.lanes, scope.index(of.width.extent), memory["gT"]
        peak, total = self._softmax(queries)
        for name, value in ("peak", peak), ("total", total * (1 / self._exp_scale)):
            if store := of.stores.get(name):
                vector = queries.scope.bound([], [])
                vector.known[store.value] = value
                vector.run([store])
        if "result" not in of.stores:
            return
        attempt, factor = queries.attempt, f.variable(self._inverse(scope, total))
        with f.when(attempt.is_careful, likely=False):
            # The weights then sum to at most 1, and a power of two changes no digit.
            scale = careful.power_of_two_below(factor.value)
            factor.value /= scale
            with self._key_blocks(queries) as (_, count, weights), f.loop(0, count) as key:
                weights.at(key).store(weights.at(key).load(lanes) * scale)
        blocks.clear(sums, width)
        with self._key_blocks(queries) as (keys, count, weights):
            blocks.fill(memory["v"], scope, of.operands["v"], (of.key, of.width), keys)
            if "dropout" in of.operands:
                with f.loop(0, count) as key:
                    kept = self._dropped(queries, keys.start + key, weights.at(key).load(lanes))
                    weights.at(key).store(*kept)
            sizes = width, count, lanes
            self._add_weighted(queries, sums, memory["v"].T, weights, sizes, self._tile(lanes))
        with f.loop(0, width) as row:
            sums.at(row).store(sums.at(row).load(lanes) * factor.value)
        blocks.transpose(memory["g"], sums, width, queries.size)
        axes = of.query, of.width
        blocks.drain(memory["g"], scope, of.stores["result"], axes, queries.span, attempt.checked)

    def _emit_gradients(self, head: _Head, attempt: Attempt) -> None:
        """Emits the gradients, a head to a unit, as every block of queries adds to the keys'."""
        of, (scope, blocks, memory) = self._of, head
        keys = scope.index(of.key.extent)
        sums = {
            name: axis for name, axis in (("k", of.head_dim), ("v", of.width)) if name in of.stores
        }
        for name in sums:
            blocks.clear(memory[f"d{name}"], keys)
        with scope.f.loop(0, scope.index(of.query.extent), self._wide) as first:
            self._backward_block(self._queries(head, first, self._wide, attempt))
        for name, axis in sums.items():
            store, axes = of.stores[name], (of.key, axis)
            finish = self._unscaling(scope, attempt)
            blocks.drain(memory[f"d{name}"], scope, store, axes, Span(0, keys), finish)

    def _gradient_scale(self, scope: Scope, attempt: Attempt) -> Value:
        """Returns the factor on the gradients' sums: 1 once it may have made them overflow."""
        return select(attempt.is_careful, 1, scope.f.constant(self._exp_scale, self._dtype))

    def _unscaling(self, scope: Scope, attempt: Attempt) -> Callable[[Value, Value | None], Value]:
        """Returns what turns a gradient's sums into its checked results."""
        factor = 1 / self._gradient_scale(scope, attempt)
        return lambda total, mask: attempt.checked(total * factor, mask)

    def _backward_block(self, queries: _Queries) -> None:
        scope, blocks, memory = queries.head
        f, of = scope.f, self._of
        wide, dscores, tile = self._wide, memory["dscoresT"], self._tile(self._wide)
        head_dim, width = scope.index(of.head_dim.extent), scope.index(of.width.extent)
        attempt = queries.attempt
        mean, scale, peak, total = (
            queries.scope.value(of.operands[name]) for name in ("mean", "scale", "peak", "total")
        )
        factor = self._inverse(scope, total * self._exp_scale) * self._gradient_scale(
            scope, attempt
        )
        self._load_queries(queries)
        blocks.fill(memory["g"], scope, of.operands["g"], (of.query, of.width), queries.span)
        blocks.transpose(memory["gT"], memory["g"], queries.size, width)
        blocks.clear(memory["dqT"], head_dim)
        with self._key_blocks(queries) as (keys, count, weights):
            self._multiply_keys(queries, keys, count, weights)
            blocks.fill(memory["v"], scope, of.operands["v"], (of.key, of.width), keys)
            blocks.multiply(dscores, memory["v"], memory["gT"], (count, width, wide), tile)
            with f.loop(0, count) as key:
                score = self._score(queries, keys.start + key, weights.at(key).load(wide))
                weight = self._scaled_exp(f, score - peak) * factor
                dweight = dscores.at(key).load(wide)
                kept, dweight = self._dropped(queries, keys.start + key, weight, dweight)
                results = {weights: kept, dscores: weight * (dweight - mean) * scale}
                for block, result in results.items():
                    block.at(key).store(result)
                if of.omits_hidden:
                    with f.when(attempt.is_careful, likely=False):
                        for block, result in results.items():
                            block.at(key).store(select(score.equals(-math.inf), HIDDEN, result))
            for name, left, right, axis in (
                ("v", weights, "g", of.width),
                ("k", dscores, "q", of.head_dim),
            ):
                if name in of.stores:
                    sums = memory[f"d{name}"].from_row(keys.start)
                    sizes = count, queries.size, scope.index(axis.extent)
                    values, own = memory[right], self._tile(axis.extent)
                    self._add_weighted(queries, sums, left, values, sizes, own, weights_first=True)
            if "q" in of.stores:
                sizes = head_dim, count, wide
                self._add_weighted(queries, memory["dqT"], memory["k"].T, dscores, sizes, tile)
        if "q" in of.stores:
            blocks.transpose(memory["q"], memory["dqT"], head_dim, queries.size)
            axes, finish = (of.query, of.head_dim), self._unscaling(scope, attempt)
            blocks.drain(memory["q"], scope, of.stores["q"], axes, queries.span, finish)

    def _add_weighted(
        self,
        queries: _Queries,
        sums: Block,
        left: Block,
        right: Block,
        sizes: tuple[Integer, Integer, Integer],
        tile: Tile,
        weights_first: bool = False,
    ) -> None:
        """`sums += left @ right`, of values and weights. A careful attempt omits hidden terms."""

        multiply = partial(queries.head.blocks.multiply, sums, left, right, sizes, adds=True)
        omits = self._of.omits_hidden and queries.attempt.is_careful
        for omitting in queries.scope.f.either(omits):
            if omitting:
                dot = careful.WEIGHTS_LEFT if weights_first else careful.WEIGHTS_RIGHT
                multiply(Tile(*careful.TILE, self._lanes), dot=dot)
            else:
                multiply(tile)

    def _queries(self, head: _Head, first: Integer, lanes: int, attempt: Attempt) -> _Queries:
        of, scope = self._of, head.scope
        count, keys = scope.index(of.query.extent), scope.index(of.key.extent)
        whole = isinstance(count, int) and count % lanes == 0
        vector = scope.along(of.query, VectorStep(first, lanes, None if whole else count - first))
        vector.hoist(
            of.operands[name] for name in ("score", "visible", "dropout") if name in of.operands
        )
        if "visible" in of.operands:
            visible = vector.value(of.operands["visible"]).splat(lanes)
            most = (select(vector.mask, visible, 0) if vector.mask else visible).reduced(greater)
            rows = self._tile(1).rows
            keys = lesser((greater(most, 0) + (rows - 1)) // rows * rows, keys)
        span = Span(first, first + lanes if whole else lesser(first + lanes, count))
        return _Queries(head, vector, span, keys, attempt)

    @contextmanager
    def _key_blocks(self, queries: _Queries) -> Iterator[tuple[Span, Integer, Block]]:
        """Gives each block's keys, their number, and their rows of the scores."""
        with queries.scope.f.loop(0, queries.keys, KEYS) as first:
            count = lesser(queries.keys - first, KEYS)
            scores = queries.head.memory["scoresT"]._replace(pitch=queries.scope.lanes)
            yield Span(first, first + count), count, scores.from_row(0 if self._backward else first)

    def _load_queries(self, queries: _Queries) -> None:
        of, (scope, blocks, memory) = self._of, queries.head
        blocks.fill(memory["q"], scope, of.operands["q"], (of.query, of.head_dim), queries.span)
        blocks.transpose(memory["qT"], memory["q"], queries.size, scope.index(of.head_dim.extent))

    def _multiply_keys(
        self, queries: _Queries, keys: Span, count: Integer, products: Block
    ) -> None:
        """Loads a block of keys, and fills `products` with their dot products with the queries."""
        of, (scope, blocks, memory), lanes = self._of, queries.head, queries.scope.lanes
        blocks.fill(memory["k"], scope, of.operands["k"], (of.key, of.head_dim), keys)
        sizes, tile = (count, scope.index(of.head_dim.extent), lanes), self._tile(lanes)
        streams = self._prefetchers(scope, keys, tile)
        blocks.multiply(products, memory["k"], memory["qT"], sizes, tile, prefetchers=streams)

    def _softmax(self, queries: _Queries) -> tuple[Value, Value]:
        """Replaces each score by the scaled `exp(score - peak)`. Returns the peak and the sum."""
        f, of, lanes = queries.scope.f, self._of, queries.scope.lanes
        self._load_queries(queries)
        peak, total = (f.variable(f.constant(x, self._dtype, lanes)) for x in (-math.inf, 0))
        with self._key_blocks(queries) as (keys, count, scores):
            self._multiply_keys(queries, keys, count, scores)
            with f.loop(0, count) as key:
                score = self._score(queries, keys.start + key, scores.at(key).load(lanes))
                scores.at(key).store(score)
                peak.value = greater(score, peak.value)  # A NaN is left to spoil the total.
        empty = peak.value.equals(-math.inf)
        shift = select(empty, 0, peak.value)
        with self._key_blocks(queries) as (keys, count, scores):
            part = f.variable(total.value.full(0))
            with f.loop(0, count) as key:
                score = scores.at(key).load(lanes)
                scores.at(key).store(weight := self._scaled_exp(f, score - shift))
                part.value += weight
                if of.omits_hidden:
                    with f.when(queries.attempt.is_careful, likely=False):
                        scores.at(key).store(select(score.equals(-math.inf), HIDDEN, weight))
            total.value += part.value
        return shift, total.value

    def _inverse(self, scope: Scope, total: Value) -> Value:
        """Returns 1 over each query's sum, or what a query gives that sees no key."""
        return select(total.equals(0), scope.value(self._of.operands["empty"]), 1 / total)

    def _prefetchers(self, scope: Scope, keys: Span, tile: Tile) -> list[prefetch.Prefetcher]:
        """Returns what prefetches these keys' values, and the next keys, a step at a time.

        It matters most to a few queries, which do little with each key of a cache in memory.
        """
        of, streams = self._of, []
        for name, axis, first in ("k", of.head_dim, keys.stop), ("v", of.width, keys.start):
            for load in (x for x in kir.reachable([of.operands[name]]) if isinstance(x, kir.Load)):
                if not load.inputs and kir.stride(load.index, of.key) == axis.extent:
                    start = scope.bound([of.key, axis], [first, 0]).address(load.buffer, load.index)
                    pace = tile.rows * load.dtype.itemsize
                    streams.append(prefetch.Prefetcher(scope.f, start, pace, pace))
        return streams

    def _score(self, queries: _Queries, key: Integer, product: Value) -> Value:
        of, scope = self._of, queries.scope.bound([self._of.key], [key])
        scope.known[of.product] = product
        score = scope.value(of.operands["score"])
        if "visible" not in of.operands:
            return score
        visible = scope.value(of.operands["visible"])
        # The scores of 2^31 keys would fit in no memory.
        narrow = greater(visible, 0).astype(INT32)
        return select(scope.f.integer(key).astype(INT32) < narrow, score, -math.inf)

    def _dropped(self, queries: _Queries, key: Integer, *values: Value) -> list[Value]:
        if (dropout := self._of.operands.get("dropout")) is None:
            return list(values)
        factor = queries.scope.bound([self._of.key], [key]).value(dropout)
        return [value * factor for value in values]

    def _scaled_exp(self, f: Function, x: Value) -> Value:
        if x.dtype != FLOAT32:
            return arithmetic.apply(f, ops.exp, [x], x.dtype)
        return select(x < maths.LEAST_EXPONENT, 0, maths.exp_of_negative(x, EXP_SCALE))
