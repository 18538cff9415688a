"""The code generator for kernels with inner loops: a team of threads shares each row.

A team is from one thread to a whole block, by the length of the loops. Its members are neighbours
if a row's elements are; if it is the rows that lie side by side, the teams interleave instead.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from graphcore.backends.cuda.codegen.carried import Folding, Scanning, converted
from graphcore.backends.cuda.codegen.generator import THREADS, Work, looping
from graphcore.backends.cuda.codegen.scope import Scope, stored_type
from graphcore.backends.cuda.codegen.sweep import (
    MIN_LANES,
    PACK_BYTES,
    Sweep,
    accesses_of,
    coalescing,
    densest_last,
)
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import ir
from graphcore.compilers.kernels.contraction import extent
from graphcore.ir import Size, TensorSpec, dims
from graphcore.ir.dtypes import INT64

ELEMENTS_PER_MEMBER = 16
"""Four packs: a thread has several loads in flight, and its shuffles cost little beside them."""

MIN_INTERLEAVED_TEAM, MAX_INTERLEAVED_TEAM = 8, 32
"""A warp then reads 32 neighbouring rows; or 8, whose floats still fill a sector of memory."""

ENOUGH_THREADS = 1 << 17
"""So many fill the largest GPU."""

SPARE_SHARED_BYTES = 16 << 10
"""What a block keeps for local buffers of symbolic size. More would leave fewer blocks running."""

MAX_SHARED_BYTES = 32 << 10
MAX_WORKSPACE_BYTES = 256 << 20
"""Larger local buffers go in the workspace, and as many blocks run as have room there."""

MAX_FLOAT32_TERMS, MAX_MEMBER_TERMS = 1 << 10, 128
"""A float32 sum of so few terms, in all or for each member, needs no `LongSum`."""


class Rows:
    headers: tuple[str, ...] = ("team.cuh",)

    def __init__(self, kernel: ir.Kernel) -> None:
        self._kernel = kernel
        self._plain = kernel.plain
        accesses = [x for x in accesses_of(kernel.loops) if not x.buffer.local]
        self._rows = densest_last(kernel.rows, accesses)
        along = sum(
            max((coalescing(accesses, a) for a in loop.axes), default=0) for loop in kernel.loops
        )
        self._across = bool(kernel.rows) and coalescing(accesses, self._rows[-1]) > along

        sorts = [each for each in kernel.body if isinstance(each, ir.Sort)]
        self._orders = {
            sort: ir.Buffer(TensorSpec(sort.keys.spec.shape, INT64), local=True) for sort in sorts
        }
        self._locals = [*kernel.locals, *self._orders.values()]
        self._local_bytes = dims.total(map(_room, self._locals))
        sizes = [extent(loop.axes) for loop in kernel.loops] + [extent(kernel.rows)] * self._across
        self._fixed_team = None if dims.symbols([*sizes, self._local_bytes]) else self._team({})
        self._shared_bytes = SPARE_SHARED_BYTES
        """A block's room for its teams' local buffers. If they need more, they use none of it."""
        self._fixed_place = False
        if self._fixed_team and isinstance(self._local_bytes, int):
            needed = self._local_bytes * THREADS // self._fixed_team
            self._shared_bytes, self._fixed_place = needed * (needed <= MAX_SHARED_BYTES), True

    def _team(self, sizes: Mapping[str, int]) -> int:
        longest = max(dims.evaluate(extent(loop.axes), sizes) for loop in self._kernel.loops)
        # The fewer teams a block has, the more of its shared memory there is for each.
        fitting = dims.evaluate(self._local_bytes, sizes) * THREADS / SPARE_SHARED_BYTES
        size = min(_power_of_two(math.ceil(max(longest / ELEMENTS_PER_MEMBER, fitting))), THREADS)
        if not self._across:
            return size
        rows = dims.evaluate(extent(self._rows), sizes)
        if rows >= ENOUGH_THREADS:
            return 1
        filling = min(ENOUGH_THREADS // _power_of_two(rows), MAX_INTERLEAVED_TEAM)
        return min(size, max(THREADS // _power_of_two(rows), filling, MIN_INTERLEAVED_TEAM))

    def _blocks(self, sizes: Mapping[str, int]) -> int:
        return math.ceil(dims.evaluate(extent(self._rows), sizes) * self._team(sizes) / THREADS)

    def work(self, sizes: Mapping[str, int], /) -> Work:
        team, blocks = self._team(sizes), self._blocks(sizes)
        each = dims.evaluate(self._local_bytes, sizes) * THREADS // team
        if each <= self._shared_bytes:
            return Work(looping("rows", blocks, team))
        blocks = min(blocks, max(MAX_WORKSPACE_BYTES // each, 1))
        return Work(looping("rows", blocks, team), blocks * each)

    def emit(self, out: Writer, /) -> None:
        with Scope.function(out, self._kernel, "rows", ["members"]) as scope:
            self._emit_team(scope)
            self._place_locals(scope)
            with out.loop("first", "blockIdx.x * teams", "rows", "gridDim.x * teams") as first:
                position = self._emit_position(out, first)
                row = scope.at(self._rows, position).bound([ir.ROW], ["0"])
                for statement in self._kernel.body:
                    if isinstance(statement, ir.Loop):
                        row.hoist(ir.needs([statement]))
                        (self._emit_scan if statement.ordered else self._emit_loop)(row, statement)
                        out.line("team.sync();")
                    elif isinstance(statement, ir.Sort):
                        self._emit_sort(row, statement)
                if self._plain:
                    with out.block("if (live && team.member == 0)"):
                        row.run(self._plain)
                    out.line("team.sync();")

    def _emit_team(self, scope: Scope) -> None:
        out, size = scope.out, self._fixed_team or "members"
        out.line("__shared__ Exchange exchange;")
        out.line(f"const Team team({size}, {int(self._across)}, exchange);")
        out.line(
            f"const i64 teams = THREADS / team.size, rows = {scope.index(extent(self._rows))};"
        )

    def _emit_position(self, out: Writer, first: str) -> str:
        """That of a team's row, given the block's first. If it is not `live`, it is the last."""
        out.line(f"const bool live = {first} + team.number < rows;")
        # Nobody waits for an idle team of one, which must not read a row being replaced.
        out.line("if (!live && team.size == 1) return;")
        return out.let("i64", f"lesser({first} + team.number, rows - 1)", "row")

    def _place_locals(self, scope: Scope) -> None:
        if not self._locals:
            return
        out, each, room = scope.out, scope.index(self._local_bytes), self._shared_bytes
        memory = f"workspace + (blockIdx.x * teams + team.number) * {each}"
        if room:
            out.line(f"__shared__ Pack<char, 16> shared[{room // PACK_BYTES}];")
            near = f"(char*)shared + team.number * {each}"
            memory = near if self._fixed_place else f"teams * {each} <= {room} ? {near} : {memory}"
        for buffer in self._locals:
            kind, name = stored_type(buffer.spec.dtype), out.fresh("local")
            out.line(f"{kind}* const {name} = ({kind}*)({memory});")
            scope.pointers[buffer], memory = name, f"(char*){name} + {scope.index(_room(buffer))}"

    def _emit_loop(self, row: Scope, loop: ir.Loop) -> None:
        out, points = row.out, extent(loop.axes)
        # Most rows of an odd length start out of line, where a pack is slower than its elements.
        odd = bool(self._rows) and isinstance(points, int) and points % MIN_LANES != 0
        sweep = Sweep(loop.axes, [loop], packs=not (self._across or odd))
        short = max(MAX_FLOAT32_TERMS, MAX_MEMBER_TERMS * (self._fixed_team or 1))
        long = not isinstance(points, int) or points > short
        folds = [Folding(out, x, long) for x in loop.carried if isinstance(x, ir.Fold)]

        def advance(scope: Scope) -> None:
            for fold in folds:
                fold.advance(scope)

        steps = out.let("i64", f"live ? {row.index(sweep.steps)} : 0", "steps")
        with out.loop("step", "team.member", steps, "team.size") as step:
            sweep.emit_step(row, step, loop.body, advance)
            for fold in folds:
                fold.end_step(out)
        for fold in folds:
            fold.finish(row)

    def _emit_scan(self, row: Scope, loop: ir.Loop) -> None:
        out = row.out
        running = [x for x in loop.carried if isinstance(x, ir.Running)]
        if not loop.axes:  # With one step there is no loop, and later statements use its values.
            for x in running:
                row.known[x] = converted(out, row.value(x.operands[-1]), x.dtype)
            out.line("team.sync();")
            with out.block("if (live && team.member == 0)"):
                row.bound((), ()).run(loop.body)
            return
        carries = {scan: scan.declare(out) for scan in map(Scanning, running)}
        self._emit_rounds(row, loop, carries, "0", row.index(extent(loop.axes)))

    def _emit_rounds(
        self, row: Scope, loop: ir.Loop, carries: Mapping[Scanning, str], begin: str, end: str
    ) -> None:
        """Members past the end repeat the last element, which only those after them would see."""
        out = row.out
        with out.loop("start", begin, end, "team.size") as start:
            at = out.let("i64", f"lesser({start} + team.member, {end} - 1)", "at")
            scope = row.at(loop.axes, at)
            for scan, carry in carries.items():
                scan.advance(scope, carry, f"{start} == 0")
            with out.block(f"if (live && {start} + team.member < {end})"):
                scope.run(loop.body)

    def _emit_sort(self, row: Scope, sort: ir.Sort) -> None:
        keys, whole, order = (row.pointers[x] for x in (sort.keys, self._orders[sort], sort.order))
        count, wanted = (row.index(buffer.spec.size) for buffer in (sort.keys, sort.order))
        row.out.line(f"team.argsort<{int(sort.descending)}>({keys}, {whole}, {count});")
        with row.out.loop("at", "team.member", wanted, "team.size") as at:
            row.out.line(f"{order}[{at}] = {whole}[{at}];")
        row.out.line("team.sync();")


def _room(buffer: ir.Buffer) -> Size:
    return dims.ceil_divide(buffer.spec.nbytes, PACK_BYTES) * PACK_BYTES


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
