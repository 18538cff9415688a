"""Writes a module in the text form, which `parser` reads back."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from graphcore.ir import dtypes, ops
from graphcore.ir.dims import Dim
from graphcore.ir.dtypes import Array
from graphcore.ir.module import Module
from graphcore.ir.node import Node
from graphcore.ir.spec import Literal

TYPE_ATTRS = ("shape", "dtype")
"""Attributes that the type at the end of a line already gives."""
BARE_ATTRS = ("name", "value")
"""Attributes written straight after the op."""


def format_module(module: Module, max_elements: int | None = None) -> str:
    """The text form. A constant of more than `max_elements` is elided, and cannot be read back."""
    names = node_names(module)
    lines = [
        f"{names[node]} = {_definition(node, names, max_elements)} : {node.spec}"
        for node in module.nodes
        if node in names
    ]
    lines += [f"assume {constraint}" for constraint in module.constraints]
    for group in module.groups or ():
        lines.append("kernel " + ", ".join(f"{names[m.node]}{list(m.rows)}" for m in group))
    lines += [f"update {names[old]} = {names[new]}" for old, new in module.updates.items()]
    lines.append(" ".join(["return", ", ".join(names[node] for node in module.outputs)]).rstrip())
    return "\n".join(lines) + "\n"


def node_names(module: Module) -> dict[Node, str]:
    """A name for each node that has a line. A `full` that is only ever written inline has none."""
    named = {*module.results, *(member.node for group in module.groups or () for member in group)}
    for node in module.nodes:
        named.update(x for at, x in enumerate(node.operands) if not _is_inline(node, at))
    names: dict[Node, str] = {}
    taken: set[str] = set()
    count = 0
    for node in module.nodes:
        if node.op is not ops.full or node in named:
            name = node.attrs.get("name", "")
            if name in taken or not (name.isascii() and name.replace(".", "_").isidentifier()):
                name, count = str(count), count + 1
            taken.add(name)
            names[node] = f"%{name}"
    return names


def _is_inline(node: Node, at: int) -> bool:
    """Whether an operand can be a bare number: a neighbour has to supply its type."""
    operand = node.operands[at]
    if operand.op is not ops.full or not isinstance(node.op, ops.Elementwise):
        return False
    typed = [x for x in node.operands if x.op is not ops.full]
    return bool(typed) and typed[-1].spec == operand.spec == node.operands[-1].spec


def _definition(node: Node, names: dict[Node, str], max_elements: int | None) -> str:
    built_in = ops.BY_NAME.get(node.op.name) is node.op
    words = [node.op.name if built_in else _python_function(node.op.name)]
    operands = (
        format_array(x.attrs["value"].array) if _is_inline(node, at) else names[x]
        for at, x in enumerate(node.operands)
    )
    if node.operands:
        words.append(", ".join(operands))
    attrs = []
    for name, value in node.attrs.items():
        if isinstance(value, Literal):
            elided = max_elements is not None and value.array.size > max_elements
            words.append("[...]" if elided else format_array(value.array))
        elif name in BARE_ATTRS:
            words.append(format_attr(value))
        elif name not in TYPE_ATTRS:
            attrs.append(f"{name}={format_attr(value)}")
    if attrs:
        words.append("{" + ", ".join(attrs) + "}")
    return " ".join(words)


def format_attr(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(format_attr, value))}]"
    if isinstance(value, Dim) and str(value).startswith('"'):
        return f"({value})"  # Bare, a quoted dim would read as a string.
    if isinstance(value, bool | str):
        return json.dumps(value)
    return _python_function(getattr(value, "__name__", "")) if callable(value) else repr(value)


def _python_function(name: str) -> str:
    """Marked, so that a user's `relu` is refused by the parser and not taken for the built-in."""
    return f"@{name if name.isidentifier() else json.dumps(name)}"


def format_array(array: Array) -> str:
    """Nested lists of the shortest numbers that read back to the same values."""
    if array.ndim:
        return f"[{', '.join(format_array(np.asarray(row)) for row in array)}]"
    if dtypes.is_float(array.dtype):
        number = array.astype(dtypes.compute_dtype(array.dtype))[()]
        # Text is read through float64, and rounding twice moves 7.038531e-26 to its neighbour.
        return str(number if number.dtype.type(float(str(number))) == number else float(number))
    return format_attr(array.item())
