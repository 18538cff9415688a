"""A line that shows how far a long task has come, in a terminal or a notebook and nowhere else."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from graphcore.runtime.interrupts import signals_blocked

PATIENCE_SECONDS = 1.0
"""A compile that is over sooner shows nothing."""


class _Line:
    """The last line of standard error. It stays empty for `patience` seconds."""

    def __init__(self, patience: float) -> None:
        self._due, self._lock = time.monotonic() + patience, threading.RLock()
        self._text = self._drawn = ""
        self._done: dict[str, float] = {}

    def show(self, task: str, done: float) -> None:
        self._done[task] = max(done, self._done.get(task, 0))  # A task may come in batches.
        self._text = f"{task} {self._done[task]:4.0%}"
        self.refresh()

    def refresh(self) -> None:
        with self._lock:
            if time.monotonic() >= self._due and (text := self._text) != self._drawn:
                _draw(text.ljust(len(self._drawn)) + "\r" * (not text))
                self._drawn = text

    def erase(self) -> None:
        self._text = ""
        self.refresh()


_compile: ContextVar[_Line | None] = ContextVar("compile", default=None)


@contextmanager
def of_task(task: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share that is done. The line is erased at the end.

    It is drawn only when that is called, as a thread of its own would disturb what is being timed.
    """
    line = _Line(0)
    try:
        yield lambda done: line.show(task, done)
    finally:
        line.erase()


@contextmanager
def of_compile() -> Iterator[None]:
    """Shows what `report` is told inside the block, once that has taken long."""
    if not _is_watched():
        yield
        return
    token = _compile.set(line := _Line(PATIENCE_SECONDS))
    timer = threading.Timer(PATIENCE_SECONDS, line.refresh)  # One step may take many seconds.
    try:
        with suppress(RuntimeError), signals_blocked():  # There may be no room for a thread.
            timer.start()
        yield
    finally:
        timer.cancel()
        line.erase()
        _compile.reset(token)


def report(stage: str, done: float = 0) -> None:
    """Says what a compile is doing, and the share of that which is done."""
    if line := _compile.get():
        line.show(f"Compiling: {stage}", done)


def _is_watched() -> bool:
    with suppress(AttributeError, OSError, ValueError):  # A host may have closed or removed it.
        return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel.")
    return False


def _draw(text: str) -> None:
    with suppress(OSError, ValueError):
        if _is_watched():
            print("\r" + text, end="", file=sys.stderr, flush=True)
