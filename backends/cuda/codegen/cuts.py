"""Decides whether rows that are too few to fill the GPU are cut into parts, each for a team.

Nothing orders the blocks of a launch, so the kernel then runs in stages, with a launch for each.
A loop is one stage. A scan is two: the totals of the parts, and the scan on from those before.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from graphcore.backends.cuda.codegen.teams import Teams
from graphcore.compilers.kernels import ir
from graphcore.ir import dims, ops

WHOLE = -1
"""The stage of a launch that runs all of the kernel, on whole rows."""

BLOCKS_PER_PROCESSOR = 8
"""As many as can be resident, which is what keeps the memory busy."""

MIN_ELEMENTS, MIN_PARTS = 16, 4
"""For each member, and of each row. Fewer would not repay the launches."""

SLOT_BYTES = 8
"""What a part keeps of one fold or scan."""


class Cuts:
    def __init__(self, kernel: ir.Kernel, teams: Teams, processors: int) -> None:
        self._teams, self._processors = teams, processors
        counts = (2 if loop.ordered else 1 for loop in kernel.loops)
        *firsts, self.last_stage = itertools.accumulate(counts, initial=0)
        self.stage = dict(zip(kernel.loops, firsts, strict=True))
        """The first of each loop. The statements that are in no loop have the last."""
        self.stages = range(self.last_stage + bool(kernel.plain))
        carried = (x for loop in kernel.loops for x in loop.carried)
        self.slot = {x: at for at, x in enumerate(carried)}
        self.is_possible = all(map(_can_be_cut, kernel.body)) and self._may_repay()

    def parts(self, sizes: Mapping[str, int]) -> int:
        return self._wanted(sizes) if self.is_possible else 1

    def _wanted(self, sizes: Mapping[str, int]) -> int:
        teams = self._teams
        if not 0 < (blocks := teams.blocks(sizes)) < self._processors:
            return 1
        most = teams.longest(sizes) // (teams.size(sizes) * MIN_ELEMENTS)
        parts = min(BLOCKS_PER_PROCESSOR * self._processors // blocks, most)
        return parts if parts >= MIN_PARTS else 1

    def _may_repay(self) -> bool:
        teams = self._teams
        if dims.symbols([*teams.lengths, teams.local_bytes]):
            return True
        if dims.symbols([teams.count]):
            return teams.longest({}) >= (teams.fixed_size or 1) * MIN_ELEMENTS * MIN_PARTS
        return self._wanted({}) > 1


def _can_be_cut(statement: ir.Statement) -> bool:
    """Not a product, whose parts could overflow where the whole does not, nor a scan of a scan."""
    if not isinstance(statement, ir.Loop):
        return not isinstance(statement, ir.Sort)
    if not statement.axes or any(x.combine is ops.mul for x in statement.carried):
        return False
    terms = [x.operands for x in statement.carried]
    independent = all(len(own) == 1 and ir.STEP not in own[0].varies for own in terms)
    return not statement.ordered or (bool(terms) and independent)
