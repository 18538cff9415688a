import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphcore as gx
from graphcore.compilers.schedule import memory_plan
from graphcore.compilers.schedule.memory_plan import Lifetime, lifetimes, plan_memory
from graphcore.compilers.schedule.schedule import build_schedule

BLOCKS = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 6), st.integers(0, 1000)))


def test_blocks_that_are_never_live_together_share_their_bytes():
    spans = [Lifetime(0, 1), Lifetime(1, 2), Lifetime(2, 3), Lifetime(3, 4)]
    assert plan_memory(spans, [640, 100, 600, 64]) == ([0, 640, 0, 640], 768)


@pytest.mark.parametrize("limit", [0, memory_plan.MAX_BLOCKS_BY_SIZE])
@given(BLOCKS)
def test_live_blocks_never_overlap(limit, blocks):
    spans = [Lifetime(first, first + length) for first, length, _ in blocks]
    sizes = [size for *_, size in blocks]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory_plan, "MAX_BLOCKS_BY_SIZE", limit)
        offsets, total = plan_memory(spans, sizes)
    assert all(at % 64 == 0 and at + size <= total for at, size in zip(offsets, sizes, strict=True))
    for a, b in itertools.combinations(range(len(blocks)), 2):
        if spans[a].first <= spans[b].last and spans[b].first <= spans[a].last:
            ends = offsets[a] + sizes[a], offsets[b] + sizes[b]
            assert min(ends) <= max(offsets[a], offsets[b])


def planned(g, outputs):
    plan = build_schedule(g.compile(outputs, backend="numpy", passes=["default", "fuse"]).module)
    return plan, {buffer.spec.shape: span for buffer, span in lifetimes(plan).items()}


def test_a_stack_of_layers_takes_turns_with_two_buffers():
    g = gx.Graph()
    x, w = g.input("x", (64, 64)), g.input("w", (64, 64))
    for _ in range(10):
        x = gx.tanh(x @ w)
    spans = list(lifetimes(planned(g, x)[0]).values())
    assert len(spans) == 9
    assert plan_memory(spans, [x.spec.nbytes] * 9).nbytes == 2 * x.spec.nbytes


def test_an_activation_of_which_backward_wants_only_the_shape_is_freed_early():
    g = gx.Graph()
    x, w, v = g.input("x", (7, 8)), g.input("w", (8, 500)), g.input("v", (7, 7))
    loss = gx.tanh(v @ (x @ w).reshape(7, 5, 100).sum(2)).sum()
    plan, _ = planned(g, [loss, gx.grad(loss, w)[w]])
    activation = plan.alias_targets[plan.kernels[0].stores[0].buffer]
    assert activation.spec.shape == (7, 500)
    assert lifetimes(plan)[activation] == (0, 1)
    assert len(plan.kernels) > 4


def test_a_long_chain_of_growing_buffers_reuses_their_gaps():
    count = 2 * memory_plan.MAX_BLOCKS_BY_SIZE
    spans, sizes = [Lifetime(at, at + 1) for at in range(count)], range(64, 64 * count + 1, 64)
    assert plan_memory(spans, sizes).nbytes <= 3 * sizes[-1]
