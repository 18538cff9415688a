import numpy as np

import graphcore as gx


def test_accumulates_in_float64():
    x = gx.Graph().input("x", (500_000, 2))
    assert x.sum(0).eval(x=np.full((500_000, 2), 0.1)).tolist() == [50_000, 50_000]


def test_frees_each_value_after_its_last_reader():
    g = gx.Graph()
    y = g.input("x", "n")
    for _ in range(10):
        y = gx.sin(y)
    assert g.compile(y, backend="numpy").scratch_bytes(n=100) == 2 * 400
