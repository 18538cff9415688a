import numpy as np
import pytest

import graphcore as gx
from graphcore import profiling


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    monkeypatch.setattr(profiling, "MIN_SECONDS", 0)


def test_a_profile_has_a_row_for_each_kernel_and_changes_nothing(backend):
    g = gx.Graph()
    x, w = g.input("x", ("n", 4)), g.parameter("w", np.eye(4, dtype="float32"))
    seen = g.state("seen", np.zeros((0, 4), "float32"), ("past", 4))
    updates = {w: w * 2, seen: gx.concatenate([seen, x])}
    program = g.compile(gx.tanh(x @ w), updates=updates, backend=backend)
    profile = program.profile(np.ones((3, 4)))
    assert [row.kernel.ops for row in profile] == [kernel.ops for kernel in program.kernels]
    assert "tanh" in str(profile)
    np.testing.assert_array_equal(w.get(), np.eye(4))
    assert seen.get().shape == (0, 4)


def test_a_profile_raises_as_a_call_would(backend):
    g = gx.Graph()
    program = g.compile(g.arange(3)[g.input("i", (), "int64")], backend=backend)
    with pytest.raises(IndexError, match="3"):
        program.profile(i=3)
    with pytest.raises(gx.InputError, match="missing"):
        program.profile()


def test_each_kernel_gets_the_median_of_its_times():
    rounds = iter([[9.0, 1.0], [2.0, 5.0], [3.0, 4.0]])
    profile = profiling.measure(["a", "b"], lambda slots: next(rounds), [], [])
    assert tuple(profile) == (("a", 3.0), ("b", 4.0))
    assert profile.seconds == 7
