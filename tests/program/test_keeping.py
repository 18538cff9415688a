import numpy as np
import pytest

import graphcore as gx


@pytest.mark.parametrize("shape", [("n", 2), (3, 2)])
def test_a_kept_value_is_that_of_the_last_call(backend, shape):
    g = gx.Graph()
    x = g.input("x", shape)
    doubled = x * 2
    total = doubled.sum()
    program = g.compile(total, keep=[doubled, total, x, doubled], backend=backend)
    with pytest.raises(gx.UsageError, match="has no value yet: call a program that keeps it"):
        doubled.get()
    for rows in (3, 0, 1, 5) if "n" in shape else (3, 3):
        fed = np.random.default_rng(rows).integers(9, size=(rows, 2)).astype("float32")
        result = program(x=fed)
        expected, fed[...], result[...] = fed * 2, -1, -1
        doubled.get()[...] = -1
        np.testing.assert_array_equal(doubled.get(), expected, strict=True)
        np.testing.assert_array_equal(x.get() * 2, expected)
        assert total.get() == expected.sum()
    assert not program.updates
    assert repr(g) == "<Graph: 1 inputs, 0 variables>"


def test_a_kept_value_never_stands_in_for_computing(backend):
    g = gx.Graph()
    w = g.state("kept 0", 1.0)
    doubled = w * 2
    g.compile(keep=[doubled, w], updates={w: w + 4}, backend=backend)()
    assert (doubled.get(), w.get()) == (2, 5)
    assert doubled.eval() == g.compile(doubled, backend=backend)() == 10
    assert doubled.get() == 2


@pytest.mark.parametrize("length", ["n", 2])
def test_a_call_that_raises_keeps_nothing(backend, length):
    g = gx.Graph()
    picked = g.constant([5.0, 6.0])[g.input("i", (length,), "int64")]
    program = g.compile(keep=picked, backend=backend)
    with pytest.raises(IndexError):
        program(i=[0, 2])
    with pytest.raises(gx.UsageError, match="no value yet"):
        picked.get()
    program(i=[1, 0])
    with pytest.raises(IndexError):
        program(i=[0, 2])
    assert picked.get().tolist() == [6, 5]


def test_profiling_keeps_nothing(backend, monkeypatch):
    monkeypatch.setattr("graphcore.program.profiling.MIN_SECONDS", 0)
    g = gx.Graph()
    doubled = g.input("x", (2,)) * 2
    assert g.compile(keep=[doubled], backend=backend).profile(x=[1, 2])
    with pytest.raises(gx.UsageError, match="no value yet"):
        doubled.get()


def test_a_kept_draw_advances_its_counter():
    g = gx.Graph(seed=0)
    noise = g.uniform(4)
    program = g.compile(keep=[noise], backend="numpy")
    program()
    first = noise.get()
    program()
    assert (first != noise.get()).all()


def test_bad_uses_are_refused():
    g = gx.Graph()
    doubled = g.input("x", (2,)) * 2
    with pytest.raises(gx.UsageError, match="no program keeps it"):
        doubled.get()
    with pytest.raises(gx.DTypeError, match="keep: needs tensors, not ndarray"):
        g.compile(keep=np.ones(2))
    with pytest.raises(gx.UsageError, match=r"keep: .* another graph"):
        gx.Graph().compile(keep=[doubled])
    g.compile(keep=[doubled], backend="numpy")(x=[1, 2])
    with pytest.raises(gx.UsageError, match=r"set: .* is not a variable"):
        doubled.set([0, 0])
