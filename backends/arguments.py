"""Says where each step's arguments are, and plans a call's scratch memory for its sizes.

Generating text meets a new size at every token. So what does not depend on the sizes is worked out
once, and the rest is remembered for the few numbers that it does depend on.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.compilers.schedule.memory_plan import Lifetime, lifetimes, plan_memory
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.compilers.schedule.steps import Step
from graphcore.ir import dims
from graphcore.ir.dtypes import INT64, Array
from graphcore.ir.limits import MAX_INTEGER

ARENA = 1
"""The number of the base address that is the arena's. Base 0 is the address 0."""

SIZE_BITS = 4
"""A block that varies is rounded up to so many significant bits, so one plan serves many sizes."""

MAX_REMEMBERED = 1024


class Place(NamedTuple):
    """An address for all sizes: the sum of a call's base address and two offsets."""

    base: int = 0
    offset: int = 0
    block: int = 0
    """Which of `Scratch.offsets` is added. The first of them is 0."""


class Scratch(NamedTuple):
    """The plan of a call's scratch memory."""

    offsets: Array
    nbytes: int

    def offset_of(self, place: Place) -> int:
        return place.offset + int(self.offsets[place.block])


class ArgumentTable:
    """The `places` of a schedule's alias targets, and of its kernels' workspaces.

    Scratch lies from `start` in the arena. Each of `arrays` has a base address, after the arena's,
    and then so has each row that a loop moves along.
    Kernels with the same one of `codes` need the same workspace.
    """

    def __init__(
        self,
        schedule: Schedule,
        codes: Mapping[Kernel, Hashable],
        arrays: Iterable[Buffer],
        start: int = 0,
    ) -> None:
        self._schedule, buffers = schedule, lifetimes(schedule)
        kernels = {s: Lifetime(at, at) for at, s in enumerate(schedule.steps) if s in codes}
        blocks = enumerate([*buffers, *kernels], 1)
        self.places: dict[object, Place] = {b: Place(ARENA, start, at) for at, b in blocks}
        based = [*arrays, *schedule.rows]
        self.places |= {buffer: Place(base) for base, buffer in enumerate(based, ARENA + 1)}
        self.bases = ARENA + 1 + len(based)

        self._nbytes = list(dict.fromkeys(buffer.spec.nbytes for buffer in buffers))
        self.keys: list[Any] = [*(buffer.spec.nbytes for buffer in buffers), *codes.values()]
        """What gives each block its size: a buffer's bytes, or the code whose workspace it is."""
        self.spans = [*buffers.values(), *kernels.values()]
        self._planned = lru_cache(MAX_REMEMBERED)(partial(_plan, self.spans, self.keys))

    def arguments(self, step: Step) -> list[Place]:
        """Returns the address that `step` is given for each of its buffers."""
        found = []
        for buffer, shift in step.arguments.items():
            base, offset, block = self.place_of(buffer)
            found.append(Place(base, offset + shift * buffer.spec.dtype.itemsize, block))
        return found

    def place_of(self, buffer: Buffer) -> Place:
        """Returns where a buffer starts."""
        base, offset, block = self.places[self._schedule.alias_targets[buffer]]
        return Place(base, offset + self._schedule.offsets.get(buffer, 0), block)

    def plan(self, sizes: Mapping[str, int], workspaces: Iterable[int]) -> Scratch:
        """Plans the scratch memory. `workspaces` has the bytes for each distinct code, in order."""
        own = (n if isinstance(n, int) else rounded(dims.evaluate(n, sizes)) for n in self._nbytes)
        return self._planned(*own, *workspaces)


def rounded(nbytes: int, bits: int = SIZE_BITS) -> int:
    """Rounds a size up to so many significant bits."""
    unit = 1 << max(nbytes.bit_length() - bits, 0)
    return -(-nbytes // unit) * unit


def _plan(spans: Sequence[Lifetime], keys: Sequence[Hashable], *nbytes: int) -> Scratch:
    """Places the blocks. Those with the same key share one of `nbytes`."""
    sized = dict(zip(dict.fromkeys(keys), nbytes, strict=True))
    offsets, total = plan_memory(spans, [sized[key] for key in keys])
    return Scratch(np.array([0, *offsets], INT64 if total <= MAX_INTEGER else object), total)
