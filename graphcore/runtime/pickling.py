"""Pickles nodes, and what holds them, for the disk cache: never for a file that users are given."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from graphcore.ir import Node, Op, ops
from graphcore.ir.dtypes import SHORT_NAMES
from graphcore.runtime import disk_cache
from graphcore.source import Source, current_source, marks

_BUILT_IN = *ops.BY_NAME.values(), *SHORT_NAMES

MAX_BYTES = disk_cache.MAX_BYTES // 4
"""Folded constants may make an entry so large that it would crowd out the kernels."""


def store(
    key: str,
    value: Any,
    shared: Sequence[Any],
    reducer: Callable[[Any], Any] = lambda value: NotImplemented,
) -> None:
    """Caches `value`, unless it is too large or too deep, or has an op that is not built in.

    What is in `shared` goes by its number, so `fetch` needs it too. List nodes in order first.
    """
    with suppress(pickle.PicklingError, RecursionError, TypeError, AttributeError):
        _Saver(content := io.BytesIO(), [*_BUILT_IN, *shared], reducer).dump(value)
        if content.tell() <= MAX_BYTES:
            disk_cache.write(key, content.getvalue())


def fetch(key: str, shared: Sequence[Any]) -> Any:
    """Returns what `store` has cached, or else None."""
    content = disk_cache.read(key)
    return _Loader(content, [*_BUILT_IN, *shared]).load() if content else None


def identity(value: object) -> Hashable:
    """Tells what is shared apart: a dtype or a line by its value, and all else by its address."""
    if isinstance(value, Source):
        return *value, marks(value)
    return (value,) if isinstance(value, np.dtype) else id(value)


def _shared(number: int) -> Any:
    """Stands in a pickle for the lookup that `_Loader` puts in its place."""
    raise NotImplementedError


class _Saver(pickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: list[Any], reducer: Callable[[Any], Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._reducer, self._line = reducer, current_source()
        self._numbers = {identity(value): at for at, value in enumerate(shared)}

    def reducer_override(self, value: Any) -> Any:
        if (number := self._numbers.get(identity(value))) is not None:
            return _shared, (number,)
        if type(value) is Source and value == self._line:
            return current_source, ()
        if isinstance(value, Node):  # It gets an id of its own.
            fields = value.op, value.operands, value.attrs, value.spec, value.source
            return Node, (*fields, value.constraints)
        if isinstance(value, Op):
            raise pickle.PicklingError(f"{value} is not built in")
        return self._reducer(value)


class _Loader(pickle.Unpickler):
    def __init__(self, content: bytes, shared: list[Any]) -> None:
        super().__init__(io.BytesIO(content))
        self._lookup = shared.__getitem__

    def find_class(self, module: str, name: str) -> Any:
        is_lookup = (module, name) == (__name__, _shared.__name__)
        return self._lookup if is_lookup else super().find_class(module, name)
