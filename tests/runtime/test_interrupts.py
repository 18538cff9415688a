"""Ctrl-C and other signals, sent for real, to children that train or compile."""

import ctypes
import random
import signal
import uuid
from functools import partial
from unittest import mock

import numpy as np
import pytest

import graphcore as gx
from graphcore.backends.numba.llvm import jit
from graphcore.runtime import interrupts
from tests.processes import in_a_child, isolated

INTERRUPTS = 60


@pytest.mark.cpu_only
def test_interrupts_at_any_moment_of_a_training_loop_leave_whole_steps(backend):
    g = gx.Graph()
    a, b = (g.state(name, np.zeros(50_000, np.float32)) for name in "ab")
    log = g.state("log", np.zeros(0, np.float32), ("n",))
    # One is written in place, one copied in at the end, and one replaced.
    updates = {a: a + 1, b: b[::-1] + 1, log: gx.concatenate([log, a[:1]])}
    step = g.compile(updates=updates, backend=backend, threads=2)

    def train():
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        longest = 1e-3
        for _ in range(INTERRUPTS):
            try:
                signal.setitimer(signal.ITIMER_PROF, random.uniform(1e-5, longest))
                while True:
                    step()
            except KeyboardInterrupt:
                steps = len(log.get())
            longest *= 1 if steps else 1.2  # An emulated CPU takes longer for a step.
            assert (a.get() == steps).all()
            assert (b.get() == steps).all()
        assert steps
        assert log.get().tolist() == list(range(steps))

    assert in_a_child(train) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_llvm_works_is_not_lost_and_nor_is_the_kernel(number, request):
    request.addfinalizer(partial(signal.signal, number, signal.getsignal(number)))
    g = gx.Graph()
    y = g.input("x", (2,)) * 3
    g.compile(y)

    def compile_():
        def signalled(*arguments, compiled=jit._compiled):
            signal.raise_signal(number)
            calls.append(arguments)
            return compiled(*arguments)

        calls = []
        signal.signal(number, signal.default_int_handler)
        with (
            mock.patch.object(jit, "environment", return_value=uuid.uuid4().bytes),
            mock.patch.object(jit, "_compiled", signalled),
        ):
            with pytest.raises(KeyboardInterrupt):
                g.compile(y)
            signal.signal(number, signal.SIG_IGN)
            assert g.compile(y)([1, 2]).tolist() == [3, 6]
        assert len(calls) == 1

    assert isolated(compile_) == 0


def test_each_handler_runs_afterwards_and_a_native_one_is_left_in_place():
    def host():
        seen = []

        def handler(number, frame):
            seen.append(number)
            raise KeyboardInterrupt

        def work():
            signal.raise_signal(signal.SIGUSR1)
            signal.raise_signal(signal.SIGUSR2)
            seen.append("done")

        for number in signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT:
            signal.signal(number, handler)
        ctypes.CDLL(None).signal(signal.SIGINT, ctypes.c_void_p(signal.SIG_IGN))
        with pytest.raises(KeyboardInterrupt):
            interrupts.shielded(work)
        signal.raise_signal(signal.SIGINT)
        assert (seen[0], sorted(seen[1:])) == ("done", [signal.SIGUSR1, signal.SIGUSR2])
        assert signal.getsignal(signal.SIGUSR1) is handler

    assert in_a_child(host) == 0
