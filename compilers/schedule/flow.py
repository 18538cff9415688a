"""A module's steps, with what each must run after, and whose memory each buffer uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Set

from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.compilers.schedule.order import Order
from graphcore.compilers.schedule.steps import Step

CHECKED = "every check has passed"
"""A point in the order, which runs nothing."""


class Flow:
    def __init__(self) -> None:
        self.order = Order[Hashable]()
        self.order.add(CHECKED)
        self.readers: dict[Buffer, list[Step]] = defaultdict(list)
        self.writers: dict[Buffer, list[Step]] = defaultdict(list)
        self.dropped: set[Step] = set()
        """Copies that have become needless. They stay in the order, for their edges."""
        self._aliases: dict[Buffer, tuple[Buffer, int]] = {}

    def add(self, step: Step) -> Step:
        """Adds a step after those that write what it uses."""
        self.order.add(step)
        for buffer in step.arguments:
            self.run_after(self.writers[buffer][-1:], step)
            (self.writers if buffer in step.written else self.readers)[buffer].append(step)
        if step.failures:
            self.order.add(CHECKED, after=[step])
        return step

    def run_after(self, earlier: Iterable[Hashable], step: Step) -> None:
        self.order.add(step, after=earlier)

    def alias(self, buffer: Buffer, target: Buffer, offset: int = 0) -> None:
        """Makes `buffer` use the memory of `target`, from `offset` bytes into it."""
        self._aliases[buffer] = target, offset

    def alias_target(self, buffer: Buffer) -> Buffer:
        return self.place(buffer)[0]

    def place(self, buffer: Buffer) -> tuple[Buffer, int]:
        """Returns the buffer whose memory `buffer` uses, and how many bytes into that it starts."""
        path, offset = [], 0
        while buffer in self._aliases:
            path.append(buffer)
            buffer = self._aliases[buffer][0]
        for moved in reversed(path):
            offset += self._aliases[moved][1]
            self._aliases[moved] = buffer, offset
        return buffer, offset

    def sorted(self, persistent: Set[Buffer]) -> tuple[Step, ...]:
        """Returns the steps that have work to do, in the order to run them.

        One that takes no new scratch memory runs as soon as it can, as it may free some.
        """
        priorities: dict[Hashable, tuple[bool, int]] = {CHECKED: (False, 0)}
        for at, step in enumerate(self.order):
            if isinstance(step, Step):
                priorities[step] = not set(map(self.alias_target, step.written)) <= persistent, at
        order = self.order.sorted(priorities.__getitem__)
        steps = (step for step in order if isinstance(step, Step) and step not in self.dropped)
        return tuple(step for step in steps if not _is_empty(step))


def _is_empty(step: Step) -> bool:
    return isinstance(step, Kernel) and any(axis.extent == 0 for axis in step.rows)
