"""Keeps on disk what was worked out from a module, such as its schedule, for any that is alike.

Two modules are alike if they differ only in their nodes' identities and source lines. An entry
refers to the module's own nodes, lines and arrays by number, so a hit is about the module at hand.
It holds no variable's data, as a module has none.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Generic, TypeVar

import ml_dtypes
import numpy as np

from graphcore.ir import Dim, Literal, Module, Node, ops
from graphcore.ir.dtypes import SHORT_NAMES
from graphcore.runtime import disk_cache, pickling
from graphcore.source import Source

Result = TypeVar("Result")

MIN_NODES = 16
"""A smaller module is worked out again in about the time that it takes to find it."""

MAX_ENTRY_BYTES = disk_cache.MAX_BYTES // 4
"""Folded constants may make an entry so large that it would crowd out the kernels."""

_PLAIN = frozenset({int, float, bool, str, type(None), Dim})
"""The attributes that their `repr` says everything of."""


class _UnknownError(Exception):
    """The module depends on something that cannot be hashed, such as a user's function."""


class Entry(Generic[Result]):
    """The place in the cache for one result about one module."""

    def __init__(self, module: Module, purpose: str) -> None:
        """`purpose` says what is worked out, and all else that it depends on."""
        self._own: list[Any] = list(module.nodes)
        self._numbers: dict[Any, int] = {}
        self._key: str | None = None
        if len(module.nodes) >= MIN_NODES:
            with suppress(_UnknownError):
                text = f"{purpose} {self._described(module)}"
                self._key = hashlib.sha256(environment() + text.encode()).hexdigest()[:40]

    def load(self) -> Result | None:
        if self._key and (content := disk_cache.read(self._key)):
            found: Result = pickling.loads(content, self._own)
            return found
        return None

    def save(self, result: Result) -> None:
        if self._key:
            write(self._key, pickling.dumps(result, self._own))

    def _described(self, module: Module) -> str:
        place = {node: at for at, node in enumerate(module.nodes)}.__getitem__
        facts: list[object] = []
        for node in module.nodes:
            if ops.BY_NAME.get(node.op.name) is not node.op:
                raise _UnknownError
            attrs = [(name, self._attribute(node, value)) for name, value in node.attrs.items()]
            facts.append(
                (node.op.name, *map(place, node.operands), attrs, self._number(node.source))
            )
        for need in module.constraints:
            facts.append((str(need), need.complaint, need.error, self._number(need.source)))
        for nodes in module.inputs, module.results, module.updates, module.checks:
            facts.append(list(map(place, nodes)))
        groups = module.groups and [[(place(x), rows) for x, rows in g] for g in module.groups]
        return ascii([facts, groups])

    def _attribute(self, node: Node, value: Any) -> object:
        if type(value) in _PLAIN or isinstance(value, str):
            return value
        if isinstance(value, tuple):
            return [self._attribute(node, item) for item in value]
        if isinstance(value, np.dtype):
            return [SHORT_NAMES[value]]
        if isinstance(value, Literal):
            self._own += value, value.array
            return [SHORT_NAMES[value.array.dtype], *value.identity[1:]]
        if isinstance(node.op, ops.Annotation):  # Only autodiff looks inside these.
            return {self._number(value)}
        raise _UnknownError

    def _number(self, value: object) -> int:
        """Numbers a line, or an object that is only passed on, in order of first use."""
        if (key := pickling.identity(value)) not in self._numbers:
            self._numbers[key] = len(self._numbers)
            self._own.append(value)
        return self._numbers[key]


def write(key: str, content: bytes | None) -> None:
    if content and len(content) <= MAX_ENTRY_BYTES:
        disk_cache.write(key, content)


@cache
def environment() -> bytes:
    """Hashes all that shapes a pass's result besides the module."""
    versions = sys.version, np.__version__, ml_dtypes.__version__
    sources = sources_digest("graphcore.ir", "graphcore.compilers", "graphcore.runtime")
    return sources + repr(versions).encode()


def sources_digest(*modules: str) -> bytes:
    """Hashes the source of some modules and packages, without importing them."""
    return b"".join(map(_source_digest, modules))


@cache
def _source_digest(module: str) -> bytes:
    digest, spec = hashlib.sha256(), find_spec(module)
    file = Path((spec and spec.origin) or "")
    if file.suffix != ".py" or not file.is_file():
        # In a zip file, or as bytecode alone, one version cannot be told from another.
        return os.urandom(digest.digest_size)
    for path in sorted(_files(file.parent)) if file.stem == "__init__" else [file]:
        with open(path, "rb", buffering=0) as source:
            digest.update(source.read() + b"\0")
    return digest.digest()


def _files(package: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(package):
        folders[:] = (name for name in folders if name != "__pycache__")
        yield from (os.path.join(folder, name) for name in names if name.endswith(".py"))
