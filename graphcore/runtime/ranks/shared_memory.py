"""Sums a large array over the ranks of one host, through memory that they share.

MPI's all-reduce streams the whole array from memory several times. This one takes it in pieces, and
finishes each while it is in cache.
"""

from __future__ import annotations

import mmap
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from graphcore.ir.dtypes import Array

SLOT_BYTES = 256 << 10
"""A slot and the parts that pass through it fit in L2. Smaller ones wait at more barriers."""

MIN_BYTES = 64 << 10
"""For a smaller array, MPI's own all-reduce is as fast."""

MAX_RANKS = 4
"""Each rank has a slot for every other, and more of them would not stay in cache."""


class SharedMemory:
    """A slot from each rank to each other one. A part goes out in it, and comes back summed."""

    def __init__(self, ranks: Any, pages: mmap.mmap) -> None:
        self._ranks, self._rank, self._size = ranks, ranks.Get_rank(), ranks.Get_size()
        self._others = [rank for rank in range(self._size) if rank != self._rank]
        self._slots = np.ndarray((self._size, self._size, SLOT_BYTES), np.uint8, pages)

    @classmethod
    def of(cls, ranks: Any) -> SharedMemory | None:
        """Maps the slots on every rank. If any cannot, as on another host, all get None.

        They are an anonymous file of rank 0's, which no end of the job can leave behind. One of
        MPI's windows would do, but Open MPI may print errors as it chooses how to make one.
        """
        if not 1 < (size := ranks.Get_size()) <= MAX_RANKS:
            return None
        with ExitStack() as files:
            offer = None
            if ranks.Get_rank() == 0 and hasattr(os, "memfd_create"):
                with suppress(OSError):
                    descriptor = os.memfd_create(f"graphcore-{os.urandom(16).hex()}")
                    files.callback(os.close, descriptor)
                    os.ftruncate(descriptor, size**2 * SLOT_BYTES)
                    link = Path(f"/proc/{os.getpid()}/fd/{descriptor}")
                    offer = link, link.readlink()
            pages = _mapped(*offer) if (offer := ranks.bcast(offer)) else None
            are_mapped = ranks.allgather(pages is not None)
        return cls(ranks, pages) if pages and all(are_mapped) else None

    def sum(self, array: Array) -> None:
        """Sums a vector in place. One rank adds up each element, so all get the same bits."""
        slots = self._slots.view(array.dtype)
        outgoing, incoming = slots[self._rank], slots[:, self._rank]
        width = slots.shape[-1]
        with np.errstate(all="ignore"):
            for start in range(0, array.size, self._size * width):
                parts = [array[start + rank * width :][:width] for rank in range(self._size)]
                own = parts[self._rank]
                for rank in self._others:
                    outgoing[rank, : parts[rank].size] = parts[rank]
                self._barrier()
                for rank in self._others:
                    own += incoming[rank, : own.size]
                for rank in self._others:
                    incoming[rank, : own.size] = own
                self._barrier()
                for rank in self._others:
                    parts[rank][:] = outgoing[rank, : parts[rank].size]

    def _barrier(self) -> None:
        """Orders each rank's stores before the others' loads, as it must those of its own messages.

        On Arm too that is enough: a rank that reads part of a slot is the next to write it.
        """
        request = self._ranks.Ibarrier()
        while not request.Test():
            os.sched_yield()  # There may be more ranks than cores.


def _mapped(link: Path, name: Path) -> mmap.mmap | None:
    """Maps the file at `link`, if it has this `name`. On another host, it is some other file."""
    with suppress(OSError):
        if link.readlink() == name:
            with link.open("r+b") as file:
                return mmap.mmap(file.fileno(), 0)
    return None
