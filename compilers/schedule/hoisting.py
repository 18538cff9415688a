"""Takes out of a schedule the kernels that work on frozen weights alone, so that they run once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from graphcore.compilers.kernels.kir import Buffer, Kernel, Panels
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.compilers.schedule.steps import Step
from graphcore.ir import dims
from graphcore.ir.dtypes import Array

MIN_ELEMENTS = 1 << 12
"""A smaller result is made again in less time than it takes to see whether it is stale."""

Prepare = Callable[[Kernel, Container[Buffer]], Iterable[Kernel]]
"""A backend's chance to split off a kernel's work on the buffers that are frozen."""


class Hoisted(NamedTuple):
    """A schedule, and the kernels of it that need to run only when their sources change."""

    schedule: Schedule
    once: tuple[Kernel, ...]
    persistent: list[Buffer]
    """What those kernels give the others."""
    sources: list[int]
    """The variables that they read."""

    def parts(self, arrays: Mapping[Buffer, Array]) -> tuple[Schedule, Schedule]:
        """Returns the prologue and the rest. The persistent `arrays` are constants of both."""
        whole, moved = self.schedule, set(self.once)
        rest = tuple(step for step in whole.steps if step not in moved)
        main = replace(whole, steps=rest, constants={**whole.constants, **arrays})
        return replace(main, steps=self.once, inputs=(), outputs={}, resized=()), main


def hoist(schedule: Schedule, prepare: Prepare) -> Hoisted:
    """Finds the invariant kernels that are worth moving to a prologue."""
    given, targets = set(schedule.given), schedule.alias_targets
    writers = Counter(targets[buffer] for step in schedule.steps for buffer in step.written)
    changing = {*writers, *(schedule.variables[at] for at in schedule.resized)}
    frozen = {*schedule.variables, *schedule.constants} - changing
    steps, invariant = list[Step](), list[Kernel]()
    for old in schedule.steps:
        for step in prepare(old, frozen) if isinstance(old, Kernel) else [old]:
            steps.append(step)
            alone = all(
                targets.get(b, b) is b and writers[b] <= 1 and b not in given for b in step.written
            )
            if alone and isinstance(step, Kernel) and _is_invariant(step, frozen):
                invariant.append(step)
                frozen |= step.written

    wanted: set[Buffer] = set()
    moved: set[Step] = set()
    for kernel in reversed(invariant):
        if any(b in wanted or dims.estimate(b.spec.size) >= MIN_ELEMENTS for b in kernel.written):
            moved.add(kernel)
            wanted.update(kernel.arguments)
    made = wanted - given
    read = (b for step in steps if step not in moved for b in step.arguments if b in made)
    targets = {buffer: targets.get(buffer, buffer) for step in steps for buffer in step.arguments}
    return Hoisted(
        replace(schedule, steps=tuple(steps), alias_targets=targets),
        once=tuple(kernel for kernel in invariant if kernel in moved),
        persistent=list(dict.fromkeys(read)),
        sources=[at for at, buffer in enumerate(schedule.variables) if buffer in wanted],
    )


def _is_invariant(kernel: Kernel, frozen: Container[Buffer]) -> bool:
    """Whether a kernel reads frozen buffers alone, and does not widen them.

    A larger result would be slower to read than to make.
    """
    read = kernel.read - kernel.written
    if kernel.symbols or kernel.failures or not all(buffer in frozen for buffer in read):
        return False
    if not all(isinstance(buffer.spec.size, int) for buffer in kernel.arguments):
        return False
    written = [buffer for buffer in kernel.written if not isinstance(buffer, Panels)]
    before, after = (sum(int(b.spec.nbytes) for b in side) for side in (read, written))
    return after <= max(before, MIN_ELEMENTS)
