"""The code generator for a sort of long rows.

Blocks sort runs of each row in shared memory, and then each launch merges the runs in pairs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from graphcore.backends.cuda.codegen.generator import (
    MAX_WORKSPACE_BYTES,
    THREADS,
    Launch,
    Work,
    one_each,
)
from graphcore.backends.cuda.codegen.rows import Rows
from graphcore.backends.cuda.codegen.scope import Scope, register_type, setting
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import extent
from graphcore.ir import dims

MAX_SHORT = 512
"""A team sorts a row of so few keys by itself, among its kernel's local buffers."""

ENTRY_BYTES = 16
"""Those of a key with its position."""

RUN = 2048
"""The entries that fit in shared memory."""

MAX_BATCHES = 1024
"""Rows that would take more ask for a larger workspace, so that an absurd size fails at once."""


class LongSort:
    headers: tuple[str, ...] = (*Rows.headers, "runs.cuh")

    def __init__(
        self, kernel: kir.Kernel, fill: kir.Store, sort: kir.Sort, processors: int
    ) -> None:
        self._kernel, self._fill, self._sort = kernel, fill, sort
        self._short = Rows(kernel, processors)
        self._length, self._wanted = sort.keys.spec.size, sort.order.spec.size

    @classmethod
    def of(cls, kernel: kir.Kernel, processors: int) -> LongSort | None:
        """Recognises a kernel that only gathers keys, sorts them and goes through their order."""
        match kernel.body:
            case [kir.Loop(_, (), [kir.Store() as fill]), kir.Sort() as sort, kir.Loop(_, ())]:
                length = sort.keys.spec.size
                if len(kernel.locals) == 2 and (not isinstance(length, int) or length > MAX_SHORT):
                    return cls(kernel, fill, sort, processors)
        return None

    def work(self, sizes: Mapping[str, int], /) -> Work:
        """Plans to sort as many rows at once as have room, twice over, in the workspace."""
        known = self._length, self._wanted, extent(self._kernel.rows)
        length, wanted, count = (dims.evaluate(size, sizes) for size in known)
        if length <= MAX_SHORT:
            return self._short.work(sizes)
        if not (wanted and count):
            return Work(())

        def entries(width: int) -> int:
            return min(math.ceil(length / width) * min(width, wanted), length)

        widths = [RUN << doublings for doublings in range(((length - 1) // RUN).bit_length())]
        stages = [("sort_runs", math.ceil(length / RUN), 0)]
        stages += [("merge_runs", math.ceil(entries(width) / THREADS), width) for width in widths]
        stages += [("use_order", math.ceil(wanted / THREADS), 0)]
        room = entries(RUN)
        fitting = MAX_WORKSPACE_BYTES // (2 * room * ENTRY_BYTES)
        together = min(max(fitting, math.ceil(count / MAX_BATCHES)), count)
        launches: list[Launch] = []
        for first in range(0, count, together):
            source, target, rows = together * room, 0, min(together, count - first)
            for name, blocks, width in stages:
                settings = first, blocks, room, source, target, width
                launches += one_each(name, rows * blocks, *settings)
                source, target = target, source
        return Work(launches, 2 * together * room * ENTRY_BYTES)

    def emit(self, out: Writer, /) -> None:
        filling, using = self._kernel.loops
        if not isinstance(self._length, int):
            self._short.emit(out)
        with self._function(out, "sort_runs") as (row, run):
            with out.block("const auto entry = [&](i64 at)", ";"):
                inner = row.at(filling.axes, "at")
                key = inner.value(self._fill.value)
                out.line(f"return Entry{{{key}, {inner.index(self._fill.index)}}};")
            out.line(f"runs.sort<{RUN}>({run}, entry);")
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
        """Opens a function. Gives a row's scope, and the block's number within the row."""
        kernel = self._kernel
        settings = "first_row", "blocks", "room", "source", "target", "width"
        counts = [extent(kernel.rows), setting("blocks").dim]
        with Scope.task(out, kernel, name, counts, settings) as (scope, (row, block)):
            length, wanted = scope.index(self._length), scope.index(self._wanted)
            key, descending = register_type(self._sort.keys.spec.dtype), int(self._sort.descending)
            out.line(f"using Entry = Keyed<{key}, {descending}>;")
            out.line(f"static_assert(sizeof(Entry) == {ENTRY_BYTES});")
            out.line(f"Entry* const own = (Entry*)workspace + {row} * room;")
            out.line(f"const Runs<Entry> runs{{own + source, own + target, {length}, {wanted}}};")
            yield scope.at(kernel.rows, f"(first_row + {row})"), block
