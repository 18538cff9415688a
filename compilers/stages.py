"""Splits a module where it binds dims, into modules whose sizes are all known as each starts.

Work is left to the latest stage that can do it, where it fuses with what reads it. Only the last
stage updates variables, so a call that fails in any has changed none.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from graphcore.compilers.fusion import fuse
from graphcore.errors import InvalidModuleError
from graphcore.ir import Kind, Module, Node, binding, dims, ops
from graphcore.ir.node import ancestry
from graphcore.source import attributed_to


class Stage(NamedTuple):
    """One part of a module. Its other fields hold nodes of the whole."""

    module: Module
    reads: Sequence[Node]
    """What each of its inputs stands for: an input, or what an earlier stage gives."""
    gives: Sequence[Node]
    """What each of its outputs stands for. For a `bind_dim`, that is the dim's value."""


def stages(module: Module) -> list[Stage]:
    if not (binders := binding.binders_among(module.checks)):
        return [Stage(module, module.inputs, module.outputs)]
    levels, repeated = _levels(module, binders), _repeated(module)
    gives: list[list[Node]] = [[] for _ in range(max(levels.values()))]
    for binder in binders.values():
        gives[levels[binder] - 1].append(binder)

    makers: dict[Node, int] = {}
    reads: list[list[Node]] = []
    for at, bound in enumerate([*gives, None]):
        pending = [x for x in module.checks if x not in makers and x.op is not ops.bind_dim]
        roots = [x.operands[0] for x in bound] if bound else [*pending, *module.results]
        walked = ancestry(roots, partial(_unknown_operands, makers))
        reads.append([x for x in walked if _is_known(x, makers) and x.op is not ops.bind_dim])
        for node in (x for x in reads[-1] if x.op is not ops.input_):
            if node not in (given := gives[makers[ops.producer(node)]]):
                given.append(node)
        makers |= {x: at for x in walked if not _is_known(x, makers) and x not in repeated}

    outputs = (tuple(x.operands[0] if x.op is ops.bind_dim else x for x in own) for own in gives)
    early = (replace(module, outputs=own, updates={}) for own in outputs)
    checks = ([x for x in module.checks if makers.get(x) == at] for at in range(len(reads)))
    return list(
        map(Stage, map(_part, [*early, module], reads, checks), reads, [*gives, module.outputs])
    )


def _is_known(node: Node, made: Container[Node]) -> bool:
    """Whether a stage has the value of `node` as it starts, after those that have `made` some."""
    return node.op in (ops.input_, ops.bind_dim) or ops.producer(node) in made


def _unknown_operands(made: Container[Node], node: Node) -> Sequence[Node]:
    return () if _is_known(node, made) else node.operands


def _levels(module: Module, binders: Mapping[str, Node]) -> dict[Node, int]:
    """Returns for each node the first stage that could know it."""
    external = dims.symbols(size for x in module.nodes if x.op.external for size in x.shape)
    sources, levels = binding.sources(binders), dict[Node, int]()
    for node in ancestry([*module.checks, *module.results], sources):
        is_bound = node.op is ops.bind_dim
        is_twice = is_bound and (
            binders[name := node.attrs["size"].name] is not node or name in external
        )
        if is_twice or not all(x in levels for x in sources(node)):
            raise InvalidModuleError("a dim is bound twice, or by what needs it", node.source)
        levels[node] = max((levels[x] for x in sources(node)), default=0) + is_bound
    return levels


def _repeated(module: Module) -> set[Node]:
    """Finds the nodes that each stage makes for itself: views, and elementwise work on weights."""
    fixed: set[Node] = set()
    for node in module.nodes:
        is_plain = node.op.kind in (Kind.STORED, Kind.GENERATED, Kind.VIEW, Kind.ELEMENTWISE)
        if is_plain and node.op is not ops.input_ and fixed.issuperset(node.operands):
            fixed.add(node)
    return fixed | {node for node in module.nodes if node.op.kind is Kind.VIEW}


def _part(part: Module, reads: Sequence[Node], checks: Sequence[Node]) -> Module:
    """Makes a module of the results of `part`, with an input for each of `reads`."""
    new: dict[Node, Node] = {}
    for at, node in enumerate(reads):
        with attributed_to(node.source):
            new[node] = ops.input_(name=f"given {at}", shape=node.shape, dtype=node.dtype)
    inputs = tuple(new.values())
    roots = [*checks, *part.results, *part.updates]
    for node in ancestry(roots, lambda x: () if x in new or x.op is ops.bind_dim else x.operands):
        if node.op is ops.bind_dim:
            with attributed_to(node.source):
                new[node] = ops.dim(size=node.attrs["size"])
        elif node not in new:
            new[node] = node.with_operands(map(new.__getitem__, node.operands))
    own = replace(part, inputs=inputs, constraints=())
    own = own.rebuilt([*inputs, *map(new.__getitem__, roots)], new.__getitem__)
    return own if part.groups is None else fuse(own)
