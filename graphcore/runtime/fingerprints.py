"""Hashes of the code that fills the cache, so that what another version made is never found."""

from __future__ import annotations

import hashlib
import os
import sys
import time
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import ml_dtypes
import numpy as np

_IMPORTED = time.time_ns()


@cache
def of_passes() -> bytes:
    """Hashes all that shapes a pass's result besides the module. NumPy folds the constants."""
    vectors = np.show_config(mode="dicts").get("SIMD Extensions")
    versions = sys.version, np.__version__, vectors, ml_dtypes.__version__
    sources = of_sources("graphcore.ir", "graphcore.compilers", "graphcore.runtime")
    return sources + repr(versions).encode()


def of_sources(*modules: str) -> bytes:
    """Hashes the source of some modules and packages, without importing them."""
    return b"".join(map(_of_source, modules))


@cache
def _of_source(module: str) -> bytes:
    """Gives random bytes where the source does not tell which code is running.

    That is so in a zip file, for bytecode alone, and for a file that has changed since the import.
    """
    digest, spec = hashlib.sha256(), find_spec(module)
    file = Path((spec and spec.origin) or "")
    if file.suffix != ".py" or not file.is_file():
        return os.urandom(digest.digest_size)
    for path in sorted(_files(file.parent)) if file.stem == "__init__" else [file]:
        with open(path, "rb", buffering=0) as source:
            digest.update(source.read() + b"\0")
            if _IMPORTED < os.fstat(source.fileno()).st_mtime_ns <= time.time_ns():
                return os.urandom(digest.digest_size)
    return digest.digest()


def _files(package: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(package):
        folders[:] = (name for name in folders if name != "__pycache__")
        yield from (os.path.join(folder, name) for name in names if name.endswith(".py"))
