"""Deletes what no result depends on."""

from dataclasses import replace

from graphcore.compilers.passes import Pass
from graphcore.ir import Module


@Pass
def dead_code(module: Module) -> Module:
    """Deletes the nodes that no output, update or check needs. Inputs stay."""
    live = {*module.live_nodes(), *module.inputs}
    if len(live) == len(module.nodes):
        return module
    return replace(module, nodes=tuple(node for node in module.nodes if node in live))
