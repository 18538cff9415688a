import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import compute, refused, sample


def both_sides(xp, a, v):
    return [xp.searchsorted(a, v), xp.searchsorted(a, v, "right")]


def test_a_table_of_any_length(backend):
    g, odd = gx.Graph(), [np.nan, np.inf, -np.inf, -0.0]
    a, v = g.input("a", "n"), g.input("v", ("m", 2))
    program = g.compile(both_sides(gx, a, v), backend=backend)
    values = np.append(np.arange(-10, 10), odd).reshape(-1, 2)
    for length in [*range(10), 16, 17, 300]:
        table = np.sort(np.append(odd, sample((length,), "int32"))[-length:][:length])
        for each in table, np.sort([*table, *odd, np.nan]):
            np.testing.assert_array_equal(program(a=each, v=values), both_sides(np, each, values))


@pytest.mark.parametrize(("length", "dtype"), [(0, "float32"), (8, "uint8"), (13, "float16")])
def test_a_table_of_a_fixed_length(backend, length, dtype):
    a, v = sample((length,), dtype), sample((21,), dtype)
    order = np.argsort(a)
    found = compute(backend, lambda a, v, i: gx.searchsorted(a, v, "right", i), a, v, order)
    np.testing.assert_array_equal(found, np.searchsorted(a, v, "right", order), strict=True)


def test_either_operand_may_be_plain():
    x = gx.Graph().constant([1, 2, 3])
    assert gx.searchsorted(x, 2.5).eval() == 2
    assert gx.searchsorted([1.5, 2], x, "right").eval().tolist() == [0, 2, 2]


def test_maps_saves_and_lets_gradients_pass(tmp_path):
    g = gx.Graph()
    tables, v = g.input("tables", ("b", "n")), g.input("v", "b")
    picked = gx.vmap(lambda a, v: a[gx.searchsorted(a, v)] * v)(tables, v)
    g.save(tmp_path / "g.gx", {"slope": gx.grad(picked.sum(), v)[v]})
    slope = gx.load(tmp_path / "g.gx").outputs["slope"]
    assert slope.eval(tables=[[1, 3, 5], [2, 4, 6]], v=[2, 5]).tolist() == [3, 6]


def test_bad_arguments():
    g = gx.Graph()
    a = g.input("a", 3)
    with refused(ValueError, "searchsorted: searches a vector"):
        gx.searchsorted(a[None], 1)
    with refused(ValueError, "searchsorted: side must be one of"):
        gx.searchsorted(a, 1, "middle")
    with refused(ValueError, "searchsorted: the sorter .* does not fit"):
        gx.searchsorted(a, 1, sorter=[0, 1])
    with refused(IndexError, "searchsorted: the index"):
        gx.searchsorted(a, 1, sorter=[0, 1, 3])
