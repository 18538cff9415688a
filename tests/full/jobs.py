"""What the ranks run in test_distributed.py: `mpiexec -n N python -m tests.full.jobs NAME FOLDER`.

A case asserts on every rank. `cases` runs them all in one job, to save on start-up.
"""

import json
import os
import queue
import signal
import sys
import threading
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphcore as gx
from graphcore import distributed, nn, optim
from graphcore.backend import thread_count
from graphcore.backends.numpy import NumpyBackend
from graphcore.formats import checkpoints, files
from graphcore.runtime.ranks import job, shared_memory
from graphcore.runtime.resources import usable_cores

if __name__ == "__main__":  # The tests read `CASES`, and are no rank themselves.
    from mpi4py.MPI import COMM_WORLD as WORLD

    RANK, SIZE = WORLD.Get_rank(), WORLD.Get_size()
    LAST = RANK == SIZE - 1

RNG = np.random.default_rng(0)
DATA = {"x": RNG.normal(size=(22, 6)).astype(np.float32), "y": np.arange(22) ** 3 % 4}
"""In batches of 7 the last has one row, so all but rank 0 get an empty shard."""
CASES = []


class Run:
    def __init__(self, seed=0, shard="batch", width=8, dropout=0.0, backend="numpy", **options):
        self.g = g = gx.Graph(seed=seed)
        x, y = g.input("x", ("batch", 6)), g.input("y", ("batch",), "int64")
        layers = nn.Linear(g, 6, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(g, width, 4)
        self.model = nn.Sequential(*layers)
        self.loss = nn.cross_entropy(self.model(x, training=True), y, ignore_index=3)
        self.optimizer = optim.SGD(self.model.parameters(), lr=0.3, momentum=0.9)
        grads = gx.grad(self.loss, self.model.parameters()).clip_by_global_norm(0.5)
        updates = self.optimizer.step(grads)
        self.step = g.compile(self.loss, updates=updates, shard=shard, backend=backend, **options)
        self.sharded = bool(shard)

    def epoch(self):
        return [self.step(batch) for batch in gx.batches(DATA, 7, shard=self.sharded)]

    def weights(self):
        return np.concatenate([each.get().ravel() for each in self.model.parameters()])

    def save(self, path, **options):
        gx.save_checkpoint(path, self.model, self.optimizer, **options)


def assert_alike(array):
    for other in WORLD.allgather(array):
        assert_array_equal(other, array)


def assert_trains_as(run, alone):
    assert_allclose(run.epoch(), alone.epoch(), rtol=1e-5)
    assert_allclose(run.weights(), alone.weights(), atol=1e-6)
    assert_alike(run.weights())


def case(function):
    CASES.append(function)
    return function


@case
def ranks_with_seeds_of_their_own_train_as_one_process(folder):
    assert_trains_as(Run(seed=RANK, backend="numba"), Run(shard=None))


@case
def ranks_may_use_different_backends(folder):
    run, alone = Run(backend="numba" if LAST else "numpy"), Run(shard=None)
    assert_allclose(run.epoch(), alone.epoch(), rtol=1e-5)


@case
def a_variable_that_is_set_takes_the_value_of_rank_0(folder):
    run, alone = Run(), Run(shard=None)
    assert_trains_as(run, alone)
    run.optimizer.lr = alone.optimizer.lr = 0.1
    for each in [run, alone] if RANK == 0 else [alone]:
        each.model.parameters()[1].set(np.ones(8, np.float32))
    assert_trains_as(run, alone)


@case
def a_change_that_rank_0_lacks_is_not_dropped(folder):
    g = gx.Graph()
    x, total = g.input("x", ("batch",)), g.state("total", 0.0)
    add = g.compile([], updates={total: total + x.sum()}, backend="numpy")
    read = g.compile(total, shard="batch", backend="numpy")
    read()
    add(x=[1.0 + LAST])
    with pytest.raises(distributed.JobError, match=r"'total' was changed outside .* `shard`"):
        read()
    assert total.get() == 1 + LAST
    total.set(5.0)
    assert read() == 5


@case
def any_rank_may_draw_alone(folder):
    g = gx.Graph(seed=0)
    noise = g.uniform(("n",)).sum()
    shared = g.compile(noise, shard="n", backend="numpy")
    shared(n=2)
    if LAST:
        g.compile(noise, backend="numpy")(n=2)
    second = gx.Graph(seed=0).uniform(("n",)).sum()
    alone = second.graph.compile(second, backend="numpy")
    assert_allclose(shared(n=2), [alone(n=2 * SIZE) for _ in range(2)][1], rtol=1e-6)


@case
def each_rank_draws_its_own_part_of_the_stream(folder):
    g = gx.Graph(seed=0)
    noise = g.uniform(("n", 5))
    whole = noise.eval(n=2 * SIZE)
    parts = WORLD.allgather(g.compile(noise, shard="n", backend="numpy")(n=2))
    assert_array_equal(np.concatenate(parts), whole)
    assert len(np.unique(parts)) == whole.size


@case
def an_unseeded_shuffle_is_cut_from_one_order(folder):
    own = list(gx.batches(np.arange(50), 7, shuffle=True, shard=True))
    rows = np.concatenate(WORLD.allgather(np.concatenate(own)))
    assert sorted(rows) == list(range(50))
    assert WORLD.allgather(len(own[0])) == {2: [4, 3], 3: [3, 2, 2]}[SIZE]
    again = gx.batches(np.arange(50), 7, shuffle=True, shard=True)
    assert np.concatenate(own).tolist() != np.concatenate(list(again)).tolist()


@case
def a_shuffle_by_the_seeds_of_unseeded_graphs_has_each_row_once(folder):
    seed = gx.Graph().seed
    own = list(gx.batches(np.arange(50), 7, shuffle=True, seed=seed, shard=True))
    batches = [np.concatenate(parts) for parts in zip(*WORLD.allgather(own), strict=True)]
    alone = gx.batches(np.arange(50), 7, shuffle=True, seed=WORLD.bcast(seed))
    assert_array_equal(np.concatenate(batches), np.concatenate(list(alone)))


@case
def ranks_that_would_cut_apart_are_refused(folder):
    run, rows = Run(), np.arange(5000)
    before = run.weights()
    same = {"data": rows, "batch_size": 7, "shuffle": True, "seed": 0, "shard": True}
    for differing, said in [
        ({"epoch": 1}, "epoch=1"),
        ({"seed": 1}, "seed=1"),
        ({"seed": None}, "seed=None"),
        ({"batch_size": 8}, "batch_size=8"),
        ({"shuffle": False}, "shuffle=False"),
        ({"drop_last": True}, "drop_last=True"),
        ({"data": rows[1:]}, r"'data' of the shape \(4999,\)"),
        ({"data": rows[::-1]}, "'data' .* checksum"),
    ]:
        if LAST:  # On a line of its own.
            gx.batches(**same | differing)
        else:
            gx.batches(**same)
        with pytest.raises(distributed.JobError, match=f"(?s)miss some.*{SIZE - 1} has {said}"):
            run.step(DATA)
    distributed.shard({"x": rows, "y": np.roll(rows, LAST)})
    with pytest.raises(gx.InputError):  # A call that fails for another reason forgets nothing.
        run.step({} if LAST else DATA)
    with pytest.raises(distributed.JobError, match="miss some rows"):
        run.step(DATA)
    assert_array_equal(run.weights(), before)
    names = np.array([f"row {at}" for at in range(SIZE)], object)
    assert distributed.shard(names) == [f"row {RANK}"]


@case
def a_loader_thread_may_run_ahead_but_not_shuffle_apart(folder):
    def load(seed):
        distributed.shard(DATA)
        return list(gx.batches(DATA, 7, shuffle=True, seed=seed, shard=True))

    run = Run()
    with ThreadPoolExecutor(1) as loader:
        [batch, *_] = loader.submit(load, 0).result()
        for early in True, False:
            if early == LAST:
                loader.submit(load, 1).result()
            run.step(batch)
        [batch, *_] = loader.submit(load, int(LAST)).result()
    with pytest.raises(distributed.JobError, match=f"rank {SIZE - 1} has seed=1"):
        run.step(batch)


@case
def a_nan_on_one_rank_is_the_maximum_on_all(folder):
    g = gx.Graph()
    x = g.input("x", ("batch", 2))
    extremes = g.compile([x.max(0), x.prod(0), (x > 2).any(0)], shard="batch", backend="numpy")
    rows = np.array([[np.nan if LAST else 1, RANK + 2]], np.float32)
    peak, product, above = extremes(rows)
    assert_array_equal([peak, product], [[np.nan, SIZE + 1], [np.nan, {2: 6, 3: 24}[SIZE]]])
    assert above.tolist() == [False, True]


@case
def large_sums_go_through_shared_memory_whatever_their_length(folder):
    def summed(row):
        g = gx.Graph()
        x = g.input("x", ("batch", row.size), row.dtype)
        return g.compile(x.sum(0), shard="batch", backend="numpy")(row[None])

    piece, sent = SIZE * shared_memory.SLOT_BYTES, []
    with pytest.MonkeyPatch.context() as patch:
        plain = shared_memory.SharedMemory.sum
        patch.setattr(shared_memory.SharedMemory, "sum", lambda *a: sent.append(plain(*a)))
        for dtype in np.float32, np.float64, np.int64:
            for nbytes in shared_memory.MIN_BYTES, piece - 8, piece, piece + 8, piece * 5 // 2:
                row = np.random.default_rng(RANK).normal(0, 99, nbytes // dtype().itemsize)
                assert_alike(total := summed(row.astype(dtype)))
                assert_allclose(total, sum(WORLD.allgather(row.astype(dtype))), atol=1e-3)
        extremes = np.tile(np.array([3e38, np.inf if LAST else -np.inf], np.float32), piece // 8)
        assert_array_equal(summed(extremes).reshape(-1, 2), [[np.inf, np.nan]] * (piece // 8))
    assert len(sent) == 16


@case
def no_rank_shares_memory_unless_all_can(folder):
    def refuse(*arguments):
        raise PermissionError

    assert shared_memory.SharedMemory.of(WORLD)
    for fails, owner, name, replacement in [
        (RANK == 0, os, "memfd_create", refuse),
        (LAST, Path, "open", refuse),
        (LAST, Path, "readlink", lambda link: Path("a file of another host's process")),
    ]:
        with pytest.MonkeyPatch.context() as patch:
            if fails:
                patch.setattr(owner, name, replacement)
            assert shared_memory.SharedMemory.of(WORLD) is None


@case
def a_large_model_trains_alike_with_and_without_shared_memory(folder):
    def trained(shard):
        run = Run(shard=shard, width=20_000, backend="numba")
        run.epoch()
        return run.weights()

    alone = trained(None)
    assert_allclose(trained("batch"), alone, atol=1e-5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job.join(), "_shared", None)
        assert_allclose(trained("batch"), alone, atol=1e-5)


@case
def micro_batches_accumulate_as_in_one_process(folder):
    def trained(shard):
        run = Run(shard=shard)
        total, g = optim.Accumulator(run.model.parameters()), run.g
        grads = gx.grad(run.loss, run.model.parameters())
        options = {"shard": shard, "backend": "numpy"}
        add = g.compile([], updates=total.add(grads, g.dim("batch")), **options)
        apply = g.compile([], updates=[run.optimizer.step(total.mean()), total.reset()], **options)
        for batch in gx.batches(DATA, 7, shard=run.sharded):
            add(batch)
        apply()
        return run.weights()

    assert_allclose(trained("batch"), trained(None), atol=1e-6)


@case
def ranks_share_out_the_cores(folder):
    distributed.rank()
    assert thread_count(None) == max(usable_cores() // SIZE, 1)


@case
def tuning_and_profiling_need_no_other_rank(folder):
    run = Run(backend="numba", tune=0.05 * RANK)
    if LAST:
        assert "all_reduce" in repr(run.step.profile(DATA))
    assert_trains_as(run, Run(shard=None))


@case
def bad_input_on_one_rank_raises_on_all_and_changes_nothing(folder):
    run, alone = Run(backend="numba"), Run(shard=None)
    good = distributed.shard(DATA)
    for bad, error, message in [
        (good | {"y": good["y"] + 9}, gx.BoundsError, "the label .* is out of range"),
        (good | {"y": good["y"][1:]}, gx.ShapeError, "input 'y' must be"),
        ({"x": good["x"]}, gx.InputError, "the input 'y', .* is missing"),
    ]:
        with pytest.raises(error, match=message if LAST else f"on rank {SIZE - 1}: .*{message}"):
            run.step(bad if LAST else good)
    assert_trains_as(run, alone)


@case
def check_finite_names_the_rank_with_the_nan(folder):
    run, good = Run(check_finite=True), distributed.shard(DATA)
    with pytest.raises(FloatingPointError) as caught:
        run.step(good | {"x": good["x"] * np.nan} if LAST else good)
    assert "the input 'x' holds nan" in "".join(traceback.format_exception_only(caught.value))
    assert_trains_as(run, Run(shard=None))


@case
def a_handler_of_a_signal_waits_for_the_end_of_the_call(folder):
    def stop(number, frame):
        raise TimeoutError

    run, alone, wait = Run(), Run(shard=None), job.Job._wait
    previous, batch = signal.signal(signal.SIGTERM, stop), distributed.shard(DATA)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job.Job, "_wait", lambda *a: signal.raise_signal(signal.SIGTERM) or wait(*a))
        with pytest.raises(TimeoutError):
            run.step(batch)
    signal.signal(signal.SIGTERM, previous)
    alone.step(DATA)
    assert_trains_as(run, alone)


@case
def graphs_that_differ_are_refused_with_the_reason(folder):
    run = Run(width=9 if LAST else 8)
    before = run.weights()
    reason = rf"graphs differ.*\n  rank 0 has .*f32\[8, 6\].*jobs.py.*\n  rank {SIZE - 1} has .*\[9"
    with pytest.raises(distributed.JobError, match=reason):
        run.epoch()
    assert_array_equal(run.weights(), before)


@case
def constants_that_differ_are_refused(folder):
    g = gx.Graph()
    total = (g.input("x", ("batch", 20)) * (np.arange(20.0) + LAST)).sum()
    with pytest.raises(distributed.JobError, match=r"graphs differ.*\n.* constant .* checksum"):
        g.compile(total, shard="batch", backend="numpy")(np.ones((1, 20)))


@case
def an_input_that_steers_the_update_has_to_be_alike(folder):
    g = gx.Graph()
    x, rate, v = g.input("x", ("batch",)), g.input("rate", ()), g.state("v", 0.0)
    step = g.compile([], updates={v: v + rate * x.sum()}, shard="batch", backend="numpy")
    with pytest.raises(distributed.JobError, match="rank 0 has the input 'rate'"):
        step(x=[1.0], rate=RANK)
    step(x=[1.0], rate=2)
    assert v.get() == 2 * SIZE


@case
def a_bucket_has_to_be_of_one_size(folder):
    g = gx.Graph()
    total = g.compile(g.input("x", ("batch", "n")).sum(0), shard="batch", backend="numpy")
    with pytest.raises(distributed.JobError, match="rank 0 has the dim 'n' = 2"):
        total(np.ones((1, 2 + RANK)))


@case
def a_backend_without_host_steps_is_refused(folder):
    class Plain(NumpyBackend):
        def compile(self, module, threads):
            return object()

    with pytest.raises(gx.BackendError, match="cannot run an all-reduce"):
        Run(backend=Plain())


@case
def only_rank_0_writes_and_all_can_read_at_once(folder):
    run, writes = Run(), []
    with pytest.MonkeyPatch.context() as patch:
        write = checkpoints.write_tensors
        patch.setattr(checkpoints, "write_tensors", lambda *a: writes.append(write(*a)))
        for step in range(3):
            run.save(folder / "all.safetensors", metadata={"step": step})
            assert gx.load_checkpoint(folder / "all.safetensors", run.model) == {"step": step}
            run.epoch()
    assert len(writes) == (3 if RANK == 0 else 0)
    with pytest.raises(gx.GraphError, match="nowhere"):
        run.save(folder / "nowhere/all.safetensors")


@case
def a_file_of_rank_0_alone_does_not_stand_for_the_next(folder):
    run = Run()
    if RANK == 0:
        run.save(folder / "best.safetensors")
    run.save(folder / "latest.safetensors")
    assert (folder / "latest.safetensors").exists()


@case
def a_long_wait_does_not_stand_for_the_next_file(folder):
    run = Run()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "LONG_WAIT_SECONDS", 0)
        time.sleep(0.05 * LAST)
        gx.batches(DATA, 7, shuffle=True, seed=gx.Graph().seed, shard=True)  # One rendezvous.
    run.save(folder / "late.safetensors")
    assert (folder / "late.safetensors").exists()


@case
def saving_on_one_rank_alone_hangs_none(folder):
    run = Run()
    if RANK == 0:
        run.save(folder / "first.safetensors")
    run.epoch()
    for step in range(2 * LAST):
        run.save(folder / "last.safetensors", metadata={"step": step})
        assert (
            gx.load_checkpoint(folder / "last.safetensors", Run(shard=None).model)["step"] == step
        )
    run.epoch()
    assert (folder / "first.safetensors").exists()


def cases(folder):
    passed = []
    for each in CASES:
        each(folder)
        passed.append(each.__name__)
    (folder / f"{RANK}.json").write_text(json.dumps(passed))


def resume(folder):
    """One more epoch, with dropout, from the checkpoint if there is one."""
    run, path = Run(seed=RANK, dropout=0.3), folder / "run.safetensors"
    if path.exists():
        gx.load_checkpoint(path, run.model, run.optimizer)
    run.epoch()
    run.save(path)


def prefetch(folder, loader):
    """The thread that loads is the first to join. `loader` says whether it is the main one."""
    batches, runs = queue.Queue(2), []

    def load():
        for epoch in range(10):
            batches.put(distributed.shard(DATA))
            for seed in 0, None:  # Each is one batch of all rows, so the order does not matter.
                batches.put(*gx.batches(DATA, 22, shuffle=True, seed=seed, epoch=epoch, shard=True))
                time.sleep(0.005 * RANK)

    def train():
        batch = batches.get()
        runs.append(run := Run())
        run.step(batch)
        for _ in range(29):
            run.step(batches.get())

    main, other = (load, train) if loader == "main" else (train, load)
    (thread := threading.Thread(target=other, daemon=True)).start()
    main()
    thread.join()
    alone = Run(shard=None)
    for _ in range(30):
        alone.step(DATA)
    assert_allclose(runs[0].weights(), alone.weights(), atol=1e-4)


def die_with_half_written(path, access):
    os.truncate(path, path.stat().st_size // 2)
    os.kill(os.getpid(), signal.SIGKILL)


def end(folder, how):
    """One rank ends after the first epoch, while the others would train for ever."""
    (folder / f"{RANK}.maps").write_text(Path("/proc/self/maps").read_text())
    run = Run()
    run.epoch()
    run.save(folder / "run.safetensors", metadata={"whole": True})
    if how == "mid-save" and RANK == 0:
        files._fsync = die_with_half_written
    elif how == "raises" and LAST:
        raise OSError("the data is unreadable")
    elif how == "killed" and LAST:
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "exits" and LAST:
        sys.exit(0)
    elif how == "vanishes" and LAST:
        os._exit(0)
    elif how == "times out":
        if LAST:
            threading.Timer(0.2, os._exit, [0]).start()
        else:
            signal.pause()
    elif how == "interrupted" and LAST:
        signal.raise_signal(signal.SIGINT)
    while True:
        run.epoch()
        if how == "mid-save":
            run.save(folder / "run.safetensors")


if __name__ == "__main__":
    warnings.simplefilter("error")
    name, folder, *arguments = sys.argv[1:]
    globals()[name](Path(folder), *arguments)
