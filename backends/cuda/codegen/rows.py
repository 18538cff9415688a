"""The code generator for kernels with inner loops: a team of threads shares each row.

A team is from one thread to a whole block, by the length of the loops. Its members are neighbours
if a row's elements are; if it is the rows that lie side by side, the teams interleave instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from graphcore.backends.cuda.codegen.generator import THREADS, Launch, Work, launches
from graphcore.backends.cuda.codegen.scope import (
    Scope,
    function_of,
    literal,
    register_type,
    stored_type,
)
from graphcore.backends.cuda.codegen.sweep import (
    PACK_BYTES,
    Sweep,
    accesses_of,
    coalescing,
    densest_last,
)
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import ir
from graphcore.compilers.kernels.contraction import extent
from graphcore.ir import Size, TensorSpec, dims, ops
from graphcore.ir.dtypes import FLOAT32, INT64, DType

ELEMENTS_PER_MEMBER = 8
"""Two packs, so that a thread has more than one load in flight."""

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
        self._fixed_team = None if dims.symbols(sizes) else self._team({})
        self._shared_bytes = SPARE_SHARED_BYTES
        """A block's room for its teams' local buffers. If they need more, they use none of it."""
        self._fixed_place = False
        if self._fixed_team and isinstance(self._local_bytes, int):
            needed = self._local_bytes * THREADS // self._fixed_team
            self._shared_bytes, self._fixed_place = needed * (needed <= MAX_SHARED_BYTES), True

    def _team(self, sizes: Mapping[str, int]) -> int:
        longest = max(dims.evaluate(extent(loop.axes), sizes) for loop in self._kernel.loops)
        size = min(_power_of_two(math.ceil(longest / ELEMENTS_PER_MEMBER)), THREADS)
        if not self._across:
            return size
        rows = dims.evaluate(extent(self._rows), sizes)
        if rows >= ENOUGH_THREADS:
            return 1
        filling = min(ENOUGH_THREADS // _power_of_two(rows), MAX_INTERLEAVED_TEAM)
        return min(size, max(THREADS // _power_of_two(rows), filling, MIN_INTERLEAVED_TEAM))

    def work(self, sizes: Mapping[str, int], /) -> Work:
        team = self._team(sizes)
        blocks = math.ceil(dims.evaluate(extent(self._rows), sizes) * team / THREADS)
        each = dims.evaluate(self._local_bytes, sizes) * THREADS // team
        if each <= self._shared_bytes:
            return Work(launches(Launch("rows", blocks, (team,))))
        blocks = min(blocks, max(MAX_WORKSPACE_BYTES // each, 1))
        return Work(launches(Launch("rows", blocks, (team,))), blocks * each)

    def emit(self, out: Writer, /) -> None:
        with Scope.function(out, self._kernel, "rows", ["members"]) as scope:
            out.line("__shared__ Exchange exchange;")
            out.line(
                f"const Team team({self._fixed_team or 'members'}, {int(self._across)}, exchange);"
            )
            out.line(
                f"const i64 teams = THREADS / team.size, rows = {scope.index(extent(self._rows))};"
            )
            self._place_locals(scope)
            with out.loop("first", "blockIdx.x * teams", "rows", "gridDim.x * teams") as first:
                out.line(f"const bool live = {first} + team.number < rows;")
                # Nobody waits for an idle team of one, which must not read a row being replaced.
                out.line("if (!live && team.size == 1) break;")
                position = out.let("i64", f"lesser({first} + team.number, rows - 1)", "row")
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
        out, sweep = row.out, Sweep(loop.axes, [loop], packs=not self._across)
        points = extent(loop.axes)
        short = max(MAX_FLOAT32_TERMS, MAX_MEMBER_TERMS * (self._fixed_team or 1))
        long = not isinstance(points, int) or points > short
        folds = [_Folding(out, x, long) for x in loop.carried if isinstance(x, ir.Fold)]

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
        """Members past the end repeat the last element, which only those after them would see."""
        out, count = row.out, row.index(extent(loop.axes))
        running = [x for x in loop.carried if isinstance(x, ir.Running)]
        if not loop.axes:  # With one step there is no loop, and later statements use its values.
            for x in running:
                row.known[x] = _named(out, row.value(x.operands[-1]), x.dtype)
            out.line("team.sync();")
            with out.block("if (live && team.member == 0)"):
                row.bound((), ()).run(loop.body)
            return
        scans = [_scanning(out, x) for x in running]
        with out.loop("start", "0", count, "team.size") as start:
            at = out.let("i64", f"lesser({start} + team.member, {count} - 1)", "at")
            scope = row.at(loop.axes, at)
            for advance in scans:
                advance(scope, f"{start} == 0")
            with out.block(f"if (live && {start} + team.member < {count})"):
                scope.run(loop.body)

    def _emit_sort(self, row: Scope, sort: ir.Sort) -> None:
        keys, whole, order = (row.pointers[x] for x in (sort.keys, self._orders[sort], sort.order))
        count, wanted = (row.index(buffer.spec.size) for buffer in (sort.keys, sort.order))
        row.out.line(f"team.sort({keys}, {whole}, {count}, {int(sort.descending)});")
        with row.out.loop("at", "team.member", wanted, "team.size") as at:
            row.out.line(f"{order}[{at}] = {whole}[{at}];")
        row.out.line("team.sync();")


class _Folding:
    """A member's part of a fold."""

    def __init__(self, out: Writer, fold: ir.Fold, long: bool) -> None:
        self._fold, self._name = fold, out.fresh("fold")
        dtype = fold.carried_dtype(widen=fold.combine is ops.mul)
        self._kind = register_type(dtype)
        self._drifts = long and fold.combine is ops.add and dtype == FLOAT32
        plain = f"{self._kind} {self._name} = {literal(fold.identity, dtype)};"
        out.line(f"LongSum {self._name};" if self._drifts else plain)

    def advance(self, scope: Scope) -> None:
        part = self._name + ".part" * self._drifts
        operands = [f"{self._kind}({scope.value(x)})" for x in self._fold.operands]
        function = "op::multiply_add" if len(operands) == 2 else function_of(self._fold.combine)
        scope.out.line(f"{part} = {function}({', '.join([*operands, part])});")

    def end_step(self, out: Writer) -> None:
        if self._drifts:
            out.line(f"{self._name}.step();")

    def finish(self, row: Scope) -> None:
        part = self._name + ".result()" * self._drifts
        total = f"team.fold({part}, {_combiner(function_of(self._fold.combine) + '(a, b)')})"
        row.known[self._fold] = _named(row.out, total, self._fold.dtype)


def _scanning(out: Writer, running: ir.Running) -> Callable[[Scope, str], None]:
    """Declares a scan's carry, and gives what advances it."""
    kind = register_type(running.carried_dtype(widen=running.combine in (ops.add, ops.mul)))
    affine, carry = len(running.operands) == 2, out.fresh("carry")
    element = f"Affine<{kind}>" if affine else kind
    combine = _combiner("b.after(a)" if affine else f"{function_of(running.combine)}(a, b)")
    out.line(f"{element} {carry}{{}};")

    def advance(scope: Scope, first: str) -> None:
        operands = ", ".join(f"{kind}({scope.value(x)})" for x in running.operands)
        result = f"team.scan({element}{{{operands}}}, {carry}, {first}, {combine})"
        scope.known[running] = _named(out, result + ".offset" * affine, running.dtype)

    return advance


def _combiner(expression: str) -> str:
    return f"[](auto a, auto b) {{ return {expression}; }}"


def _named(out: Writer, expression: str, dtype: DType) -> str:
    return out.let(register_type(dtype), f"convert<{stored_type(dtype)}>({expression})")


def _room(buffer: ir.Buffer) -> Size:
    return dims.ceil_divide(buffer.spec.nbytes, PACK_BYTES) * PACK_BYTES


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
