"""The pool of large arenas, on a clock that only the tests move."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from graphcore.runtime import arenas
from tests.processes import PATIENCE, in_a_child, isolated


class Pool(arenas.ArenaPool):
    def __init__(self, **options):
        super().__init__(self.allocate, **options)
        self.made = []

    def allocate(self, nbytes, outgrown):
        self.made.append(weakref.ref(memory := np.empty(max(nbytes, 2 * outgrown), np.uint8)))
        return memory

    @property
    def held(self):
        return [len(memory) for reference in self.made if (memory := reference()) is not None]

    def call(self, nbytes):
        assert self.lend(nbytes, len) >= nbytes

    def small_calls(self, count):
        for _ in range(count):
            self.count_small_call()

    def burst(self, count, nbytes):
        together = threading.Barrier(count, timeout=PATIENCE)
        with ThreadPoolExecutor(count) as callers:
            list(callers.map(self.lend, [nbytes] * count, [lambda _: together.wait()] * count))


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, sleep=time.sleep)
    monkeypatch.setattr(arenas, "time", clock)
    monkeypatch.setattr(arenas, "SWEEP_SECONDS", 0.01)
    return clock


@pytest.fixture
def pool():
    yield (pool := Pool())
    pool.spare.clear()


def until(condition):
    for _ in range(PATIENCE * 100):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def test_a_burst_is_freed_by_small_calls(pool):
    pool.burst(8, 1000)
    assert pool.held == [1000] * 8
    pool.small_calls(5000)
    assert pool.held == []


def test_a_steady_loop_keeps_one_arena_of_a_burst(pool, clock):
    pool.burst(8, 1000)
    for _ in range(50):
        pool.call(1000)
        clock.now += 0.1
    assert (len(pool.made), pool.held) == (8, [1000])


def test_smaller_calls_use_an_arena_but_do_not_keep_it(pool):
    for nbytes in 1000, 600, 100, 1000:
        pool.call(nbytes)
    assert len(pool.made) == 1
    for _ in range(5000):
        pool.call(100)
    assert (len(pool.made), pool.held) == (2, [100])


def test_an_idle_pool_frees_its_arenas_and_its_thread_ends(pool, clock):
    pool.call(1000)
    until(pool._sweeping.locked)
    clock.now += 2
    until(lambda: not pool.held and not pool._sweeping.locked())


@pytest.mark.parametrize(("between", "most"), [(500, 1), (5000, 4), (50_000, 7)])
def test_large_calls_that_come_round_again_stop_allocating(pool, between, most):
    for _ in range(12):
        pool.call(1000)
        pool.small_calls(between)
    assert len(pool.made) <= most


def test_patience_is_forgotten_after_a_long_gap(pool, clock):
    for _ in range(6):
        pool.call(1000)
        pool.small_calls(5000)
    assert pool.held
    clock.now += 100
    pool.sweep()
    pool.call(1000)
    pool.small_calls(5000)
    assert not pool.held


def test_a_growing_size_holds_one_arena_and_seldom_allocates(pool):
    for nbytes in range(100, 1600):
        pool.call(nbytes)
    assert (len(pool.made), pool.held) == (5, [1600])


def test_calls_that_do_not_fit_together_take_turns():
    pool, running, crowds = Pool(free_bytes=lambda: 2500), set(), []

    def work(memory):
        running.add(id(memory))
        crowds.append(len(running))
        time.sleep(0.005)
        running.remove(id(memory))

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(pool.lend, [1000] * 16, [work] * 16))
    assert (len(crowds), len(pool.made) <= 2, max(crowds) <= 2) == (16, True, True)
    pool.spare.clear()


def test_no_call_waits_for_one_that_raised_or_for_its_own_caller():
    def child():
        pool = Pool(free_bytes=lambda: 0)
        with pytest.raises(ZeroDivisionError):
            pool.lend(1000, lambda _: 1 / 0)
        with ThreadPoolExecutor(1) as other:
            other.submit(pool.lend, 1000, lambda _: pool.call(1000)).result()

    assert isolated(child) == 0


@pytest.mark.posix
def test_a_forked_child_waits_for_no_call_of_its_parent():
    pool, inside, done = Pool(free_bytes=lambda: 0), threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as other:
        other.submit(pool.lend, 1000, lambda _: inside.set() or done.wait())
        inside.wait()
        code = in_a_child(lambda: pool.call(1000))
        done.set()
    assert code == 0
    pool.spare.clear()
