"""Records what rewrites make of each node, for `graphc dump`. An ordinary compile records none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphcore.ir.node import Node


class Lineage:
    """The nodes that were made to stand for others. Many never reach the rewritten module."""

    def __init__(self) -> None:
        self._successors: dict[Node, list[Node]] = {}
        self.rules: dict[Node, str] = {}
        """The name of the rule that replaced a node."""
        self.absorbers: dict[Node, Node] = {}
        """For a piece of a pattern, the pattern's root, whose replacement does its work too."""

    def add(self, old: Node, new: Node) -> None:
        if new is not old:
            self._successors.setdefault(old, []).append(new)

    def descendants(self, node: Node) -> list[Node]:
        """Returns `node`, and all that has stood for it since, the nearest first."""
        found, seen = [node], {node}
        for each in found:
            for new in self._successors.get(each, ()):
                if new not in seen:
                    seen.add(new)
                    found.append(new)
        return found


current: ContextVar[Lineage | None] = ContextVar("lineage", default=None)


@contextmanager
def recorded() -> Iterator[Lineage]:
    """Gives the record of the rewrites inside the block."""
    token = current.set(record := Lineage())
    try:
        yield record
    finally:
        current.reset(token)


def note(replacements: Iterable[tuple[Node, Node]]) -> None:
    """Says that the second of each pair stands for the first. A copy of a node says so itself."""
    if record := current.get():
        for old, new in replacements:
            record.add(old, new)


def note_absorbed(pieces: Iterable[Node], root: Node) -> None:
    """Says that what replaces `root` does the work of `pieces` too, and leaves them unused."""
    if record := current.get():
        record.absorbers |= dict.fromkeys(pieces, root)
