"""The code generator for kernels with inner loops: a team of threads shares each row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphcore.backends.cuda.codegen.accumulators import (
    ReduceAccumulator,
    ScanAccumulator,
    converted,
)
from graphcore.backends.cuda.codegen.generator import MAX_WORKSPACE_BYTES, THREADS, Work, looping
from graphcore.backends.cuda.codegen.scope import Scope
from graphcore.backends.cuda.codegen.splits import SLOT_BYTES, WHOLE, Splits, is_divisible
from graphcore.backends.cuda.codegen.sweep import MIN_LANES, Sweep
from graphcore.backends.cuda.codegen.teams import Teams
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import extent
from graphcore.ir import dims

MAX_FLOAT32_TERMS, MAX_MEMBER_TERMS = 1 << 10, 128
"""A float32 sum of so few terms, in all or for each member, needs no `LongSum`."""


class Rows:
    headers: tuple[str, ...] = "team.cuh", "accumulators.cuh"

    def __init__(self, kernel: kir.Kernel, processors: int) -> None:
        self._kernel, self._teams = kernel, Teams(kernel)
        self._splits, self._processors = Splits(kernel, self._teams, processors), processors

    def work(self, sizes: Mapping[str, int], /) -> Work:
        teams, splits = self._teams, self._splits
        size, blocks, parts = teams.size(sizes), teams.blocks(sizes), splits.parts(sizes)
        local_bytes = dims.evaluate(teams.local_bytes, sizes)
        if parts > 1:
            stages = (
                looping("rows", blocks * parts, size, stage, parts) for stage in splits.stages
            )
            row_bytes = local_bytes + len(splits.slot) * parts * SLOT_BYTES
            launches = [launch for each in stages for launch in each]
            return Work(launches, dims.evaluate(teams.count, sizes) * row_bytes)
        if (block_bytes := local_bytes * THREADS // size) <= teams.shared_bytes:
            return Work(looping("rows", blocks, size, WHOLE, 1))
        blocks = min(blocks, max(MAX_WORKSPACE_BYTES // block_bytes, 2 * self._processors))
        return Work(looping("rows", blocks, size, WHOLE, 1), blocks * block_bytes)

    def emit(self, out: Writer, /) -> None:
        teams = self._teams
        with Scope.function(out, self._kernel, "rows", ["members", "stage", "parts"]) as scope:
            size = teams.fixed_size or "members"
            out.line("__shared__ Exchange exchange;")
            out.line(f"const Team team({size}, {int(teams.across)}, exchange);")
            out.line(f"const i64 teams = THREADS / team.size, rows = {scope.index(teams.count)};")
            if not self._splits.is_possible:
                out.line(f"stage = {WHOLE}, parts = 1;")
            with out.block("for (i64 task = blockIdx.x;; task += gridDim.x)"):
                self._emit_row(self._emit_task(scope))

    def _emit_task(self, scope: Scope) -> Scope:
        """Returns the scope of the team's row. A team that is not `live` takes the last."""
        out, teams, splits = scope.out, self._teams, self._splits
        out.line("const i64 group = parts == 1 ? task : quotient(task, parts);")
        out.line("const bool live = group * teams + team.number < rows;")
        # Nobody waits for an idle team of one, which must not read a row being replaced.
        out.line("if (group * teams >= rows || (!live && team.size == 1)) return;")
        row = out.let("i64", "lesser(group * teams + team.number, rows - 1)", "row")
        slots = f"(u64*)(workspace + rows * {scope.index(teams.local_bytes)})"
        slots += f" + {row} * {len(splits.slot)} * parts"
        out.line(f"const Split split{{team, live, stage, parts, task - group * parts, {slots}}};")
        if splits.is_possible:
            out.line(f"if (stage == {splits.last_stage} && split.part) continue;")
        teams.place_locals(scope, row)
        return scope.at(teams.rows, row).bound([kir.ROW], ["0"])

    def _emit_row(self, row: Scope) -> None:
        out = row.out
        for statement in self._kernel.body:
            if isinstance(statement, kir.Loop):
                row.hoist(kir.needs([statement]))
                stage = self._splits.stage[statement]
                (self._emit_scan if statement.ordered else self._emit_loop)(row, statement, stage)
                out.line("team.sync();")
                if self._splits.is_possible:
                    out.line(f"if (stage == {stage}) continue;")
            elif isinstance(statement, kir.Sort):
                self._emit_sort(row, statement)
        if self._kernel.plain:
            with out.block("if (live && team.member == 0)"):
                row.run(self._kernel.plain)
            out.line("team.sync();")

    def _emit_loop(self, row: Scope, loop: kir.Loop, stage: int) -> None:
        out, teams, points = row.out, self._teams, extent(loop.axes)
        # Most rows of an odd length start out of line, where a pack is slower than its elements.
        odd = bool(teams.rows) and isinstance(points, int) and points % MIN_LANES != 0
        sweep = Sweep(loop.axes, [loop], packs=not (teams.across or odd))
        short = max(MAX_FLOAT32_TERMS, MAX_MEMBER_TERMS * (teams.fixed_size or 1))
        long = not isinstance(points, int) or points > short
        reductions = {
            x: ReduceAccumulator(out, x, long) for x in loop.carried if isinstance(x, kir.Reduce)
        }

        def advance(scope: Scope) -> None:
            for reduction in reductions.values():
                reduction.advance(scope)

        own = _share(out, loop, stage, f"live ? {row.index(sweep.steps)} : 0")
        with out.loop("step", f"{own}.begin + team.member", f"{own}.end", "team.size") as step:
            sweep.emit_step(row, step, loop.body, advance)
            for reduction in reductions.values():
                reduction.end_step(out)
        for x, reduction in reductions.items():
            reduction.finish(row, stage, self._splits.slot[x])

    def _emit_scan(self, row: Scope, loop: kir.Loop, stage: int) -> None:
        """Writes a loop of scans. Members past its end repeat the last element, harmlessly."""
        out, carried = row.out, [x for x in loop.carried if isinstance(x, kir.Scan)]
        if not loop.axes:  # With one step there is no loop, and later statements use its values.
            for x in carried:
                row.known[x] = converted(out, row.value(x.operands[-1]), x.dtype)
            out.line("team.sync();")
            with out.block("if (live && team.member == 0)"):
                row.bound((), ()).run(loop.body)
            return
        scans = [ScanAccumulator(out, x, self._splits.slot[x]) for x in carried]
        if self._splits.is_possible and is_divisible(loop):
            self._emit_totals(row, loop, scans, stage - 1)
        own = _share(out, loop, stage, row.index(extent(loop.axes)))
        with out.loop("start", f"{own}.begin", f"{own}.end", "team.size") as start:
            at = out.let("i64", f"lesser({start} + team.member, {own}.end - 1)", "at")
            scope = row.at(loop.axes, at)
            for scan in scans:
                scan.advance(scope, f"{start} == 0")
            with out.block(f"if (live && {start} + team.member < {own}.end)"):
                scope.run(loop.body)

    def _emit_totals(
        self, row: Scope, loop: kir.Loop, scans: Sequence[ScanAccumulator], stage: int
    ) -> None:
        """Writes a part's totals. If others follow, it is of whole rounds, so no member is idle."""
        out = row.out
        with out.block(f"if (stage == {stage})"):
            own = _share(out, loop, stage, row.index(extent(loop.axes)))
            with out.loop("at", f"{own}.begin + team.member", f"{own}.end", "team.size") as at:
                scope = row.at(loop.axes, at)
                for scan in scans:
                    scan.add_to_total(scope, f"{at} < {own}.begin + team.size")
            for scan in scans:
                scan.keep_total(out, stage)
            out.line("continue;")
        with out.block(f"if (stage == {stage + 1} && split.part)"):
            for scan in scans:
                scan.resume(out)

    def _emit_sort(self, row: Scope, sort: kir.Sort) -> None:
        buffers = sort.keys, self._teams.orders[sort], sort.order
        keys, whole, order = (row.pointers[buffer] for buffer in buffers)
        count, wanted = (row.index(buffer.spec.size) for buffer in (sort.keys, sort.order))
        row.out.line(f"team.argsort<{int(sort.descending)}>({keys}, {whole}, {count});")
        with row.out.loop("at", "team.member", wanted, "team.size") as at:
            row.out.line(f"{order}[{at}] = {whole}[{at}];")
        row.out.line("team.sync();")


def _share(out: Writer, loop: kir.Loop, stage: int, steps: str) -> str:
    """Names the range of a loop's steps that this part takes."""
    parts = "parts" if is_divisible(loop) else "1"
    return out.let("Range", f"split.share({stage}, {steps}, {parts})", "steps")
