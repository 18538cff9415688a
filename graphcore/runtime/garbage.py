"""Frees what is unreachable, so that a weak table lists just what the program can still reach."""

import gc
import time

MAX_ROUNDS = 10
"""Another thread may go on making garbage, and a finalizer that calls this can collect none."""

_RETRY_SECONDS = 0.02


def collect_garbage() -> None:
    """Runs the collector until it finds nothing, since a finalizer may let go of more."""
    for _ in range(MAX_ROUNDS):
        # `gc.collect` does nothing while another thread is collecting. This cycle shows if it ran.
        witness: list[object] = []
        witness.append(witness)
        del witness
        if (found := gc.collect()) == 1:
            return
        if not found:
            time.sleep(_RETRY_SECONDS)
