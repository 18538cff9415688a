import os
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

import graphcore as gx
from graphcore.backends.numba.llvm import jit, linker
from graphcore.backends.numba.runtime import python_entry, thread_pool
from graphcore.runtime import locks, resources
from tests.processes import in_a_child, isolated

TASKS = Path("/proc/self/task")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks at the threads in /proc")

pytestmark = pytest.mark.usefixtures("eager_threads")


@pytest.fixture(autouse=True)
def a_worker_for_every_slot(monkeypatch):
    """However few cores this machine has."""
    monkeypatch.setattr(thread_pool, "own_cores", lambda: range(128))
    thread_pool._pools.clear()


def row_sums(threads):
    g = gx.Graph()
    x = g.input("x", ("n", 40), "int64")
    return g.compile((x * x).sum(1) + x.sum(0)[0], threads=threads)


def is_right(program, rows):
    data = np.arange(rows * 40).reshape(rows, 40)
    return np.array_equal(program(data), (data * data).sum(1) + data[:, 0].sum())


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_every_unit_is_done_exactly_once(threads):
    g = gx.Graph()
    counts = g.state("counts", np.zeros(10_007, np.int32))
    step = g.compile(updates={counts: counts + 1}, threads=threads)
    for _ in range(500):
        step()
    assert (counts.get() == 500).all()


def test_callers_on_many_threads_share_one_program():
    program = row_sums(threads=2)
    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(lambda rows: is_right(program, rows), range(300)))


def test_different_programs_compile_and_run_at_once():
    def own_program(at):
        g = gx.Graph()
        total = g.state("total", np.zeros(3000, np.int64))
        step = g.compile(updates={total: total + (at % 3 + 7001)}, threads=at % 2 + 2)
        for _ in range(100):
            step()
        return set(total.get())

    with ThreadPoolExecutor(6) as callers:
        found = list(callers.map(own_program, range(6)))
    assert found == [{100 * (at % 3 + 7001)} for at in range(6)]


def test_many_more_threads_than_cores_give_the_bits_of_one():
    g = gx.Graph()
    x = g.input("x", (300, 200))
    y, data = gx.tanh(x @ x.T).sum(0), np.random.default_rng(0).normal(size=(300, 200))
    expected = g.compile(y, threads=1)(data).tobytes()
    crowded = g.compile(y, threads=min(8 * resources.usable_cores(), 128))
    assert isolated(lambda: sum(crowded(data).tobytes() != expected for _ in range(50))) == 0


def test_a_system_that_starts_no_more_threads_leaves_the_work_to_the_caller(monkeypatch):
    monkeypatch.setattr(thread_pool, "_start_thread", lambda function, argument: False)
    assert is_right(row_sums(threads=4), 100)
    assert thread_pool._pools.pop(4)


def workers(program):
    """Calls `program` in a process with no pool, and gives the folder of each thread it starts."""
    before = set(TASKS.iterdir())
    assert is_right(program, 200)
    return sorted(set(TASKS.iterdir()) - before)


def status(task):
    return dict(re.findall(r"^(\w+):\s(.*)", (task / "status").read_text(), re.MULTILINE))


@on_linux
def test_a_forked_child_starts_its_own_workers():
    program = row_sums(threads=3)
    assert is_right(program, 100)
    assert in_a_child(lambda: len(workers(program))) == 2
    assert is_right(program, 300)


@pytest.mark.parametrize(
    "lock", [locks.compiling, global_compiler_lock, linker.LOCK], ids=["ours", "Numba", "LLVM"]
)
def test_a_fork_waits_for_a_compilation_on_another_thread(lock):
    row_sums(threads=1)
    compiling = threading.Event()

    def compile_():
        with lock:
            compiling.set()
            time.sleep(0.1)

    def child():
        with lock, mock.patch.object(jit, "_loaded", {}):
            assert is_right(row_sums(threads=1), 5)

    with ThreadPoolExecutor(1) as compiler:
        compiler.submit(compile_)
        compiling.wait()
        assert in_a_child(child) == 0


@on_linux
def test_idle_workers_sleep_and_nothing_wakes_them():
    program = row_sums(threads=3)

    def wakings(tasks):
        """None if any is awake."""
        found = list(map(status, tasks))
        if [each["State"][0] for each in found] == ["S", "S"]:
            return [each["voluntary_ctxt_switches"] for each in found]
        return None

    def child():
        tasks, seen = workers(program), [None]
        # However slow the machine, it comes to rest. Workers that spin or poll never would.
        while not seen[-1] or seen[-20:] != [seen[-1]] * 20:
            time.sleep(0.01)
            seen.append(wakings(tasks))
        assert is_right(program, 300)

    assert in_a_child(child) == 0


@on_linux
def test_there_are_no_more_workers_than_cores(monkeypatch):
    monkeypatch.setattr(thread_pool, "own_cores", resources.own_cores)
    program, cores = row_sums(threads=64), sorted(resources.own_cores())[:2]

    def child():
        os.sched_setaffinity(0, cores)
        assert len(workers(program)) == len(cores) - 1

    assert in_a_child(child) == 0


@on_linux
def test_workers_keep_to_the_affinity_take_no_signals_and_are_not_pythons(monkeypatch):
    monkeypatch.delenv("GRAPHCORE_THREADS", raising=False)

    def child():
        core = max(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {core})
        assert workers(row_sums(threads=None)) == []
        [task] = workers(row_sums(threads=2))
        assert os.sched_getaffinity(int(task.name)) == {core}
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGCHLD:
            assert int(status(task)["SigBlk"], 16) >> number - 1 & 1
            assert number not in signal.pthread_sigmask(signal.SIG_BLOCK, ())
        assert threading.active_count() == 1

    assert in_a_child(child) == 0


def test_a_failure_on_any_thread_is_reported_and_the_program_goes_on():
    g = gx.Graph()
    program = g.compile(g.constant([1.0, 2.0, 3.0])[g.input("i", ("n",), "int64")], threads=3)
    for at in 0, 2500, 4999:
        indices = np.zeros(5000, np.int64)
        indices[at] = 2**62 + at
        with pytest.raises(IndexError, match=f"index {2**62 + at} is out of range for size 3"):
            program(indices)
    assert program([2, -3]).tolist() == [3, 1]


def test_sizes_that_would_overflow_an_index_are_refused():
    g = gx.Graph()
    program = g.compile(gx.broadcast_to(g.input("x", (3,)), ("n", "n", 3)).ravel()[-1])
    assert program([1, 2, 3], n=2**29) == 3
    with pytest.raises(gx.ShapeError, match="too many elements"):
        program([1, 2, 3], n=2**40)


@pytest.mark.parametrize("steps", [0, 1])
def test_an_interrupt_before_or_after_the_kernels_leaves_whole_steps(steps, monkeypatch):
    def interrupted(*arguments, drive=python_entry.native_driver()):  # noqa: B008
        for _ in range(steps):
            drive(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(python_entry, "native_driver", lambda: interrupted)
    g = gx.Graph()
    count, log = g.state("count", np.zeros(1)), g.state("log", np.zeros(0), ("n",))
    with pytest.raises(KeyboardInterrupt):
        g.compile(updates={count: count + 1, log: gx.concatenate([log, count])})()
    assert count.get() == len(log.get()) == steps


def test_a_users_op_is_not_taken_for_the_built_in_of_its_name():
    @gx.scalar_op
    def tanh(x):
        return x + 1

    g = gx.Graph()
    x = g.input("x", ())
    assert g.compile([tanh(x) - gx.tanh(x), gx.tanh(x) - tanh(x)])(0.0) == [1, -1]
