"""Takes out of a schedule the kernels that work on frozen weights alone, so that they run once."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from graphcore.compilers.kernels.ir import Buffer, Kernel, Panels
from graphcore.compilers.kernels.text import format_kernel
from graphcore.compilers.schedule.host_steps import HostStep
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.ir import dims

MIN_ELEMENTS = 1 << 12
"""A smaller result is made again in less time than it takes to see whether it is stale."""

Prepare = Callable[[Kernel, Container[Buffer]], Iterable[Kernel]]
"""A backend's chance to split off a kernel's work on the buffers that are frozen."""


class Hoisted(NamedTuple):
    prologue: Schedule
    main: Schedule
    persistent: dict[Buffer, str]
    """What the one gives the other. Programs may share those whose keys are equal."""
    sources: list[int]
    """The variables from which they are made."""


def hoist(schedule: Schedule, names: Mapping[Buffer, int], prepare: Prepare) -> Hoisted:
    """`names` identifies each variable and constant, among the programs that are alive."""
    writers = Counter(
        schedule.alias_targets[buffer] for kernel in schedule.kernels for buffer in kernel.written
    )
    changing = {*writers, *(schedule.variables[at] for at in schedule.resized)}
    keys = {buffer: str(name) for buffer, name in names.items() if buffer not in changing}
    given, kernels, invariant = set(schedule.given), list[Kernel](), list[Kernel]()
    parts = ([old] if isinstance(old, HostStep) else prepare(old, keys) for old in schedule.kernels)
    for kernel in chain.from_iterable(parts):
        kernels.append(kernel)
        alone = all(
            schedule.alias_targets.get(b, b) is b and writers[b] <= 1 and b not in given
            for b in kernel.written
        )
        if alone and not isinstance(kernel, HostStep) and _is_invariant(kernel, keys):
            invariant.append(kernel)
            keys |= _keys_of_results(kernel, keys)

    wanted: set[Buffer] = set()
    moved: set[Kernel] = set()
    for kernel in reversed(invariant):
        if any(b in wanted or dims.estimate(b.spec.size) >= MIN_ELEMENTS for b in kernel.written):
            moved.add(kernel)
            wanted.update(kernel.arguments)
    alias_targets = {
        buffer: schedule.alias_targets.get(buffer, buffer)
        for k in kernels
        for buffer in k.arguments
    }
    main = replace(
        schedule, kernels=tuple(k for k in kernels if k not in moved), alias_targets=alias_targets
    )
    prologue = replace(
        main, kernels=tuple(k for k in invariant if k in moved), inputs=(), outputs={}, resized=()
    )
    made = wanted - given
    persistent = {b: keys[b] for k in main.kernels for b in k.arguments if b in made}
    return Hoisted(
        prologue, main, persistent, [at for at, b in enumerate(schedule.variables) if b in wanted]
    )


def _keys_of_results(kernel: Kernel, keys: Mapping[Buffer, str]) -> dict[Buffer, str]:
    """Digests, since a recipe written out in full doubles wherever a result is used twice."""
    recipe = format_kernel(kernel), [(keys.get(b), at) for b, at in kernel.arguments.items()]
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()
    return {b: f"{digest} {at}" for at, b in enumerate(kernel.arguments) if b in kernel.written}


def _is_invariant(kernel: Kernel, frozen: Container[Buffer]) -> bool:
    """Nor may it widen what it reads: a larger result would be slower to read than to make."""
    read = [buffer for buffer in kernel.arguments if buffer not in kernel.written]
    if kernel.symbols or kernel.failures or not all(buffer in frozen for buffer in read):
        return False
    if not all(isinstance(buffer.spec.size, int) for buffer in kernel.arguments):
        return False
    written = [buffer for buffer in kernel.written if not isinstance(buffer, Panels)]
    before, after = (sum(int(b.spec.nbytes) for b in side) for side in (read, written))
    return after <= max(before, MIN_ELEMENTS)
