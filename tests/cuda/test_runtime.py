"""What a call copies and allocates, and how variables move between the host and the GPU."""

import gc
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphcore as gx
from graphcore import nn, optim
from graphcore.backends.cuda import call_plan, device, memory, modules
from graphcore.language.tensor import slot_of
from graphcore.runtime import arenas

pytestmark = pytest.mark.one_order

SIZE = 1000
"""Of a variable: far more than a call's own few bytes."""
COUNTERS = "allocations", "host_allocations", "copies_in", "copies_out", "bytes_in", "bytes_out"


@pytest.fixture
def cost(stand_in):
    """Runs a function, and gives how far the driver's counters moved."""

    def cost(function):
        before = {name: getattr(stand_in, name) for name in COUNTERS}
        function()
        return {name: getattr(stand_in, name) - count for name, count in before.items()}

    return cost


def counting(graph=None):
    """A variable of zeros, and a program on the GPU that adds 1 to it."""
    graph = graph or gx.Graph()
    v = graph.state("v", np.zeros(SIZE, np.float32))
    return v, graph.compile([], updates={v: v + 1}, backend="cuda")


def training(backend):
    g = gx.Graph(seed=0)
    model = nn.Linear(g, 16, 4)
    loss = nn.cross_entropy(model(g.input("x", ("batch", 16))), g.input("y", ("batch",), "int64"))
    opt = optim.RMSprop(model.parameters(), lr=1e-2)
    step = g.compile(loss, updates=opt.step(gx.grad(loss, model.parameters())), backend=backend)
    rng = np.random.default_rng(0)
    return model, opt, step, {"x": rng.random((8, 16), np.float32), "y": rng.integers(4, size=8)}


def test_a_step_copies_once_each_way_and_allocates_nothing(cost):
    _, _, step, batch = training("cuda")
    step(batch)
    assert cost(lambda: step(batch)) == {
        "allocations": 0,
        "host_allocations": 0,
        "copies_in": 1,
        "copies_out": 1,
        "bytes_in": batch["x"].nbytes + batch["y"].nbytes + 16,
        "bytes_out": 128,
    }


def test_a_step_waits_once(monkeypatch):
    _, opt, step, batch = training("cuda")
    step(batch)
    stream, waits = device.current().cuda.Stream, []
    wait = stream.synchronize
    monkeypatch.setattr(stream, "synchronize", lambda self: waits.append(wait(self)))
    opt.lr = 0.5
    step(batch)
    assert len(waits) == 1


def test_a_new_learning_rate_is_all_that_is_uploaded(cost):
    _, opt, step, batch = training("cuda")
    step(batch)
    plain = cost(lambda: step(batch))
    opt.lr = 0.5
    changed = cost(lambda: step(batch))
    assert 0 < changed["bytes_in"] - plain["bytes_in"] < 64
    assert changed["allocations"] == 0


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float64"])
def test_large_small_and_empty_arrays_pass_together(dtype):
    g = gx.Graph()
    inputs = [g.input(name, (f"{name}_size",), dtype) for name in "abc"]
    program = g.compile([x[::-1] for x in inputs], inputs=inputs, backend="cuda")
    rng, large = np.random.default_rng(0), call_plan.MAX_STAGED + 1
    for sizes in (3, 0, 1), (large, 5, 0), (0, 0, 0), (7, large, large):
        arrays = [rng.integers(3, size=size).astype(inputs[0].dtype) for size in sizes]
        for found, array in zip(program(*arrays), arrays, strict=True):
            assert_array_equal(found, array[::-1], strict=True)


def test_a_result_outlives_the_next_call():
    g = gx.Graph()
    program = g.compile(g.input("x", (2,)) * 2, backend="cuda")
    first, second = program([1, 2]), program([3, 4])
    assert (first.tolist(), second.tolist()) == ([2, 4], [6, 8])


@pytest.mark.parametrize("cpu", ["numba", "numpy"])
def test_cpu_and_gpu_programs_take_turns_on_one_variable(cpu):
    v, add = counting()
    double = v.graph.compile([], updates={v: v * 2}, backend=cpu)
    readers = [v.graph.compile(v[0] + 0.5, backend=each) for each in (cpu, "cuda")]
    expected = 0
    for turn in "aaddadrdarddsadsd":
        if turn == "a":
            add()
            expected += 1
        elif turn == "d":
            double()
            expected *= 2
        elif turn == "s":
            v.set(np.full(SIZE, expected := 3))
        else:
            assert [read() for read in readers] == [expected + 0.5] * 2
    assert [read() for read in readers] == [expected + 0.5] * 2
    assert_array_equal(v.get(), expected)


def test_a_call_with_no_inputs_outputs_or_checks_copies_nothing(cost):
    _, add = counting()
    add()
    assert not any(cost(add).values())


def test_only_a_write_on_the_cpu_forces_an_upload(cost):
    v, add = counting()
    read, write = v.graph.compile(v.sum()), v.graph.compile([], updates={v: v * 2})
    add()
    assert cost(lambda: (read(), v.get(), read()))["bytes_out"] == 4 * SIZE
    assert cost(add)["bytes_in"] == 0
    write()
    assert cost(add)["bytes_in"] == 4 * SIZE
    assert_array_equal(v.get(), 5)


def test_the_version_follows_writes_and_not_copies():
    v, add = counting()
    slot, read = slot_of(v, "test"), v.graph.compile(v.sum(), backend="cuda")
    first = slot.version
    read()
    assert slot.version == first
    add()
    second = slot.version
    v.get()
    assert slot.version == second != first


@pytest.mark.parametrize("length", [SIZE, "n"])
def test_kept_tensors_move_between_graphs_without_leaving_the_gpu(length, cost, stand_in):
    g, other = gx.Graph(), gx.Graph()
    y = g.arange(length, dtype="float32") * g.input("x", ())
    v = other.state("v", np.zeros(SIZE, np.float32))
    keep, read = g.compile([], keep=[y], backend="cuda"), other.compile(v[-1], backend="cuda")

    def turn(x):
        keep(x=x, **({"n": SIZE} if length == "n" else {}))
        gx.transfer_data(y, v)
        assert read() == x * (SIZE - 1)

    turn(1), turn(2)
    copies = stand_in.copies_within
    moved = cost(lambda: turn(3))
    assert moved["bytes_in"] + moved["bytes_out"] < SIZE
    assert (moved["allocations"], stand_in.copies_within) == (0, copies)
    with pytest.raises(gx.GraphError, match="is empty"):
        y.get()


def test_a_copy_is_made_on_the_gpu_and_is_its_own(cost):
    v, add = counting()
    w, add_to_copy = counting(v.graph)
    add()
    assert not any(cost(lambda: gx.transfer_data(v, w, copy=True))[n] for n in COUNTERS[2:])
    add_to_copy()
    assert (v.get()[0], w.get()[0]) == (1, 2)


def test_a_swap_between_the_host_and_the_gpu():
    v, add = counting()
    w = v.graph.state("w", np.full(SIZE, 7, np.float32))
    double = v.graph.compile([], updates={w: w * 2})
    add(), double()
    gx.transfer_data_same_graph([v, w], [w, v])
    add(), double()
    assert (v.get()[0], w.get()[0]) == (15, 2)
    assert v.graph.compile(w[0], backend="cuda")() == 2


def test_a_growing_variable_stays_on_the_gpu_and_seldom_allocates(cost):
    g = gx.Graph()
    past = g.state("past", np.zeros(SIZE, np.float32), shape=("n",))
    grown = gx.concatenate([past, g.input("x", (1,))])
    append = g.compile([], updates={past: grown}, backend="cuda")
    append([0]), append([1])
    spent = cost(lambda: [append([x]) for x in range(2, 40)])
    assert spent["allocations"] <= 2
    assert spent["bytes_in"] < 38 * 100
    assert_array_equal(past.get()[SIZE:], range(40))


def test_a_checkpoint_carries_a_run_between_the_gpu_and_the_cpu(tmp_path):
    model, opt, step, batch = training("cuda")
    step(batch), step(batch)
    gx.save_checkpoint(tmp_path / "run", model, opt)
    losses = [step(batch) for _ in range(3)]
    gx.load_checkpoint(tmp_path / "run", model, opt)
    assert [step(batch) for _ in range(3)] == losses
    model, opt, step, _ = training("numba")
    gx.load_checkpoint(tmp_path / "run", model, opt)
    assert_allclose([step(batch) for _ in range(3)], losses, rtol=1e-5)


def test_a_profile_times_every_kernel_and_changes_nothing():
    _, _, step, batch = training("cuda")
    _, _, twin, _ = training("cuda")
    step(batch), twin(batch)
    profile = step.profile(batch)
    assert [each.kernel for each in profile] == list(step.kernels)
    assert all(each.seconds > 0 for each in profile)
    assert step(batch) == twin(batch)


def test_threads_share_programs_and_variables():
    v, add = counting()
    x = v.graph.input("x", ("n",))
    read = v.graph.compile([x * 2, v.max() - v.min()], backend="cuda")

    def work(n):
        add()
        doubled, spread = read(np.arange(n))
        return doubled.tolist() == [*range(0, 2 * n, 2)] and spread == 0 and v.get()[0] > 0

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(60)))
    assert_array_equal(v.get(), 60)


def test_the_memory_of_a_deleted_graph_goes_back_to_the_driver(stand_in, monkeypatch):
    monkeypatch.setattr(memory, "MIN_SPARE", 0)
    _, add = counting()
    gc.collect()
    add()
    (gpu := device.current()).run(gpu.release)
    before = stand_in.bytes_in_use
    g = gx.Graph()
    g.compile(g.state("large", np.ones(before + SIZE, np.float32))[0], backend="cuda")()
    assert stand_in.bytes_in_use > 4 * before
    del g
    gc.collect()
    add()
    assert stand_in.bytes_in_use <= 2 * before


@pytest.mark.parametrize("then", ["small calls", "idling"])
def test_the_arena_of_a_large_call_goes_back_to_the_driver(stand_in, cost, monkeypatch, then):
    monkeypatch.setattr(arenas, "SWEEP_SECONDS", 0.01)
    monkeypatch.setattr(arenas, "CALL_SECONDS", 0)
    monkeypatch.setattr(arenas, "CALLS_PER_SWEEP", 5)
    g, large = gx.Graph(), np.ones(arenas.SMALL_BYTES, np.float32)
    program = g.compile(g.input("x", ("n",))[:1] * 2, backend="cuda")
    (gpu := device.current()).run(gpu.release)
    monkeypatch.setattr(gpu._arenas, "_note_miss", lambda nbytes: None)
    monkeypatch.setattr(gpu._arenas, "_patience", 1000)
    program([1]), program(large)
    held = stand_in.bytes_in_use
    assert cost(lambda: [program(x) for x in ([1], large) * 3])["allocations"] == 0
    if then == "idling":
        gpu._arenas._patience = 0
        for _ in range(10_000):
            if stand_in.bytes_in_use <= held - large.nbytes:
                break
            time.sleep(0.01)
    else:
        monkeypatch.setattr(arenas, "CALL_SECONDS", 100)
        assert all(program([1]) == 2 for _ in range(20))
    assert stand_in.bytes_in_use <= held - large.nbytes
    monkeypatch.undo()
    gpu._arenas._last_calls.clear()


def test_the_modules_of_dropped_programs_are_unloaded_by_a_later_compile(monkeypatch):
    def scaling(factor):
        g = gx.Graph()
        program = g.compile(g.input("x", (2,)) * factor, backend="cuda")
        assert program([1, 2])[1] == 2 * factor
        [source] = program._executable.generated.sources.values()
        return program, weakref.ref(device.current().modules[source])

    monkeypatch.setattr(modules, "MAX_UNUSED", 0)
    (kept, first), second = scaling(2), scaling(3)[1]
    gc.collect()
    assert scaling(2)[1]() is first()
    assert (second(), kept([1, 2])[1]) == (None, 4)
