"""Decides whether rows that are too few to fill the GPU are split into parts, each for a team.

Nothing orders the blocks of a launch, so the kernel then runs in stages, with a launch for each.
A loop is one stage. A scan is two: the totals of the parts, and the scan on from those before.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from graphcore.backends.cuda.codegen.teams import Teams
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import extent
from graphcore.ir import dims, ops

WHOLE = -1
"""The stage of a launch that runs all of the kernel, on whole rows."""

BLOCKS_PER_PROCESSOR = 8
"""As many as can be resident, which is what keeps the memory busy."""

MIN_ELEMENTS, MIN_PARTS = 16, 4
"""For each member, and of each row. Fewer would not repay the launches."""

SLOT_BYTES = 8
"""What a part keeps of one reduction or scan."""


class Splits:
    def __init__(self, kernel: kir.Kernel, teams: Teams, processors: int) -> None:
        self._teams, self._processors = teams, processors
        counts = (2 if loop.ordered and is_divisible(loop) else 1 for loop in kernel.loops)
        ends = list(itertools.accumulate(counts))
        self.stage = {loop: end - 1 for loop, end in zip(kernel.loops, ends, strict=True)}
        """That of each loop. The totals of a scan have the one before."""
        self.last_stage = ends[-1]
        """That of the statements which are in no loop."""
        self.stages = range(self.last_stage + bool(kernel.plain))
        carried = (x for loop in kernel.loops for x in loop.carried)
        self.slot = {x: at for at, x in enumerate(carried)}
        self._lengths = [extent(loop.axes) for loop in kernel.loops if is_divisible(loop)]
        self.is_possible = all(map(_can_be_a_stage, kernel.body)) and self._may_repay()

    def parts(self, sizes: Mapping[str, int]) -> int:
        return self._wanted(sizes) if self.is_possible else 1

    def _longest(self, sizes: Mapping[str, int]) -> int:
        return max((dims.evaluate(length, sizes) for length in self._lengths), default=0)

    def _wanted(self, sizes: Mapping[str, int]) -> int:
        filling = BLOCKS_PER_PROCESSOR * self._processors // max(self._teams.blocks(sizes), 1)
        parts = min(filling, self._longest(sizes) // (self._teams.size(sizes) * MIN_ELEMENTS))
        return parts if parts >= MIN_PARTS else 1

    def _may_repay(self) -> bool:
        teams = self._teams
        if dims.symbols(self._lengths):
            return True
        if teams.fixed_size and not dims.symbols([teams.count]):
            return self._wanted({}) > 1
        return self._longest({}) >= (teams.fixed_size or 1) * MIN_ELEMENTS * MIN_PARTS


def is_divisible(loop: kir.Loop) -> bool:
    """Whether a loop can be split into parts. If not, the first part takes it all.

    A part of a product could overflow where the whole does not, and a scan of a scan has no totals
    until the first has run.
    """
    if any(x.combine is ops.mul for x in loop.carried):
        return False
    terms = [x.operands for x in loop.carried]
    return not loop.ordered or all(len(x) == 1 and kir.STEP not in x[0].varies for x in terms)


def _can_be_a_stage(statement: kir.Statement) -> bool:
    """Whether a loop can be a launch. One with no axes may store where other parts would read."""
    if isinstance(statement, kir.Loop):
        return bool(statement.axes) or not (statement.ordered or statement.body)
    return not isinstance(statement, kir.Sort)
