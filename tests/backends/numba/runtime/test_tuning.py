from types import SimpleNamespace

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.backends.numba.runtime import tuning
from graphcore.backends.numba.runtime.codes import Choice
from graphcore.program.calls import Calls


@pytest.fixture
def trials(monkeypatch, tmp_path):
    """Runs each candidate for real, but pretends that two vectors and three chunks are fastest."""
    monkeypatch.setenv("GRAPHCORE_CACHE_DIR", str(tmp_path))
    seen, timed = [], tuning._timed

    def pretended(segments, sizes, run, seconds, *deadline):
        timed(segments, sizes, run, 0, *deadline)
        seen.append(segments[-1])
        return [
            {c.text: 3 - (c.choice.vectors == 2) - (c.choice.split == 3) for c in segment.codes}
            for segment in segments
        ]

    monkeypatch.setattr(tuning, "_timed", pretended)
    return seen


def step(g, **options):
    x, w = g.input("x", ("n", 70)), g.parameter("w", np.ones((70, 70), "float32") / 8)
    y = nn.softmax(x @ w)
    return w, y, g.compile(y, updates={w: w * 2}, threads=2, **options)


def test_the_winners_are_used_and_remembered_and_the_first_call_is_one_step(trials):
    data = np.random.default_rng(0).normal(size=(33, 70))
    for searches in True, False:
        trials.clear()
        w, y, program = step(gx.Graph(), tune=1000)
        for rows in 33, 1, 20:
            expected = y.eval(data[:rows])
            np.testing.assert_allclose(program(data[:rows]), expected, rtol=1e-5)
        assert (w.get() == 1).all()
        assert bool(trials) == searches
        [softmax] = (c for c in program._executable.main.codes if "exp" in c.text)
        assert softmax.choice == Choice(vectors=2, split=3, sizes=(33,))


def test_a_search_that_is_cut_short_goes_on_at_the_next_start(trials, monkeypatch):
    """Each timing takes 100 seconds here, so a start has time for two rounds."""
    monkeypatch.setattr(tuning, "time", SimpleNamespace(perf_counter=lambda: 100 * len(trials)))
    timings = []
    for _ in range(5):
        trials.clear()
        (program := step(gx.Graph(), tune=300)[2])(np.ones((33, 70)))
        timings.append(len(trials))
    assert timings == [3, 3, 3, 2, 0]
    [softmax] = (c for c in program._executable.main.codes if "exp" in c.text)
    assert softmax.choice == Choice(vectors=2, split=3, sizes=(33,))


def test_a_budget_that_is_too_short_for_a_round_costs_one_dry_run(monkeypatch):
    runs, timed = [], Calls._timed
    monkeypatch.setattr(Calls, "_timed", lambda *given: runs.append(1) or timed(*given))
    step(gx.Graph(), tune=1e-9)[2](np.ones((3, 70)))
    assert len(runs) == 1


def test_a_kernel_too_small_to_search_in_one_program_is_searched_in_another(trials, monkeypatch):
    monkeypatch.setattr(tuning, "MIN_SHARE", 0.6)
    g = gx.Graph()
    a, b = g.input("a", (9, 64)), g.input("b", (50, 50))
    timings = []
    for outputs in [gx.exp(a), b @ b], [gx.exp(a), b @ b], [gx.exp(a)]:
        trials.clear()
        g.compile(outputs, inputs=[a, b], threads=2, tune=1000)(np.ones(a.shape), np.ones(b.shape))
        timings.append(len(trials))
    assert timings == [1, 0, 8]


def test_a_call_that_fails_raises_and_leaves_the_search_to_the_next(trials):
    g = gx.Graph()
    program = g.compile(g.arange(3)[g.input("i", (), "int64")], tune=True)
    with pytest.raises(IndexError):
        program(5)
    assert not trials
    assert program(1) == 1
    assert trials


@pytest.mark.parametrize("tune", ["yes", -1, float("nan")])
def test_a_bad_budget(tune):
    with pytest.raises(gx.UsageError, match="tune must be"):
        step(gx.Graph(), tune=tune)
