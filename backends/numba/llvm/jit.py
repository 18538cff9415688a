"""Compiles generated code, or finds it in the disk cache, and shares it while it is in use."""

from __future__ import annotations

import hashlib
import inspect
import os
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir as llvm_ir

from graphcore import ir
from graphcore.backends import numba as backend
from graphcore.backends.arguments import ARENA
from graphcore.backends.numba.llvm import compiler, linker
from graphcore.backends.numba.llvm.linker import Loaded, ObjectCode
from graphcore.backends.numba.llvm.target import host
from graphcore.compilers import kernels, schedule
from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.runtime import disk_cache
from graphcore.runtime.interrupts import shielded
from graphcore.runtime.locks import compiling
from graphcore.runtime.progress import progress

if TYPE_CHECKING:
    from graphcore.backends.numba.llvm.numba_api import ScalarFunction

Emit: TypeAlias = Callable[[Any, str], None]
"""Defines, in an `llvmlite.ir.Module`, the function of the given name."""

MAX_UNSAVED = 64
"""So many kernels that the disk cache lacks outlive their programs, in case they are used again."""

EMIT_SHARE = 0.3
"""About how much of a kernel's compile time goes to writing its listing."""


class Key(NamedTuple):
    """Tells one function's code from any other's."""

    digest: str
    """From `key_of`."""
    links: tuple[ScalarFunction, ...] = ()
    """The users' functions that it calls. What those depend on is unknown, so it is never saved."""

    @property
    def symbol(self) -> str:
        return f"graphcore_{self.digest}"


_loaded: WeakValueDictionary[Key, Loaded] = WeakValueDictionary()
_unsaved: deque[Loaded] = deque(maxlen=MAX_UNSAVED)


def load(description: str, emit: Emit) -> Loaded:
    """Returns the function that `emit` defines, of which `description` says everything."""
    key = Key(key_of(description))
    return load_all({key: emit}, cores=1)[key]


def load_all(wanted: Mapping[Key, Emit], cores: int) -> dict[Key, Loaded]:
    """Returns these functions. Those that no cache has are compiled, on up to so many cores."""
    found = _cached(wanted)
    if len(found) < len(wanted):
        with compiling, progress("Compiling") as advance:
            # Another thread may have compiled them meanwhile.
            found |= _cached([key for key in wanted if key not in found])
            missing = {key: emit for key, emit in wanted.items() if key not in found}
            _compile_all(missing, cores, found, advance)
    return found


def key_of(description: str) -> str:
    """Returns the disk cache's key for a description. It holds for this environment alone."""
    return hashlib.sha256(environment() + description.encode()).hexdigest()[:40]


def source_of(description: str, emit: Emit) -> str:
    """Returns the LLVM IR that `emit` writes, under its description."""
    with compiling:  # A generator holds state while it emits.
        source = _emitted("kernel", emit)
    return "".join(f"; {line}\n" for line in description.splitlines()) + source


def _cached(keys: Iterable[Key]) -> dict[Key, Loaded]:
    found = {}
    for key in keys:
        if loaded := _loaded.get(key):
            found[key] = loaded
        elif not key.links and (image := disk_cache.read(key.digest)):
            found[key] = shielded(partial(_linked, key, ObjectCode(image, {})))
    return found


def _compile_all(
    missing: Mapping[Key, Emit],
    cores: int,
    found: dict[Key, Loaded],
    advance: Callable[[float], None],
) -> None:
    """Adds them to `found`. Workers start on the first listings while the rest are written."""
    from graphcore.backends.numba.llvm.workers import Workers

    before, written = len(found), 0

    def report() -> None:
        compiled = len(found) - before
        advance((EMIT_SHARE * written + (1 - EMIT_SHARE) * compiled) / len(missing))

    def finish(key: Key, code: Callable[[], ObjectCode]) -> None:
        # What a handler raised could leave one of llvmlite's locks held, or lose the work.
        found[key] = shielded(lambda: _saved(key, code()))
        report()

    def collect() -> None:
        while workers.finished:
            key, image = workers.finished.popleft()
            finish(key, partial(ObjectCode, image, {}))

    def work() -> None:
        while job := workers.take():
            finish(job[0], partial(_compiled, *job))
            collect()

    with Workers[Key](host().options, cores - 1) as workers:
        for key, emit in missing.items():
            listing, written = _emitted(key.symbol, emit), written + 1
            if key.links:
                finish(key, partial(_compiled, key, listing))
            else:
                workers.submit(key, listing)
            report()
        work()
        workers.join()
        collect()
        work()  # What dead workers have left.


def _emitted(name: str, emit: Emit) -> str:
    module = llvm_ir.Module(name)
    module.triple, module.data_layout = host().options.triple, _data_layout()
    emit(module, name)
    return str(module)


@cache
def _data_layout() -> str:
    return shielded(lambda: str(compiler.target_machine(host().options).target_data))


def _compiled(key: Key, listing: str) -> ObjectCode:
    imports: dict[str, int] = {}

    def link(module: Any, context: Any) -> None:
        for function in dict.fromkeys(key.links):
            imports.update(function.link_into(module, context))

    image = compiler.object_code(listing, host().options, link if key.links else None)
    return ObjectCode(image, imports)


def _saved(key: Key, code: ObjectCode) -> Loaded:
    loaded = _linked(key, code)
    if key.links or not disk_cache.write(key.digest, code.image):
        _unsaved.append(loaded)
    return loaded


def _linked(key: Key, code: ObjectCode) -> Loaded:
    with linker.LOCK:
        if not (loaded := _loaded.get(key)):  # Another thread may have been first.
            loaded = _loaded[key] = linker.link(code, key.symbol)
        return loaded


@cache
def environment() -> bytes:
    """Hashes all that shapes code besides its description: the generator, libraries and CPU.

    Python's ABI counts too, as the driver reads its objects.
    """
    folders = (Path(inspect.getfile(each)).parent for each in (backend, kernels, schedule, ir))
    sources = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    if not sources:  # In a zip file, or as bytecode alone, one version cannot be told from another.
        return os.urandom(hashlib.sha256().digest_size)
    versions = [llvmlite.__version__, *EXTENSION_SUFFIXES]
    versions += map(str, (llvm.llvm_version_info, host(), ALIGNMENT, ARENA))
    parts = [*(path.read_bytes() for path in sources), *(text.encode() for text in versions)]
    return hashlib.sha256(b"\0".join(parts)).digest()
