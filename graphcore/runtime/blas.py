"""Keeps LAPACK on one thread for small matrices, where its pool and ours would only fight."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from graphcore.runtime.locks import importing

MIN_SHARED_ELEMENTS = 1 << 20
"""A matrix so large takes much longer than either pool spins after its work."""

_limiting = threading.Lock()


@cache
def _libraries() -> Any:
    with importing:
        import scipy.linalg  # noqa: F401  It loads a BLAS of its own, which has to be found too.
        from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def threads_for(elements: int) -> Iterator[None]:
    """The limit is the whole process's, so one thread at a time sets it, and lifts it again."""
    libraries = _libraries()
    with ExitStack() as stack:
        if elements < MIN_SHARED_ELEMENTS and _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(libraries.limit(limits=1))
        yield
