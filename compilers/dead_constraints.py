"""Deletes the constraints on dims that say nothing new."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from graphcore.compilers.passes import Pass
from graphcore.ir import Module
from graphcore.ir.constraints import Constraint
from graphcore.ir.implication import essential, without_implied


@partial(Pass, whole=True)
def dead_constraints(module: Module) -> Module:
    """Deletes the constraints on dims that it can show always hold, or follow from others."""
    # A call's error names the first constraint of the source that it breaks. A branch has only its
    # own list to find that in, so there a later one does not displace an earlier one.
    in_order = partial(_keeping, without_implied)
    return _keeping(essential, module.with_regions(lambda body: body.throughout(in_order)))


def _keeping(choose: Callable[[Iterable[Constraint]], list[Constraint]], module: Module) -> Module:
    kept = tuple(choose(module.constraints))
    return module if len(kept) == len(module.constraints) else replace(module, constraints=kept)
