"""Compares what the ranks' loader threads have done, at the next call of a program.

Such a thread cannot go to a meeting itself: it would arrive at no fixed place among the calls.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable

from graphcore.runtime.ranks.errands import Errand, disagreement
from graphcore.source import Source, current_source

Sent = list[tuple[Source | None, Errand]]


class Deferred:
    def __init__(self, ranks: int) -> None:
        self.unsent: deque[tuple[Source | None, Errand]] = deque()
        self._unmatched: defaultdict[Source | None, list[deque[Errand]]] = defaultdict(
            lambda: [deque() for _ in range(ranks)]
        )
        """Each rank's, by the user's line, since two loaders may take turns in any order."""

    def add(self, errand: Errand) -> None:
        self.unsent.append((current_source(), errand))

    def compare(self, gather: Callable[[Sent], list[Sent]]) -> None:
        """Raises, on every rank, if errands that all have got to differ."""
        own = [self.unsent.popleft() for _ in range(len(self.unsent))]
        for rank, sent in enumerate(gather(own)):
            for source, errand in sent:
                self._unmatched[source][rank].append(errand)
        for queues in self._unmatched.values():
            while all(queues):
                errands = [queue.popleft() for queue in queues]
                if len({errand.token for errand in errands}) > 1:
                    raise disagreement(errands)
