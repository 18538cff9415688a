"""Checks that a module keeps the IR's rules. The pass manager runs it after every pass."""

from __future__ import annotations

from collections.abc import Container

from graphcore.ir import ops
from graphcore.ir.errors import GraphError, InvalidModuleError
from graphcore.ir.module import Module
from graphcore.ir.node import Node


def verify(module: Module, trusted: Container[Node] = ()) -> None:
    """Raises `InvalidModuleError` at the first fault.

    Nodes are immutable, so the types of `trusted` ones, verified before, are not worked out again.
    """
    defined: set[Node] = set()
    leaves: set[tuple[str, str]] = set()
    for node in module.nodes:
        if node in defined:
            raise InvalidModuleError(f"{node} is listed twice", node.source)
        for operand in node.operands:
            if operand not in defined:
                raise InvalidModuleError(
                    f"{node} reads {operand} before it is defined", node.source
                )
        if node not in trusted:
            _verify_type(node)
        if node.op in (ops.input_, ops.variable):
            if (leaf := (node.op.name, node.attrs["name"])) in leaves:
                raise InvalidModuleError(f"there are two {leaf[0]}s named {leaf[1]!r}", node.source)
            leaves.add(leaf)
        defined.add(node)

    members = [member.node for group in module.groups or () for member in group]
    for node in (*module.inputs, *module.results, *module.updates, *module.checks, *members):
        if node not in defined:
            raise InvalidModuleError(f"{node} is used, but is not among the nodes", node.source)
    if set(module.inputs) != {node for node in module.nodes if node.op is ops.input_}:
        raise InvalidModuleError("the inputs are not the module's input nodes")
    if len(set(members)) != len(members):
        raise InvalidModuleError("a node is in two kernels")
    for variable, value in module.updates.items():
        if variable.op is not ops.variable:
            raise InvalidModuleError(f"{variable} is updated, but is no variable", value.source)
        if (variable.dtype, variable.ndim) != (value.dtype, value.ndim):
            raise InvalidModuleError(f"{variable} cannot be updated to {value.spec}", value.source)


def _verify_type(node: Node) -> None:
    try:
        spec, _ = node.op.infer([operand.spec for operand in node.operands], node.attrs)
    except GraphError as error:
        raise InvalidModuleError(error.message, node.source) from error
    if spec != node.spec:
        raise InvalidModuleError(f"{node} has the wrong type: its op gives {spec}", node.source)
