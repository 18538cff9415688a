"""Data-parallel training under `mpiexec`. `compile(shard=...)` splits a program over the ranks.

Each function here joins the MPI job, if this process has not yet. Alone, it is a job of one rank.
"""

from __future__ import annotations

from typing import Any

from graphcore.errors import JobError
from graphcore.language.batching import own_rows
from graphcore.language.functions.naming import operation
from graphcore.runtime.ranks import job

__all__ = ["JobError", "rank", "shard", "size"]


def rank() -> int:
    """Returns this process's number in the job, from 0."""
    return job.join().rank


def size() -> int:
    """Returns how many ranks the job has."""
    return job.join().size


@operation
def shard(batch: Any) -> Any:
    """Returns this rank's rows of an array, or of a tuple or a dict of them. There may be none.

    Every rank makes the call, with the same batch.
    """
    return own_rows(batch)
