"""Keeps on disk what was worked out from a module, such as its schedule, for any that is alike.

Two modules are alike if they differ only in their nodes' identities and source lines. An entry
refers to the module's own nodes, lines and arrays by number, so a hit is about the module at hand.
It holds no variable's data, as a module has none.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Generic, TypeVar

import numpy as np

from graphcore.ir import Dim, Literal, Module, Node, Region, ops
from graphcore.ir.dtypes import SHORT_NAMES
from graphcore.runtime import disk_cache, fingerprints, pickling

Result = TypeVar("Result")

MIN_NODES = 16
"""A smaller module is worked out again in about the time that it takes to find it."""

_PLAIN = frozenset({int, float, bool, str, type(None), Dim})
"""The attributes that their `repr` says everything of."""


class _UnknownError(Exception):
    """The module depends on something that cannot be hashed, such as a user's function."""


class Cached(Generic[Result]):
    """The place in the cache for one result about one module."""

    def __init__(self, module: Module, purpose: str) -> None:
        """`purpose` says what is worked out, and all else that it depends on."""
        self._own: list[Any] = list(module.all_nodes())
        self._numbers: dict[Any, int] = {}
        self._key: str | None = None
        if len(self._own) >= MIN_NODES:
            with suppress(_UnknownError):
                self._key = disk_cache.key(
                    fingerprints.of_passes(), f"{purpose} {self._described(module)!a}"
                )

    def load(self) -> Result | None:
        found: Result | None = pickling.fetch(self._key, self._own) if self._key else None
        return found

    def save(self, result: Result) -> None:
        if self._key:
            pickling.store(self._key, result, self._own)

    def _described(self, module: Module) -> object:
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
        return [facts, groups]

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
        if isinstance(value, Region):
            self._own += value, *value.parameters
            return [str(x.attrs) for x in value.parameters], self._described(value.module)
        if isinstance(node.op, ops.Annotation):  # Only autodiff looks inside these.
            return {self._number(value)}
        raise _UnknownError

    def _number(self, value: object) -> int:
        """Numbers a line, or an object that is only passed on, in order of first use."""
        if (key := pickling.identity(value)) not in self._numbers:
            self._numbers[key] = len(self._numbers)
            self._own.append(value)
        return self._numbers[key]
