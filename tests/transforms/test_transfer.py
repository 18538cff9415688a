import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Thread

import numpy as np
import pytest

import graphcore as gx
from graphcore.language.tensor import slot_of


def storage(tensor):
    return slot_of(tensor, "test", or_kept=True).array


def test_new_weights_move_onto_old_with_no_copy(backend):
    g = gx.Graph()
    old, new = g.parameter("old", [1.0, 1.0]), gx.Graph().parameter("new", [2.0, 3.0])
    predict = g.compile(g.input("x", (2,)) @ old, backend=backend)
    assert predict(x=[1, 10]) == 11
    moved, replaced = storage(new), weakref.ref(storage(old).base)
    gx.transfer_data([new], [old])
    assert predict(x=[1, 10]) == 32
    assert storage(old) is moved
    assert replaced() is None


def test_a_cache_feeds_back_to_its_input(backend):
    g = gx.Graph()
    cache = g.state("cache", np.zeros((0, 2), "float32"), ("past", 2))
    grown = gx.concatenate([cache, g.input("x", ("n", 2))])
    step = g.compile(grown.sum(), keep=[grown], backend=backend)
    rows = np.arange(12.0).reshape(6, 2)
    for start, end in [(0, 3), (3, 4), (4, 4), (4, 6)]:
        assert step(x=rows[start:end]) == rows[:end].sum()
        gx.transfer_data_same_graph([grown], [cache])
    np.testing.assert_array_equal(cache.get(), rows)


def test_a_later_call_never_writes_into_data_that_has_moved_on(backend):
    g = gx.Graph()
    x = g.input("x", (2,))
    doubled, written = x * 2, g.state("written", [0.0, 0.0])
    program = g.compile(keep=[doubled], updates={written: x}, backend=backend)
    homes = [g.state("home", [0.0, 0.0]) for _ in range(2)]
    program(x=[1, 2])
    gx.transfer_data([doubled, written], homes)
    program(x=[5, 6])
    values = [t.get().tolist() for t in (*homes, doubled, written)]
    assert values == [[2, 4], [1, 2], [10, 12], [5, 6]]


@pytest.mark.parametrize("backends", [("numpy", "numba"), ("numba", "numpy")])
def test_an_encoder_hands_any_length_to_a_decoder_on_another_backend(backends):
    encoder, decoder = gx.Graph(), gx.Graph()
    encoded = encoder.input("x", ("n", 2))[::2] + 1
    encode = encoder.compile(keep=[encoded], backend=backends[0])
    memory = decoder.state("memory", np.zeros((0, 2), "float32"), ("m", 2))
    decode = decoder.compile(memory.sum(1), backend=backends[1])
    for length in (5, 0, 1, 8):
        x = np.arange(2.0 * length).reshape(length, 2)
        encode(x=x)
        gx.transfer_data(encoded, memory)
        np.testing.assert_array_equal(decode(), (x[::2] + 1).sum(1))


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("transfer", [gx.transfer_data, gx.transfer_data_same_graph])
def test_all_pairs_move_at_once(transfer, copy):
    g = gx.Graph()
    a, b, c, d = (g.state("v", [value]) for value in (1.0, 2.0, 3.0, 4.0))
    transfer([a, b, c], [b, a, c], copy=copy)
    assert [t.get()[0] for t in (a, b, c)] == [2, 1, 3]
    transfer([a, a, b], [b, d, c], copy=copy)
    assert [t.get()[0] for t in (b, c, d)] == [2, 1, 2]
    assert not np.shares_memory(storage(b), storage(d))
    if copy:
        assert a.get() == 2
        assert not any(np.shares_memory(storage(a), storage(t)) for t in (b, d))
    else:
        with pytest.raises(gx.UsageError, match="is empty"):
            a.get()


def test_dicts_pair_by_key_and_tied_weights_count_once():
    g = gx.Graph()
    a, b, c, d = (g.state("v", value) for value in (1.0, 2.0, 3.0, 4.0))
    gx.transfer_data({"p": a, "q": b, "tied": a}, {"q": d, "tied": c, "p": c})
    assert (c.get(), d.get()) == (1, 2)


@pytest.mark.parametrize("shape", [("n",), (2,)])
def test_an_emptied_variable_says_what_happened_until_it_is_set(backend, shape):
    g = gx.Graph()
    w, steps = g.state("w", [1.0, 2.0], shape), g.state("steps", 0)
    program = g.compile(w.sum(), updates={steps: steps + 1}, backend=backend)
    program()
    home = gx.Graph().state("home", [0.0, 0.0])
    gx.transfer_data([w], [home])
    story = r"'w' .* is empty: transfer_data moved its data to 'home' at test_transfer.py:\d+"
    for read in (w.get, w.eval, program, lambda: gx.transfer_data([w], [home])):
        with pytest.raises(gx.UsageError, match=story):
            read()
    assert (steps.get(), home.get().tolist()) == (1, [1, 2])
    w.set([3, 4])
    assert program() == 7


def test_an_emptied_variable_does_not_stop_programs_that_took_only_a_dim_from_it():
    g = gx.Graph()
    a, b = (g.state("v", [1.0, 2.0], ("n",)) for _ in range(2))
    count = g.compile(g.ones(("n",)).sum(), backend="numpy")
    a.set([1, 2, 3])
    gx.transfer_data(a, b)
    assert count() == 3


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda g, v: ([v([1.0])], []), ValueError, "sources number 2, but the destinations 1"),
        (lambda g, v: ([], [v([1.0])]), ValueError, "sources number 1, but the destinations 2"),
        (lambda g, v: ([v([1.0, 2.0])], [v([1.0])]), gx.ShapeError, r"f32\[1\], but .* \[2\]"),
        (lambda g, v: ([v([[1.0]])], [v([1.0])]), gx.ShapeError, r"the shape \[1, 1\]"),
        (lambda g, v: ([v([1.0, 2.0])], [v([1.0], ("n",))]), gx.ShapeError, "makes n = 1"),
        (lambda g, v: ([v([1])], [v([1.0])]), TypeError, "the dtypes differ"),
        (lambda g, v: ([v([1.0]) * 2], [v([1.0])]), ValueError, "no program keeps it"),
        (lambda g, v: ([v([1.0])], [g.input("x", (1,))]), ValueError, "is not a variable"),
        (lambda g, v: ([v([1.0])], [g.tensor("dest")]), ValueError, "a destination twice"),
        (lambda g, v: ([np.ones(1)], [v([1.0])]), TypeError, "needs tensors, not ndarray"),
        (lambda g, v: ([gx.Graph().state("v", [1.0])], [v([1.0])]), ValueError, "another graph"),
    ],
)
def test_a_bad_pair_is_refused_before_anything_moves(arguments, error, message):
    g = gx.Graph()
    source, dest = g.state("source", [1.0]), g.state("dest", [2.0], ("n",))
    sources, dests = arguments(g, lambda *rest: g.state("v", *rest))
    with pytest.raises(error, match=f"transfer_data_same_graph: .*{message}") as caught:
        gx.transfer_data_same_graph([source, *sources], [dest, *dests])
    assert isinstance(caught.value, gx.GraphError)
    assert (source.get(), dest.get()) == (1, 2)


def test_what_cannot_be_paired_is_refused():
    v = gx.Graph().state("v", 1.0)
    with pytest.raises(gx.DTypeError, match="a set has no order"):
        gx.transfer_data({v}, [v])
    with pytest.raises(gx.UsageError, match="on one side only: 'a', 'b'"):
        gx.transfer_data({"a": v}, {"b": v})
    for pair in ({"a": v}, [v]), ([v], {"a": v}):
        with pytest.raises(gx.DTypeError, match="give two dicts or two lists"):
            gx.transfer_data(*pair)


def test_a_transfer_waits_for_running_calls():
    a, b = gx.Graph().state("a", 1.0), gx.Graph().state("b", 2.0)
    inside, leave = Event(), Event()

    def call():
        inside.set()
        leave.wait()
        return storage(b).item()

    with ThreadPoolExecutor(2) as pool:
        seen = pool.submit(b.graph.core.lock.reading, call)
        inside.wait()
        moving = pool.submit(gx.transfer_data, a, b)
        while not (moving.done() or b.graph.core.lock._writing):
            leave.wait(0.001)
        leave.set()
    assert (seen.result(), b.get()) == (2, 1)


def test_opposite_transfers_neither_deadlock_nor_show_half_done(backend):
    g, h = gx.Graph(), gx.Graph()
    here = [g.state("v", 1.0), g.state("v", 1.0)]
    there = [h.state("v", 2.0), h.state("v", 2.0)]
    gap = g.compile(here[0] - here[1], backend=backend)
    gaps = []

    def swap(first, second):
        for _ in range(300):
            gx.transfer_data(first + second, second + first)

    threads = [
        Thread(target=swap, args=(here, there), daemon=True),
        Thread(target=swap, args=(there, here), daemon=True),
        Thread(target=lambda: gaps.extend(gap() for _ in range(300)), daemon=True),
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
        assert not thread.is_alive()
    assert gaps == [0] * 300
    assert [t.get() for t in here + there] == [1, 1, 2, 2]


def test_locks_are_taken_in_one_order_whichever_way_data_goes(monkeypatch):
    a, b = gx.Graph().state("a", 1.0), gx.Graph().state("b", 2.0)
    taken = []
    for lock in (a.graph.core.lock, b.graph.core.lock):
        monkeypatch.setattr(lock, "writing", lambda run, lock=lock: (taken.append(lock), run()))
    gx.transfer_data(a, b)
    gx.transfer_data(b, a)
    assert len(taken) == 4
    assert taken[:2] == taken[2:]


def test_a_module_in_place_of_its_variables_gets_advice():
    source, dest = (gx.nn.Linear(gx.Graph(), 1, 1) for _ in range(2))
    with pytest.raises(gx.GraphError, match=r"not Linear; give gx\.state_dict"):
        gx.transfer_data(source, dest)
