import copy

import numpy as np
import pytest

import graphcore as gx


@pytest.fixture
def tensors():
    g = gx.Graph()
    return g.parameter("a", [1.0, 2.0]), g.parameter("b", [3.0, 4.0]), g.parameter("c", [0.0])


def test_is_a_mutable_mapping(tensors):
    a, b, c = tensors
    store = gx.grad((a * b).sum(), tensors)
    assert (len(store), a in store, c in store, "a" in store) == (2, True, False, False)
    assert [(t.name, d.eval().tolist()) for t, d in store.items()] == [("a", [3, 4]), ("b", [1, 2])]
    assert (store.get(c), store.get_by_id(c.id)) == (None, None)
    assert store.get_by_id(a.id) is store[a] is store.pop(a)
    assert (store.ids(), repr(store)) == ([b.id], "<GradStore of b>")
    store[b] = a
    assert store[b] is a


def test_or_insert_and_accumulate(tensors):
    a, b, _ = tensors
    store = gx.GradStore()
    assert store.or_insert(a).eval().tolist() == [0, 0]
    for tensor in (a, a, b):
        store.accumulate(tensor, b)
    assert [store.or_insert(t).eval().tolist() for t in (a, b)] == [[6, 8], [3, 4]]


def test_a_missing_gradient_is_a_key_error_that_names_it(tensors):
    for use in (gx.GradStore.__getitem__, gx.GradStore.__delitem__, gx.GradStore.pop):
        with pytest.raises(KeyError, match="no gradient for <Tensor variable 'a'") as caught:
            use(gx.GradStore(), tensors[0])
        assert caught.value.source.file == __file__


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (lambda a, c: (a, c), r"the gradient of .*'a'.* cannot be f32\[1\]"),
        (lambda a, c: (a, a.astype("float64")), r"cannot be f64\[2\]"),
        (lambda a, c: (a, gx.Graph().ones(2)), "belongs to another graph"),
        (lambda a, c: (a, [1.0, 2.0]), "needs a tensor, not list"),
        (lambda a, c: ("a", a), "needs a tensor"),
    ],
)
def test_refuses_a_gradient_that_does_not_fit(tensors, entry, message):
    a, _, c = tensors
    store = gx.GradStore({a: a})
    for put in (store.__setitem__, store.accumulate):
        with pytest.raises(gx.GraphError, match=message):
            put(*entry(a, c))
    assert store[a] is a


def test_or_insert_needs_a_tensor():
    with pytest.raises(gx.DTypeError, match="GradStore: needs a tensor"):
        gx.GradStore().or_insert("a")


def test_stores_are_equal_if_they_hold_the_same_tensors(tensors):
    a, b, _ = tensors
    assert gx.GradStore({a: b}) == gx.GradStore({a: b}) == {a: b}
    assert gx.GradStore({a: b}) != gx.GradStore({a: a})


def evaluated(store, backend):
    graph = next(iter(store.keys())).graph
    return [x.tolist() for x in graph.compile(list(store.values()), backend=backend)()]


def test_clipping_by_value_gives_a_new_store(tensors, backend):
    a, b, _ = tensors
    store = gx.GradStore({a: a, b: -b})
    assert evaluated(store.clip_by_value(1.5), backend) == [[1, 1.5], [-1.5, -1.5]]
    assert store[a] is a


@pytest.mark.parametrize(
    ("dtype", "size", "expected"),
    [("float32", 0, 0), ("float32", 1, 1), ("float32", 1e30, 2), ("float16", 1e4, 2)],
)
def test_clipping_by_norm_only_shrinks_and_does_not_overflow(backend, dtype, size, expected):
    g = gx.Graph()
    a, b = (g.parameter("p", np.array([x * size], dtype)) for x in (3, -4))
    store = gx.GradStore({a: a, b: b})
    assert store.global_norm().eval() == pytest.approx(5 * size)
    clipped = evaluated(store.clip_by_global_norm(g.state("limit", 10.0)), backend)
    np.testing.assert_allclose(clipped, [[3 * expected], [-4 * expected]], 1e-6)


@pytest.mark.parametrize(
    ("clip", "message"),
    [
        (lambda store, a: store.clip_by_value(-1), "the limit must be finite and at least 0"),
        (lambda store, a: store.clip_by_global_norm(a), r"must be a scalar, not f32\[2\]"),
        (lambda store, a: gx.GradStore().global_norm(), "holds no gradients"),
    ],
)
def test_refuses_to_clip(tensors, clip, message):
    with pytest.raises(gx.GraphError, match=message):
        clip(gx.GradStore({tensors[0]: tensors[0]}), tensors[0])


def test_a_copy_has_entries_of_its_own():
    w = gx.Graph().parameter("w", 1.0)
    grads = gx.grad(w * w, w)
    assert copy.copy(grads).pop(w) is grads[w]


def test_a_failed_look_up_says_what_to_write(tensors):
    with pytest.raises(KeyError, match=r"as in gx.grad\(loss, x\)\[x\], not by 0"):
        gx.GradStore()[0]
    with pytest.raises(KeyError, match='missing="zeros"'):
        gx.GradStore()[tensors[0]]


def test_it_cannot_pass_for_a_list_of_gradients():
    g = gx.Graph()
    w = g.parameter("w", 3.0)
    grads = gx.grad(w * w, [w])
    for as_list in list, tuple, lambda store: zip([w], store, strict=True), lambda store: [*store]:
        with pytest.raises(gx.DTypeError, match=r"\[grads\[p\] for p in params\]"):
            as_list(grads)
    assert [t.name for t in grads.keys()] == ["w"]  # noqa: SIM118
    for twin in dict(grads), {**grads}, dict(grads.items()), gx.GradStore(grads):
        assert twin[w].eval() == 6
    grads.clear()
    assert not grads
