"""Compiles generated code, or finds it in the disk cache, and shares it while it is in use."""

from __future__ import annotations

import hashlib
import inspect
import os
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import llvmlite
import llvmlite.binding as llvm
import numba
from llvmlite.binding.newpassmanagers import NewPassManager
from numba.core.compiler_lock import global_compiler_lock

from graphcore import ir
from graphcore.backends import numba as backend
from graphcore.backends.arguments import ARENA
from graphcore.backends.numba.llvm.linker import Loaded, ObjectCode, link
from graphcore.backends.numba.llvm.target import codegen, host
from graphcore.compilers import kernels, schedule
from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.runtime import disk_cache, locks
from graphcore.runtime.interrupts import shielded

Emit: TypeAlias = Callable[[Any, str], None]
"""Defines, in an `llvmlite.ir.Module`, the function of the given name."""

MAX_UNSAVED = 64
"""So many kernels that the disk cache lacks outlive their programs, in case they are used again."""

_loaded: WeakValueDictionary[tuple[object, ...], Loaded] = WeakValueDictionary()
_unsaved: deque[Loaded] = deque(maxlen=MAX_UNSAVED)

locks.held_across_forks.append(global_compiler_lock)
codegen()  # Numba makes it under a lock of its own. A fork waits for this import, but not for that.


def load(description: str, emit: Emit, links: Sequence[Any] = ()) -> Loaded:
    """Loads the function that `emit` defines, of which `description` says everything.

    `links` are Numba's libraries of users' functions. What those depend on cannot be known, so
    code that has any is not kept on disk.
    """
    key = key_of(description)
    # What a handler raised could leave one of llvmlite's locks held, or be lost in a destructor.
    return _loaded.get((key, *links)) or shielded(partial(_load, key, emit, links))


def key_of(description: str) -> str:
    """Returns the disk cache's key for a description. It holds for this environment alone."""
    return hashlib.sha256(environment() + description.encode()).hexdigest()[:40]


def source_of(description: str, emit: Emit) -> str:
    """Returns the LLVM IR that `emit` writes, under its description."""
    with global_compiler_lock:  # A generator holds state while it emits.
        source = _emitted("kernel", emit)
    return "".join(f"; {line}\n" for line in description.splitlines()) + source


def _load(key: str, emit: Emit, links: Sequence[Any]) -> Loaded:
    with global_compiler_lock:
        if loaded := _loaded.get((key, *links)):  # Another thread may have been first.
            return loaded
        name = f"graphcore_{key}"
        saved = None if links else disk_cache.read(key)
        code = ObjectCode(saved, {}) if saved else _compiled(name, emit, links)
        loaded = _loaded[key, *links] = link(code, name)
        if not saved and (links or not disk_cache.write(key, code.image)):
            _unsaved.append(loaded)
        return loaded


def _emitted(name: str, emit: Emit) -> str:
    module = codegen()._create_empty_module(name)
    emit(module, name)
    return str(module)


def _compiled(name: str, emit: Emit, links: Sequence[Any]) -> ObjectCode:
    """Compiles in an LLVM context of its own, as a context keeps every constant that it meets."""
    source = _emitted(name, emit)
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        for library in dict.fromkeys(links):
            bitcode = library._get_module_for_linking().as_bitcode()
            module.link_in(llvm.parse_bitcode(bitcode, context))
        module.verify()
        _optimize(module, opt=0, loop_vectorize=False, slp_vectorize=False, cost="cheap")
        _optimize(module)
        return ObjectCode(codegen()._tm.emit_object(module), _imports(module) if links else {})


def _optimize(module: Any, **options: Any) -> None:
    """Runs one of Numba's two pipelines."""
    passes, builder = codegen()._module_pass_manager(**options)
    passes.run(module, builder)
    NewPassManager._dispose(passes)  # llvmlite's `close` misses this, and leaks 48 KB.
    passes.detach()


def _imports(module: Any) -> dict[str, int]:
    """Finds the addresses of the helpers and globals that users' functions take from Numba."""
    shared = [
        value.name
        for value in (*module.functions, *module.global_variables)
        if value.is_declaration or value.linkage == llvm.Linkage.common
    ]
    find = codegen()._engine.get_global_value_address
    addresses = {name: llvm.address_of_symbol(name) or find(name) for name in shared}
    return {name: address for name, address in addresses.items() if address}


@cache
def environment() -> bytes:
    """Hashes all that shapes code besides its description: the generator, libraries and CPU.

    Python's ABI counts too, as the driver reads its objects.
    """
    folders = (Path(inspect.getfile(each)).parent for each in (backend, kernels, schedule, ir))
    sources = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    if not sources:  # In a zip file, or as bytecode alone, one version cannot be told from another.
        return os.urandom(hashlib.sha256().digest_size)
    versions = [numba.__version__, llvmlite.__version__, *EXTENSION_SUFFIXES]
    versions += map(str, (llvm.llvm_version_info, numba.config.OPT, host(), ALIGNMENT, ARENA))
    parts = [*(path.read_bytes() for path in sources), *(text.encode() for text in versions)]
    return hashlib.sha256(b"\0".join(parts)).digest()
