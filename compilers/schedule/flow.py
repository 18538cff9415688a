"""A module's kernels, with what each must run after, and whose memory each buffer uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Set

import networkx as nx

from graphcore.compilers.kernels.ir import Buffer, Kernel

CHECKED = "every check has passed"
"""A step in the order that runs nothing."""


class Flow:
    def __init__(self) -> None:
        self.order: nx.DiGraph[Hashable] = nx.DiGraph()
        self.order.add_node(CHECKED)
        self.readers: dict[Buffer, list[Kernel]] = defaultdict(list)
        self.writers: dict[Buffer, list[Kernel]] = defaultdict(list)
        self.dropped: set[Kernel] = set()
        """Copies that have become needless. They stay in the order, for their edges."""
        self._aliases: dict[Buffer, tuple[Buffer, int]] = {}

    def add(self, kernel: Kernel) -> Kernel:
        """Adds a kernel after those that write what it uses."""
        self.order.add_node(kernel)
        for buffer in kernel.arguments:
            self.run_after(self.writers[buffer][-1:], kernel)
            (self.writers if buffer in kernel.written else self.readers)[buffer].append(kernel)
        if kernel.failures:
            self.order.add_edge(kernel, CHECKED)
        return kernel

    def run_after(self, earlier: Iterable[Hashable], kernel: Kernel) -> None:
        self.order.add_edges_from((step, kernel) for step in earlier if step is not kernel)

    def alias(self, buffer: Buffer, target: Buffer, offset: int = 0) -> None:
        """Makes `buffer` use the memory of `target`, from `offset` bytes into it."""
        self._aliases[buffer] = target, offset

    def alias_target(self, buffer: Buffer) -> Buffer:
        return self.place(buffer)[0]

    def place(self, buffer: Buffer) -> tuple[Buffer, int]:
        """The buffer whose memory `buffer` uses, and how many bytes into that it starts."""
        path, offset = [], 0
        while buffer in self._aliases:
            path.append(buffer)
            buffer = self._aliases[buffer][0]
        for moved in reversed(path):
            offset += self._aliases[moved][1]
            self._aliases[moved] = buffer, offset
        return buffer, offset

    def sorted(self, persistent: Set[Buffer]) -> tuple[Kernel, ...]:
        """A kernel that takes no new scratch memory runs as soon as it can, as it may free some."""
        priorities: dict[Hashable, tuple[bool, int]] = {CHECKED: (False, 0)}
        for at, step in enumerate(self.order):
            if isinstance(step, Kernel):
                priorities[step] = not set(map(self.alias_target, step.written)) <= persistent, at
        order = nx.lexicographical_topological_sort(self.order, key=priorities.__getitem__)
        kernels = (step for step in order if isinstance(step, Kernel) and step not in self.dropped)
        return tuple(k for k in kernels if all(axis.extent != 0 for axis in k.rows))
