"""Estimates what a module would cost if the passes stopped at it: its kernels and its memory."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import accumulate

from graphcore.compilers.fusion.accesses import in_memory_order, reads
from graphcore.compilers.schedule.schedule import live_groups
from graphcore.ir import Module, Node, dims


def footprint(module: Module, sizes: Mapping[str, int]) -> tuple[int, int]:
    """Returns the number of kernels, and the peak bytes of the values that pass between them.

    It lowers nothing, which would take longer than the passes that it reports on. So a composite
    is one kernel.
    """
    return _footprint(module, sizes, callers=set(map(in_memory_order, module.results)))


def _footprint(
    module: Module, sizes: Mapping[str, int], callers: Collection[Node] = ()
) -> tuple[int, int]:
    """The values in `callers` are written to memory that is not the program's."""
    groups = live_groups(module)
    made = {member.node: at for at, group in enumerate(groups) for member in group}
    last_read: dict[Node, int] = {}
    for node, at in made.items():
        last_read |= {source: at for source, _ in reads(node, made) if made[source] != at}
    results = made.keys() & map(in_memory_order, module.results)
    last_read |= dict.fromkeys(results, len(groups) - 1)

    kernels, changes = len(groups), [0] * (len(groups) + 1)

    def hold(nbytes: int, first: int, last: int) -> None:
        changes[first] += nbytes
        changes[last + 1] -= nbytes

    for node in last_read.keys() - callers:
        hold(max(dims.evaluate(node.spec.nbytes, sizes), 0), made[node], last_read[node])
    for at, group in enumerate(groups):
        bodies = [_footprint(body.module, sizes) for body in group[0].node.regions.values()]
        kernels += sum(count for count, _ in bodies)
        hold(max((peak for _, peak in bodies), default=0), at, at)
    return kernels, max(accumulate(changes))
