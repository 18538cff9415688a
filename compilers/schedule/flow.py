"""A module's steps, with what each must run after, and whose memory each buffer uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Set
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.compilers.schedule.order import Order
from graphcore.compilers.schedule.steps import HostCall, Step
from graphcore.ir.dtypes import Array

CHECKED = "every check has passed"
"""A point in the order, which runs nothing."""


@dataclass(frozen=True, eq=False)
class Nested:
    """The steps of a loop or of a branch, which are in order already, and are placed as one."""

    steps: tuple[Step, ...]
    arguments: dict[Buffer, int]
    written: set[Buffer]


Item: TypeAlias = Step | Nested


class Flow:
    def __init__(self, keeps_variables: bool = True) -> None:
        """With `keeps_variables`, none is written until all that may stop the call has run."""
        self._keeps_variables = keeps_variables
        self.constants: dict[Buffer, Array] = {}
        self.order = Order[Hashable]()
        self.order.add(CHECKED)
        self.readers: dict[Buffer, list[Item]] = defaultdict(list)
        self.writers: dict[Buffer, list[Item]] = defaultdict(list)
        self.dropped: set[Item] = set()
        """Copies that have become needless. They stay in the order, for their edges."""
        self._aliases: dict[Buffer, tuple[Buffer, int]] = {}

    def add(self, step: Item) -> Item:
        """Adds a step after those that write what it uses."""
        self.order.add(step)
        for buffer in step.arguments:
            self.run_after(self.writers[buffer][-1:], step)
            (self.writers if buffer in step.written else self.readers)[buffer].append(step)
        if self._keeps_variables and _may_stop(step):
            self.order.add(CHECKED, after=[step])
        return step

    def run_after(self, earlier: Iterable[Hashable], step: Item) -> None:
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
            if isinstance(step, Item):
                priorities[step] = not set(map(self.alias_target, step.written)) <= persistent, at
        order = self.order.sorted(priorities.__getitem__)
        items = (item for item in order if isinstance(item, Item) and item not in self.dropped)
        steps = chain.from_iterable(x.steps if isinstance(x, Nested) else [x] for x in items)
        return tuple(step for step in steps if not _is_empty(step))


def _may_stop(step: Item) -> bool:
    """Whether a call may end in it: by a check, in a library, or in a loop by Ctrl-C."""
    if isinstance(step, Nested) or (isinstance(step, HostCall) and step.is_library):
        return True
    return bool(step.failures) or (isinstance(step, Kernel) and step.ordered)


def _is_empty(step: Step) -> bool:
    return isinstance(step, Kernel) and any(axis.extent == 0 for axis in step.rows)
