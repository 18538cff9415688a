import numpy as np
import pytest

import graphcore as gx
from graphcore.compilers.schedule.schedule import build_schedule
from tests.backends.numba.reference import matches


@pytest.mark.parametrize("bins", [3, 100_000, "bins"])
@pytest.mark.parametrize(("dtype", "terms"), [("float32", 10**6), ("float16", 10**4)])
def test_a_scatter_add_does_not_drift(bins, dtype, terms):
    g = gx.Graph()
    base, at = g.input("base", (bins,), dtype), g.input("at", ("n",), "int64")
    start = np.full(3 if bins == "bins" else bins, -0.0, dtype)
    found = g.compile(base.at[at].add(0.1))(base=start, at=np.ones(terms, "int64"))
    assert found[1] == np.array(float(np.array(0.1, dtype)) * terms, dtype)
    assert np.signbit(found[[0, 2]]).all()


def test_a_scatter_add_along_several_axes_of_a_large_target():
    def scattered(x, i, j, rows):
        return x.at[i.astype("int64"), :, j.astype("int64")].add(rows)

    matches(scattered, ("m", 5, 4), ("n", 2), ("n", 2), ("n", 2, 5), m=[4, 9], n=[0, 1, 30])


@pytest.mark.parametrize("axis", [0, 1])
def test_each_part_of_a_long_concatenation_is_given_few_dims(axis, backend):
    g, rng = gx.Graph(), np.random.default_rng(0)
    parts = [g.input(f"x{at}", [(f"sum{at}", 3), (3, f"sum{at}")][axis]) for at in range(20)]
    program = g.compile(gx.concatenate(parts, axis), inputs=parts, backend=backend)
    arrays = [rng.random((at % 4, 3), np.float32).swapaxes(0, axis) for at in range(20)]
    np.testing.assert_array_equal(program(*arrays), np.concatenate(arrays, axis))
    assert max(len(kernel.symbols) for kernel in build_schedule(program.module).kernels) <= 6
