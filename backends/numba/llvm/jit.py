"""Compiles listings, or finds them in the disk cache, and shares their code while it is in use."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

import llvmlite
import llvmlite.binding as llvm

from graphcore.backends.numba.llvm import compiler, linker
from graphcore.backends.numba.llvm.linker import Loaded, ObjectCode
from graphcore.backends.numba.llvm.listing import Listing
from graphcore.backends.numba.llvm.target import host
from graphcore.runtime import disk_cache, fingerprints, progress
from graphcore.runtime.interrupts import shielded
from graphcore.runtime.locks import compiling

if TYPE_CHECKING:
    from graphcore.backends.numba.llvm.numba_api import ScalarFunction
    from graphcore.backends.numba.llvm.workers import Workers

MAX_UNSAVED = 64
"""So many kernels that the disk cache lacks outlive their programs, in case they are used again."""


class _Key(NamedTuple):
    """Tells one listing's code from any other's."""

    digest: str
    scalars: tuple[ScalarFunction, ...]
    """The users' functions that it calls. What those depend on is unknown, so it is never saved."""


_loaded: WeakValueDictionary[_Key, Loaded] = WeakValueDictionary()
_unsaved: deque[Loaded] = deque(maxlen=MAX_UNSAVED)


def load_all(listings: Iterable[Listing], cores: int = 1) -> list[Loaded]:
    """Returns the code of each listing. What no cache has is compiled, on up to so many cores.

    Workers start on the first listings while the rest are still being written.
    """
    with ExitStack() as held:
        batch = _Batch(cores, held)
        keys = list(map(batch.request, listings))
        batch.compile_missing()
        return shielded(lambda: list(map(batch.linked, keys)))


def key_of(description: str) -> str:
    """Returns the disk cache's key for a description. It holds for this environment alone."""
    return disk_cache.key(environment(), description)


@cache
def environment() -> bytes:
    """Hashes all that shapes code besides a schedule: the generators, the libraries and the CPU."""
    facts = llvmlite.__version__, llvm.llvm_version_info, host()
    sources = fingerprints.of_sources("graphcore.backends.numba", "graphcore.backends.arguments")
    return hashlib.sha256(sources + repr(facts).encode()).digest()


class _Batch:
    """Some listings and the routines that they call, on their way into memory."""

    def __init__(self, cores: int, held: ExitStack) -> None:
        self._cores, self._held = cores, held
        self._keys: dict[Listing, _Key] = {}
        self._listings: dict[_Key, Listing] = {}
        self._code: dict[_Key, Loaded | ObjectCode] = {}
        self._not_on_disk: set[_Key] = set()
        self._workers: Workers[_Key] | None = None

    def request(self, listing: Listing) -> _Key:
        """Finds a listing's code, or else queues it to be compiled."""
        if listing in self._keys:
            return self._keys[listing]
        callees = [self.request(routine).digest for routine in listing.routines.values()]
        digest = key_of(f"{listing.thorough} {callees} {listing.text}")
        key = self._keys[listing] = _Key(digest, tuple(listing.scalars.values()))
        if self._listings.setdefault(key, listing) is listing and not self._find(key):
            self._queue(key)
        return key

    def compile_missing(self) -> None:
        if workers := self._workers:
            missing = len(self._listings) - len(self._code)
            for key, image in workers.results():
                self._finish(key, image)
                progress.report(
                    "machine code", 1 - (len(self._listings) - len(self._code)) / missing
                )

    def linked(self, key: _Key) -> Loaded:
        if isinstance(code := self._code[key], Loaded):
            return code
        routines = self._listings[key].routines
        callees = {symbol: self.linked(self._keys[each]) for symbol, each in routines.items()}
        with linker.LOCK:
            if not (loaded := _loaded.get(key)):  # Another thread may have been first.
                loaded = _loaded[key] = linker.link(code, callees)
        if key in self._not_on_disk:
            _unsaved.append(loaded)
        self._code[key] = loaded
        return loaded

    def _find(self, key: _Key) -> bool:
        if loaded := _loaded.get(key):
            self._code[key] = loaded
        elif not key.scalars and (image := disk_cache.read(key.digest)):
            self._code[key] = ObjectCode(image, {})
        return key in self._code

    def _queue(self, key: _Key) -> None:
        if self._workers is None:
            self._held.enter_context(compiling)
            from graphcore.backends.numba.llvm.workers import Workers

            self._workers = self._held.enter_context(Workers(host().options, self._cores - 1))
            if self._find(key):  # The thread that held the lock has compiled it.
                return
        if key.scalars:
            self._finish(key, None)
        else:
            self._workers.submit(key, self._listings[key])

    def _finish(self, key: _Key, image: bytes | None) -> None:
        """Saves the code that a worker has made, or else makes it here."""

        def finish() -> None:
            code = _compiled(self._listings[key]) if image is None else ObjectCode(image, {})
            if key.scalars or not disk_cache.write(key.digest, code.image):
                self._not_on_disk.add(key)
            self._code[key] = code

        shielded(finish)  # What a handler raised could leave a lock held, or lose the work.


def _compiled(listing: Listing) -> ObjectCode:
    imports: dict[str, int] = {}

    def link(module: Any, context: Any) -> None:
        for symbol, function in listing.scalars.items():
            imports.update(function.link_into(module, context, symbol))

    image = compiler.object_code(listing.text, listing.thorough, host().options, link)
    return ObjectCode(image, imports)
