"""The code generator for a sort of rows that are too long for a block's shared memory.

Blocks sort runs of each row, and then each launch merges the runs in pairs.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from graphcore.backends.cuda.codegen.generator import THREADS, Launch, Work, one_each
from graphcore.backends.cuda.codegen.rows import MAX_WORKSPACE_BYTES, Rows
from graphcore.backends.cuda.codegen.scope import Scope, register_type
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import ir
from graphcore.compilers.kernels.contraction import extent
from graphcore.ir import Size, dims

ENTRY_BYTES = 16
"""Those of a key with its position."""

RUN = 2048
"""The entries that fit in shared memory."""


class LongSort:
    headers: tuple[str, ...] = "team.cuh", "runs.cuh"

    def __init__(self, kernel: ir.Kernel, fill: ir.Store, sort: ir.Sort) -> None:
        self._kernel, self._fill, self._sort = kernel, fill, sort
        self._short = Rows(kernel)
        self._length, self._wanted = sort.keys.spec.size, sort.order.spec.size
        self._blocks: dict[str, Size] = {
            "sort_runs": dims.ceil_divide(self._length, RUN),
            "merge_runs": dims.ceil_divide(self._length, THREADS),
            "use_order": dims.ceil_divide(self._wanted, THREADS),
        }
        """Those that each function has for a row."""

    @classmethod
    def of(cls, kernel: ir.Kernel) -> LongSort | None:
        """For a kernel that only gathers keys, sorts them and goes through their order."""
        match kernel.body:
            case [ir.Loop(_, (), [ir.Store() as fill]), ir.Sort() as sort, ir.Loop(_, ())]:
                length = sort.keys.spec.size
                if len(kernel.locals) == 2 and (not isinstance(length, int) or length > RUN):
                    return cls(kernel, fill, sort)
        return None

    def work(self, sizes: Mapping[str, int], /) -> Work:
        """As many rows are sorted at once as have room, twice over, in the workspace."""
        length, count = (dims.evaluate(n, sizes) for n in (self._length, extent(self._kernel.rows)))
        if length <= RUN:
            return self._short.work(sizes)
        widths = [RUN << doublings for doublings in range(((length - 1) // RUN).bit_length())]
        stages = [("sort_runs", 0), *(("merge_runs", width) for width in widths), ("use_order", 0)]
        together = max(min(MAX_WORKSPACE_BYTES // (2 * length * ENTRY_BYTES), count), 1)
        launches: list[Launch] = []
        for first in range(0, count, together):
            source, target = together * length, 0
            for name, width in stages:
                blocks = dims.evaluate(self._blocks[name], sizes) * min(together, count - first)
                launches += one_each(name, blocks, first, source, target, width)
                source, target = target, source
        return Work(launches, 2 * min(together, count) * length * ENTRY_BYTES)

    def emit(self, out: Writer, /) -> None:
        filling, using = self._kernel.loops
        if not isinstance(self._length, int):
            self._short.emit(out)
        with self._function(out, "sort_runs") as (row, run):
            with out.block("const auto entry = [&](i64 at)", ";"):
                inner = row.at(filling.axes, "at")
                key = inner.value(self._fill.value)
                out.line(f"return Entry{{{key}, {inner.index(self._fill.index)}}};")
            out.line(f"runs.sort<{RUN}>({run} * {RUN}, entry);")
        with self._function(out, "merge_runs") as (_, block):
            out.line(f"runs.merge({block} * THREADS + threadIdx.x, width);")
        with self._function(out, "use_order") as (row, block):
            at = out.let("i64", f"{block} * THREADS + threadIdx.x", "at")
            out.line(f"if ({at} >= runs.wanted) return;")
            inner = row.at(using.axes, at)
            for load in self._kernel.loads:
                if load.buffer is self._sort.order:
                    inner.known[load] = out.let("i64", f"runs.from[{inner.index(load.index)}].at")
            inner.run(using.body)

    @contextmanager
    def _function(self, out: Writer, name: str) -> Iterator[tuple[Scope, str]]:
        """The scope of a row, and the number of the block among those of the row."""
        kernel, settings = self._kernel, ["first_row", "source", "target", "width"]
        counts = [extent(kernel.rows), self._blocks[name]]
        with Scope.task(out, kernel, name, counts, settings) as (scope, (row, block)):
            length, wanted = scope.index(self._length), scope.index(self._wanted)
            key, descending = register_type(self._sort.keys.spec.dtype), int(self._sort.descending)
            out.line(f"using Entry = Keyed<{key}, {descending}>;")
            out.line(f"Entry* const own = (Entry*)workspace + {row} * {length};")
            out.line(f"const Runs<Entry> runs{{own + source, own + target, {length}, {wanted}}};")
            yield scope.at(kernel.rows, f"(first_row + {row})"), block
