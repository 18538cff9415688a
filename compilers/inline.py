"""Replaces composites by the primitives that define them, and tuples by their parts."""

from collections.abc import Container

from graphcore.compilers.dead_code import dead_code
from graphcore.compilers.passes import Pass
from graphcore.compilers.rewrite import Rewriter
from graphcore.ir import Composite, Kind, Module, Node, Op, ops


def is_inlined(node: Node, kept: Container[Op] = ()) -> bool:
    """Whether `node` has to go, for a backend that runs primitives and the `kept` ops."""
    is_packed = node.is_tuple and node.op.kind is not Kind.CONTROL
    return (isinstance(node.op, Composite) or is_packed) and node.op not in kept


def decomposition(node: Node) -> Node:
    """The value of a composite, a tuple or a `result`, in simpler ops."""
    if isinstance(node.op, Composite):
        return node.op.expand(*node.operands, **node.attrs)
    if node.op is ops.result:
        return decomposition(node.operands[0]).operands[int(node.attrs["index"])]
    return node if node.op is ops.tuple_ else ops.all_reduce_as_vector(node)


def inline_except(kept: Container[Op]) -> Pass:
    """The pass for a backend that has kernels of its own for some composites."""

    def expansion(node: Node) -> Node | None:
        if node.op is ops.result:
            return decomposition(node) if node.operands[0].op is ops.tuple_ else None
        return decomposition(node) if is_inlined(node, kept) and node.op is not ops.tuple_ else None

    @Pass
    def inline(module: Module) -> Module:
        """Replaces each composite by its decomposition, until only primitives are left."""
        if ops.attention_forward in kept:
            module = _sharing_forward(module)
        module = module.rewrite(Rewriter(expansion))
        # Nothing reads a `tuple` any more, and no backend may see one.
        return dead_code(module) if any(x.op is ops.tuple_ for x in module.nodes) else module

    return inline


def _sharing_forward(module: Module) -> Module:
    """Takes each attention from the node that also gives its normalisers, if there is one."""
    twins = {node.key()[1:] for node in module.nodes if node.op is ops.attention_forward}
    shared = {node for node in module.nodes if node.op is ops.attention and node.key()[1:] in twins}

    def first_result(node: Node) -> Node:
        return ops.result(ops.attention_forward(*node.operands, **node.attrs), index=0)

    return module.rewrite(first_result, only=shared) if shared else module


inline = inline_except(())
