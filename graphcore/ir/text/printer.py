"""Writes a module, or a whole document, in the text form, which `parser` reads back."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graphcore.ir import ops
from graphcore.ir.dims import Dim
from graphcore.ir.dtypes import Array
from graphcore.ir.module import Module
from graphcore.ir.node import Node
from graphcore.ir.region import Region
from graphcore.ir.spec import Literal, TensorSpec
from graphcore.ir.text.document import VERSION, Document, Holding
from graphcore.ir.text.literals import format_array

Store: TypeAlias = Callable[[str, Array], str]
"""Keeps an array outside the text, given a name for it, and returns its key."""
_Writer: TypeAlias = Callable[[str, Array], str]

TYPE_ATTRS = ("shape", "dtype")
"""Attributes that the type at the end of a line already gives."""
BARE_ATTRS = ("name", "value")
"""Attributes written straight after the op."""


def format_module(module: Module, max_elements: int | None = None) -> str:
    """The text form. A constant of more than `max_elements` is elided, and cannot be read back."""
    return "\n".join(_returning(module, partial(_values, max_elements, None))) + "\n"


def format_document(
    document: Document, max_elements: int | None = None, store: Store | None = None
) -> str:
    """The text of a graph file: a module's, with a version, values, and the outputs' names."""
    module, write = document.module, partial(_values, max_elements, store)
    names = node_names(module, document.names)
    held = [_holding(node, names[node], each, write) for node, each in document.holdings.items()]
    outputs = zip(document.output_names, module.outputs, strict=True)
    returned = ", ".join(f"{json.dumps(name)}: {names[node]}" for name, node in outputs)
    lines = _statements(module, names, write)
    return "\n".join([f"graphcore {VERSION}", *lines, *held, f"return {{{returned}}}", ""])


def with_parameters(region: Region) -> Module:
    """A region's module as it is written: all its parameters come first, in order."""
    nodes = dict.fromkeys([*region.parameters, *region.module.nodes])
    return replace(region.module, nodes=tuple(nodes), inputs=tuple(region.parameters))


def _returning(module: Module, write: _Writer) -> list[str]:
    names = node_names(module)
    returned = ", ".join(names[node] for node in module.outputs)
    return [*_statements(module, names, write), f"return {returned}".rstrip()]


def _statements(module: Module, names: dict[Node, str], write: _Writer) -> list[str]:
    lines = []
    for node in filter(names.__contains__, module.nodes):
        for name, region in node.regions.items() if node.is_tuple else ():
            body = _returning(with_parameters(region), write)
            lines += [f"region {name} {{", *(f"  {line}" for line in body), "}"]
        lines.append(f"{names[node]} = {_definition(node, names, write)} : {node.spec}")
    lines += [f"assume {constraint}" for constraint in module.constraints]
    for group in module.groups or ():
        lines.append("kernel " + ", ".join(f"{names[m.node]}{list(m.rows)}" for m in group))
    return lines + [f"update {names[old]} = {names[new]}" for old, new in module.updates.items()]


def _holding(variable: Node, name: str, holding: Holding, write: _Writer) -> str:
    line = f"draw {holding.draw} {name}" if holding.draw else f"{holding.role} {name}"
    if (array := holding.array) is not None:
        line += f" = {write(variable.attrs['name'], array)}"
        if array.shape != variable.shape:
            line += f" : {TensorSpec(array.shape, array.dtype)}"
    noted = ", ".join(f"{json.dumps(dim)} = {size}" for dim, size in holding.dims)
    return f"{line} with {noted}" if noted else line


def _values(max_elements: int | None, store: Store | None, name: str, array: Array) -> str:
    if store:
        return f"stored {json.dumps(store(name, array))}"
    elided = max_elements is not None and array.size > max_elements
    return "[...]" if elided else format_array(array)


def node_names(module: Module, given: Mapping[Node, str] | None = None) -> dict[Node, str]:
    """A name for each node that has a line. A `full` that is only ever written inline has none."""
    given = given or {}
    named = {*module.results, *(member.node for group in module.groups or () for member in group)}
    for node in module.nodes:
        named.update(x for at, x in enumerate(node.operands) if not _is_inline(node, at))
    names: dict[Node, str] = {}
    taken: set[str] = set()
    count = 0
    for node in module.nodes:
        if node.op is not ops.full or node in named or node in given:
            own = node.attrs.get("name", "")
            name = (own if _is_plain(own) else None) if own else given.get(node)
            if name is None or name in taken:
                names[node], count = f"%{count}", count + 1
            else:
                names[node] = format_name(name)
                taken.add(name)
    return names


def format_name(name: str) -> str:
    return f"%{name if _is_plain(name) else json.dumps(name)}"


def _is_plain(name: str) -> bool:
    return name.isascii() and name.replace(".", "_").isidentifier()


def _is_inline(node: Node, at: int) -> bool:
    """Whether an operand can be a bare number: a neighbour has to supply its type."""
    operand = node.operands[at]
    if operand.op is not ops.full or not isinstance(node.op, ops.Elementwise):
        return False
    typed = [x for x in node.operands if x.op is not ops.full]
    return bool(typed) and typed[-1].spec == operand.spec == node.operands[-1].spec


def _definition(node: Node, names: dict[Node, str], write: _Writer) -> str:
    if node.op is ops.with_update:  # The order of the lines says the rest.
        return f"with_update {', '.join(names[x] for x in node.operands[:3])}"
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
            array = value.array
            words.append(write(names[node], array) if array.ndim else format_array(array))
        elif name in BARE_ATTRS:
            words.append(format_attr(value))
        elif name not in TYPE_ATTRS and not isinstance(value, Region):
            attrs.append(f"{name}={format_attr(value)}")
    if attrs:
        words.append("{" + ", ".join(attrs) + "}")
    return " ".join(words)


def format_attr(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple):
        return f"[{', '.join(map(format_attr, value))}]"
    if isinstance(value, Dim) and str(value).startswith('"'):
        return f"({value})"  # Bare, a quoted dim would read as a string.
    if isinstance(value, bool | str):
        return json.dumps(value)
    return _python_function(getattr(value, "__name__", "")) if callable(value) else repr(value)


def _python_function(name: str) -> str:
    """Writes `@name`, so that the parser refuses a user's `relu`, unlike the built-in one."""
    return f"@{name if name.isidentifier() else json.dumps(name)}"
