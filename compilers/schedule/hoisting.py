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
    lasting: dict[Buffer, str]
    """What the one gives the other. Programs may share those whose keys are equal."""
    sources: list[int]
    """The variables from which they are made."""


def hoist(plan: Schedule, names: Mapping[Buffer, int], prepare: Prepare) -> Hoisted:
    """`names` identifies each variable and constant, among the programs that are alive."""
    writers = Counter(plan.homes[buffer] for kernel in plan.kernels for buffer in kernel.written)
    changing = {*writers, *(plan.variables[at] for at in plan.resized)}
    keys = {buffer: str(name) for buffer, name in names.items() if buffer not in changing}
    given, kernels, steady = set(plan.given), list[Kernel](), list[Kernel]()
    parts = ([old] if isinstance(old, HostStep) else prepare(old, keys) for old in plan.kernels)
    for kernel in chain.from_iterable(parts):
        kernels.append(kernel)
        alone = all(
            plan.homes.get(b, b) is b and writers[b] <= 1 and b not in given for b in kernel.written
        )
        if alone and not isinstance(kernel, HostStep) and _is_steady(kernel, keys):
            steady.append(kernel)
            keys |= _keys_of_results(kernel, keys)

    wanted: set[Buffer] = set()
    moved: set[Kernel] = set()
    for kernel in reversed(steady):
        if any(b in wanted or dims.estimate(b.spec.size) >= MIN_ELEMENTS for b in kernel.written):
            moved.add(kernel)
            wanted.update(kernel.arguments)
    homes = {buffer: plan.homes.get(buffer, buffer) for k in kernels for buffer in k.arguments}
    main = replace(plan, kernels=tuple(k for k in kernels if k not in moved), homes=homes)
    prologue = replace(
        main, kernels=tuple(k for k in steady if k in moved), inputs=(), outputs={}, resized=()
    )
    made = wanted - given
    lasting = {b: keys[b] for k in main.kernels for b in k.arguments if b in made}
    return Hoisted(
        prologue, main, lasting, [at for at, b in enumerate(plan.variables) if b in wanted]
    )


def _keys_of_results(kernel: Kernel, keys: Mapping[Buffer, str]) -> dict[Buffer, str]:
    """Digests, since a recipe written out in full doubles wherever a result is used twice."""
    recipe = format_kernel(kernel), [(keys.get(b), at) for b, at in kernel.arguments.items()]
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()
    return {b: f"{digest} {at}" for at, b in enumerate(kernel.arguments) if b in kernel.written}


def _is_steady(kernel: Kernel, frozen: Container[Buffer]) -> bool:
    """Nor may it widen what it reads: a larger result would be slower to read than to make."""
    read = [buffer for buffer in kernel.arguments if buffer not in kernel.written]
    if kernel.symbols or kernel.failures or not all(buffer in frozen for buffer in read):
        return False
    if not all(isinstance(buffer.spec.size, int) for buffer in kernel.arguments):
        return False
    written = [buffer for buffer in kernel.written if not isinstance(buffer, Panels)]
    before, after = (sum(int(b.spec.nbytes) for b in side) for side in (read, written))
    return after <= max(before, MIN_ELEMENTS)
