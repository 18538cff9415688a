"""A line that shows how far a long task has come, in a terminal or a notebook and nowhere else."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

PATIENCE_SECONDS = 1.0
"""A task that is over sooner shows nothing."""


@contextmanager
def progress(task: str, patience: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share that is done. The line is erased at the end.

    It is drawn only when that is called, as a thread of its own would disturb what is being timed.
    """
    due, shown = time.monotonic() + (PATIENCE_SECONDS if patience is None else patience), ""

    def advance(done: float) -> None:
        nonlocal shown
        if time.monotonic() >= due and (line := f"{task} {done:4.0%}") != shown:
            _draw(shown := line)

    try:
        yield advance
    finally:
        if shown:
            _draw(" " * len(shown) + "\r")


def _draw(text: str) -> None:
    stream = sys.stderr
    with suppress(AttributeError, OSError, ValueError):  # A host may have closed or removed it.
        if stream.isatty() or type(stream).__module__.startswith("ipykernel."):
            print("\r" + text, end="", file=stream, flush=True)
