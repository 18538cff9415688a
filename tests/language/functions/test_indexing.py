import itertools

import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import DTYPES, agree, compute, differentiates, refused, sample

ITEMS = [None, ..., 1, slice(None, None, -2), [0, -1, 0], np.array([[1], [0]], "uint8")]


def written(x, index, values, add):
    x = x.copy()
    if add:
        np.add.at(x, index, values)
    else:
        x[index] = values
    return x


@pytest.mark.parametrize("length", [1, 2, 3, 4])
def test_every_mix_of_indices_reads_and_writes_as_numpy(length):
    data, g = sample((2, 3, 4), "int32"), gx.Graph()
    x, pairs = g.input("x", (2, "n", 4), "int32"), []
    for index in itertools.product(ITEMS, repeat=length):
        try:
            picked = data[index]
        except IndexError:
            with refused(IndexError, "index: "):
                x[index]
            continue
        values = np.arange(picked.size, dtype="int32").reshape(picked.shape)
        pairs.append((x[index], picked))
        pairs.append((x.at[index].set(values), written(data, index, values, add=False)))
        pairs.append((x.at[index].add(values), written(data, index, values, add=True)))
    results = g.compile([tensor for tensor, _ in pairs], backend="numpy", passes=[])(data)
    for found, (_, expected) in zip(results, pairs, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def with_indices(x, i):
    return x, sample(i.shape, "int16") // 3 % 6 - 3


CASES = [
    lambda xp, x, i: x[:, i],
    lambda xp, x, i: x[::-1, i, None, i[::-1]],
    lambda xp, x, i: x[..., i[:, None], [0, 2]],
    lambda xp, x, i: x[:, -1, []],
    (lambda x, i: x.at[:, i].set(7), lambda x, i: written(x, (slice(None), i), 7, add=False)),
    (
        lambda x, i: x.at[1:, i, 0].add(x[1:, i, 1]),
        lambda x, i: written(x, (slice(1, None), i, 0), x[1:, i, 1], add=True),
    ),
    (
        lambda x, i: x.at[::-2, 1].set(x[::-2, 0]).at[..., :2].add(1),
        lambda x, i: written(x, np.s_[::-2, 1], x[::-2, 0], add=False) + np.array([1, 1, 0, 0]),
    ),
]


def test_index_tensors(backend):
    agree(backend, CASES, ("n", 3, 4), ("m",), prepare=with_indices)


def test_gradients(backend):
    overwritten = (lambda x, i: x.at[:, [0, 1, 0]].set(x * x), None)
    differentiates(
        backend,
        [*CASES, overwritten],
        ("n", 3, 4),
        ("m",),
        size={"n": 2, "m": 5},
        prepare=with_indices,
    )


def test_every_dtype_moves(backend):
    arrays = [sample((3, 2), dtype) for dtype in DTYPES]
    found = compute(backend, lambda *xs: [x.at[[0]].set(x[[2], ::-1]) for x in xs], *arrays)
    for result, x in zip(found, arrays, strict=True):
        np.testing.assert_array_equal(result, written(x, [0], x[[2], ::-1], False), strict=True)


def test_a_slice_is_updated_as_a_slice():
    g = gx.Graph()
    cache, new, past = g.input("cache", (8, 2)), g.input("new", ("n", 2)), g.dim("past")
    updated = cache.at[past : past + new.shape[0]].set(new)
    assert updated.node.op.name == "update_slice"
    feed = {"cache": np.zeros((8, 2)), "new": np.ones((3, 2))}
    assert updated.eval(feed, past=4)[:, 0].tolist() == [0, 0, 0, 0, 1, 1, 1, 0]
    with refused(IndexError, r"at\[\].set: the slice past:n \+ past is out of range"):
        updated.eval(feed, past=6)


def test_an_index_out_of_range_changes_no_variable(backend):
    g = gx.Graph()
    x, calls = g.state("x", np.zeros(3, "float32")), g.state("calls", 0)
    updates = {calls: calls + 1, x: x.at[g.input("i", "n", "int32")].add(1)}
    program = g.compile(updates=updates, backend=backend)
    program([0, -1, 0])
    for bad in 3, -4:
        with refused(
            IndexError, rf"at\[\].add: in 'i', the index {bad} is out of range for size 3"
        ):
            program([1, bad])
    assert (x.get().tolist(), calls.get()) == ([2, 0, 1], 1)


def test_bad_indices():
    g = gx.Graph()
    x = g.input("x", (3, 4))
    for index in True, 1.5, [0.0], x:
        with refused(TypeError, "index: an index must hold integers"):
            x[index]
    with refused(TypeError, "index: an index must hold real numbers"):
        x["a"]
    with refused(IndexError, r"index: 3 indices are too many for f32\[3, 4\]"):
        x[0, 0, 0]
    with refused(IndexError, "index: the index 4 is out of range for size 4"):
        x[:, [0, 4]]
    with refused(IndexError, r"index: cannot broadcast i64\[2\] with i64\[3\]"):
        x[[0, 1], [0, 1, 2]]
    with refused(ValueError, "index: .* belongs to another graph"):
        x[gx.Graph().arange(2)]


def test_bad_values():
    g = gx.Graph()
    x = g.input("x", (3, 4), "int32")
    with refused(ValueError, r"at\[\].set: cannot broadcast i32\[3\] to \[4\]"):
        x.at[0].set([1, 2, 3])
    with refused(TypeError, r"at\[\].set: cannot put f32\[4\] into i32\[3, 4\]"):
        x.at[0].set(g.ones(4))
    with refused(TypeError, r"at\[\].add: an operand must be int32"):
        x.at[0].add(0.5)
    with refused(TypeError, r"at\[\].add: needs numbers"):
        (x > 0).at[0].add(True)


def test_an_index_that_is_gathered_from_a_range_is_still_guarded(backend):
    g = gx.Graph()
    x, order = g.input("x", (4,)), gx.argsort(g.input("keys", (4,)))
    program = g.compile(x[g.arange(4)[order]] * 2, backend=backend)
    assert program(x=[1, 2, 3, 4], keys=[3, 0, 2, 1]).tolist() == [4, 8, 6, 2]
