"""The benchmark of MPI ranks: how it cuts the batch, and what it makes of its figures."""

import numpy as np

from benchmarks import distributed
from benchmarks.distributed import DDP, OURS, OURS_ALONE


def test_a_shard_has_the_labels_of_its_own_rows():
    x = np.arange(12).reshape(4, 3)
    data = {"x": x, "labels": np.stack([x.ravel() + 100 * turn for turn in range(4)])}
    own = distributed.shard_of(data, rank=1, size=2)
    assert own["x"].tolist() == x[2:].tolist()
    assert own["labels"][1].tolist() == [*range(106, 112)]


def test_the_report_shows_a_missed_target_and_a_loss_that_differs():
    times = {OURS: [0.1, 0.2], OURS_ALONE: [0.15, 0.3], DDP: [0.2, 0.4]}
    section = distributed.report(2, times, {OURS: [1.0], DDP: [1.01]}, [8, 15_000_000])
    assert section.faulty
    assert "at 0.80 Gbit/s" in str(section)
    assert f"{DDP}: met" in str(section)
    assert f"{OURS_ALONE}: **missed**" in str(section)
