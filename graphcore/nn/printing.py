"""Writes a module as a tree, with the shape of each variable and the count of weights."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

from graphcore.ir import dims
from graphcore.language.tensor import Tensor
from graphcore.language.transformed import unwrapped
from graphcore.nn.attributes import Holder, is_variable

MAX_SETTING = 40
"""A longer value is data rather than a setting, and is left out."""


class _Row(NamedTuple):
    depth: int
    text: str
    weights: int


def format_tree(module: Holder) -> str:
    """Gives a line to each submodule and variable. One that comes again refers to its first."""
    tree = _Tree()
    rows = tree.rows(module, "", (), 0)
    lines = ["  " * row.depth + _printable(row.text) for row in rows]
    counts = [f"{row.weights:,}" if row.weights else "" for row in rows]
    left = max((len(line) for line, count in zip(lines, counts, strict=True) if count), default=0)
    pairs = zip(lines, counts, strict=True)
    return "\n".join(f"{line:{left}}  {count:>{len(counts[0])}}".rstrip() for line, count in pairs)


class _Tree:
    def __init__(self) -> None:
        self._paths: dict[int, str] = {}

    def rows(self, value: Any, label: str, keys: tuple[Any, ...], depth: int) -> list[_Row]:
        """Returns the row of a module or a tensor, and those below it."""
        if id(value) in self._paths:
            return [_Row(depth, f"{label}the same as {self._paths[id(value)] or 'the whole'}", 0)]
        self._paths[id(value)] = ".".join(map(str, keys))
        if isinstance(value, Tensor):
            return [_tensor_row(value, label, depth)]
        below = []
        for path, member in _members(vars(value), (), frozenset()):
            name = ".".join(map(str, path))
            if isinstance(member, Holder | Tensor):
                below += self.rows(member, f"{name}: ", (*keys, *path), depth + 1)
            else:
                below.append(_Row(depth + 1, f"{name}: {member.__name__}", 0))
        count = sum(row.weights for row in below if row.depth == depth + 1)
        title = f"{label}{type(value).__name__}({', '.join(_settings(value))})"
        return [_Row(depth, title, count), *below]


def _tensor_row(tensor: Tensor, label: str, depth: int) -> _Row:
    if not is_variable(tensor):
        return _Row(depth, f"{label}{tensor.spec}, computed", 0)
    if not tensor.graph.core.variables.slots[tensor.node].trainable:
        return _Row(depth, f"{label}{tensor.spec}, not trained", 0)
    return _Row(depth, f"{label}{tensor.spec}", dims.evaluate(tensor.size, {}))


def _members(
    value: Any, keys: tuple[Any, ...], above: Set[int]
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yields the modules, tensors and functions in nested containers, each with its keys."""
    value = inner if isinstance(inner := unwrapped(value), Holder) else value
    if isinstance(value, Holder | Tensor) or inspect.isfunction(value):
        yield keys, value
    elif isinstance(value, Mapping | list | tuple) and id(value) not in above:
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _members(member, (*keys, key), above | {id(value)})


def _settings(module: Holder) -> Iterator[str]:
    """Yields the plain attributes that are named for a constructor's argument, unless default."""
    held = vars(module)
    options = held.get("_options")
    held = held | options if isinstance(options, dict) else held
    for name, parameter in inspect.signature(type(module).__init__).parameters.items():
        if _is_plain(value := held.get(name)) and len(text := repr(value)) <= MAX_SETTING:
            each = value if isinstance(value, tuple) else (value,)
            if text != repr(parameter.default) and {*map(repr, each)} != {repr(parameter.default)}:
                yield f"{name}={text}"


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
