"""The guards can fail: they find planted faults that change no result."""

import signal
import uuid
from collections import defaultdict

import numpy as np
import pytest

import graphcore as gx
from graphcore.backends.numba.codegen.generator import emit_kernel
from graphcore.backends.numba.llvm import jit
from graphcore.backends.numba.llvm.pointers import BYTE, pointer_at
from graphcore.backends.numba.runtime import call_plan, codes, python_entry
from graphcore.compilers.schedule import memory_plan
from graphcore.ir.dtypes import INT64
from tests.fuzz import awkward, guards
from tests.fuzz.case import Case, array
from tests.fuzz.checks import Mismatch, check
from tests.processes import in_a_child

KINDS = "input", "output", "variable", "constant", "prepared weight", "scratch", "workspace"
NOTHING, READ, WRITE = range(3)
STRAY_WRITE = 7
CRASHES = [-each for each in signal.Signals if each.name in ("SIGSEGV", "SIGBUS")]


class Straying:
    """A generator whose kernels also touch a byte of a buffer, when `strays` says how and where."""

    def __init__(self, generator, strays):
        self.kernel, self._generator, self._strays = generator.kernel, generator, strays

    def emit(self, frame):
        f = frame.scope.f
        for buffer, start in {**frame.scope.pointers, "workspace": frame.workspace}.items():
            orders = pointer_at(f.constant(python_entry.address(self._strays[buffer])), INT64)
            place = start.to(BYTE) + orders[1]
            with f.when(orders[0].equals(READ)):
                place.load_acquire()
            with f.when(orders[0].equals(WRITE)):
                place[0] = 0
        self._generator.emit(frame)


def with_every_kind_of_buffer():
    g = gx.Graph()
    count = g.state("count", np.zeros(5, np.float32))
    product = g.input("x", (64, 130)) @ g.parameter("w", np.ones((130, 130), np.float32))
    y = gx.sort(product + np.arange(130, dtype=np.float32), 0)
    return g.compile(y, updates={count: count + 1}, threads=1)


def buffer_of_each_kind(native):
    plan = native.main.schedule
    prepared = {b for kernel in native.prologue.schedule.kernels for b in kernel.written}
    used = {buffer for kernel in plan.kernels for buffer in kernel.arguments}
    kinds = {
        "input": plan.inputs,
        "output": plan.outputs,
        "variable": plan.variables,
        "constant": plan.constants.keys() - prepared,
        "prepared weight": prepared,
        "scratch": memory_plan.lifetimes(plan),
    }
    return {kind: used.intersection(buffers).pop() for kind, buffers in kinds.items()}


@pytest.fixture(scope="module")
def planted():
    """A function that has a kernel stray, in a child process, and says how that process ended."""
    strays, key = defaultdict(lambda: np.array([NOTHING, 0])), uuid.uuid4().bytes
    data = np.ones((64, 130), np.float32)
    with pytest.MonkeyPatch.context() as patches, guards.Guards().installed() as guarded:
        # Under a key of its own, so that no other test gets this schedule from the cache.
        patches.setattr(jit, "environment", lambda: key)
        patches.setattr(
            codes, "emit_kernel", lambda own, *where: emit_kernel(Straying(own, strays), *where)
        )
        program = with_every_kind_of_buffer()
        program(data)
    buffers = buffer_of_each_kind(program._executable)
    sizes = {kind: buffer.spec.nbytes for kind, buffer in buffers.items()}
    chunkings = program._executable.main.planner.plan({}).chunkings
    sizes["workspace"] = max(chunking.work.workspace for chunking in chunkings.values())

    def call(kind, action, offset, mode):
        strays[buffers.get(kind, kind)][:] = action, offset(sizes[kind])
        try:
            guarded.call(mode, program, data)
        except guards.StrayWrite:
            return STRAY_WRITE
        return 0

    return lambda *arguments: in_a_child(lambda: call(*arguments))


@pytest.mark.parametrize("kind", KINDS)
def test_a_read_of_one_byte_beyond_either_end_is_a_crash(planted, kind):
    assert planted(kind, READ, lambda size: size, guards.ENDS) in CRASHES
    assert planted(kind, READ, lambda size: -1, guards.STARTS) in CRASHES
    if kind != "workspace":  # The kernels' workspaces differ in size.
        assert planted(kind, READ, lambda size: size - 1, guards.ENDS) == 0
        assert planted(kind, READ, lambda size: 0, guards.STARTS) == 0


@pytest.mark.parametrize("kind", ["input", "constant", "prepared weight"])
def test_a_write_to_what_should_only_be_read_is_a_crash(planted, kind):
    assert planted(kind, WRITE, lambda size: 0, guards.ENDS) in CRASHES


def test_a_write_beside_the_end_that_has_no_guard_page_is_seen(planted):
    assert planted("scratch", WRITE, lambda size: -1, guards.ENDS) == STRAY_WRITE


@pytest.mark.parametrize("outputs", [["t2"], ["t3"]], ids=["an output", "scratch"])
def test_memory_that_is_taken_to_start_as_zeros_is_poisoned(outputs, monkeypatch):
    def never_filling(code, numbers, threads, chunking=call_plan.chunked):
        found = chunking(code, numbers, threads)
        fills = not code.generator.kernel.loads
        return found._replace(work=found.work._replace(units=0)) if fills else found

    lines = {
        "t0": 'g.input("t0", (3,), "int32")',
        "t1": 'g.full((50,), 0, "int32")',
        "t2": "t1.at[t0 % 50].add(t0)",
        "t3": "gx.cumsum(t2, 0)",
    }
    check(Case(lines, outputs))
    monkeypatch.setattr(call_plan, "chunked", never_filling)
    with pytest.raises(Mismatch, match="numba: t"):
        check(Case(lines, outputs))
    for name in "ENDS", "STARTS", "PLANNED":
        monkeypatch.setattr(guards, name, getattr(guards, name)._replace(poison=0))
    check(Case(lines, outputs))


def test_the_awkward_arrays_are_as_awkward_as_their_names_say():
    plain = array((3, 4), "float32", 0, smooth=True)
    found = {each.__name__: each(plain) for each in awkward.LAYOUTS}
    assert all(np.array_equal(each, plain) for each in found.values())
    for name in "read_only", "all_at_once":
        assert not found[name].flags.writeable
    for name in "strided", "backwards", "column_major", "all_at_once":
        assert not found[name].flags.c_contiguous
    for name in "misaligned", "all_at_once":
        assert not found[name].flags.aligned
    for name in "byte_swapped", "all_at_once":
        assert not found[name].dtype.isnative
    shared = awkward.aliased({"a": plain, "b": plain[0].copy()}).values()
    assert np.shares_memory(*(awkward.laid_out(each, 0) for each in shared))
