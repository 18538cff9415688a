"""Arenas and machine code last as long as they are in use, and no longer."""

import gc
import threading
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphcore as gx
from graphcore.backends.numba.llvm import jit, linker
from graphcore.backends.numba.runtime import arenas, python_entry
from graphcore.runtime import disk_cache
from graphcore.runtime.arenas import SMALL_BYTES, ArenaPool
from tests.processes import in_a_child, isolated

LARGE = SMALL_BYTES // 4


@pytest.fixture
def allocated(monkeypatch):
    """A weak reference to each large arena that is made."""

    def allocate(*sizes):
        made.append(weakref.ref(arena := arenas._large_arena(*sizes)))
        return arena

    made = []
    monkeypatch.setattr(arenas, "large_arenas", ArenaPool(allocate))
    return made


def last_sum(offset=0):
    g = gx.Graph()
    return g.compile(gx.cumsum(g.arange(g.dim("n")) + offset, 0)[-1], threads=1)


def test_small_calls_free_the_arena_of_a_large_one(allocated):
    program = last_sum()
    assert program(n=LARGE) == sum(range(LARGE))
    for _ in range(5000):
        program(n=4)
    assert [arena() for arena in allocated] == [None]
    assert program(n=LARGE) == sum(range(LARGE))


def test_programs_that_alternate_large_and_small_calls_share_one_arena(allocated, monkeypatch):
    monkeypatch.setattr(arenas.large_arenas, "_patience", 1000)  # However slow the machine.
    for offset, program in [*enumerate([last_sum(0), last_sum(1)])] * 3:
        for n in LARGE, 4, LARGE - 1000, 5:
            assert program(n=n) == sum(range(offset, n + offset))
    assert len(allocated) == 1


@pytest.fixture
def libraries(monkeypatch):
    """Each library that is loaded for a kernel."""
    python_entry.native_driver()
    loaded, init = [], linker.Loaded.__init__
    monkeypatch.setattr(jit, "_loaded", weakref.WeakValueDictionary())
    monkeypatch.setattr(
        linker.Loaded, "__init__", lambda *given: loaded.append(given[1]) or init(*given)
    )
    return loaded


def scaling(factor):
    """By additions, so that each factor has code of its own."""
    g = gx.Graph()
    x = g.input("x", ())
    return g.compile(sum([x] * (factor - 1), x), threads=1)


def unloaded(libraries):
    gc.collect()
    return [library.closed for library in libraries]


def test_a_kernel_is_shared_and_goes_with_its_last_program(libraries):
    first, twin, other = scaling(3), scaling(3), scaling(5)
    del first
    assert (unloaded(libraries), twin(2)) == ([False, False], 6)
    del twin
    assert (unloaded(libraries), other(2)) == ([True, False], 10)
    assert scaling(3)(2) == 6


def test_code_outlasts_the_session_that_loaded_it(libraries, monkeypatch):
    monkeypatch.setattr(linker, "LIBRARIES_PER_SESSION", 1)
    kept, session = scaling(3), weakref.ref(linker._session)
    scaling(5)
    assert (unloaded(libraries), session(), kept(2)) == ([False, True], None, 6)


def test_a_runner_keeps_its_code(libraries):
    run = scaling(3)._executable.prepare({})
    assert (unloaded(libraries), run([np.array(2, np.float32)], [])) == ([False], [6])


def test_a_finalizer_may_call_a_program_that_is_garbage_too(libraries):
    class Server:
        def __del__(self):
            seen.append(libraries[0].closed or self.program(2))

    seen, server = [], Server()
    server.program, server.itself = scaling(3), server
    del server
    assert (unloaded(libraries), seen) == ([True], [6])


def test_a_drop_does_not_wait_for_a_compilation_and_the_next_load_unloads(libraries):
    def child():
        program, compiling, done = scaling(3), threading.Event(), threading.Event()

        def compile_():
            with linker.LOCK:
                compiling.set()
                done.wait()

        with ThreadPoolExecutor(1) as compiler:
            compiler.submit(compile_)
            compiling.wait()
            del program
            meanwhile = unloaded(libraries)
            done.set()
        other = scaling(5)
        assert (meanwhile, unloaded(libraries), other(2)) == ([False], [True, False], 10)

    assert isolated(child) == 0


def test_a_parent_and_its_child_unload_apart(libraries):
    programs = [scaling(3)]
    assert in_a_child(lambda: programs.clear() or unloaded(libraries) != [True]) == 0
    assert programs[0](2) == 6


def test_a_few_kernels_that_the_disk_lacks_outlive_their_programs(libraries, monkeypatch):
    monkeypatch.setattr(disk_cache, "read", lambda key: None)
    monkeypatch.setattr(disk_cache, "write", lambda key, payload: False)
    monkeypatch.setattr(jit, "_unsaved", deque(maxlen=1))
    for factor in 3, 3, 5:
        scaling(factor)
        gc.collect()
    assert unloaded(libraries) == [True, False]


def test_a_scalar_op_that_is_dropped_is_not_kept():
    def add_one(x):
        return x + 1

    g = gx.Graph()
    y = gx.scalar_op(add_one)(g.input("x", ()))
    op = weakref.ref(y.node.op)
    assert g.compile(y)(1) == 2
    del g, y
    gc.collect()
    assert op() is None
