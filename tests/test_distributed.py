"""What sharding does with no MPI job. tests/full/test_distributed.py runs real ones."""

import json
import math
import re
import sys

import pytest

import graphcore as gx
from graphcore.cli import main
from graphcore.runtime.ranks import job


@pytest.fixture(autouse=True)
def without_mpi(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    monkeypatch.setattr(job, "_job", None)


def test_a_missing_mpi_says_what_to_install():
    g = gx.Graph()
    with pytest.raises(gx.distributed.JobError, match=r"needs MPI .*pip install '\.\[mpi\]'"):
        g.compile(g.input("x", ("batch",)).sum(), shard="batch")


def test_graphc_shows_the_all_reduces_with_no_mpi(capfd, pytestconfig):
    source = f"{pytestconfig.rootpath}/examples/train_distributed.py:training_step"
    with pytest.raises(SystemExit, match="0"):
        main(["dump", source, "--passes", "data_parallel,default", "--stage", "optimized"])
    *_, gradients = (line for line in capfd.readouterr().out.split("\n") if "all_reduce" in line)
    assert '{combine="sum", turn=2} : (f32[' in gradients
    sizes = (math.prod(json.loads(shape)) for shape in re.findall(r"f32(\[.*?\])", gradients))
    assert sum(sizes) == 19211


@pytest.mark.parametrize(
    ("cores", "shares"),
    [
        ([range(8)] * 2, [4, 4]),
        ([range(8)] * 3, [2, 2, 2]),
        ([range(2)] * 3, [1, 1, 1]),
        ([range(4), range(4, 6)], [4, 2]),
        ([range(6), range(6), range(6, 12)], [3, 3, 6]),
    ],
)
def test_ranks_share_out_the_cores_that_they_have_in_common(cores, shares):
    everyone = list(map(set, cores))
    assert [job.shared_out(own, everyone) for own in everyone] == shares
