"""Chooses the sizes at which `graphc` estimates memory, for the dims that the user leaves open."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from graphcore.errors import GraphError
from graphcore.ir import Module, dims
from graphcore.ir.binding import binders_among
from graphcore.ir.constraints import Constraint

MAX_DENSE_SIZE = 4096
"""Every size up to this is tried. Beyond it, powers of two and a constraint's own numbers are."""

MAX_TRIALS = 50_000
"""The search gives up after so many sizes, which take under a second."""


def typical_sizes(module: Module, given: Mapping[str, int]) -> dict[str, int]:
    """Returns `given`, and for each other dim the allowed size that is nearest the typical one."""
    names = sorted({*module.dim_names(), *binders_among(module.checks)})
    found = _allowed([name for name in names if name not in given], module.constraints, given)
    return dict.fromkeys(names, dims.TYPICAL_DIM) | (found or dict(given))


def _allowed(
    names: Sequence[str], constraints: Sequence[Constraint], given: Mapping[str, int]
) -> dict[str, int] | None:
    """Adds sizes for the sorted `names` that meet the constraints, by a backtracking search."""
    due = defaultdict[str, list[Constraint]](list)  # Each is checked once its last dim has a size.
    for need in constraints:
        if free := need.names() - given.keys():
            due[max(free)].append(need)
    candidates, sizes = _candidates(constraints), dict(given)
    untried = [iter(candidates)]
    for _ in range(MAX_TRIALS):
        if len(untried) > len(names):
            return sizes
        name = names[len(untried) - 1]
        if (size := next(untried[-1], None)) is not None:
            sizes[name] = size
            untried += [iter(candidates)] if _hold(due[name], sizes) else []
        elif len(untried) > 1:
            untried.pop()
        else:
            break
    return None


def _candidates(constraints: Iterable[Constraint]) -> list[int]:
    """Lists the sizes to try, the nearest to the typical one first."""
    sides = (side for need in constraints for side in (need.left, need.right))
    numbers = (side for side in sides if isinstance(side, int) and side > 0)
    sizes = {*range(1, MAX_DENSE_SIZE), *(1 << power for power in range(31)), *numbers}
    return sorted(sizes, key=lambda size: (abs(size - dims.TYPICAL_DIM), size))


def _hold(constraints: Iterable[Constraint], sizes: Mapping[str, int]) -> bool:
    try:
        for need in constraints:
            need.check(sizes)
    except GraphError:
        return False
    return True
