"""The code generator for a scan whose rows are too few to fill the GPU, and so are cut into parts.

One launch totals each part. In the next, each scans on from the totals before it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from graphcore.backends.cuda.codegen.carried import Scanning
from graphcore.backends.cuda.codegen.generator import THREADS, Work, one_each
from graphcore.backends.cuda.codegen.rows import ENOUGH_THREADS, Rows
from graphcore.backends.cuda.codegen.scope import Scope, setting
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import ir
from graphcore.compilers.kernels.contraction import extent
from graphcore.ir import Size, dims, ops

MIN_ROUNDS, MIN_PARTS = 8, 4
"""A part takes a team so many rounds. Fewer, or fewer parts, would not repay reading it twice."""


class LongScan(Rows):
    def __init__(self, kernel: ir.Kernel, loop: ir.Loop, running: ir.Running) -> None:
        super().__init__(kernel)
        self._loop, self._scanning = loop, Scanning(running)
        self._count, self._length = extent(kernel.rows), extent(loop.axes)

    @classmethod
    def of(cls, kernel: ir.Kernel) -> LongScan | None:
        """Not for a product, whose parts could overflow where the whole does not."""
        match kernel.body:
            case [ir.Loop([_, *_], [ir.Running(operands=[_]) as running]) as loop]:
                if running.combine is not ops.mul:
                    scan = cls(kernel, loop, running)
                    if dims.symbols([scan._count, scan._length]) or scan._parts({}) > 1:
                        return scan
        return None

    def _span(self, sizes: Mapping[str, int]) -> int:
        """The length of a part, in whole rounds of a team."""
        team = self._team(sizes)
        rounds = max(math.ceil(dims.evaluate(self._length, sizes) / team), 1)
        wanted = ENOUGH_THREADS // (max(self._blocks(sizes), 1) * THREADS)
        parts = min(wanted, rounds // MIN_ROUNDS)
        return team * (math.ceil(rounds / parts) if parts >= MIN_PARTS else rounds)

    def _parts(self, sizes: Mapping[str, int]) -> int:
        return math.ceil(dims.evaluate(self._length, sizes) / self._span(sizes))

    def work(self, sizes: Mapping[str, int], /) -> Work:
        blocks, parts = self._blocks(sizes), self._parts(sizes)
        earlier, settings = max(parts - 1, 0), (self._team(sizes), parts, self._span(sizes))
        launches = one_each("totals", blocks * earlier, *settings)
        launches += one_each("scan", blocks * parts, *settings)
        totals = earlier * dims.evaluate(self._count, sizes)
        return Work(launches, totals * self._scanning.dtype.itemsize)

    def emit(self, out: Writer, /) -> None:
        scanning, parts = self._scanning, setting("parts").dim
        with self._part(out, "totals", parts - 1) as row:
            out.line(f"{scanning.kind} total{{}};")
            with out.loop("at", "begin + team.member", "end", "team.size") as at:
                term = out.let(scanning.kind, scanning.term(row.at(self._loop.axes, at)))
                out.line(f"total = {at} < begin + team.size ? {term} : combine(total, {term});")
            out.line("total = team.fold(total, combine);")
            out.line("if (live && team.member == 0) totals[part] = total;")
        with self._part(out, "scan", parts) as row:
            carry = scanning.declare(out)
            with out.loop("earlier", "0", "part", "1") as at:
                out.line(f"{carry} = {at} ? combine({carry}, totals[{at}]) : totals[0];")
            self._emit_rounds(row, self._loop, {scanning: carry}, "begin", "end")

    @contextmanager
    def _part(self, out: Writer, name: str, parts: Size) -> Iterator[Scope]:
        """The scope of a team's row, in a block that has one part of it, from `begin` to `end`."""
        settings, kind = ["members", "parts", "span"], self._scanning.kind
        with Scope.task(out, self._kernel, name, [self._count, parts], settings) as (scope, task):
            self._emit_team(scope)
            position = self._emit_position(out, f"{task[0]} * teams")
            out.line(f"const i64 part = {task[1]}, begin = part * span;")
            out.line(f"const i64 end = lesser(begin + span, {scope.index(self._length)});")
            out.line(f"{kind}* const totals = ({kind}*)workspace + {position} * (parts - 1);")
            out.line(f"const auto combine = {self._scanning.combiner};")
            row = scope.at(self._rows, position)
            row.hoist(ir.needs([self._loop]))
            yield row
