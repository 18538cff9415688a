"""Puts a module's nodes in an order that depends on its structure alone."""

from dataclasses import replace

from graphcore.compilers.passes import Pass
from graphcore.ir import Module
from graphcore.ir.node import ancestry


@Pass
def toposort(module: Module) -> Module:
    """Orders the nodes depth first from the results, whatever order they were built in."""
    nodes = tuple(ancestry([*module.inputs, *module.live_nodes(), *module.nodes]))
    return module if nodes == module.nodes else replace(module, nodes=nodes)
