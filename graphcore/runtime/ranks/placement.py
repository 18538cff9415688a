"""Finds where the launcher has put this rank: its place on its host, its cores and its GPU."""

from __future__ import annotations

import math
import os
import warnings
from typing import NamedTuple

from graphcore.runtime.ranks.watchdog import proc_text, process
from graphcore.runtime.resources import core_quota, own_cores
from graphcore.source import current_source

_LAUNCHERS = "hydra_pmi_proxy", "prte", "orte", "mpirun", "mpiexec"
"""How the name starts of the process that starts a host's ranks, in MPICH and in Open MPI."""

_has_warned = False


class Placement(NamedTuple):
    rank: int
    """Among those of its host."""
    ranks: int
    """How many its host has."""
    launcher: int | None = None
    """The process that started them, if it can be found."""
    cores: int = 0
    """Those that they could use together, if the launcher binds ranks without being asked to."""
    unbind: str = ""
    """What to write to give them those cores."""


def placement() -> Placement | None:
    """Returns this process's placement, if `mpiexec` or `srun` started it. It needs no MPI."""
    given = {name: int(value) for name, value in os.environ.items() if value.isdecimal()}
    match given:
        case {"OMPI_COMM_WORLD_LOCAL_RANK": rank, "OMPI_COMM_WORLD_LOCAL_SIZE": ranks}:
            launcher = _launcher()
            cores = len(os.sched_getaffinity(launcher)) if launcher else 0
            return Placement(rank, ranks, launcher, cores, "mpiexec --bind-to none")
        case {"MPI_LOCALRANKID": rank, "MPI_LOCALNRANKS": ranks}:
            return Placement(rank, ranks, _launcher())
        case {
            "SLURM_LOCALID": rank,
            "SLURM_STEP_NUM_TASKS": tasks,
            "SLURM_STEP_NUM_NODES": hosts,
            "SLURM_CPUS_ON_NODE": cores,
        }:
            ranks = math.ceil(tasks / hosts)
            return Placement(rank, ranks, None, cores, f"srun --cpus-per-task={cores // ranks}")
    return None


def warn_if_bound(threads: int | None) -> None:
    """Warns, once on each host, if binding leaves cores idle that `threads` would have used."""
    global _has_warned
    if _has_warned or not (place := placement()) or place.rank:
        return
    own, share = len(own_cores()), min(place.cores, core_quota()) // place.ranks
    if own < min(share, threads or share):
        _has_warned = True
        message = (
            f"this process is bound to {own} of the {share} cores that it could have, which limits "
            f"its threads; start it with `{place.unbind}`, or set GRAPHCORE_THREADS={own}"
        )
        source = current_source()
        line = (source.file, source.line) if source else (__file__, 0)
        warnings.warn_explicit(message, RuntimeWarning, *line)


def own_gpu(count: int) -> int:
    """Picks one of `count` visible GPUs, round-robin among the ranks of a host.

    A rank that was given a `CUDA_VISIBLE_DEVICES` of its own takes the first.
    """
    if count < 2 or not (place := placement()):
        return 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    inherited = proc_text(place.launcher, "environ").split("\0") if place.launcher else []
    is_common = visible is None or f"CUDA_VISIBLE_DEVICES={visible}" in inherited
    return place.rank % count if is_common else 0


def _launcher() -> int | None:
    """Finds the launcher among this process's ancestors, since a shell script may come between."""
    pid = os.getppid()
    while ancestor := process(pid):
        if ancestor.name.startswith(_LAUNCHERS):
            return pid
        pid = ancestor.parent
    return None
