"""A partial order: what has to run before what."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import Any, Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)


class Order(Generic[Item]):
    """Iterating gives the items as they were first named."""

    def __init__(self) -> None:
        self._earlier: dict[Item, set[Item]] = {}
        self._later: dict[Item, set[Item]] = {}

    def __iter__(self) -> Iterator[Item]:
        return iter(self._earlier)

    def add(self, item: Item, after: Iterable[Item] = ()) -> None:
        """Adds `item`, if it is new, and has it follow the others in `after`."""
        others = [other for other in after if other != item]
        self._earlier.setdefault(item, set()).update(others)
        for other in others:
            self._earlier.setdefault(other, set())
            self._later.setdefault(other, set()).add(item)

    def ancestors(self, item: Item) -> set[Item]:
        return _reachable(self._earlier, item)

    def descendants(self, item: Item) -> set[Item]:
        return _reachable(self._later, item)

    def sorted(self, key: Callable[[Item], Any]) -> Iterator[Item]:
        """Yields, each time, the ready item with the least `key`. No two may tie."""
        sorter, ready = TopologicalSorter(self._earlier), list[tuple[Any, Item]]()
        sorter.prepare()
        while sorter.is_active():
            for item in sorter.get_ready():
                heapq.heappush(ready, (key(item), item))
            yield (item := heapq.heappop(ready)[1])
            sorter.done(item)


def _reachable(edges: Mapping[Item, set[Item]], start: Item) -> set[Item]:
    found, pending = set[Item](), [start]
    while pending:
        new = edges.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found
