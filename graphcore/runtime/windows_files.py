"""Windows refuses to replace or delete a file while any process has it open."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

PATIENCE_SECONDS = 10.0
"""Enough for another process to load a checkpoint, or for a virus scanner to look at a new file."""

RETRY_SECONDS = 0.005


def once_closed(change: Callable[[], object]) -> None:
    """Replaces or deletes a file, and tries again for a while if that is in use."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            change()
            return
        except PermissionError:  # No code tells an open file from one that is not ours to change.
            if sys.platform != "win32" or time.monotonic() > deadline:
                raise
        time.sleep(RETRY_SECONDS)
