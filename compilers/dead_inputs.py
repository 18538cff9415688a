"""Deletes the inputs that nothing reads."""

from dataclasses import replace

from graphcore.compilers.passes import Pass
from graphcore.ir import Module


@Pass
def dead_inputs(module: Module) -> Module:
    """Deletes unread inputs, so the backend never sees them. A call still takes dims from them."""
    read = {operand for node in module.nodes for operand in node.operands}
    dead = set(module.inputs) - read - set(module.results)
    if not dead:
        return module
    return replace(
        module,
        nodes=tuple(node for node in module.nodes if node not in dead),
        inputs=tuple(node for node in module.inputs if node not in dead),
    )
