import gc
import weakref

import numpy as np
import pytest

import graphcore as gx
from graphcore.ir import ops

STORY = r"was deleted by delete_inputs at test_delete_inputs.py:\d+"


def cut(*tensors, **inputs):
    tensors[0].graph.compile(keep=tensors, backend="numpy")(**inputs)
    gx.delete_inputs(tensors)


def test_weights_are_prepared_once_and_the_originals_freed(backend):
    g = gx.Graph()
    w = g.parameter("w", [[1.0, 2.0], [3.0, 4.0]])
    y = g.input("x", ("n", 2)) @ (w * 2).T
    prepare = g.compile(keep=gx.downstream([w]), backend=backend)
    prepare()
    memory, y_id = weakref.ref(g.core.variables.slots[w.node].array.base), y.id
    gx.delete_inputs(gx.downstream([w]))
    assert memory() is None
    assert g.compile(y, backend=backend)(x=[[1, 1]]).tolist() == [[6, 14]]
    assert [t.node.op.name for t in g.toposort()] == ["input", "variable", "contract"]
    assert (y.id, g.parameters()) == (y_id, [])
    with pytest.raises(gx.UsageError, match=f"'w' .* {STORY}.* compile it again"):
        prepare()


def test_constants_and_kept_values_behind_the_cut_are_freed_though_handles_live():
    g = gx.Graph()
    table = g.constant(np.arange(4.0))
    middle = table * 2
    end = middle + 1
    y = end * g.input("x", (), "float64")
    g.compile(keep=[middle, end], backend="numpy")()
    memories = [
        weakref.ref(table.node.attrs["value"]),
        weakref.ref(g.core.variables.kept[middle.node].array),
    ]
    gx.delete_inputs(end)
    assert [memory() for memory in memories] == [None, None]
    assert y.eval(x=2).tolist() == [2, 6, 10, 14]


def test_every_use_of_a_deleted_tensor_says_what_happened():
    g = gx.Graph()
    w, x, other = g.parameter("w", [1.0]), g.input("x", (1,)), g.state("other", [1.0])
    middle = w * x
    end = middle + 1
    cut(end, x=[2])
    uses = [
        lambda t: t.get(),
        lambda t: t.set([1]),
        lambda t: t.eval(),
        lambda t: t + 1,
        lambda t: other * t,
        lambda t: t[0],
        lambda t: g.compile(t),
        lambda t: gx.grad(other.sum(), t),
        lambda t: gx.transfer_data(t, other),
        lambda t: gx.transfer_data(other, t),
        gx.downstream,
        gx.delete_inputs,
    ]
    for tensor in (w, x, middle):
        for use in uses:
            with pytest.raises(gx.UsageError, match=STORY):
                use(tensor)
    assert repr(w) == "<Tensor deleted 'w' : f32[1]>"
    with pytest.raises(gx.MissingError):
        g.tensor("w")
    assert (end + g.input("x", (3,))).eval(x=[0, 1, 2]).tolist() == [3, 4, 5]


def test_what_another_tensor_still_uses_stays():
    g = gx.Graph()
    shared, own, residual = (g.parameter("w", value) for value in (2.0, 3.0, 4.0))
    squared = shared * shared
    end = squared * own + residual
    beside, beyond = squared + 1, end + residual
    cut(end)
    assert (beside.eval(), beyond.eval(), squared.eval()) == (5, 20, 4)
    assert [t.id for t in g.parameters()] == [shared.id, residual.id]


def test_garbage_is_no_user():
    g = gx.Graph()
    w = g.parameter("w", 1.0)
    cycle = [w + 1]
    cycle.append(cycle)
    del cycle
    cut(w * 2)
    assert not g.parameters()


def test_earlier_programs_keep_what_they_need_or_say_why_they_cannot_run(backend):
    g = gx.Graph()
    read, written, dropped = (g.state(name, 2.0) for name in ("read", "written", "dropped"))
    x = g.input("x", ())
    end = read * written * dropped * x
    reader = g.compile(read, backend=backend)
    writer = g.compile(updates={written: 7}, backend=backend)
    through = g.compile(end + 1, backend=backend)
    cut(end, x=1)
    writer()
    assert (reader(x=1), written.get()) == (2, 7)
    with pytest.raises(gx.UsageError, match=f"'dropped' .* {STORY}.* compile it again"):
        through(x=1)


def test_the_new_variable_is_like_any_other(backend):
    g = gx.Graph()
    end = g.input("x", ("n",)) * 2
    total = (end * end).sum()
    refresh = g.compile(keep=[end, total], backend=backend)
    refresh(x=[1, 2])
    gx.delete_inputs([end, end])
    program = g.compile(total, backend=backend)
    assert (program(), total.get(), g.tensor(end.name) is end) == (20, 20, True)
    assert gx.grad(total, end)[end].eval().tolist() == [4, 8]
    end.set([1, 1, 1])
    assert program() == 3
    refresh(x=[3])
    assert (program(), total.get()) == (36, 36)


def test_a_size_that_does_not_give_its_dim_back_is_remembered(backend):
    g = gx.Graph()
    half = g.input("x", ("n",))[::2]
    y = half.sum() + g.dim("n")
    refresh = g.compile(keep=[half], backend=backend)
    refresh(x=[1, 2, 3])
    gx.delete_inputs(half)
    program = g.compile(y, backend=backend)
    assert program() == 4 + 3
    refresh(x=[1, 2, 3, 4])
    assert program() == 4 + 4
    half.set([5])
    with pytest.raises(gx.InputError, match="pass it by name"):
        program()
    assert program(n=1) == 6


def test_nested_cuts_inputs_and_variables():
    g = gx.Graph()
    x, w = g.input("x", ()), g.parameter("w", 3.0)
    inner = x * w
    outer = inner + 1
    cut(outer, x, inner, w, x=2)
    assert [t.get() for t in (x, w, inner, outer)] == [2, 3, 6, 7]
    assert (x + w).eval() == 5
    assert w in g.parameters()


def test_state_updates_keep_their_order(tmp_path):
    g = gx.Graph()
    v, end = g.state("v", 1.0), g.constant(1.0) + 2
    first = g.core.wrap(ops.with_update(end.node, v.node, (v + end).node))
    second = g.core.wrap(ops.with_update(g.zeros(()).node, v.node, (v * 10).node))
    cut(end)
    g.compile([first, second], backend="numpy")()
    assert v.get() == 40
    g.save(tmp_path / "cut.gx", [first, second])
    loaded = gx.load(tmp_path / "cut.gx")
    loaded.compile(backend="numpy")()
    assert loaded.tensor("v").get() == 430
    assert next(t for t in g.toposort() if t in {first, second}) is first


def test_nothing_is_deleted_unless_every_tensor_has_a_value():
    g = gx.Graph()
    w = g.parameter("w", 1.0)
    ready, waiting = w * 2, w * 3
    g.compile(keep=[ready], backend="numpy")()
    with pytest.raises(gx.UsageError, match=r"delete_inputs: .* no program keeps it"):
        gx.delete_inputs([ready, waiting])
    g.compile(keep=[waiting], backend="numpy")
    with pytest.raises(gx.UsageError, match="no value yet"):
        gx.delete_inputs([ready, waiting])
    with pytest.raises(gx.UsageError, match="another graph"):
        gx.delete_inputs([ready, gx.Graph().state("v", 1.0)])
    w.set(5)
    assert ready.eval() == 10


def test_stacked_diamonds_on_both_sides_are_walked_once():
    def diamonds(x):
        for _ in range(400):
            x = gx.maximum(-x, abs(x))
        return x

    g = gx.Graph()
    middle = diamonds(g.parameter("w", -2.0))
    end = diamonds(middle)
    cut(middle)
    middle.set(-5)
    assert (end.eval(), g.parameters()) == (5, [])


def test_with_outputs_no_other_tensor_or_program_counts(monkeypatch):
    g = gx.Graph()
    own, shared, apart = (g.parameter("w", value) for value in (2.0, 3.0, 4.0))
    end = own * shared
    y, beside, beyond = end + shared, own + apart, end * apart
    reader = g.compile(own, backend="numpy")
    g.compile(keep=end, backend="numpy")()
    monkeypatch.delattr(gc, "collect")
    with pytest.raises(gx.UsageError, match=r"delete_inputs: .* another graph"):
        gx.delete_inputs(end, outputs=gx.Graph().zeros(()))
    gx.delete_inputs(end, outputs={"y": y})
    assert [t.id for t in g.parameters()] == [shared.id, apart.id]
    end.set(10)
    assert (y.eval(), beyond.eval()) == (13, 40)
    for use in own.get, beside.eval, reader:
        with pytest.raises(gx.UsageError, match=STORY):
            use()


def test_the_edges_for_networkx_follow_the_cut():
    g = gx.Graph()
    end = -g.parameter("w", 1.0)
    y = gx.exp(end)
    cut(end)
    assert list(g.to_networkx().edges) == [(end.id, y.id)]
