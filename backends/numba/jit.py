"""Has Numba optimise, link and load generated code: once a process, and from disk if it can."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any, TypeAlias

import llvmlite.binding
import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock

from graphcore import ir, locks
from graphcore.backends.numba.target import codegen, host
from graphcore.compilers import disk_cache, kernels
from graphcore.interrupts import shielded
from graphcore.variables import ALIGNMENT

Emit: TypeAlias = Callable[[Any, str], None]
"""Defines, in an `llvmlite.ir.Module`, the function of the given name."""

_SIZE_BYTES = 8
_loaded: dict[tuple[str, tuple[Any, ...]], tuple[int, Any]] = {}
"""JIT memory is never given back, so nothing is compiled twice."""
_uncached = itertools.count()

locks.held_across_forks.append(global_compiler_lock)
codegen()  # Numba makes it under a lock of its own. A fork waits for this import, but not for that.


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Left out: it takes a quarter of the time, and the module's passes do it all again."""


def address_of(description: str, emit: Emit, links: Sequence[Any] = ()) -> int:
    """The address of the function that `emit` defines, of which `description` says everything.

    `links` are Numba's libraries of users' functions. What those depend on cannot be known, so
    code that has any is not kept on disk.
    """
    key = key_of(description)
    if (key, tuple(links)) not in _loaded:
        # LLVM calls back into Python, where what a handler raises is lost, and the code with it.
        shielded(partial(_load, key, emit, tuple(links)))
    return _loaded[key, tuple(links)][0]


def key_of(description: str) -> str:
    """The name in the disk cache of what is so described, and holds for this environment alone."""
    return hashlib.sha256(environment() + description.encode()).hexdigest()[:40]


def source_of(description: str, emit: Emit) -> str:
    """The LLVM IR that `emit` writes, under its description."""
    with global_compiler_lock:  # A generator holds state while it emits.
        module = codegen().create_library("kernel").create_ir_module("kernel")
        emit(module, "kernel")
    return "".join(f"; {line}\n" for line in description.splitlines()) + str(module)


def _load(key: str, emit: Emit, links: tuple[Any, ...]) -> None:
    with global_compiler_lock:
        if (key, links) not in _loaded:  # Another thread may have been first.
            name = f"graphcore_{key}_{next(_uncached) if links else ''}"
            saved = None if links else disk_cache.read(key)
            library = _restored(name, saved) if saved else _compiled(name, emit, links)
            _loaded[key, links] = library.get_pointer_to_function(name), library
            if not saved and not links:
                disk_cache.write(key, _saved(library))


def _compiled(name: str, emit: Emit, links: Sequence[Any]) -> Any:
    library = _Library(codegen(), name)
    library.enable_object_caching()
    module = library.create_ir_module(name)
    emit(module, name)
    library.add_ir_module(module)
    for link in links:
        library.add_linking_library(link)
    library.finalize()
    return library


def _saved(library: Any) -> bytes:
    _, _, (code, bitcode) = library.serialize_using_object_code()
    return len(code).to_bytes(_SIZE_BYTES) + bytes(code) + bytes(bitcode)


def _restored(name: str, saved: bytes) -> Any:
    end = _SIZE_BYTES + int.from_bytes(saved[:_SIZE_BYTES])
    return codegen().unserialize_library((name, "object", (saved[_SIZE_BYTES:end], saved[end:])))


@cache
def environment() -> bytes:
    """All that shapes the code besides its description: the generator, the libraries, the CPU.

    Python's ABI counts too, as the driver reads its objects.
    """
    folders = (Path(file).parent for file in (__file__, kernels.__file__, ir.__file__))
    sources = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    if not sources:  # In a zip file, or as bytecode alone, one version cannot be told from another.
        return os.urandom(hashlib.sha256().digest_size)
    versions = [numba.__version__, llvmlite.__version__, *EXTENSION_SUFFIXES]
    versions += map(str, (llvmlite.binding.llvm_version_info, numba.config.OPT, host(), ALIGNMENT))
    parts = [*(path.read_bytes() for path in sources), *(text.encode() for text in versions)]
    return hashlib.sha256(b"\0".join(parts)).digest()
