"""Takes out of a schedule the kernels that work on frozen weights alone, so that they run once."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from graphcore.compilers.kernels.kir import Buffer, Kernel, Panels
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.compilers.schedule.steps import Block, Jump, Step, with_blocks
from graphcore.ir import dims

MIN_ELEMENTS = 1 << 12
"""A kernel on less runs again in less time than it takes to see whether it is stale."""

Prepare = Callable[[Kernel, Container[Buffer], bool], Iterable[Kernel]]
"""A backend's chance to split off a kernel's work on the buffers that are frozen. It is told if the
kernel is in a loop, and what that only reads then counts as frozen."""


class Hoisted(NamedTuple):
    """A schedule, and the kernels of it that need to run only when their sources change."""

    schedule: Schedule
    once: tuple[Kernel, ...]
    persistent: list[Buffer]
    """What those kernels give the others."""
    sources: list[int]
    """The variables that they read."""

    def parts(self, arrays: Mapping[Buffer, Any]) -> tuple[Schedule, Schedule]:
        """Returns the prologue and the rest. The persistent `arrays` are constants of both."""
        whole, moved = self.schedule, set(self.once)
        rest = tuple(step for step in whole.steps if step not in moved)
        main = replace(whole, steps=rest, constants={**whole.constants, **arrays})
        return replace(main, steps=self.once, inputs=(), outputs={}, resized=()), main


def hoist(schedule: Schedule, prepare: Prepare, writable: Iterable[Buffer] = ()) -> Hoisted:
    """Finds the invariant kernels that are worth moving to a prologue. None reads `writable`."""
    given, targets = set(schedule.given), schedule.alias_targets
    writers = Counter(targets[buffer] for step in schedule.steps for buffer in step.written)
    changing = {*writers, *writable, *(schedule.variables[at] for at in schedule.resized)}
    frozen = {*schedule.variables, *schedule.constants} - changing

    def is_invariant(step: Step, frozen: Container[Buffer]) -> bool:
        alone = all(
            targets.get(b, b) is b and writers[b] <= 1 and b not in given for b in step.written
        )
        return alone and isinstance(step, Kernel) and _reads_only(step, frozen)

    worthwhile = _worthwhile(schedule, frozen, is_invariant)
    steps, invariant = list[Step](), list[Kernel]()
    unchanged: dict[Block, set[Buffer]] = {}  # What is ready as each loop opens, and stays so.
    for old, around in with_blocks(schedule.steps):
        if isinstance(old, Jump) and old.opens and old.block.captured and old.block.limit != 1:
            unchanged[old.block] = frozen.union(old.block.captured)
        loop = next(filter(unchanged.__contains__, reversed(around)), None)
        fixed = unchanged[loop] if loop else frozen
        for step in prepare(old, fixed, loop is not None) if isinstance(old, Kernel) else [old]:
            # What `prepare` splits off for a loop's sake runs once, before that loop.
            is_early = (
                step is not old and step.written.isdisjoint(old.written) and step.read <= fixed
            )
            steps.insert(_opening(steps, loop) if loop and is_early else len(steps), step)
            if not (isinstance(step, Kernel) and is_invariant(step, frozen)):
                continue
            if old in worthwhile or not _widens(step, step.read - step.written):
                invariant.append(step)
                frozen |= step.written

    wanted: set[Buffer] = set()
    moved: set[Step] = set()
    for kernel in reversed(invariant):
        is_large = any(dims.estimate(b.spec.size) >= MIN_ELEMENTS for b in kernel.arguments)
        if is_large or not wanted.isdisjoint(kernel.written):
            moved.add(kernel)
            wanted.update(kernel.arguments)
    made = wanted - given
    targets = {buffer: targets.get(buffer, buffer) for step in steps for buffer in step.arguments}
    used = (targets[buffer] for step in steps if step not in moved for buffer in step.arguments)
    read = (buffer for buffer in used if buffer in made)
    return Hoisted(
        replace(schedule, steps=tuple(steps), alias_targets=targets),
        once=tuple(kernel for kernel in invariant if kernel in moved),
        persistent=list(dict.fromkeys(read)),
        sources=[at for at, buffer in enumerate(schedule.variables) if buffer in wanted],
    )


def _opening(steps: Sequence[Step], block: Block) -> int:
    return next(
        at for at, step in enumerate(steps) if isinstance(step, Jump) and step.block is block
    )


def _worthwhile(
    schedule: Schedule, frozen: set[Buffer], is_invariant: Callable[[Step, Container[Buffer]], bool]
) -> set[Step]:
    """Finds the invariant kernels that leave a call no more to read than the weights themselves.

    One may widen them on the way, as 4-bit rounding does, if only such kernels read its result.
    """
    sources, wide = {buffer: {buffer} for buffer in frozen}, set[Step]()
    readers, found = defaultdict[Buffer, set[Step]](set), list[Step]()
    for step in schedule.steps:
        for buffer in step.arguments:
            readers[schedule.alias_targets.get(buffer, buffer)].add(step)
        if isinstance(step, Kernel) and is_invariant(step, sources):
            weights = {each for buffer in step.read - step.written for each in sources[buffer]}
            sources |= dict.fromkeys(step.written, weights)
            wide |= {step} if _widens(step, weights) else set()
            found.append(step)
    kept, doubtful = set(found), [step for step in found if step in wide]
    writer = {buffer: step for step in found for buffer in step.written}
    while doubtful:
        step = doubtful.pop()
        later = {reader for buffer in step.written for reader in readers[buffer]}
        earlier = {writer[buffer] for buffer in step.read if buffer in writer}
        if step in kept and not (earlier <= kept and (step not in wide or later <= kept)):
            kept.remove(step)
            doubtful += earlier | (later & kept)
    return kept


def _reads_only(kernel: Kernel, frozen: Container[Buffer]) -> bool:
    """Whether a kernel's result depends on frozen buffers alone."""
    return (
        not (kernel.symbols or kernel.failures or kernel.ordered)
        and all(buffer in frozen for buffer in kernel.read - kernel.written)
        and all(isinstance(buffer.spec.size, int) for buffer in kernel.arguments)
    )


def _widens(kernel: Kernel, sources: Iterable[Buffer]) -> bool:
    """Whether its result is larger than `sources`, and so slower to read than to make."""
    written = [buffer for buffer in kernel.written if not isinstance(buffer, Panels)]
    before, after = (sum(dims.estimate(b.spec.nbytes) for b in x) for x in (sources, written))
    return after > max(before, MIN_ELEMENTS)
