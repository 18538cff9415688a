"""A replica has draws of its own, and a resumed run has those that it would have had."""

import os

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn, optim
from tests.processes import in_a_child


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def sampler(w):
    return w.graph.compile(w + w.graph.uniform((), "float64"), backend="numpy")


def with_a_cache(w):
    last, sample = w.graph.state("last", 0.0), w + w.graph.uniform(())
    return w.graph.compile(sample, updates={last: sample}, backend="numpy")


def loss_of(w):
    return nn.dropout(w * w.graph.ones(64), 0.5, training=True).var() + w * w.graph.uniform(())


def by_hand(w):
    loss = loss_of(w)
    return w.graph.compile(loss, updates={w: w - 0.1 * gx.grad(loss, w)[w]}, backend="numpy")


def in_numpy(w):
    gradient = w.graph.compile(gx.grad(loss_of(w), w)[w], backend="numpy")
    return lambda: (w.set(w.get() - 0.1 * gradient()), w.get())[1]


def samples(program):
    return tuple(program().item() for _ in range(3))


def weight(seed=None):
    return gx.Graph(seed).parameter("w", 1.0)


def forked(function):
    """The samples of a child."""
    source, sink = os.pipe()
    with open(source, "rb") as reader, open(sink, "wb", buffering=0) as writer:
        assert in_a_child(lambda: not writer.write(np.array(function()).tobytes())) == 0
        return tuple(np.frombuffer(reader.read1()))


@pytest.mark.parametrize("serve", [sampler, with_a_cache])
@pytest.mark.parametrize("built_first", [False, True])
@pytest.mark.parametrize("with_optimizer", [False, True])
def test_replicas_of_a_checkpoint_draw_apart_unless_seeded(
    path, serve, built_first, with_optimizer
):
    trained = weight()
    by_hand(trained)()
    gx.save_checkpoint(path, {"w": trained}, optim.Adam([trained]) if with_optimizer else None)

    def replica(seed):
        w = weight(seed)
        program = serve(w) if built_first else None
        gx.load_checkpoint(path, {"w": w})
        assert w.graph.seed == trained.graph.seed
        return samples(program or serve(w))

    assert len({replica(seed) for seed in (None, None, 1)}) == 3
    assert replica(1) == replica(2)


@pytest.mark.parametrize("built_first", [False, True])
def test_a_seeded_graph_goes_on_with_the_saved_draws(path, built_first):
    samples(program := sampler(w := weight(0)))
    gx.save_checkpoint(path, w.graph)
    loaded = weight(1)
    early = sampler(loaded) if built_first else None
    gx.load_checkpoint(path, loaded.graph)
    assert samples(early or sampler(loaded)) == samples(program)


def chain(w):
    """It updates no parameter."""
    position = w.graph.tensor("position")
    moved = position * w + w.graph.normal(())
    return w.graph.compile(moved, updates={position: moved}, backend="numpy")


@pytest.mark.parametrize("train", [by_hand, in_numpy, chain])
@pytest.mark.parametrize("built_first", [False, True])
def test_a_run_with_no_optimizer_resumes_its_draws(path, train, built_first):
    w, resumed = weight(), weight()
    for each in w, resumed:
        each.graph.state("position", 0.0)
    samples(step := train(w))
    gx.save_checkpoint(path, w.graph)
    program = train(resumed) if built_first else None
    gx.load_checkpoint(path, resumed.graph)
    assert samples(program or train(resumed)) == samples(step)


def test_a_graph_that_loads_its_own_checkpoint_draws_the_same_again(path):
    program = sampler(w := weight())
    gx.save_checkpoint(path, w.graph)
    first = samples(program)
    gx.load_checkpoint(path, w.graph)
    assert samples(program) == first


@pytest.mark.parametrize("build", [sampler, by_hand])
@pytest.mark.parametrize(("seed", "kinds"), [(None, 3), (1, 1)])
def test_forked_graphs_draw_apart_unless_they_are_seeded(build, seed, kinds):
    program, late = build(weight(seed)), weight(seed)
    program()
    for draw in lambda: samples(program), lambda: samples(build(late)):
        assert len({forked(draw), forked(draw), draw()}) == kinds


@pytest.mark.parametrize("built_first", [False, True])
def test_a_resumed_run_goes_on_in_a_forked_child_whose_other_draws_are_its_own(path, built_first):
    w, resumed = weight(), weight()
    samples(step := by_hand(w))
    gx.save_checkpoint(path, w.graph, optim.SGD([w]))
    gx.load_checkpoint(path, resumed.graph, optim.SGD([resumed]))
    program = by_hand(resumed) if built_first else None
    assert forked(lambda: samples(program or by_hand(resumed))) == samples(step)
    assert len({forked(lambda: samples(sampler(resumed))) for _ in range(2)}) == 2


@pytest.mark.parametrize("suffix", [".gx", ".gxb"])
@pytest.mark.parametrize(
    ("seed", "updated", "kinds"),
    [(None, [], 4), (None, ["cache"], 4), (None, ["w"], 1), (1, [], 1)],
)
def test_copies_of_a_graph_file_draw_apart_unless_it_is_seeded_or_a_step(
    tmp_path, suffix, seed, updated, kinds
):
    g, path = weight(seed).graph, tmp_path / f"model{suffix}"
    g.state("cache", 0.0)
    sample = g.tensor("w") + g.uniform(())
    updates = {g.tensor(name): sample for name in updated}
    g.save(path, sample, updates)
    gx.load(path).save(path)

    def loaded():
        program = gx.load(path).compile(backend="numpy")
        return lambda: samples(lambda: program()["output"])

    original = g.compile(sample, updates=updates, backend="numpy")
    assert len({samples(original), loaded()(), loaded()(), forked(loaded())}) == kinds
