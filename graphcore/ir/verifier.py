"""Checks that a module keeps the IR's rules. The pass manager runs it after every pass."""

from __future__ import annotations

from collections.abc import Container

from graphcore.errors import GraphError, InvalidModuleError
from graphcore.ir import dtypes, ops
from graphcore.ir.binding import binders_among
from graphcore.ir.module import Module
from graphcore.ir.node import Node, ancestry
from graphcore.ir.op import Kind
from graphcore.ir.region import Region
from graphcore.ir.spec import TensorSpec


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
            for region in node.regions.values() if node.is_tuple else ():
                _verify_region(region, node)
        if node.op.external:
            if (leaf := (node.op.name, node.attrs["name"])) in leaves:
                raise InvalidModuleError(f"there are two {leaf[0]}s named {leaf[1]!r}", node.source)
            leaves.add(leaf)
        defined.add(node)

    members = [member.node for group in module.groups or () for member in group]
    for node in (*module.inputs, *module.results, *module.updates, *module.checks, *members):
        if node not in defined:
            raise InvalidModuleError(f"{node} is used, but is not among the nodes", node.source)
    for node in module.results:
        if node.is_tuple:
            raise InvalidModuleError(f"{node} is a tuple, which a call cannot give", node.source)
    if set(module.inputs) != {node for node in module.nodes if node.op is ops.input_}:
        raise InvalidModuleError("the inputs are not the module's input nodes")
    if len(set(members)) != len(members):
        raise InvalidModuleError("a node is in two kernels")
    for variable, value in module.updates.items():
        if variable.op is not ops.variable:
            raise InvalidModuleError(f"{variable} is updated, but is no variable", value.source)
        if (variable.dtype, variable.ndim) != (value.dtype, value.ndim):
            raise InvalidModuleError(f"{variable} cannot be updated to {value.spec}", value.source)
    _verify_effects(module)


def _verify_region(region: Region, holder: Node) -> None:
    """A region is closed. Its module was verified when a pass or the parser made it."""
    module = region.module
    reaches_out = module.variables or module.effects or binders_among(module.checks)
    if reaches_out or not set(module.inputs) <= set(region.parameters):
        message = (
            f"{holder.op}: a region reads only its parameters, has no effects, and binds no dim"
        )
        raise InvalidModuleError(message, holder.source)


def _verify_effects(module: Module) -> None:
    """Effects have sequence numbers of their own, and none needs the result of a later one."""
    if effects := module.effects:
        numbers = [node.attrs["turn"] for node in effects]
        met = [node for node in ancestry(effects) if node.op.kind is Kind.EFFECT]
        if numbers != sorted(set(numbers)) or met != list(effects):
            raise InvalidModuleError(f"the effects cannot run in the sequence {numbers}")


def verify_operands(node: Node) -> None:
    """What a composite's decomposition lets pass, but a program or a tiled kernel relies on."""
    if node.op is ops.with_update:
        if len(node.operands) > 3:
            raise InvalidModuleError("with_update: takes three operands", node.source)
        _, variable, value = node.operands
        sizes = zip(variable.shape, value.shape, strict=False)
        fits = all(has == gets for has, gets in sizes if isinstance(has, int))
        if variable.op is not ops.variable:
            raise InvalidModuleError("with_update: the second operand is no variable", node.source)
        if not fits or (variable.dtype, variable.ndim) != (value.dtype, value.ndim):
            message = f"with_update: {variable.spec} cannot be updated to {value.spec}"
            raise InvalidModuleError(message, node.source)
    elif node.op.kind is Kind.ATTENTION and not _is_attention(node):
        specs = ", ".join(str(x.spec) for x in node.operands[:8])
        raise InvalidModuleError(f"{node.op}: the operands do not fit: {specs}", node.source)


def _is_attention(node: Node) -> bool:
    backward = node.operands[:4] if node.op is ops.attention_gradient else ()
    q, k, v, scale, *_ = node.operands[len(backward) :]
    wide, rows = dtypes.compute_dtype(q.dtype), q.shape[:-1]
    wanted = [TensorSpec(rows + v.shape[-1:], q.dtype), *[TensorSpec(rows, wide)] * 3]
    fits = q.dtype == k.dtype == v.dtype and k.shape[:-1] == v.shape[:-1]
    fits &= scale.spec == TensorSpec((), wide)
    return fits and [x.spec for x in backward] in ([], wanted)


def _verify_type(node: Node) -> None:
    try:
        spec, _ = node.op.infer(node.op.operand_specs(node.operands), node.attrs)
    except GraphError as error:
        raise InvalidModuleError(error.message, node.source) from error
    if spec != node.spec:
        raise InvalidModuleError(f"{node} has the wrong type: its op gives {spec}", node.source)
