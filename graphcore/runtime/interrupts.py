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
from functools import partial
from typing import Any, TypeVar

Result = TypeVar("Result")

_SIGNALS = tuple(_signal.valid_signals())
_sigaction = ctypes.CDLL(None).sigaction if os.name == "posix" else lambda *arguments: 0

_ACTION_BYTES = 512
"""More than any system's `struct sigaction`, which is only kept and handed back."""

_deferred: list[Callable[[], None]] = []
"""What runs the waiting handlers, for each operation that the main thread is inside. It is no
context variable, since finalizers come here, and setting one from those can corrupt the others."""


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


def run_deferred() -> None:
    """Runs now the handlers that are waiting, at a point where the operation can safely end."""
    if _deferred and threading.current_thread() is threading.main_thread():
        _deferred[-1]()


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
    depth = len(_deferred)
    try:
        _deferred.append(partial(_handle, handlers, caught))
        for number in handlers:
            _signal.signal(number, caught.__setitem__)
        return function()
    finally:
        del _deferred[depth:]
        for number, handler in handlers.items():
            _signal.signal(number, handler)
        for number, action in actions.items():
            _sigaction(number, action, None)
        if caught:
            _handle(handlers, caught)


def _handle(handlers: dict[int, Any], caught: dict[int, Any]) -> None:
    with ExitStack() as pending:  # Each handler runs, even if another raises.
        while caught:
            number, frame = caught.popitem()
            pending.callback(handlers[number], number, frame)
