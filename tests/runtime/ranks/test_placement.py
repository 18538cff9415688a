"""A rank's cores and GPU, under launchers that the variables of their environment stand for."""

import os
import warnings

import pytest

import graphcore as gx
from graphcore.runtime.ranks import placement

LAUNCHER = 77


def open_mpi(rank, ranks):
    return {"OMPI_COMM_WORLD_LOCAL_RANK": rank, "OMPI_COMM_WORLD_LOCAL_SIZE": ranks}


def srun(tasks):
    step = {"SLURM_STEP_NUM_TASKS": tasks, "SLURM_STEP_NUM_NODES": 2}
    return {"SLURM_LOCALID": 0, "SLURM_CPUS_ON_NODE": 8, **step}


@pytest.fixture
def launched(monkeypatch):
    """Binds this process to one of the launcher's 8 cores."""

    def launch(environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))

    cores = {0: {0}, LAUNCHER: set(range(8))}
    monkeypatch.setattr(os, "sched_getaffinity", cores.get, raising=False)
    monkeypatch.setattr(placement, "core_quota", lambda: 64)
    monkeypatch.setattr(placement, "_launcher", lambda: LAUNCHER)
    monkeypatch.setattr(placement, "_has_warned", False)
    monkeypatch.delenv("GRAPHCORE_THREADS", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return launch


def warnings_of_two_compiles(threads):
    g = gx.Graph()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            g.compile(g.ones((2,)), backend="numpy", threads=threads)
    return caught


@pytest.mark.parametrize(
    ("environment", "threads", "share", "flag"),
    [
        (open_mpi(0, 1), None, 8, "mpiexec --bind-to none"),
        (open_mpi(0, 2), 4, 4, "mpiexec --bind-to none"),
        (srun(4), None, 4, "srun --cpus-per-task=4"),
    ],
)
def test_binding_that_leaves_cores_idle_is_told_once(launched, environment, threads, share, flag):
    launched(environment)
    [warning] = warnings_of_two_compiles(threads)
    assert f"bound to 1 of the {share} cores" in str(warning.message)
    assert flag in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.parametrize(
    ("environment", "threads"),
    [
        ({}, None),
        (open_mpi(0, 8), None),
        (open_mpi(1, 2), None),
        (open_mpi(0, 1), 1),
        (srun(16), 2),
    ],
)
def test_binding_that_costs_nothing_is_not_told(launched, environment, threads):
    launched(environment)
    assert not warnings_of_two_compiles(threads)


@pytest.mark.parametrize(("visible", "gpu"), [(None, 1), ("4,5", 1), ("5,4", 0)])
def test_ranks_take_the_gpus_in_turn_unless_given_their_own(launched, monkeypatch, visible, gpu):
    launched(open_mpi(3, 4) | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {}))
    monkeypatch.setattr(placement, "proc_text", lambda *_: "A=1\0CUDA_VISIBLE_DEVICES=4,5\0")
    assert placement.own_gpu(2) == gpu
