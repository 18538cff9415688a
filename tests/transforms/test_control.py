"""`scan`, `while_loop`, `cond` and `remat`. The random graphs put every op inside each."""

import _thread
import signal
import threading
from collections import namedtuple

import numpy as np
import pytest

import graphcore as gx
from examples.backend_plugin.tiny_backend import TinyBackend
from graphcore import nn, optim
from graphcore.backends.numba.runtime import chunking, pausing
from tests.language.functions.oracle import assert_close, refused, sample


def recurrence(g, width, length="n"):
    xs, w = g.input("xs", (length, width)), g.parameter("w", sample((width, width)) / width)
    last, ys = gx.scan(lambda h, x: (gx.tanh(h @ w + x),) * 2, g.ones(width), xs, reverse=True)
    return xs, w, last.sum() + (ys**2).sum()


@pytest.mark.parametrize("width", [2, 17])
def test_a_scan_and_its_gradients_are_those_of_its_steps(width, backend):
    g = gx.Graph()
    xs, w, loss = recurrence(g, width)
    program = g.compile([loss, *gx.grad(loss, [xs, w]).values()], backend=backend)
    for length in 0, 1, 4:
        data = sample((length, width))
        rows, h, total = g.constant(data), g.ones(width), 0
        for at in reversed(range(length)):
            h = gx.tanh(h @ w + rows[at])
            total = total + (h**2).sum()
        total = total + h.sum()
        wanted = [total, *gx.grad(total, [rows, w], "zeros").values()]
        for found, tensor in zip(program(data), wanted, strict=True):
            np.testing.assert_allclose(found, tensor.eval(), 1e-4, 1e-5)


def test_structures_and_numbers():
    g, State = gx.Graph(), namedtuple("State", "count total")
    xs = {"a": g.constant([1, 2], "float64"), "none": None}

    def body(state, x):
        return State(state.count + 1, state.total + x["a"] * 0.1), [{"y": state.count}, None]

    (count, total), [ys, none] = gx.scan(body, State(0, 0), xs)
    assert (count.eval(), total.eval(), ys["y"].eval().tolist()) == (2, 0.1 + 0.2, [0, 1])
    assert (count.dtype, total.dtype, none) == ("int64", "float64", None)


def test_a_weak_float_is_as_exact_in_a_body_as_outside():
    g = gx.Graph()
    dt, x = g.constant(0.1), g.ones((), "float64")
    last, _ = gx.scan(lambda x, _: (x * (dt / 3), None), x, length=1)
    assert last.eval() == 0.1 / 3


def test_carries_that_trade_places(backend):
    g = gx.Graph()
    a, b = g.input("a", (20,)), g.input("b", (20,))
    last, _ = gx.scan(lambda c, _: ((c[1], c[0] + c[1][::-1]), None), (a, b), length="n")
    x, y = np.arange(20), np.ones(20)
    found = g.compile(last, backend=backend)(a=x, b=y, n=3)
    for _ in range(3):
        x, y = y, x + y[::-1]
    np.testing.assert_array_equal(found, [x, y])


def nested(x):
    def inner(y, _):
        halved = gx.while_loop(lambda z: z > 1, lambda z: z / 2, y * x, max_steps=4)
        return gx.cond(halved > 0.7, lambda: gx.sin(halved) + 1, gx.remat(lambda: halved**2)), None

    return gx.scan(inner, x, length=3)[0]


def test_derivatives_of_any_order_through_nested_loops(backend):
    g = gx.Graph()
    y = nested(x := g.input("x", (), "float64"))
    orders = [y]
    for _ in range(2):
        orders.append(gx.grad(orders[-1], x)[x])
    program, step = g.compile(orders, backend=backend), 1e-6
    slopes = np.subtract(program(1.3 + step), program(1.3 - step)) / (2 * step)
    np.testing.assert_allclose(program(1.3)[1:], slopes[:2], 1e-6)
    assert_close(gx.jvp(y, x, 1).eval(1.3), program(1.3)[1])


def test_max_steps_ends_a_loop(backend):
    g = gx.Graph()
    count = gx.while_loop(lambda i: i < 5, lambda i: i + 1, g.constant(0), max_steps="most")
    program = g.compile(count, backend=backend)
    assert [program(most=most) for most in (0, 3, 9)] == [0, 3, 5]


def test_only_the_branch_taken_runs(backend):
    g = gx.Graph()
    at, table = g.input("at", (), "int64"), g.parameter("table", [4.0, -1.0])
    y = gx.cond(at < 2, lambda: gx.sqrt(table[at]), lambda: 0)
    program = g.compile([y, gx.grad(y, table)[table]], backend=backend)
    assert [[x.tolist() for x in program(at)] for at in (0, 7)] == [[2, [0.25, 0]], [0, [0, 0]]]


def test_a_failed_check_names_its_step_and_changes_nothing(backend):
    g = gx.Graph()
    table, calls, rows = g.constant([1.0, 2.0]), g.state("calls", 0), g.input("i", (2, 3), "int64")

    def outer(total, row):
        return gx.scan(lambda total, at: (total + table[at], None), total, row, reverse=True)

    program = g.compile(gx.scan(outer, 0.0, rows)[0], updates={calls: calls + 1}, backend=backend)
    with pytest.raises(IndexError, match=r"9 is out .*, in step 2 of scan, in step 1 of scan"):
        program([[0, 0, 0], [1, 1, 9]])
    assert (calls.get(), program([[0, 0, 0], [1, 1, 1]]), calls.get()) == (0, 9, 1)


def test_each_step_has_its_own_draws_and_the_gradient_sees_them(backend):
    g = gx.Graph(seed=0)
    x = g.parameter("x", np.ones(64, "float32"))
    ys = gx.scan(lambda *_: (None, nn.dropout(x, training=True)), None, g.ones(3))[1]
    slope = gx.grad(ys.sum(), x)[x]
    masks, found = g.compile([ys, slope], backend=backend)()
    assert len({row.tobytes() for row in masks}) == 3
    np.testing.assert_array_equal(found, masks.sum(0))
    alone = g.compile(slope, backend="numpy")
    assert (alone() != alone()).any()


@pytest.mark.parametrize("returned", ["loss", "gradient"])
def test_a_batch_norm_tracks_every_step(returned, backend):
    def statistics(looped):
        g = gx.Graph()
        norm, xs = nn.BatchNorm1d(g, 2), g.constant(sample((3, 4, 2)))
        before = norm(xs[0], training=True)
        if looped:
            ys = gx.scan(lambda _, x: (None, norm(x, training=True)), None, xs)[1]
        else:
            ys = gx.stack([norm(xs[at], training=True) for at in range(3)])
        loss = ((ys + before) ** 3).sum()
        output = loss if returned == "loss" else gx.grad(loss, xs)[xs]
        g.compile(output, backend=backend if looped else "numpy")()
        return [*norm.running_mean.get(), *norm.running_var.get(), norm.num_batches_tracked.get()]

    np.testing.assert_allclose(statistics(True), statistics(False), 1e-5)


def test_a_branch_updates_state_only_if_it_is_taken(backend):
    g = gx.Graph()
    norm, x = nn.BatchNorm1d(g, 2), g.constant(sample((4, 2)))
    y = gx.cond(g.input("on", (), "bool"), lambda: norm(x, training=True), lambda: x)
    program = g.compile(y, backend=backend)
    for on in False, True, False:
        program(on)
    assert norm.num_batches_tracked.get() == 1


def test_a_cache_is_written_by_each_step_and_goes_on_afterwards(backend):
    g = gx.Graph(seed=0)
    layer = nn.GroupedQueryAttention(g, 8, 2, rotary=nn.RotaryEmbedding(4))
    cache, x, data = layer.new_cache(6), g.input("x", ("n", 8)), sample((7, 8))
    _, ys = gx.scan(lambda past, row: (past + 1, layer(row[None], cache, past)[0]), 0, x)
    looped, wanted = g.compile(ys, backend=backend), layer(x).eval(data)
    with pytest.raises(IndexError, match=r"KVCache: the position 6 .* in step 6"):
        looped(data)
    np.testing.assert_allclose(looped(data[:4]), wanted[:4], 1e-4, 1e-5)
    rest = g.compile(layer(x, cache, g.dim("past")), backend="numpy")(x=data[4:6], past=4)
    np.testing.assert_allclose(rest, wanted[4:6], 1e-4, 1e-5)


def test_remat_changes_no_value_and_no_draw():
    def gradient(wrapper):
        g = gx.Graph(seed=0)
        layer, x = nn.Linear(g, 3, 3), g.ones((4, 3))
        y = wrapper(lambda x: nn.dropout(gx.tanh(layer(x)), training=True))(x)
        return gx.grad((y**2).sum(), layer.weight)[layer.weight].eval()

    assert_close(gradient(gx.remat), gradient(lambda function: function))


def test_a_gradient_keeps_the_carries_and_with_remat_fewer():
    def carries_kept(pieces):
        g = gx.Graph()
        x = y = g.input("x", (1000,))

        def piece(y):
            return gx.scan(lambda y, _: (gx.sin(gx.exp(y)) * y, None), y, length=400 // pieces)[0]

        for _ in range(pieces):
            y = (gx.remat(piece) if pieces > 1 else piece)(y)
        return g.compile(gx.grad(y.sum(), x)[x]).scratch_bytes() / 4000

    assert 400 <= carries_kept(1) < 410
    assert carries_kept(4) < 120


def test_the_kernels_do_not_depend_on_the_length():
    def kernels(length):
        *_, loss = recurrence(g := gx.Graph(), 17, length)
        return [kernel.ops for kernel in g.compile(loss).kernels if kernel.inside]

    assert kernels(10) == kernels(10**6) != []


def test_a_weights_gradient_is_one_product_after_the_loop():
    _, w, loss = recurrence(g := gx.Graph(), 17)
    kernels = g.compile(gx.grad(loss, w)[w]).kernels
    assert [bool(x.inside) for x in kernels if "contract" in x.ops] == [True, True, False]


def test_a_scan_of_a_few_numbers_is_one_kernel():
    *_, loss = recurrence(g := gx.Graph(), 2)
    kernels = g.compile(loss).kernels
    assert ["scan" in kernel.ops for kernel in kernels].count(True) == 1
    assert not any(kernel.inside for kernel in kernels)


def test_packed_weights_follow_training():
    def losses(backend):
        _, w, loss = recurrence(g := gx.Graph(), 17)
        step = g.compile(loss, updates=optim.SGD([w], 0.01).step(gx.grad(loss, w)), backend=backend)
        return [step(sample((3, 17))) for _ in range(3)]

    np.testing.assert_allclose(losses("numba"), losses("numpy"), 1e-4)


@pytest.fixture
def ctrl_c_soon():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, _thread.interrupt_main)
    yield timer.start
    timer.cancel()
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("kind", ["while_loop", "scan"])
def test_ctrl_c_stops_an_endless_loop_and_changes_nothing(kind, backend, ctrl_c_soon):
    g = gx.Graph()
    x, calls = g.state("x", 1.0), g.state("calls", 0)
    if kind == "scan":
        last = gx.scan(lambda x, _: (gx.cos(x), None), x, length="n")[0]
    else:
        last = gx.while_loop(lambda x: x > 0, gx.cos, x, max_steps="n")
    program = g.compile([], updates={calls: calls + 1, x: last}, backend=backend)
    program(n=0)
    ctrl_c_soon()
    with pytest.raises(KeyboardInterrupt):
        program(n=10**15)
    assert (x.get(), calls.get()) == (1, 1)
    program(n=1)
    assert_close(x.get(), np.cos(np.float32(1)))


def test_a_long_kernel_pauses_between_slices(monkeypatch):
    monkeypatch.setattr(chunking, "MAX_SLICE", 10_000)
    monkeypatch.setattr(pausing, "CYCLES_BETWEEN_PAUSES", 1)
    g, data, outcomes = gx.Graph(), sample((200, 200)), []
    x = g.input("x", data.shape)
    program = g.compile(x @ x)
    native = program._executable.main
    drive = native._drive
    native._drive = lambda *given: outcomes.append(drive(*given)) or outcomes[-1]
    np.testing.assert_allclose(program(data), data @ data, 1e-3, 1e-3)
    assert len(outcomes) > 4


def test_a_profile_counts_every_step(backend):
    *_, loss = recurrence(g := gx.Graph(), 17)
    profile = g.compile(loss, backend=backend).profile(sample((5, 17)))
    if backend == "numpy":
        assert ("scan",) in [row.kernel.ops for row in profile]
    else:
        [product] = (row for row in profile if "tanh" in row.kernel.ops)
        assert product.flops == 5 * (2 * 17 * 17 + 2 * 17)
        assert "in scan: contract" in repr(profile)


def test_check_finite_names_the_op_and_the_step(backend):
    g = gx.Graph()
    last, _ = gx.scan(lambda x, _: (gx.sqrt(x) - 1, None), g.input("x", ()), length=5)
    with pytest.raises(FloatingPointError, match=r"sqrt gave nan.* in step 3 of scan"):
        g.compile(last, check_finite=True, backend=backend)(4)


def test_a_loop_takes_other_sizes_in_substitute():
    xs, _, loss = recurrence(g := gx.Graph(), 2)
    data = sample((3, 2))
    assert gx.substitute(loss, {xs: g.constant(data)}).eval() == loss.eval(data)


def test_the_weights_that_a_loop_captures_are_quantized():
    g = gx.Graph(seed=0)
    y = nn.GRU(g, 64, 64)(g.input("x", (3, 64)))[0]
    rounded = gx.quantize_weights(y, "numpy")
    held = g.compile(rounded, backend="numpy", passes=[]).module.variables
    assert [x.dtype.name for x in held if x.ndim == 2] == ["int8", "int8"]
    np.testing.assert_allclose(rounded.eval(sample((3, 64))), y.eval(sample((3, 64))), atol=0.02)


def test_a_backend_with_no_loops_gets_a_scan_unrolled_or_refuses_it():
    g = gx.Graph()
    x = g.input("x", (2,))
    last = gx.scan(lambda x, _: (x * x, None), x, length=3)[0]
    assert g.compile(last, backend=TinyBackend())([1, 2]).tolist() == [1, 256]
    with pytest.raises(gx.BackendError, match="while: this backend runs no"):
        g.compile(gx.while_loop(lambda x: x[0] < 9, gx.square, x), backend=TinyBackend())


def test_bad_bodies():
    g = gx.Graph()
    x, flag = g.ones(3), g.constant(True)
    with refused(ValueError, r"scan: the body gives f32\[2\] as the carry\[1\], .* as f32\[3\]"):
        gx.scan(lambda c, _: ((c[0], c[1][1:]), None), (x, x), length=2)
    with refused(TypeError, r"while_loop: the body gives i32\[3\] as the carry"):
        gx.while_loop(lambda c: flag, lambda c: c.astype("int32"), x)
    with refused(TypeError, r"scan: the carry that the body gives holds \[0\], but init holds one"):
        gx.scan(lambda c, _: ([c], None), x, length=2)
    with refused(TypeError, r"scan: the body must give a pair"):
        gx.scan(lambda c, _: c, x, length=2)
    with refused(ValueError, "scan: the lengths 2, 3 differ"):
        gx.scan(lambda c, _: (c, None), x, x, length=2)
    with refused(ValueError, r"cond: the result is f32\[3\] if true, but f32\[\] if false"):
        gx.cond(flag, lambda: x, x.sum)
    with refused(ValueError, r"cond: the predicate must be one bool, not bool\[3\]"):
        gx.cond(x > 0, lambda: x, lambda: x)
    with refused(ValueError, "grad: a while_loop has a gradient only .* max_steps"):
        gx.grad(gx.while_loop(lambda c: c[0] < 9, lambda c: c * 2, x).sum(), x)


@pytest.mark.parametrize(
    "transform",
    [
        lambda body, x: gx.scan(lambda c, _: (body(c), None), x, length=2),
        lambda body, x: gx.while_loop(lambda c: c[0] < 9, body, x),
        lambda body, x: gx.cond(x[0] > 0, body, gx.exp, x),
        lambda body, x: gx.remat(body)(x),
        lambda body, x: gx.vmap(body)(x),
    ],
)
def test_a_tensor_that_escapes_is_refused_with_its_line(transform):
    g, escaped = gx.Graph(), []

    def body(x):
        escaped.append(x * 2)
        return escaped[0] + 1

    transform(body, x := g.ones(3))
    for use in g.compile, gx.Tensor.eval, gx.exp, lambda y: gx.grad(x.sum(), y):
        with pytest.raises(gx.UsageError, match=r"test_control.py:\d+, in body, has a value only"):
            use(escaped[0])


def test_a_branch_not_taken_may_be_out_of_bounds_at_these_dims(backend):
    g = gx.Graph()
    x, on = g.input("x", ("n",)), g.input("on", (), "bool")
    y = gx.cond(on, lambda: x[1] + x.max(), lambda: 0.0)
    program = g.compile([y, gx.grad(y, x)[x]], backend=backend)
    assert [program(x=data, on=len(data) > 1)[0] for data in ([], [5], [5, 2])] == [0, 0, 7]
    with pytest.raises(IndexError, match="out of range"):
        program(x=[5], on=True)


def test_a_clock_is_as_wide_as_the_state_that_it_drives():
    g = gx.Graph()

    def step(state, _):
        t, y = state
        return (t + 0.1, y + gx.cos(t) * gx.cond(t >= 0, lambda: 0.3, lambda: 0.0)), None

    (t, y), _ = gx.scan(step, (0.0, g.zeros((), "float64")), length=2)
    assert (t.eval(), y.eval()) == (0.2, 0.3 + np.cos(0.1) * 0.3)


def test_numbers_and_arrays_find_the_graph_that_a_function_refers_to():
    g = gx.Graph()
    limit = g.constant(5)
    assert gx.while_loop(lambda i: i < limit, lambda i: i + 2, 0).eval() == 6
    assert gx.cond(limit > 0, gx.negative, gx.exp, np.ones(1, "float32")).eval() == -1
    with refused(TypeError, "while_loop: needs a tensor"):
        gx.while_loop(lambda i: i < 5, lambda i: i + 2, 0)


def test_a_model_keeps_the_weights_of_a_layer_under_remat():
    model = nn.Sequential(gx.remat(nn.Linear(g := gx.Graph(), 2, 2)), nn.Linear(g, 2, 2))
    assert list(gx.state_dict(model)) == ["0.weight", "0.bias", "1.weight", "1.bias"]


def test_a_custom_gradient_may_take_a_row_by_name():
    @gx.custom_gradient(lambda g, y, x, limit: gx.minimum(g, limit))
    def clipped(x, limit):
        return x

    w = (g := gx.Graph()).parameter("w", 1.0)
    last, _ = gx.scan(lambda c, row: (clipped(c, limit=row), None), w, g.constant([0.5, 0.25]))
    assert gx.grad(last, w)[w].eval() == 0.25


@pytest.mark.parametrize("shape", [(32,), (16, 32)])
def test_a_weight_that_a_branch_computes_is_packed_after_that(shape):
    g = gx.Graph()
    w, flags = g.parameter("w", sample((32, 32))), g.input("flags", (2,), "bool")

    def step(h, flag):
        return gx.cond(flag, lambda: gx.tanh(h @ nn.softmax(w, -1).T), lambda: h), None

    last, _ = gx.scan(step, g.constant(sample(shape)), flags)
    np.testing.assert_allclose(g.compile(last)([True] * 2), last.eval([True] * 2), 1e-4, 1e-6)
