import numpy as np
import pytest

import graphcore as gx


def listed(*arguments, **options):
    return [batch.tolist() for batch in gx.batches(*arguments, **options)]


def test_the_last_batch_is_ragged_or_dropped():
    assert listed(np.arange(5), 2) == [[0, 1], [2, 3], [4]]
    assert listed(np.arange(5), 2, drop_last=True) == listed(np.arange(4), 2) == [[0, 1], [2, 3]]
    assert listed(np.arange(0), 2, shuffle=True) == listed(np.arange(1), 2, drop_last=True) == []


def test_a_shuffle_takes_each_row_once_and_keeps_the_arrays_in_step():
    x = np.arange(50)
    pairs = list(gx.batches((x, -x), 8, shuffle=True, seed=0))
    named = list(gx.batches({"x": x, "y": -x}, 8, shuffle=True, seed=0))
    order = np.concatenate([a for a, _ in pairs]).tolist()
    assert order != sorted(order) == x.tolist()
    for (a, b), batch in zip(pairs, named, strict=True):
        assert a.tolist() == (-b).tolist() == batch["x"].tolist() == (-batch["y"]).tolist()


def test_the_seed_and_the_epoch_fix_the_order():
    def order(seed, epoch=0):
        return tuple(listed(np.arange(30), 30, shuffle=True, seed=seed, epoch=epoch)[0])

    assert order(2**100, 3) == order(2**100, 3)
    assert len({order(0), order(0, 1), order(1), order(None), order(None)}) == 5


def test_an_epoch_can_be_resumed_in_the_middle():
    epoch = gx.batches(np.arange(7), 2, shuffle=True, seed=1)
    whole = [batch.tolist() for batch in epoch]
    assert (len(epoch), len(epoch[3:]), epoch[-1].tolist()) == (4, 1, whole[-1])
    assert [batch.tolist() for batch in epoch[2:]] == whole[2:]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"x": np.ones(3), "y": np.ones(2)}, 1), "one length, but 'x' has 3, 'y' has 2"),
        ((np.ones(3), 0), "batch_size must be at least 1, not 0"),
        ((np.ones(3), np.ones(3)), "batch_size must be a whole number"),
        (([np.ones(3), np.ones(3)], 1), "a list may be one array or several"),
        (((1, 2), 1), "has no rows"),
        (((), 1), "no arrays"),
    ],
)
def test_refuses(arguments, message):
    with pytest.raises(gx.GraphError, match=f"batches: .*{message}"):
        gx.batches(*arguments)
