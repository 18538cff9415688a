import os
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

import graphcore as gx
from graphcore.backends.numba import runtime

pytestmark = pytest.mark.usefixtures("eager_threads")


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


def test_a_forked_child_starts_its_own_workers():
    program = row_sums(threads=2)
    assert is_right(program, 100)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        os._exit(0 if is_right(program, 200) else 1)
    assert os.waitpid(child, 0)[1] == 0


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


def test_fifty_thousand_additions_compile_to_a_few_distinct_kernels():
    g = gx.Graph()
    x = g.input("x", ())
    for _ in range(50_000):
        x = x + 1
    program = g.compile(x)
    assert program(0.0) == 50_000
    assert len({kernel.loops for kernel in program.kernels}) <= 3


def test_a_forked_child_does_not_wait_for_calls_on_other_threads():
    g = gx.Graph()
    count = g.state("count", np.zeros(1))
    step, inside, leave = g.compile(updates={count: count + 1}), Event(), Event()
    with ThreadPoolExecutor(1) as caller:
        caller.submit(g._lock.reading, lambda: (inside.set(), leave.wait()))
        inside.wait()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if not child:
            signal.alarm(20)
            step()
            os._exit(0 if count.get() == 1 else 1)
        leave.set()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("steps", [0, 1])
def test_an_interrupt_before_or_after_the_kernels_leaves_whole_steps(steps, monkeypatch):
    def interrupted(*arguments, drive=runtime.native_driver()):  # noqa: B008
        for _ in range(steps):
            drive(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(runtime, "native_driver", lambda: interrupted)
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
