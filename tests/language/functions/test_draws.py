import math

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import FLOATS, assert_close, refused

COUNT = 40_000
# A fair sample's distribution function strays this far (Kolmogorov) once in a million tries.
STRAY = 2.7 / math.sqrt(COUNT)


def draws(seed, backend="numpy", threads=None):
    g = gx.Graph(seed=seed)
    tensors = [draw(("n", 4), dtype) for draw in (g.uniform, g.normal) for dtype in FLOATS]
    return g.compile(tensors, backend=backend, threads=threads)


def test_distributions(backend):
    results = [x.astype(float).ravel() for x in draws(0, backend)(n=COUNT // 4)]
    for uniform in results[:4]:
        assert 0 <= uniform.min() < uniform.max() < 1
        assert all(abs((uniform < p).mean() - p) < STRAY for p in np.arange(1, 16) / 16)
    for normal in results[4:]:
        for z in np.arange(-3, 3.5, 0.5):
            assert abs((normal < z).mean() - (1 + math.erf(z / math.sqrt(2))) / 2) < STRAY
    neighbours = [x[1:] for x in results] + [x[:-1] for x in results]
    assert abs(np.corrcoef(neighbours) - np.eye(len(neighbours))).max() < 5 / math.sqrt(COUNT)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_seed_gives_the_same_draws_everywhere(backend, threads):
    reference, program = draws(7), draws(7, backend, threads)
    for n in 0, 1, 30_001:
        for at, (found, expected) in enumerate(zip(program(n=n), reference(n=n), strict=True)):
            assert found.dtype == FLOATS[at % 4]
            if at < len(FLOATS):
                assert found.tobytes() == expected.tobytes()
            assert_close(found, expected)


def test_calls_and_seeds_differ():
    program = draws(0)
    results = [p(n=2)[2].tobytes() for p in (program, program, draws(1), draws(None), draws(None))]
    assert len(set(results)) == len(results)


def test_nothing_else_disturbs_a_draw(backend):
    def second_call(disturb):
        g = gx.Graph(seed=3)
        if disturb:
            nn.Linear(g, 2, 2).weight.get()
        draw, other = g.uniform(5), g.uniform(5)
        program = g.compile(draw, backend=backend)
        program()
        if disturb:
            draw.eval()
            g.compile(other, backend=backend)()
        return program().tolist()

    assert second_call(disturb=True) == second_call(disturb=False)


def test_one_draw_has_one_value_within_a_call(backend):
    g = gx.Graph()
    draw = g.normal(())
    twice = g.compile([draw, draw + 0], backend=backend)()
    assert twice[0] == twice[1]


def test_bad_arguments():
    g = gx.Graph()
    with refused(TypeError, "uniform: draws floats, not int32"):
        g.uniform(3, "int32")
    with refused(ValueError, "normal: the shape .* has a negative size"):
        g.normal((-1,))
    with refused(ValueError, "uniform: the size n - 1 is negative"):
        g.uniform(g.dim("n") - 1).eval(n=0)
