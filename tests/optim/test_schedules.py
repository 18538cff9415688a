import pytest

import graphcore as gx
from graphcore import optim


def sliding(schedule, backend="numpy"):
    """An optimizer, and a function that takes a step and gives its length."""
    g = gx.Graph()
    p = g.parameter("p", 0.0)
    optimizer = optim.SGD([p], 2, schedule=schedule)
    updates = optimizer.step({p: g.constant(-1.0)})
    return optimizer, g.compile(updates[p] - p, updates=updates, backend=backend)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (optim.Warmup(4), [0.5, 1, 1.5, 2, 2]),
        (optim.Warmup(0), [2, 2]),
        (optim.CosineDecay(5, warmup=2), [1, 2, 2, 1.5, 0.5, 0, 0]),
        (optim.LinearDecay(2, final=0.5), [2, 1.5, 1, 1]),
        (optim.LinearDecay(2, warmup=2), [1, 2, 0]),
        (optim.StepDecay(2, 0.5, warmup=1), [2, 2, 2, 1, 1, 0.5]),
    ],
    ids=str,
)
def test_the_rate_of_each_step(backend, schedule, rates):
    optimizer, step = sliding(schedule, backend)
    for rate in rates:
        assert (optimizer.current_lr, step()) == pytest.approx((rate, rate), abs=1e-6)
    assert (optimizer.lr, optimizer.schedule) == (2, schedule)


def test_its_numbers_change_under_a_compiled_step_but_not_its_kind():
    optimizer, step = sliding(optim.LinearDecay(2))
    step()
    optimizer.lr, optimizer.schedule = 8, optim.LinearDecay(4)
    assert step() == 6
    with pytest.raises(gx.UsageError, match=r"made with schedule=LinearDecay.* become CosineDecay"):
        optimizer.schedule = optim.CosineDecay(4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.CosineDecay(0), "CosineDecay: steps must be at least 1, not 0"),
        (lambda: optim.CosineDecay(5, warmup=6), "steps counts the warmup too"),
        (lambda: optim.LinearDecay(5, 100), "final must be finite and at least 0 and at most 1"),
        (lambda: optim.Warmup(0.1), "warmup must be a whole number"),
    ],
)
def test_refuses(make, message):
    with pytest.raises(gx.GraphError, match=message):
        make()
