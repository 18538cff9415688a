"""A nest of loops as one count of steps, in each of which a thread takes a pack of neighbours."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphcore.backends.cuda.codegen.scope import Scope, stored_type
from graphcore.compilers.kernels import kir
from graphcore.ir import Size, dims
from graphcore.ir.dims import Axis

PACK_BYTES = 16
"""The widest access that a thread can make."""

MIN_LANES, MAX_LANES = 4, 8

PATCH = 16
"""Where some accesses are dense along another axis, as in a transpose, so many neighbouring threads
take neighbours along that. Each access of a warp then fills whole sectors of memory."""


def coalescing(accesses: Sequence[kir.Load | kir.Store], axis: Axis) -> int:
    """Counts the accesses that coalesce if neighbouring threads go along `axis`."""
    return sum(kir.stride(each.index, axis) in (1, -1) for each in accesses)


def densest_last(axes: Sequence[Axis], accesses: Sequence[kir.Load | kir.Store]) -> list[Axis]:
    best = max(reversed(axes), key=lambda axis: coalescing(accesses, axis), default=None)
    return sorted(axes, key=lambda axis: axis is best)


class Sweep:
    def __init__(self, axes: Sequence[Axis], statements: Sequence[kir.Statement], packs: bool):
        accesses = kir.accesses(statements)
        self._axes = densest_last(axes, accesses)
        self._packed, self.lanes = list[kir.Load | kir.Store](), 1
        if packs and axes and dims.estimate((last := self._axes[-1]).extent) >= MIN_LANES:
            self._packed = [x for x in accesses if _is_plain(x) and kir.stride(x.index, last) == 1]
        if self._packed:
            widest = max(each.buffer.spec.dtype.itemsize for each in self._packed)
            self.lanes = min(max(PACK_BYTES // widest, MIN_LANES), MAX_LANES)
        self._extents = [axis.extent for axis in self._axes]
        self._extents[-1:] = [dims.ceil_divide(size, self.lanes) for size in self._extents[-1:]]
        self._cross = _cross_axis(self._axes, accesses) if self._packed else None
        """The place among the axes of the one that is taken in patches."""
        if self._cross is not None:
            patch = dims.maximum(dims.minimum(self._extents[self._cross], PATCH), 1)
            self._extents[self._cross] = dims.ceil_divide(self._extents[self._cross], patch)
            self._extents.append(patch)

    @property
    def steps(self) -> Size:
        return dims.product(self._extents)

    def emit_step(
        self,
        scope: Scope,
        step: str,
        body: Sequence[kir.Store | kir.Check],
        advance: Callable[[Scope], None] = lambda scope: None,
    ) -> None:
        """Calls `advance` for each element of the step, and runs `body` for it."""
        out, lanes = scope.out, self.lanes
        if lanes == 1:
            advance(inner := scope.at(self._axes, step))
            inner.run(body)
            return
        index, first, count = self._emit_place(scope, step)
        start, packs = scope.bound(self._axes, [*index, first]), {}
        for access in self._packed:
            packs[access] = name = out.fresh("pack")
            out.line(f"Pack<{stored_type(access.buffer.spec.dtype)}, {lanes}> {name};")
            if isinstance(access, kir.Load):
                out.line(f"{name}.load({start.address(access.buffer, access.index)}, {count});")
        out.line("#pragma unroll")
        with out.block(f"for (int lane = 0; lane < {lanes}; ++lane) if (lane < {count})"):
            inner = scope.bound(self._axes, [*index, f"({first} + lane)"])
            for load in (x for x in packs if isinstance(x, kir.Load)):
                inner.known[load] = f"decode({packs[load]}.at[lane])"
            advance(inner)
            stores = [x for x in packs if isinstance(x, kir.Store)]
            for store in stores:
                out.line(f"{packs[store]}.at[lane] = {inner.encoded(store)};")
            inner.run([statement for statement in body if statement not in packs])
        for store in stores:
            out.line(f"{packs[store]}.store({start.address(store.buffer, store.index)}, {count});")

    def _emit_place(self, scope: Scope, step: str) -> tuple[list[str], str, str]:
        """Names a pack's index along the other axes, its first along the last, and its count."""
        out, lanes, index = scope.out, self.lanes, scope.unflatten(step, self._extents)
        if self._cross is not None:
            # A patch is smaller only if it is the first and the last.
            index[self._cross] = out.let("i64", f"{index[self._cross]} * {PATCH} + {index.pop()}")
        first = out.let("i64", f"{index.pop()} * {lanes}", "first")
        length, count = self._axes[-1].extent, str(lanes)
        if length % lanes != 0:
            count = f"lesser({scope.index(length)} - {first}, {lanes})"
        if self._cross is not None and (size := self._axes[self._cross].extent) % PATCH != 0:
            count = f"{index[self._cross]} < {scope.index(size)} ? {count} : 0"
        return index, first, count if count.isdigit() else out.let("int", count, "count")


def _cross_axis(axes: Sequence[Axis], accesses: Sequence[kir.Load | kir.Store]) -> int | None:
    scattered = [x for x in accesses if kir.stride(x.index, axes[-1]) not in (None, -1, 0, 1)]
    long = (at for at, axis in enumerate(axes) if 2 * dims.estimate(axis.extent) > PATCH)
    return next((at for at in long if coalescing(scattered, axes[at])), None)


def _is_plain(access: kir.Load | kir.Store) -> bool:
    if isinstance(access, kir.Load):
        return not access.inputs
    return not (access.guard or access.combine or kir.indirections(access.index))
