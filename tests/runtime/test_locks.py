"""Calls on one graph beside other threads, forks and signal handlers."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import numpy as np
import pytest
from safetensors.numpy import load_file

import graphcore as gx
from graphcore import nn
from graphcore.runtime import locks
from graphcore.runtime.variables import Slot
from tests.processes import PATIENCE, in_a_child


@pytest.fixture
def count():
    return gx.Graph().state("count", np.zeros(1))


def until(condition):
    while not condition():
        time.sleep(0.001)


@pytest.fixture
def threads_run_until_they_block():
    """So that their order does not depend on the machine's load."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(PATIENCE)
    yield
    sys.setswitchinterval(before)


@pytest.mark.usefixtures("threads_run_until_they_block")
@pytest.mark.parametrize("access", ["reading", "writing"])
def test_a_waiting_thread_goes_before_the_next_step_of_a_training_loop(access):
    lock, order, inside = locks.AccessLock(), [], Event()

    def train():
        lock.writing(lambda: (inside.set(), until(lambda: lock._waiting)))
        for _ in range(3):
            lock.writing(order.append, "step")

    with ThreadPoolExecutor(1) as trainer:
        trainer.submit(train)
        inside.wait()
        getattr(lock, access)(order.append, "waiter")
    assert order == ["waiter", "step", "step", "step"]


@pytest.mark.parametrize(
    ("call", "use"), [("writing", "get"), ("writing", "set"), ("reading", "set"), ("saving", "set")]
)
def test_a_signal_handler_that_uses_the_graph_in_a_call_gets_an_error_and_no_hang(count, call, use):
    def host():
        handler = {"get": lambda *_: count.get(), "set": lambda *_: count.set([5])}[use]
        signal.signal(signal.SIGUSR1, handler)
        with pytest.raises(gx.UsageError, match="signal handler"):
            getattr(count.graph.core.lock, call)(signal.raise_signal, signal.SIGUSR1)
        count.set(count.get() + 1)
        assert count.get() == 1

    assert in_a_child(host) == 0


def test_a_signal_handler_may_read_in_a_call_that_reads_and_writers_still_wait(count):
    lock = count.graph.core.lock
    with ThreadPoolExecutor(1) as writer:

        def call():
            written = writer.submit(count.set, [5])
            until(lambda: lock._writing)
            assert count.get() == 0
            time.sleep(0.05)
            assert not written.done()

        lock.reading(call)
    assert count.get() == 5


@pytest.mark.posix
def test_a_fork_waits_for_the_end_of_a_step_on_another_thread(count):
    lock, inside = count.graph.core.lock, Event()
    value = count.graph.core.variables.slots[count.node].array

    def step():
        value[0] = 0.5
        inside.set()
        until(lambda: lock._waiting)
        value[0] = 1

    def child():
        count.set(count.get() * 10)
        return int(count.get()[0])

    with ThreadPoolExecutor(1) as trainer:
        trainer.submit(lock.writing, step)
        inside.wait()
        code = in_a_child(child)
        lock._waiting.add(None)  # Ends the step, if the fork did not wait for it.
    lock._waiting.clear()
    assert code == 10
    with ThreadPoolExecutor(1) as other:
        assert other.submit(count.get).result() == 1


@pytest.mark.posix
def test_a_fork_does_not_wait_for_readers_and_nor_does_its_child(count):
    inside, leave = Event(), Event()
    with ThreadPoolExecutor(1) as caller:
        caller.submit(count.graph.core.lock.reading, lambda: (inside.set(), leave.wait()))
        inside.wait()
        code = in_a_child(lambda: count.set([7]) or int(count.get()[0]))
        leave.set()
    assert code == 7


@pytest.mark.parametrize("access", ["reading", "writing", "saving"])
def test_a_fork_from_within_a_call_does_not_wait_for_itself(count, access):
    call = getattr(count.graph.core.lock, access)
    assert in_a_child(lambda: call(in_a_child, lambda: 7)) == 7


@pytest.mark.posix
def test_a_child_forked_while_a_thread_makes_a_first_value_can_make_its_own():
    inside, leave = Event(), Event()
    slow = Slot(lambda: (inside.set(), leave.wait()), trainable=False)
    with ThreadPoolExecutor(1) as caller:
        caller.submit(lambda: slow.array)
        inside.wait()
        code = in_a_child(lambda: Slot(lambda: 7, trainable=False).array)
        leave.set()
    assert code == 7


@pytest.fixture
def threads_take_turns_at_every_line():
    def yielding(frame, event, argument):
        time.sleep(0)
        watched = "graph.py", "draws.py", "random_state.py", "variable_table.py"
        return yielding if frame.f_code.co_filename.endswith(watched) else None

    threading.settrace(yielding)
    yield
    threading.settrace(None)


@pytest.mark.usefixtures("threads_take_turns_at_every_line")
def test_threads_that_build_one_graph_share_no_name_seed_or_draw():
    g, together = gx.Graph(seed=0), threading.Barrier(4, timeout=PATIENCE)

    def build(turn):
        together.wait()
        return g.input(f"x{turn // 4}", ()), nn.Linear(g, 1, 1, bias=False), g.uniform(())

    with ThreadPoolExecutor(4) as builders:
        inputs, layers, draws = zip(*builders.map(build, range(16)), strict=True)
    assert len(set(map(id, inputs))) == 4
    assert len(g.parameters()) == len({layer.weight.get().item() for layer in layers}) == 16
    assert len(set(map(float, g.compile(draws, backend="numpy")()))) == 16


@pytest.mark.parametrize("name", ["run.safetensors", "model.gxb", "model.gx"])
@pytest.mark.parametrize("transfers", [False, True])
def test_readers_go_on_during_a_save_though_a_writer_waits(tmp_path, monkeypatch, name, transfers):
    # The graph that is saved is the one that a transfer locks last.
    other, count = (g.state("count", 0) for g in sorted([gx.Graph(), gx.Graph()], key=lock_order))
    g, path, inside, leave = count.graph, tmp_path / name, Event(), Event()
    save = partial(g.save, path, count) if "gx" in name else partial(gx.save_checkpoint, path, g)
    write = partial(gx.transfer_data, [other], [count], copy=True) if transfers else None
    other.set(1)
    monkeypatch.setattr(os, "fsync", lambda _: (inside.set(), leave.wait()))
    with ThreadPoolExecutor(3) as pool:
        try:
            saved = pool.submit(save)
            inside.wait()
            written = pool.submit(write or partial(count.set, 1))
            time.sleep(0.02)
            assert pool.submit(lambda: (count.get(), other.get())).result(PATIENCE) == (0, 1)
            assert not written.done()
        finally:
            leave.set()
    assert (saved.result(), written.result(), count.get()) == (None, None, 1)


def lock_order(graph):
    return id(graph.core.lock)


def test_no_step_falls_between_the_variables_of_a_save(tmp_path):
    g, path, over = gx.Graph(), tmp_path / "run.safetensors", Event()
    variables = [g.state("v", np.zeros(1 << 12)) for _ in range(8)]
    step = g.compile(updates={v: v + 1 for v in variables}, backend="numpy")

    def train():
        while not over.is_set():
            step()

    with ThreadPoolExecutor(1) as trainer:
        trained = trainer.submit(train)
        try:
            for _ in range(10):
                gx.save_checkpoint(path, g)
                assert len(np.unique([*load_file(path).values()])) == 1
        finally:
            over.set()
    trained.result()
