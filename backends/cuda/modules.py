"""The modules that are loaded on the GPU. Each serves every program that has its source."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from typing import Any
from weakref import WeakSet

MAX_UNUSED = 64
"""So many outlive their programs, since to load one or to unload one stalls the GPU."""


class Modules:
    """The loaded modules. Unloading needs the context, so the next load does it, and not a drop."""

    def __init__(self, cuda: Any) -> None:
        self._cuda, self._lock = cuda, threading.Lock()
        self._modules: dict[str, Any] = {}
        self._users: dict[str, WeakSet[object]] = {}
        """By source. The one that was claimed longest ago comes first."""

    def __getitem__(self, source: str) -> Any:
        return self._modules[source]

    def claim(self, program: object, sources: Collection[str]) -> list[str]:
        """Keeps `sources` loaded while `program` lives, and gives those that are yet to load."""
        with self._lock:
            for source in sources:
                self._users[source] = self._users.pop(source, WeakSet())
                self._users[source].add(program)
            return [source for source in sources if source not in self._modules]

    def load(self, cubins: Mapping[str, bytes]) -> None:
        """Loads a cubin for each source, in place of old unused ones. It needs the context."""
        with self._lock:
            unused = [source for source, users in self._users.items() if not users]
            for source in unused[::-1][MAX_UNUSED:]:
                del self._users[source]
                self._modules.pop(source, None)  # Its destructor unloads it.
            for source in cubins.keys() - self._modules.keys():
                self._modules[source] = self._cuda.module_from_buffer(cubins[source])
