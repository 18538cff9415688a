"""Puts Ctrl-C and other signals off until the end of an operation that must not be cut short."""

from __future__ import annotations

# `signal` wraps these in conversions to enums, which take longer than launching a kernel.
import _signal
import ctypes
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")

_SIGNALS = tuple(_signal.valid_signals())
_sigaction = ctypes.CDLL(None).sigaction if os.name == "posix" else lambda *arguments: 0

_ACTION_BYTES = 512
"""More than any system's `struct sigaction`, which is only kept and handed back."""


def uninterrupted(function: Callable[[], Result]) -> Result:
    """Runs `function`, and defers Ctrl-C's handler until it is over."""
    return _deferring(function, [_signal.SIGINT], {})


def shielded(function: Callable[[], Result]) -> Result:
    """Runs `function` with every signal deferred, which is slower, and restores native handlers."""
    handled = (number for number in _SIGNALS if callable(_signal.getsignal(number)))
    actions = {number: ctypes.create_string_buffer(_ACTION_BYTES) for number in handled}
    for number, action in actions.items():
        _sigaction(number, None, action)
    return _deferring(function, actions, actions)


@contextmanager
def signals_blocked() -> Iterator[None]:
    """Blocks signals, so a thread started meanwhile takes none that the host is waiting for."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    faults = {signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _deferring(
    function: Callable[[], Result], signals: Iterable[int], actions: dict[int, Any]
) -> Result:
    if threading.current_thread() is not threading.main_thread():
        return function()  # Python runs no handler here.
    handlers = {n: handler for n in signals if callable(handler := _signal.getsignal(n))}
    caught: dict[int, Any] = {}
    try:
        for number in handlers:
            _signal.signal(number, caught.__setitem__)
        return function()
    finally:
        for number, handler in handlers.items():
            _signal.signal(number, handler)
        for number, action in actions.items():
            _sigaction(number, action, None)
        if caught:
            with ExitStack() as pending:  # Each handler runs, even if another raises.
                for number, frame in caught.items():
                    pending.callback(handlers[number], number, frame)
