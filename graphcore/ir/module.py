"""`Module`, the whole computation of one program: what passes map and backends compile."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from graphcore.ir import dims, lineage, ops
from graphcore.ir.binding import with_binders
from graphcore.ir.constraints import Constraint
from graphcore.ir.node import Node, ancestry
from graphcore.ir.op import Kind
from graphcore.source import attributed_to


class Member(NamedTuple):
    """A node that a kernel computes once for each of its elements."""

    node: Node
    rows: tuple[int, ...]
    """Which of the node's axes are the kernel's parallel ones."""


Group: TypeAlias = tuple[Member, ...]
"""The members of one kernel. A node in no group is recomputed wherever it is read."""


@dataclass(frozen=True, eq=False)
class Module:
    """An immutable, data-free function from inputs and variables to outputs and updates."""

    nodes: tuple[Node, ...]
    """Every node, each after its operands. Some may be dead."""
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    updates: Mapping[Node, Node] = field(default_factory=dict)
    """The next value of each variable. Every node sees the values from before the call."""
    checks: tuple[Node, ...] = ()
    """Nodes that can fail: the effects, in order, the checks, and the loops and branches that
    hold some. They run, before any variable is written, even if nothing reads them."""
    constraints: tuple[Constraint, ...] = ()
    groups: tuple[Group, ...] | None = None
    """The kernels, once fusion has chosen them."""

    @classmethod
    def of(
        cls,
        outputs: Iterable[Node],
        updates: Mapping[Node, Node] | None = None,
        binders: Mapping[str, Node] = {},
    ) -> Module:
        """Returns the module for `outputs` and `updates`, with its inputs in order of use.

        It also has those of `binders` whose dims it needs.
        """
        outputs, updates = tuple(outputs), dict(updates or {})
        nodes = tuple(with_binders([*outputs, *updates.values(), *updates], binders))
        return cls(
            nodes,
            inputs=tuple(node for node in nodes if node.op is ops.input_),
            outputs=outputs,
            updates=updates,
            checks=_checks_among(nodes),
            constraints=tuple(dict.fromkeys(need for node in nodes for need in node.constraints)),
        )

    @property
    def results(self) -> tuple[Node, ...]:
        """The values that leave a call: the outputs, then the updates."""
        return *self.outputs, *self.updates.values()

    @property
    def variables(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if node.op is ops.variable)

    @property
    def effects(self) -> tuple[Node, ...]:
        """The nodes that run on the host, in order."""
        return tuple(node for node in self.checks if node.op.kind is Kind.EFFECT)

    def all_nodes(self) -> Iterator[Node]:
        """Its nodes, and those of its regions."""
        for node in self.nodes:
            for region in node.regions.values() if node.is_tuple else ():
                yield from region.module.all_nodes()
            yield node

    def with_regions(self, change: Callable[[Module], Module]) -> Module:
        """This module, with `change` made to the module of each region of its own nodes."""

        def changed(node: Node) -> Node:
            new = {name: (old, change(old.module)) for name, old in node.regions.items()}
            if all(old.module is module for old, module in new.values()):
                return node
            attrs = {name: replace(old, module=module) for name, (old, module) in new.items()}
            return replace(node, attrs={**node.attrs, **attrs})

        holders = {node for node in self.nodes if node.is_tuple and node.regions}
        return self.rewrite(changed, only=holders) if holders else self

    def throughout(self, change: Callable[[Module], Module]) -> Module:
        """Makes `change` to every region, the innermost first, and then to this module."""
        return change(self.with_regions(lambda inner: inner.throughout(change)))

    def live_nodes(self) -> list[Node]:
        """The nodes that a call needs, depth first from the checks and the results."""
        return ancestry([*self.checks, *self.results, *self.updates])

    def dim_names(self) -> set[str]:
        """The named dims that a call has to fix, unlike those that it binds on the way."""
        bound = dims.symbols(node.attrs["size"] for node in self.checks if node.op is ops.bind_dim)
        sides = {side for need in self.constraints for side in (need.left, need.right)}
        return dims.symbols(sides | {size for node in self.nodes for size in node.sizes()}) - bound

    def unrounded(self) -> Module:
        """This module without the round trips through a narrower dtype that are `provisional`."""
        trips = {node for node in self.nodes if node.op is ops.cast and ops.before_rounding(node)}
        if not trips:
            return self
        return self.rewrite(lambda node: ops.before_rounding(node) or node, only=trips)

    def rewrite(
        self, replacement: Callable[[Node], Node], only: Container[Node] | None = None
    ) -> Module:
        """Replaces each node, or `only` some, by `replacement(node)`, which has the same spec.

        The node that it is given already has the rewritten operands. The nodes that it makes
        inherit the source line, and those that it leaves unused stay for `dead_code`.
        """
        new: dict[Node, Node] = {}
        for node in self.nodes:
            new[node] = node.with_operands(map(new.__getitem__, node.operands))
            if only is None or node in only:
                with attributed_to(node.source):
                    new[node] = replacement(new[node])
        if all(map(operator.is_, new, new.values())):
            return self
        lineage.note(new.items())
        return self.rebuilt([*new.values(), *self.inputs, *self.updates], new.__getitem__)

    def rebuilt(self, roots: Iterable[Node], new: Callable[[Node], Node]) -> Module:
        """Returns the module of `roots` and their ancestors, with `new(x)` for each result `x`."""
        nodes = tuple(ancestry(roots))
        return replace(
            self,
            nodes=nodes,
            outputs=tuple(map(new, self.outputs)),
            updates={variable: new(value) for variable, value in self.updates.items()},
            checks=_checks_among(nodes),
            groups=None,
        )


def reader_counts(module: Module) -> Counter[Node]:
    """How often each node is an operand of a live node, or a result."""
    readers = Counter(x for node in module.live_nodes() for x in node.operands)
    readers.update(module.results)
    return readers


def unread_variables(module: Module) -> set[Node]:
    """The variables that `module` updates without reading them."""
    found = set(module.updates) - set(module.results)
    if found:
        found.difference_update(*(node.operands for node in module.nodes))
    return found


def _checks_among(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """The effects and the checks. Effects come first, so that a walk meets them in order."""
    effects = [node for node in nodes if node.op.kind is Kind.EFFECT]
    effects.sort(key=lambda node: node.attrs["turn"])
    return *effects, *(node for node in nodes if node.op.kind is Kind.CHECK or _has_checks(node))


def _has_checks(node: Node) -> bool:
    return node.op.kind is Kind.CONTROL and any(x.module.checks for x in node.regions.values())
