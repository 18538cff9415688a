import dataclasses

import pytest

from graphcore.backends.numba.llvm import jit, target
from graphcore.backends.numba.runtime import call_plan

SHAPES = {
    "host": {},
    "wide": {"vector_bytes": 64, "registers": 32},
    "narrow": {"vector_bytes": 16, "registers": 16, "converts_halves": False},
}


@pytest.fixture(params=SHAPES)
def any_target(request, monkeypatch):
    """Generates the code of another kind of CPU. LLVM splits what this one has no registers for."""

    def forget():
        target.host.cache_clear()
        jit.environment.cache_clear()

    chosen = dataclasses.replace(target.host(), **SHAPES[request.param])
    monkeypatch.setattr(target, "Target", lambda *arguments, **keywords: chosen)
    forget()
    yield
    monkeypatch.undo()
    forget()


@pytest.fixture
def eager_threads(monkeypatch):
    """Shares out even the smallest kernel."""
    monkeypatch.setattr(call_plan, "MIN_SHARED_PROGRAM", 0)
    monkeypatch.setattr(call_plan, "MIN_CHUNK", 1)
