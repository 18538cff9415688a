import contextlib
import dataclasses
from unittest import mock

import pytest

from graphcore.backends.numba.llvm import jit, target
from graphcore.backends.numba.runtime import chunking

PLAIN = {"byte_dots": target.ByteDots.NONE, "pairs_bfloat16": False}
NEON = {"masks": False, "multiplies_by_lane": True}
SHAPES = {
    "host": {},
    "wide": {"vector_bytes": 64, "registers": 32, "multiplies_by_lane": False, **PLAIN},
    "narrow": {"vector_bytes": 16, "registers": 16, "converts_halves": False, **NEON, **PLAIN},
}


@contextlib.contextmanager
def generating_for(**changes):
    def forget():
        target.host.cache_clear()
        jit.environment.cache_clear()

    chosen = dataclasses.replace(target.host(), **changes)
    with mock.patch.object(target, "Target", return_value=chosen):
        forget()
        yield
    forget()


@pytest.fixture(params=SHAPES)
def any_target(request):
    """Generates the code of another kind of CPU. LLVM splits what this one has no registers for."""
    with generating_for(**SHAPES[request.param]):
        yield


@pytest.fixture
def eager_threads(monkeypatch):
    """Shares out even the smallest kernel."""
    monkeypatch.setattr(chunking, "MIN_SHARED_PROGRAM", 0)
    monkeypatch.setattr(chunking, "MIN_CHUNK", 1)
