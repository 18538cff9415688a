"""Runs Python's collector where an answer depends on it, and pauses it where it is a waste."""

import gc
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

MAX_ROUNDS = 10
"""Another thread may go on making garbage, and a finalizer that calls this can collect none."""

_RETRY_SECONDS = 0.02


def collect_garbage() -> None:
    """Frees what is unreachable, so that a weak table lists just what the program can still reach.

    It runs the collector until that finds nothing, since a finalizer may let go of more.
    """
    for _ in range(MAX_ROUNDS):
        # `gc.collect` does nothing while another thread is collecting. This cycle shows if it ran.
        witness: list[object] = []
        witness.append(witness)
        del witness
        if (found := gc.collect()) == 1:
            return
        if not found:
            time.sleep(_RETRY_SECONDS)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Holds off automatic collection, which finds nothing among the nodes that the block makes.

    Of blocks that overlap, the first to start ends the pause, so that it always ends.
    """
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


_is_paused = False

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume)  # The child lacks the thread that would.
