"""The benchmark's published models give the same results, whoever runs them."""

import numpy as np
import pytest

from benchmarks import contenders
from benchmarks.race import difference
from benchmarks.workload import all_workloads


@pytest.mark.parametrize("name", ["minilm-1x16", "resnet18"])
def test_the_contenders_agree(name, monkeypatch):
    monkeypatch.setenv(contenders.BACKEND_VARIABLE, "numba")
    workload = all_workloads()[name]
    ours, *peers = (np.asarray(setup(workload.data())()) for setup in workload.contenders.values())
    assert [difference(peer, ours) for peer in peers] == [None, None]
