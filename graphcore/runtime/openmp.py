"""Lets a program run on the OpenMP threads of the library that calls it.

Those spin for milliseconds after each of that library's ops, and would hold up workers of our own.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple


class OpenMp(NamedTuple):
    """The addresses of two functions that GNU's, LLVM's and Intel's runtimes all export."""

    parallel: int
    thread_number: int


lent: ContextVar[OpenMp | None] = ContextVar("openmp", default=None)
"""What a backend may run the programs on that it is now compiling."""


@contextmanager
def threads_of(library: str) -> Iterator[None]:
    """Lends the OpenMP runtime that the shared `library` is linked to, if there is one."""
    token = lent.set(_linked_to(library))
    try:
        yield
    finally:
        lent.reset(token)


@cache
def _linked_to(library: str) -> OpenMp | None:
    loaded = ctypes.CDLL(library)
    try:
        functions = loaded.GOMP_parallel, loaded.omp_get_thread_num
    except AttributeError:
        return None
    return OpenMp(*(ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions))
