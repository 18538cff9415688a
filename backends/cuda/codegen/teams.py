"""How the threads of a block share its rows, and where each row's local buffers are.

A team is from one thread to a whole block, by the length of the loops. Its members are neighbours
if a row's elements are; if it is the rows that lie side by side, the teams interleave instead.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from graphcore.backends.cuda.codegen.generator import THREADS
from graphcore.backends.cuda.codegen.scope import Scope, stored_type
from graphcore.backends.cuda.codegen.sweep import PACK_BYTES, coalescing, densest_last
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import extent
from graphcore.ir import TensorSpec, dims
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
"""Larger local buffers go in the workspace."""


class Teams:
    def __init__(self, kernel: kir.Kernel) -> None:
        accesses = [x for x in kir.accesses(kernel.loops) if not x.buffer.local]
        self.rows, self.count = densest_last(kernel.rows, accesses), extent(kernel.rows)
        best = (max((coalescing(accesses, a) for a in x.axes), default=0) for x in kernel.loops)
        self.across = bool(kernel.rows) and coalescing(accesses, self.rows[-1]) > sum(best)
        self._lengths = [extent(loop.axes) for loop in kernel.loops]

        sorts = [each for each in kernel.body if isinstance(each, kir.Sort)]
        self.orders = {
            sort: kir.Buffer(TensorSpec(sort.keys.spec.shape, INT64), local=True) for sort in sorts
        }
        """Where each sort puts all of its positions in order."""
        buffers = *kernel.locals, *self.orders.values()
        self._locals = {buffer: dims.round_up(buffer.spec.nbytes, PACK_BYTES) for buffer in buffers}
        self.local_bytes = dims.total(self._locals.values())
        deciding = [*self._lengths, self.local_bytes, self.count if self.across else 0]
        self.fixed_size = None if dims.symbols(deciding) else self.size({})
        self.shared_bytes = SPARE_SHARED_BYTES
        """A block's room for its teams' local buffers. If they need more, they use none of it."""
        if self.fixed_size:
            needed = dims.evaluate(self.local_bytes, {}) * THREADS // self.fixed_size
            self.shared_bytes = needed if needed <= MAX_SHARED_BYTES else 0

    def size(self, sizes: Mapping[str, int]) -> int:
        # The fewer teams a block has, the more of its shared memory there is for each.
        fitting = dims.evaluate(self.local_bytes, sizes) * THREADS / SPARE_SHARED_BYTES
        longest = max(dims.evaluate(length, sizes) for length in self._lengths)
        wanted = max(longest / ELEMENTS_PER_MEMBER, fitting)
        size = min(_power_of_two(math.ceil(wanted)), THREADS)
        if not self.across:
            return size
        rows = dims.evaluate(self.count, sizes)
        if rows >= ENOUGH_THREADS:
            return 1
        filling = min(ENOUGH_THREADS // _power_of_two(rows), MAX_INTERLEAVED_TEAM)
        return min(size, max(THREADS // _power_of_two(rows), filling, MIN_INTERLEAVED_TEAM))

    def blocks(self, sizes: Mapping[str, int]) -> int:
        return math.ceil(dims.evaluate(self.count, sizes) * self.size(sizes) / THREADS)

    def place_locals(self, scope: Scope, row: str) -> None:
        """Places the local buffers: with the team, or with the row if they outlast a launch."""
        if not self._locals:
            return
        out, each, room = scope.out, scope.index(self.local_bytes), self.shared_bytes
        memory = (
            f"workspace + (split.is_whole() ? blockIdx.x * teams + team.number : {row}) * {each}"
        )
        if room:
            out.line(f"__shared__ Pack<char, 16> shared[{room // PACK_BYTES}];")
            is_near = f"split.is_whole() && teams * {each} <= {room}"
            memory = f"{is_near} ? (char*)shared + team.number * {each} : {memory}"
        for buffer, nbytes in self._locals.items():
            kind, name = stored_type(buffer.spec.dtype), out.fresh("local")
            out.line(f"{kind}* const {name} = ({kind}*)({memory});")
            scope.pointers[buffer], memory = name, f"(char*){name} + {scope.index(nbytes)}"


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
