"""The benchmark of a crowded machine runs. Nothing here asserts a speed."""

from benchmarks import crowding
from benchmarks.contenders import cores


def test_it_times_each_crowd_and_finds_the_same_losses(monkeypatch):
    monkeypatch.setattr(crowding, "IDLE_SECONDS", 0.01)
    section = crowding.crowding(rounds=1, seconds=0)
    assert not section.faulty
    assert section.rows[-1][:2] == [str(16 * cores()), str(cores())]
