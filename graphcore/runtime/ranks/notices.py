"""Tells the other ranks that rank 0 has written a file, with no need for them to listen."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from graphcore.runtime.ranks.collectives import Failure

NAP_SECONDS = 2e-4


class Notice(NamedTuple):
    sequence_number: int
    """How many rendezvous came before it. It is for those who ask before the next."""
    name: str | None
    """The file. None says that rank 0 is at the next rendezvous, so no other file is coming."""
    failure: Failure | None = None


class Notices:
    def __init__(self, ranks: Any) -> None:
        self._ranks = ranks
        self.count = 0
        """How many rank 0 has sent, or this rank has received."""
        self._sequence_number = 0
        self._last: Notice | None = None
        self._sending: list[Any] = []

    def send(self, name: str | None, failure: Failure | None = None) -> None:
        notice = Notice(self._sequence_number, name, failure)
        self._sending = [request for request in self._sending if not request.Test()]
        self._sending += [self._ranks.isend(notice, to) for to in range(1, self._ranks.Get_size())]
        self.count += 1

    def about(self, name: str) -> Notice | None:
        """Waits for the notice of the file `name`. Returns None if rank 0 goes on without it."""
        while self._last != Notice(self._sequence_number, None):
            if (notice := self._receive())[:2] == (self._sequence_number, name):
                return notice
        return None

    def advance(self, count: int) -> None:
        """Counts a rendezvous, and drops those of rank 0's `count` notices that are unread."""
        self._sequence_number += 1
        while self.count < count:
            self._receive()

    def _receive(self) -> Notice:
        while not self._ranks.iprobe(source=0):
            time.sleep(NAP_SECONDS)
        notice: Notice = self._ranks.recv(source=0)
        self.count, self._last = self.count + 1, notice
        return notice
