"""The lock that orders the calls which use a graph's variables, and what a fork does about it."""

from __future__ import annotations

import importlib
import logging  # noqa: F401  So that a fork takes its lock after ours, whose holders may log.
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cached_property, partial
from types import ModuleType
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from graphcore.errors import UsageError

Result = TypeVar("Result")

_READER_POLL_SECONDS = 50e-6

_REENTERED = (
    "a graph's variables cannot be used from within one of its calls, as by a signal handler; "
    "have the handler set a flag or raise, and use them once the call is over"
)


class AccessLock:
    """Lets calls that read a graph's variables overlap, and runs one that writes them alone.

    A save is a long read, so a writer waits for it aside, and not ahead of the other readers.
    Locks are only ever held by `with`, which Ctrl-C cannot part from its release.
    """

    def __init__(self) -> None:
        self.reset()
        _locks[id(self)] = self

    def reset(self) -> None:
        self._gate: Any = threading.RLock()
        self._line = threading.RLock()
        self._readers: set[int] = set()
        self._waiting: set[int] = set()
        self._writing = False
        self._saves = threading.RLock()
        self._saver: int | None = None

    def reading(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if (reader := threading.get_ident()) in self._readers:
            return function(*arguments)  # From a signal handler: the outer call keeps writers out.
        if self._writing or self._waiting:
            self._wait_in_line()
        try:
            with self._gate:
                self._readers.add(reader)
            return function(*arguments)
        finally:
            self._readers.discard(reader)

    def writing(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if self._writing or self._waiting or self._readers:
            self._wait_in_line()
        with self._gate:
            if self._saver is None:
                try:
                    self._writing = True
                    # Polling keeps a condition variable, and its cost, off the readers' path.
                    while self._readers:
                        time.sleep(_READER_POLL_SECONDS)
                    return function(*arguments)
                finally:
                    self._writing = False
        return self.between_saves(partial(self.writing, function, *arguments))

    def saving(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Runs a `function` that takes long, as a reader."""
        if threading.get_ident() in self._readers:
            return function(*arguments)

        def save() -> Result:
            try:
                self._saver = threading.get_ident()
                return self.reading(function, *arguments)
            finally:
                self._saver = None

        return self.between_saves(save)

    def between_saves(self, function: Callable[[], Result]) -> Result:
        """Runs `function` once no save is under way, and lets none start meanwhile."""
        if self._is_mine() or self._saver == threading.get_ident():
            raise UsageError(_REENTERED)
        with self._saves:
            return function()

    def exclude_writers(self, held: ExitStack) -> None:
        """Waits until no other thread is writing, and keeps it so until `held` is closed."""
        if not self._is_mine():
            self._wait_in_line()
            held.enter_context(self._gate)

    def _wait_in_line(self) -> None:
        """Queues for the gate. Else a training loop would retake it before a waiter could wake."""
        if self._is_mine():
            raise UsageError(_REENTERED)
        waiter = threading.get_ident()
        try:
            self._waiting.add(waiter)
            with self._line, self._gate:
                pass
        finally:
            self._waiting.discard(waiter)

    def _is_mine(self) -> bool:
        return bool(self._gate._is_owned()) or threading.get_ident() in self._readers


class Once(Generic[Result]):
    """A value that the first thread to ask for makes, while the others wait."""

    def __init__(self, make: Callable[[], Result]) -> None:
        self._make, self._made = make, list[Result]()
        self._locks: dict[int, AbstractContextManager[Any]] = {}
        """One for each process, since a fork's child lacks the thread that was making the value."""

    def get(self) -> Result:
        if not self._made:
            with self._locks.setdefault(os.getpid(), threading.RLock()):
                if not self._made:
                    self._made.append(self._make())
        return self._made[0]


def writing_all(locks: Iterable[AccessLock], function: Callable[[], Result]) -> Result:
    """Runs `function` alone on several graphs."""
    ordered = _in_order(locks)
    # It must not keep out the readers of one graph while it waits for a save of another.
    write = partial(_within, [lock.writing for lock in ordered], function)
    return _within([lock.between_saves for lock in ordered], write)


def saving_all(locks: Iterable[AccessLock], function: Callable[[], Result]) -> Result:
    """Runs `function`, which takes long, beside the readers of several graphs and no writer."""
    return _within([lock.saving for lock in _in_order(locks)], function)


def _in_order(locks: Iterable[AccessLock]) -> list[AccessLock]:
    """Sorts the locks into the one order that all take them in, which avoids deadlock."""
    return sorted(set(locks), key=id)


def _within(guards: Sequence[Callable[..., Any]], function: Callable[[], Result]) -> Result:
    for guard in reversed(guards):
        function = partial(guard, function)
    return function()


building = threading.RLock()
"""Guards the graphs' tables of names, tensors and counters. Its holder takes no other lock."""

importing = threading.RLock()
"""Held for an import that was put off: a fork's child would wait for ever for its other half."""

compiling = threading.RLock()
"""Held while a backend compiles code that no cache has."""

held_across_forks: list[AbstractContextManager[Any]] = [importing, compiling, building]
"""What a fork waits for, a backend's locks too. A call may take them while it has a graph's."""

_locks: WeakValueDictionary[int, AccessLock] = WeakValueDictionary()
_forking = threading.local()


def _before_fork() -> None:
    """Takes every lock, so the child gets whole steps only, and no lock whose holder it lacks."""
    held = _forking.held = ExitStack()
    for name in _loaded_modules():
        with suppress(ImportError):
            importlib.import_module(name)  # Waits, if the user's own thread is importing it.
    for lock in _in_order(filter(None, (reference() for reference in _locks.valuerefs()))):
        lock.exclude_writers(held)
    for other in held_across_forks:
        held.enter_context(other)


def _after_fork() -> None:
    _forking.held.close()


def _in_child() -> None:
    """Resets the locks, since the child has none of the threads that were reading or waiting."""
    _after_fork()
    for lock in _locks.values():
        lock.reset()
    if sys.version_info < (3, 12):
        _unlock_cached_properties()


def _unlock_cached_properties() -> None:
    """Renews each `cached_property`'s lock, which any thread that computed a value may hold."""
    for module in _loaded_modules().values():
        for class_ in (value for value in vars(module).values() if isinstance(value, type)):
            for member in vars(class_).values():
                if isinstance(member, cached_property):
                    vars(member)["lock"] = threading.RLock()


def _loaded_modules() -> dict[str, ModuleType]:
    loaded = sys.modules.copy().items()
    return {name: module for name, module in loaded if name.startswith("graphcore.") and module}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
