import re
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphcore as gx
from graphcore import nn, optim
from graphcore.backend import MAX_PREPARED

X, LABELS = np.ones((4, 3), np.float32), np.array([0, 1, 1, 0])


class Producer:
    """An array of another library, which offers only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture
def doubling(backend):
    g = gx.Graph()
    return g.compile(g.input("x", ("n", 3)) * 2, backend=backend)


@pytest.fixture
def train(backend):
    """A training step, with a counter whose update depends on no input."""
    g = gx.Graph(seed=0)
    model, calls = nn.Linear(g, 3, 2), g.state("calls", 0)
    loss = nn.cross_entropy(model(g.input("x", ("batch", 3))), g.input("y", "batch", "int64"))
    step = optim.RMSprop(model.parameters()).step(gx.grad(loss, model.parameters()))
    return g.compile(loss, updates=[{calls: calls + 1}, step], backend=backend)


def test_a_call_returns_the_structure_of_the_outputs(backend):
    Pair = namedtuple("Pair", "first second")
    g = gx.Graph()
    x = g.input("x", ())
    outputs = {"list": [x, (x + 1,)], 7: Pair(x + 1, None), "empty": []}
    result = g.compile(outputs, backend=backend)(2)
    assert result == {"list": [2, (3,)], 7: (3, None), "empty": []}
    assert (type(result[7]), type(result["list"][0]), result["list"][0].shape) == (
        Pair,
        np.ndarray,
        (),
    )
    assert g.compile(backend=backend)() == ()


def test_inputs_go_by_name_by_mapping_or_by_position(backend):
    g = gx.Graph()
    a, b, unused = g.input("a", ()), g.input("self", ()), g.input("unused", 5)
    program = g.compile(a - b, inputs=[b, unused, a], backend=backend)
    assert list(program.inputs) == ["a", "self"]
    assert program(a=5, self=1) == program({"a": 5}, self=1, unused="anything") == 4
    assert program(1, None, 5) == program(1, a=5) == 4


def unaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)
    moved = memory[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def test_takes_any_layout(doubling):
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    views = [np.asfortranarray(x), x[::-2], np.broadcast_to(x[1], (5, 3)), unaligned(x), x[:0]]
    for given in [*views, x.astype(">f4"), x.astype(float), x.astype(np.uint8), x.tolist()]:
        result = doubling(given)
        assert_array_equal(result, np.float32(given) * 2, strict=True)
    assert_array_equal(doubling(Producer(x.T.copy().T)), x * 2)


def test_one_program_serves_more_sizes_than_it_stays_ready_for(doubling):
    for rows in [*range(MAX_PREPARED + 2), 1]:
        assert doubling(np.ones((rows, 3))).sum() == rows * 6


def test_results_belong_to_the_caller(backend):
    g = gx.Graph()
    x, w, c = g.input("x", 2), g.state("w", [1.0, 2.0]), g.constant([3.0, 4.0])
    y = x + w
    program = g.compile([x, w, c, y, y, g.ones(2)], updates={w: y}, backend=backend)
    given = np.float32([10, 20])
    first = program(given)
    for at, result in enumerate(first):
        result[...] = at
    second = program(given)
    assert [result.tolist() for result in first] == [[at, at] for at in range(6)]
    assert_array_equal(second, [[10, 20], [11, 22], [3, 4], [21, 42], [21, 42], [1, 1]])


def test_a_variable_keeps_no_hold_on_an_input(backend):
    g = gx.Graph()
    a, b, x = g.state("a", [0.0]), g.state("b", [0.0]), g.input("x", 1)
    given = np.float32([1])
    g.compile(updates={a: x, b: x}, backend=backend)(given)
    given[0] = 7
    g.compile(updates={a: a + 1}, backend=backend)()
    assert (a.get(), b.get(), given) == (2, 1, 7)


@pytest.mark.parametrize("passes", [None, []], ids=["default", "none"])
def test_updates_and_outputs_see_the_values_from_before_the_call(backend, passes):
    g = gx.Graph()
    a, b, c, d = (g.state(name, [float(at)]) for at, name in enumerate("abcd"))
    x, square = g.state("x", [1.0, 2, 4, 8]), g.state("square", [[1.0, 2], [3, 4]])
    updates = {a: a + 1, b: a, c: d, d: c, x: x + x[::-1], square: square @ square.T}
    assert g.compile(a * 10, updates=updates, backend=backend, passes=passes)() == 0
    assert [v.get().tolist() for v in updates] == [
        *([1], [0], [3], [2]),
        [9, 6, 6, 9],
        [[5, 11], [11, 25]],
    ]


def test_programs_share_variables_and_see_a_set(backend):
    g = gx.Graph()
    w = g.parameter("w", [1.0])
    read, add = g.compile(w * 2, backend=backend), g.compile(updates={w: w + 1}, backend=backend)
    add()
    assert read() == 4
    w.set([10])
    add()
    assert read() == 22


def test_state_with_a_named_dim_grows_and_shrinks(backend):
    g = gx.Graph()
    log = g.state("log", np.zeros((0, 2), np.float32), shape=("length", 2))
    grown = gx.concatenate([log, g.input("rows", ("n", 2))])
    append = g.compile(grown.sum(), updates={log: grown}, backend=backend)
    length = g.compile(g.constant(g.dim("length")), backend=backend)
    assert [append(np.ones((n, 2))) for n in (1, 0, 1, 3)] == [2, 2, 4, 10]
    assert (length(), log.get().shape) == (5, (5, 2))
    g.compile(updates={log: g.zeros((1, 2))}, backend=backend)()
    assert (length(), append(np.ones((1, 2)))) == (1, 2)


def test_dims_come_from_expressions_names_and_unread_inputs(backend):
    g = gx.Graph()
    n, k, m = g.dim("n"), g.dim("k"), g.dim("m")
    x = g.input("x", 2 * n + 1)
    g.input("template", m)
    program = g.compile([x.sum(), g.constant(n * 100 + k * 10 + m)], backend=backend)
    assert program(x=np.ones(7), k=np.int8(2), template=[0]) == [7, 321]
    assert program(x=np.ones(1), k=0, m=4) == [1, 4]
    with pytest.raises(gx.InputError, match="no input fixes the dim 'k'; pass it by name"):
        program(x=np.ones(7), m=1)
    with pytest.raises(gx.ShapeError, match=r"input 'x' must be f32\[2\*n \+ 1\]"):
        program(x=np.ones(6), k=1, m=1)


def test_a_constraint_outlives_the_nodes_that_needed_it(backend):
    g = gx.Graph()
    total = g.input("a", "n", "int32") + g.input("b", "m", "int32")
    forgetful = gx.Pass(lambda module: type(module).of(module.outputs))
    program = g.compile(total * 0, backend=backend, passes=["simplify", forgetful, "default"])
    assert program(a=[1, 2], b=[3, 4]).tolist() == [0, 0]
    with pytest.raises(gx.ShapeError, match=r"add: .* m = 1, n = 2") as caught:
        program(a=[1, 2], b=[3])
    assert caught.value.source == total.node.source


BAD_CALLS = [
    ({"x": X}, gx.InputError, "the input 'y', i64[batch], is missing"),
    ({"x": X, "labels": LABELS}, gx.InputError, "'labels' is not an input or a dim"),
    ({"x": X, "y": LABELS, "z": 1}, gx.InputError, "the program has 'x', 'y', 'batch'"),
    (
        {"x": X[:, :2], "y": LABELS},
        ValueError,
        "'x' must be f32[batch, 3], but has the shape [4, 2]",
    ),
    ({"x": X[0], "y": LABELS}, ValueError, "'x' must be f32[batch, 3], but has the shape [3]"),
    ({"x": X, "y": LABELS[:1]}, ValueError, "the shape [1], and input 'x' makes batch = 4"),
    ({"x": X, "y": LABELS, "batch": 9}, ValueError, "and the call makes batch = 9"),
    ({"x": X, "y": LABELS, "batch": -1}, gx.InputError, "'batch' must be a whole number"),
    ({"x": X, "y": LABELS, "batch": 4.0}, gx.InputError, "'batch' must be a whole number"),
    ({"x": X, "y": LABELS * 1.0}, TypeError, "input 'y' must be int64, but is float64"),
    ({"x": X * 1j, "y": LABELS}, TypeError, "input 'x' must hold real numbers"),
    ({"x": None, "y": LABELS}, TypeError, "input 'x' must hold real numbers or bools, but is None"),
    ({"x": [[1], [1, 2]], "y": LABELS}, TypeError, "input 'x' cannot be read as an array"),
    ({"x": gx.Graph().ones((4, 3)), "y": LABELS}, TypeError, "input 'x' cannot be read"),
    ({"x": X, "y": [0, 1, 2, 0]}, IndexError, "in 'y', the label 2 is out of range for size 2"),
    ({"x": X, "y": [0, 1, -1, 0]}, IndexError, "the label -1 is out of range"),
    ({"x": X, "y": [0, 2**62, 0, 0]}, IndexError, f"the label {2**62} is out of range"),
    ({"x": X, "y": np.uint64([2**63] * 4)}, ValueError, "which does not fit in int64"),
]


def test_a_bad_call_is_named_and_changes_no_variable(train):
    def state():
        return [variable.get().tolist() for variable in train.updates]

    train(x=X, y=LABELS)
    before = state()
    for inputs, builtin, message in BAD_CALLS:
        with pytest.raises(builtin, match=re.escape(message)) as caught:
            train(**inputs)
        assert isinstance(caught.value, gx.GraphError)
        assert caught.value.source.file == __file__
        assert state() == before, message
    train(x=X, y=LABELS)
    assert all(new != old for new, old in zip(state(), before, strict=True))


def test_bad_positional_inputs(doubling, train):
    with pytest.raises(gx.InputError, match="the input 'x' is given twice"):
        doubling(X, x=X)
    with pytest.raises(gx.InputError, match=r"0 inputs by position, not 2; name them \(x, y\)"):
        train(X, LABELS)


def test_a_mismatch_raises_on_the_users_line_with_both_operands():
    g = gx.Graph()
    with pytest.raises(gx.ShapeError, match=r"f32\[batch, 64\] by f32\[32, 10\]") as caught:
        g.input("x", ("batch", 64)) @ g.ones((32, 10))
    line = caught.traceback[0].lineno + 1
    assert f"\n  at test_program.py:{line}, in test_a_mismatch" in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda x, w, alien: {"outputs": alien}, "'alien' : f32[2]> belongs to another graph"),
        (lambda x, w, alien: {"updates": {alien: x}}, "belongs to another graph"),
        (lambda x, w, alien: {"updates": {w: alien}}, "belongs to another graph"),
        (lambda x, w, alien: {"inputs": [alien]}, "belongs to another graph"),
        (lambda x, w, alien: {"outputs": [x, 3]}, "outputs are tensors"),
        (lambda x, w, alien: {"inputs": [x, x]}, "is not an input, or is listed twice"),
        (lambda x, w, alien: {"inputs": [w]}, "is not an input, or is listed twice"),
        (lambda x, w, alien: {"inputs": ["x"]}, "inputs: needs a tensor, not str"),
        (lambda x, w, alien: {"updates": [(w, x)]}, "updates must map variables"),
        (lambda x, w, alien: {"updates": {x: w}}, "<Tensor input 'x' : f32[2]> is not a variable"),
        (lambda x, w, alien: {"updates": [{w: x}, {w: x}]}, "'w' is updated twice"),
        (lambda x, w, alien: {"updates": {w: x > 0}}, "'w' must be f32[2], but is bool[2]"),
        (lambda x, w, alien: {"updates": {w: x.sum()}}, "'w' must be f32[2], but is f32[]"),
        (lambda x, w, alien: {"updates": {w: [1, 2, 3]}}, "'w' must be f32[2], but is f32[3]"),
    ],
)
def test_compile_refuses(options, message):
    g = gx.Graph()
    tensors = g.input("x", 2), g.state("w", [0.0, 0]), gx.Graph().state("alien", [0.0, 0])
    with pytest.raises(gx.GraphError, match=re.escape(message)):
        g.compile(backend="numpy", **options(*tensors))


def test_concurrent_calls_lose_no_update_and_see_none_half_done(backend):
    g = gx.Graph()
    a, b = g.state("a", np.zeros(1000, np.float32)), g.state("b", np.zeros(1000, np.float32))
    write = g.compile(updates={a: a + 1, b: b + 1}, backend=backend)
    read = g.compile(abs(a - b).sum(), backend=backend)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda program: program(), [write, read] * 200))
    assert results[1::2] == [0] * 200
    assert set(a.get()) == {200}


def test_describes_itself(backend):
    g = gx.Graph()
    x = g.input("x", ("n", 64))
    program = g.compile(gx.tanh(x @ x.T) @ x, backend=backend)
    assert repr(program).startswith("<Program (x: f32[n, 64]) -> (f32[n, 64]), ")
    assert {"contract", "tanh"} <= {op for kernel in program.kernels for op in kernel.ops}
    assert program.scratch_bytes(n=1000) > program.scratch_bytes(n=1)
    with pytest.raises(gx.InputError, match="no input fixes the dim 'n'"):
        program.scratch_bytes()


def test_a_variable_that_only_garbage_refers_to_gives_no_dim(no_automatic_collection):
    g = gx.Graph()
    cycle = [g.state("cache", [1.0, 2.0], ("n",))]
    cycle.append(cycle)
    assert g.ones("n").eval().tolist() == [1, 1]
    del cycle
    assert g.ones("n").eval(n=3).tolist() == [1, 1, 1]
