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
