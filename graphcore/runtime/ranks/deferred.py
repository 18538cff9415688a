"""Records how this rank cuts batches, to compare with the others at the next sharded call.

Any thread may cut batches, and run ahead of the calls, so it cannot wait for the other ranks.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from graphcore.runtime.ranks.collectives import Collective, digest, disagreement
from graphcore.source import current_source

MAX_PENDING = 1 << 14
"""The oldest are forgotten, so that a job which makes no sharded call does not fill its memory."""


class Position(NamedTuple):
    """Identifies the same call on every rank."""

    stream: str
    """The main thread's calls have one order. Loaders may interleave, so each line has its own."""
    sequence_number: int


Record = tuple[Position, Collective]


class Deferred:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._new: deque[Record] = deque(maxlen=MAX_PENDING)
        self._pending: deque[Record] = deque(maxlen=MAX_PENDING)
        self._unmatched: defaultdict[Position, dict[int, Collective]] = defaultdict(dict)
        """By rank, the calls that some ranks have yet to make."""

    def add(self, collective: Collective) -> Position:
        """Records a call, and returns its position."""
        stream = "main" if is_main_thread() else str(current_source())
        with self._lock:
            self._counts[stream] += 1
            position = Position(stream, self._counts[stream])
            self._new.append((position, collective))
        return position

    def pending(self) -> list[Record]:
        """Returns the records that are yet to be compared."""
        while self._new:
            self._pending.append(self._new.popleft())
        return list(self._pending)

    def compare(self, everyone: Sequence[Sequence[Record]]) -> None:
        """Raises if a call that all have now made differs, given each rank's pending records.

        None need be given if they are known to be equal.
        """
        self._pending.clear()
        if not everyone:
            return
        for rank, records in enumerate(everyone):
            for position, collective in records:
                self._unmatched[position][rank] = collective
        complete = [at for at, ranks in self._unmatched.items() if len(ranks) == len(everyone)]
        matched = [self._unmatched.pop(position) for position in complete]
        for position in list(self._unmatched)[:-MAX_PENDING]:
            del self._unmatched[position]
        for collectives in matched:
            if len({collective.digest for collective in collectives.values()}) > 1:
                raise disagreement([collectives[rank] for rank in sorted(collectives)])


def digest_of(records: Sequence[Record]) -> int:
    """Returns a number that is equal on ranks whose records are."""
    return digest(f"{position} {collective.digest}" for position, collective in records)


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
