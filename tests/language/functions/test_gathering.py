import numpy as np

import graphcore as gx
from tests.language.functions.oracle import agree, compute, differentiates, refused, sample

CASES = [
    lambda xp, x, i: xp.take(x, i, 1),
    lambda xp, x, i: x.take(-1, axis=-1),
    lambda xp, x, i: xp.take_along_axis(x, i, 1),
    lambda xp, x, i: xp.take_along_axis(x[:, None], i[..., None], -1),
    lambda xp, x, i: xp.take_along_axis(x, np.array([[4, 0]]), 1),
]


def with_indices(x, i):
    return x, sample(i.shape, "int32") // 2


def test_values(backend):
    hot = lambda x, i: gx.one_hot(i % 5, 5), lambda x, i: np.eye(5, dtype=int)[i]
    agree(backend, [*CASES, hot], ("n", 5), ("n", "m"), prepare=with_indices)


def test_gradients(backend):
    differentiates(backend, CASES, ("n", 5), ("n", "m"), prepare=with_indices)


def test_take_flattens_and_reads_arrays(backend):
    table = np.arange(6).reshape(2, 3) * 10
    assert compute(backend, lambda i: gx.take(table, i), [[5], [-2]]).tolist() == [[50], [40]]


def test_one_hot_with_symbolic_classes_on_another_axis(backend):
    g = gx.Graph()
    hot = gx.one_hot(g.input("i", "n", "uint8"), "k", "float16", axis=0)
    program = g.compile(hot, backend=backend)
    assert hot.dtype == "float16"
    assert program(i=[2, 0], k=3).tolist() == [[0, 1], [0, 0], [1, 0]]
    with refused(IndexError, "one_hot: in 'i', the index 2 is out of range for size 2"):
        program(i=[2, 0], k=2)


def test_bad_arguments():
    g = gx.Graph()
    x = g.ones((2, 3))
    with refused(IndexError, "take: the index 6 is out of range for size 6"):
        x.take([6])
    with refused(ValueError, r"take_along_axis: the indices i64\[1\] must have as many axes"):
        gx.take_along_axis(x, [0], 1)
    with refused(ValueError, r"take_along_axis: the indices i64\[3, 1\] .* broadcast"):
        gx.take_along_axis(x, [[0], [0], [0]], 1)
    with refused(TypeError, "one_hot: an index must hold integers"):
        gx.one_hot(x, 3)
    with refused(IndexError, "one_hot: the index -1 is out of range"):
        gx.one_hot(g.constant([-1]), 3)
