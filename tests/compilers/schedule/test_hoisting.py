import os
import signal
import threading

import numpy as np
import pytest

import graphcore as gx
from graphcore.compilers.quantize import quantizer


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype("float32")


def hoisted(program):
    return [kernel.ops for kernel in program._executable.prologue.kernels]


def persistent(program):
    return {id(array) for array in program._executable.main.schedule.constants.values()}


@pytest.mark.parametrize("shape", [(130, 150), (1100, 70)])
def test_a_frozen_matrix_is_packed_once_and_again_when_it_changes(shape):
    g = gx.Graph()
    w, x = g.parameter("w", numbers(*shape)), g.input("x", ("m", shape[0]))
    predict, double = g.compile(x @ w + 1), g.compile(updates={w: w * 2})
    assert hoisted(predict) == [("pack",)]
    other = g.parameter("other", numbers(*shape, seed=2))
    changes = [double, double, lambda: w.set(numbers(*shape, seed=1))]
    changes += [lambda: gx.transfer_data([other], [w]), g.compile(updates={w: -w}, backend="numpy")]
    for rows, change in zip([1, 5, 16, 100, 600], changes, strict=True):
        predict(data := numbers(rows, shape[0]))
        change()
        np.testing.assert_array_equal(predict(data), data @ w.get() + 1)


def test_programs_share_what_they_prepare():
    g = gx.Graph()
    w, v = (g.parameter("w", numbers(128, 128)) for _ in range(2))
    x = g.input("x", (9, 128))
    first, second, third = g.compile(x @ w), g.compile(gx.tanh(x @ w)), g.compile(x @ v)
    assert persistent(first) == persistent(second) != persistent(third)


def test_work_that_feeds_a_packing_is_hoisted_with_it_and_then_dropped():
    g = gx.Graph()
    w, variance = (
        g.parameter("w", numbers(128, 128)),
        g.state("variance", np.full(128, 4, "float32")),
    )
    program = g.compile(g.input("x", (9, 128)) @ (w / gx.sqrt(variance)))
    assert [kernel.ops for kernel in program.kernels] == [("contract",)]
    assert len(persistent(program)) == 1
    np.testing.assert_array_equal(program(numbers(9, 128)), numbers(9, 128) @ w.get() / 2)


def test_what_the_program_updates_or_would_widen_is_not_hoisted():
    g = gx.Graph()
    w, narrow = (
        g.parameter("w", numbers(128, 128)),
        g.state("narrow", np.ones((128, 128), "float16")),
    )
    x = g.input("x", (9, 128))
    outputs = [x @ w, x @ narrow.astype("float32"), x @ gx.exp(narrow.astype("float32"))]
    assert not hoisted(g.compile(outputs, updates={w: w * 2}))


@pytest.mark.parametrize(
    ("bits", "activations", "width"), [(4, None, 128), (4, "int8", 96), (8, "int8", 70)]
)
def test_rounding_weights_is_hoisted_though_it_widens_them_on_the_way(bits, activations, width):
    g = gx.Graph()
    w, x = g.parameter("w", numbers(width, 128)), numbers(9, width)
    y, passes = g.input("x", x.shape) @ w, [quantizer(bits, activations), "default"]
    program, reference = (g.compile(y, passes=passes, backend=b) for b in ("numba", "numpy"))
    schedule = program._executable.main.schedule
    assert all(
        kernel.read - {*schedule.constants, *schedule.variables} for kernel in schedule.kernels
    )
    assert sum(array.nbytes for array in schedule.constants.values()) < w.get().nbytes / 2
    for _ in range(2):
        np.testing.assert_allclose(program(x), reference(x), atol=1e-3)
        w.set(numbers(width, 128, seed=1) * 3)


def test_a_wide_result_that_a_call_reads_keeps_what_follows_it_in_the_call():
    g = gx.Graph()
    wide = gx.cumsum(g.state("narrow", np.ones((128, 128), "float16")).astype("float32"), 1)
    program = g.compile(g.input("x", (9, 128)) @ wide + gx.sort(wide, 0)[5])
    assert not hoisted(program)
    assert (program(np.ones((9, 128)))[0] == 129 * np.arange(1, 129)).all()


def test_a_matrix_whose_depth_has_been_split_is_packed_whole():
    g = gx.Graph()
    heads, w = g.input("heads", (4, 9, 32)), g.parameter("w", numbers(128, 128))
    y = heads.swapaxes(0, 1).reshape(9, 128) @ w
    np.testing.assert_array_equal(g.compile(y)(numbers(4, 9, 32)), y.eval(numbers(4, 9, 32)))


def test_a_repeated_row_that_the_epilogue_reads_too():
    g = gx.Graph()
    row = g.parameter("w", numbers(128, 128))[0]
    y = g.input("x", (9, 128)) @ gx.broadcast_to(row, (128, 128)) + row
    np.testing.assert_array_equal(g.compile(y)(numbers(9, 128)), y.eval(numbers(9, 128)))


def test_a_long_chain_that_uses_each_result_twice():
    g, orthogonal = gx.Graph(), np.eye(64, dtype="float32")[::-1]
    w = g.parameter("w", orthogonal)
    for _ in range(40):
        w = 2 * w - w @ w.T @ w
    program = g.compile(g.input("x", (9, 64)) @ w)
    assert len(program.kernels) == 1
    np.testing.assert_array_equal(program(numbers(9, 64)), numbers(9, 64) @ orthogonal)


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_while_a_thread_prepares_the_weights():
    g, data = gx.Graph(), numbers(9, 128)
    program = g.compile(g.input("x", (9, 128)) @ g.parameter("w", numbers(128, 128)))
    prologue, expected = program._executable.prologue, data @ numbers(128, 128)
    inside, forked = threading.Event(), threading.Event()

    def held_up(sizes):
        del prologue.runner
        inside.set()
        forked.wait()
        return prologue.runner(sizes)

    prologue.runner = held_up
    (thread := threading.Thread(target=program, args=[data])).start()
    inside.wait()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        try:
            os._exit(int((program(data) != expected).any()))
        finally:
            os._exit(2)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
