"""Takes out of a schedule the kernels that work on frozen weights alone, so that they run once."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from graphcore.compilers.kernels.kir import Buffer, Kernel, Panels
from graphcore.compilers.kernels.text import format_kernel
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.compilers.schedule.steps import Step
from graphcore.ir import dims
from graphcore.ir.dtypes import Array

MIN_ELEMENTS = 1 << 12
"""A smaller result is made again in less time than it takes to see whether it is stale."""

Prepare = Callable[[Kernel, Container[Buffer]], Iterable[Kernel]]
"""A backend's chance to split off a kernel's work on the buffers that are frozen."""

Allocate = Callable[[Buffer, str], Array]
"""Gives the array of a persistent buffer. Programs may share those whose keys are equal."""


class Hoisted(NamedTuple):
    """A schedule in two parts. What the prologue gives the main one is a constant of both."""

    prologue: Schedule
    main: Schedule
    sources: list[int]
    """The variables that the prologue reads."""


def hoist(
    schedule: Schedule, names: Mapping[Buffer, int], prepare: Prepare, allocate: Allocate
) -> Hoisted:
    """Moves the invariant kernels that are worth it to a prologue.

    `names` identifies each variable and constant, among the programs that are alive.
    """
    given, targets = set(schedule.given), schedule.alias_targets
    writers = Counter(targets[buffer] for step in schedule.steps for buffer in step.written)
    changing = {*writers, *(schedule.variables[at] for at in schedule.resized)}
    keys = {buffer: str(name) for buffer, name in names.items() if buffer not in changing}
    steps, invariant = list[Step](), list[Kernel]()
    for old in schedule.steps:
        for step in prepare(old, keys) if isinstance(old, Kernel) else [old]:
            steps.append(step)
            alone = all(
                targets.get(b, b) is b and writers[b] <= 1 and b not in given for b in step.written
            )
            if alone and isinstance(step, Kernel) and _is_invariant(step, keys):
                invariant.append(step)
                keys |= _keys_of_results(step, keys)

    wanted: set[Buffer] = set()
    moved: set[Step] = set()
    for kernel in reversed(invariant):
        if any(b in wanted or dims.estimate(b.spec.size) >= MIN_ELEMENTS for b in kernel.written):
            moved.add(kernel)
            wanted.update(kernel.arguments)
    rest, made = tuple(step for step in steps if step not in moved), wanted - given
    persistent = {b: allocate(b, keys[b]) for step in rest for b in step.arguments if b in made}
    targets = {buffer: targets.get(buffer, buffer) for step in steps for buffer in step.arguments}
    constants = schedule.constants | persistent
    main = replace(schedule, steps=rest, constants=constants, alias_targets=targets)
    once = tuple(kernel for kernel in invariant if kernel in moved)
    prologue = replace(main, steps=once, inputs=(), outputs={}, resized=())
    return Hoisted(prologue, main, [at for at, b in enumerate(schedule.variables) if b in wanted])


def _keys_of_results(kernel: Kernel, keys: Mapping[Buffer, str]) -> dict[Buffer, str]:
    """Names each result by a digest: a recipe in full doubles wherever a result is used twice."""
    recipe = format_kernel(kernel), [(keys.get(b), at) for b, at in kernel.arguments.items()]
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()
    return {b: f"{digest} {at}" for at, b in enumerate(kernel.arguments) if b in kernel.written}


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
