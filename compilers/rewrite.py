"""The rewrite engine: named rules, each a pattern and what to put in its place.

@rule(Match(ops.neg, Match(ops.neg, x)))
def double_negation(x: Node) -> Node:
    return x
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from graphcore.ir import Module, Node, Op, ops
from graphcore.ir.errors import InvalidModuleError
from graphcore.ir.node import ancestry
from graphcore.passes import Pass

Bindings: TypeAlias = dict[str, Node]
Pattern: TypeAlias = "Match | Var | float"
"""A number matches a `full` of exactly that value: 0.0 does not match -0.0."""

COMMUTATIVE = frozenset({ops.add, ops.mul, ops.and_, ops.or_, ops.xor, ops.equal, ops.not_equal})

MAX_REWRITE_DEPTH = 64
"""Rewrites of rewrites that nest deeper than this are taken to be rules that undo each other."""


@dataclass(frozen=True)
class Var:
    """Matches any node, and passes it to the rule by `name`. Used twice, it is the same node."""

    name: str


class Match:
    """Matches a node of one of `op`, whose operands match `operands` if any are given."""

    def __init__(self, op: Op | Iterable[Op], *operands: Pattern, name: str | None = None) -> None:
        self.ops = (op,) if isinstance(op, Op) else tuple(op)
        self.operands = operands
        self.name = name


def _matches(pattern: Pattern, node: Node, bound: Bindings) -> Iterator[Bindings]:
    if not isinstance(pattern, Match | Var):
        value = ops.fill_value(node)
        if value == pattern and (
            not isinstance(value, float) or repr(value) == repr(float(pattern))
        ):
            yield bound
        return
    if pattern.name:
        if bound.get(pattern.name, node) is not node:
            return
        bound = {**bound, pattern.name: node}
    if isinstance(pattern, Var) or (node.op in pattern.ops and not pattern.operands):
        yield bound
    elif node.op in pattern.ops and len(node.operands) == len(pattern.operands):
        yield from _all_match(pattern.operands, node.operands, bound)
        if node.op in COMMUTATIVE:
            yield from _all_match(pattern.operands, node.operands[::-1], bound)


def _all_match(
    patterns: tuple[Pattern, ...], nodes: tuple[Node, ...], bound: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for extended in _matches(patterns[0], nodes[0], bound):
        yield from _all_match(patterns[1:], nodes[1:], extended)


class Rule:
    """Patterns, and a function from what they bind to an equal node, or to None to decline.

    The function takes the names that it wants; `node` is the matched node itself.
    """

    def __init__(self, patterns: tuple[Match, ...], replace: Callable[..., Node | None]) -> None:
        self.name = replace.__name__
        self.patterns = patterns
        self.replace = replace
        self._wanted = tuple(inspect.signature(replace).parameters)

    def __repr__(self) -> str:
        return f"<Rule {self.name}>"

    def apply(self, node: Node) -> Node | None:
        for pattern in self.patterns:
            for bound in _matches(pattern, node, {"node": node}):
                result = self.replace(**{name: bound[name] for name in self._wanted})
                if result is None or result is node:
                    continue
                if not isinstance(result, Node) or result.spec != node.spec:
                    raise InvalidModuleError(f"the rule {self.name!r} replaced {node} by {result}")
                return result
        return None


def rule(*patterns: Match) -> Callable[[Callable[..., Node | None]], Rule]:
    """Makes a `Rule` of a function, for nodes that match any of `patterns`."""
    return lambda replace: Rule(patterns, replace)


class Rewriter:
    """For `Module.rewrite`: applies `step` to a node, and to what that makes, until all settle."""

    def __init__(self, step: Callable[[Node], Node | None]) -> None:
        self._step = step
        self._settled: set[Node] = set()

    def __call__(self, node: Node, depth: int = 0) -> Node:
        result = self._step(node)
        if result is None:
            self._settled.add(node)
            return node
        if depth == MAX_REWRITE_DEPTH:
            raise InvalidModuleError(f"the rules keep rewriting {node}: do two undo each other?")
        new: dict[Node, Node] = {}
        for made in ancestry([result], lambda x: () if x in self._settled else x.operands):
            if made not in self._settled:
                new[made] = self(
                    made.with_operands(new.get(x, x) for x in made.operands), depth + 1
                )
        return new.get(result, result)


def rewrite_pass(name: str, rules: Iterable[Rule]) -> Pass:
    """A pass that applies `rules` everywhere, the first that matches first, until none does."""
    by_op: dict[Op, list[Rule]] = {}
    for each in rules:
        for op in {op for pattern in each.patterns for op in pattern.ops}:
            by_op.setdefault(op, []).append(each)

    def step(node: Node) -> Node | None:
        return next(filter(None, (each.apply(node) for each in by_op.get(node.op, ()))), None)

    def run(module: Module) -> Module:
        return module.rewrite(Rewriter(step))

    run.__doc__ = "Applies its rules until none matches."
    return Pass(run, name)
