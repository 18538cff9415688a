"""Puts Ctrl-C off until the end of an operation that must not be cut short."""

from __future__ import annotations

# `signal` wraps these in conversions to enums, which take longer than launching a kernel.
import _signal
import signal
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


def uninterrupted(function: Callable[[], Result]) -> Result:
    handler = _signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        return function()  # Python would raise nothing here.
    caught: list[tuple[Any, ...]] = []
    _signal.signal(signal.SIGINT, lambda *details: caught.append(details))
    try:
        return function()
    finally:
        _signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])
