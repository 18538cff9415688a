"""Estimates what a module would cost if the passes stopped at it: its kernels and its memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate

from graphcore.compilers.fusion import KEPT_COMPOSITES
from graphcore.compilers.fusion.accesses import reads
from graphcore.compilers.inline import inline_except
from graphcore.compilers.schedule.schedule import live_groups
from graphcore.ir import Group, Module, Node, dims
from graphcore.runtime.pipelines import optimize


def footprint(module: Module, sizes: Mapping[str, int]) -> tuple[int, int]:
    """Returns the number of kernels, and the peak bytes of the values that pass between them.

    It lowers nothing, which would take longer than the passes that it reports on.
    """
    # As the backends do, which keep attention whole even while other composites are taken apart.
    module = optimize(module, [inline_except(KEPT_COMPOSITES)], KEPT_COMPOSITES)
    groups = live_groups(module)
    made = {member.node: at for at, group in enumerate(groups) for member in group}
    last_read: dict[Node, int] = {}
    for node, at in made.items():
        last_read |= {source: at for source, _ in reads(node, made) if made[source] != at}
    changes = [0] * (len(groups) + 1)
    for node in last_read.keys() - set(module.results):
        nbytes = max(dims.evaluate(node.spec.nbytes, sizes), 0)
        changes[made[node]] += nbytes
        changes[last_read[node] + 1] -= nbytes
    return _count_with_regions(groups), max(accumulate(changes))


def _count_with_regions(groups: Sequence[Group]) -> int:
    """Counts the groups, and those inside the loops and the branches among them."""
    bodies = (body.module for group in groups for body in group[0].node.regions.values())
    return len(groups) + sum(_count_with_regions(live_groups(body)) for body in bodies)
