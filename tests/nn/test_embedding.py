import numpy as np

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import refused


def test_rows_and_their_gradients(backend):
    g = gx.Graph(seed=0)
    layer = nn.Embedding(g, 4, 2, padding_idx=-1)
    rows = layer(g.input("ids", ("n", 2), "int32"))
    program = g.compile([rows, gx.grad(rows.sum(), layer.weight)[layer.weight]], backend=backend)
    ids, table = np.array([[2, 3], [2, 0]]), layer.weight.get()
    found, gradient = program(ids)
    np.testing.assert_array_equal(found, table[ids])
    assert table.any(1).tolist() == [True, True, True, False]
    assert gradient[:, 0].tolist() == [1, 0, 2, 0]
    for index in 4, -1:
        with refused(IndexError, f"embedding: in 'ids', the index {index} is out of range"):
            program([[0, index]])


def test_bad_arguments():
    g = gx.Graph()
    with refused(IndexError, "Embedding: padding_idx 4 is out of range for 4 rows"):
        nn.Embedding(g, 4, 2, padding_idx=4)
    with refused(TypeError, "embedding: an index must hold integers"):
        nn.Embedding(g, 4, 2)(g.ones(3))
