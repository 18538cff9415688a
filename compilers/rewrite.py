"""The rewrite engine: named rules, each a pattern and what to put in its place."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np

from graphcore.compilers.passes import Pass
from graphcore.errors import DTypeError, InvalidModuleError, UsageError
from graphcore.ir import Module, Node, Op, dtypes, lineage, ops
from graphcore.ir.dtypes import DType
from graphcore.ir.node import ancestry

__all__ = ["Match", "Var", "rewrite_pass", "rule"]

Bindings: TypeAlias = dict[str, Node]
Pattern: TypeAlias = "Match | Var | float"
"""A number matches a `full` of that value, rounded to its dtype. 0.0 does not match -0.0."""

MAX_REWRITE_DEPTH = 64
"""Rewrites of rewrites that nest deeper than this are taken to be rules that undo each other."""


@dataclass(frozen=True)
class Var:
    """Matches any node, and passes it to the rule by `name`. Used twice, it is the same node."""

    name: str


class Match:
    """Matches a node of one of `op`, whose operands match `operands` if any are given."""

    def __init__(self, op: Op | Iterable[Op], *operands: Pattern, name: str | None = None) -> None:
        listed = list(op) if isinstance(op, Iterable) else [op]
        if not all(isinstance(each, Op) for each in listed):
            raise DTypeError(f"Match: needs ops of `graphcore.ir.ops`, not {op!r}")
        for operand in operands:
            if not isinstance(operand, Match | Var | int | float):
                raise DTypeError(f"Match: an operand is a Match, a Var or a number: {operand!r}")
        self.ops = frozenset(listed)
        self.operands = operands
        self.name = name


def _names(pattern: Pattern) -> set[str | None]:
    if isinstance(pattern, Match):
        return {pattern.name}.union(*map(_names, pattern.operands))
    return {pattern.name} if isinstance(pattern, Var) else set()


def _is_filled_with(node: Node, number: float) -> bool:
    value = ops.fill_value(node)
    if not isinstance(value, float):
        return bool(value == number)
    same_sign = math.copysign(1, value) == math.copysign(1, number)
    return same_sign and value == _rounded(number, node.dtype)


@cache
def _rounded(number: float, dtype: DType) -> float:
    return float(dtypes.convert(np.array(number, float), dtype))


def _may_match(pattern: Match, op: Op, operand_ops: tuple[Op, ...]) -> bool:
    """Whether the ops of a node and of its operands leave a match possible."""

    def admits(operand: Pattern, found: Op) -> bool:
        if isinstance(operand, Match):
            return found in operand.ops
        return isinstance(operand, Var) or found is ops.full

    orders = [operand_ops, operand_ops[::-1]] if op.commutative else [operand_ops]
    return op in pattern.ops and any(all(map(admits, pattern.operands, each)) for each in orders)


def _matches(pattern: Pattern, node: Node, bound: Bindings) -> Iterator[Bindings]:
    if not isinstance(pattern, Match | Var):
        if _is_filled_with(node, pattern):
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
        if node.op.commutative:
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
        if not patterns or not all(isinstance(pattern, Match) for pattern in patterns):
            raise DTypeError(f"the rule {self.name!r} needs one `Match` or more: {patterns!r}")
        for name in self._wanted:
            if name != "node" and not all(name in _names(pattern) for pattern in patterns):
                raise UsageError(f"the rule {self.name!r} takes {name!r}, which a pattern lacks")

    def __repr__(self) -> str:
        return f"<Rule {self.name}>"

    def apply(self, node: Node) -> Node | None:
        """What to put in the place of `node`, or None."""
        for pattern in self.patterns:
            if node.op not in pattern.ops:
                continue
            for bound in _matches(pattern, node, {"node": node}):
                result = self.replace(**{name: bound[name] for name in self._wanted})
                if result is None or result is node:
                    continue
                if not isinstance(result, Node) or result.spec != node.spec:
                    raise InvalidModuleError(f"the rule {self.name!r} replaced {node} by {result}")
                if record := lineage.current.get():
                    record.rules[node] = self.name
                return result
        return None


def rule(*patterns: Match) -> Callable[[Callable[..., Node | None]], Rule]:
    """Makes a `Rule` of a function, for nodes that match any of `patterns`."""
    return lambda replace: Rule(patterns, replace)


class Rewriter:
    """Applies `step` to a node and to what that makes, until all settle. For `Module.rewrite`."""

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
                rebuilt = made.with_operands(new.get(x, x) for x in made.operands)
                new[made] = self(rebuilt, depth + 1)
        return new.get(result, result)


def rewrite_pass(name: str, rules: Iterable[Rule]) -> Pass:
    """A pass that applies `rules` everywhere, the first that matches first, until none does."""
    rules = tuple(rules)
    if not all(isinstance(each, Rule) for each in rules):
        raise DTypeError(f"the pass {name!r} needs functions decorated with `rule`, not {rules}")

    def run(module: Module) -> Module:
        @cache
        def candidates(op: Op, *operands: Op) -> list[Rule]:
            return [r for r in rules if any(_may_match(p, op, operands) for p in r.patterns)]

        def step(node: Node) -> Node | None:
            for each in candidates(node.op, *[x.op for x in node.operands]):
                if result := each.apply(node):
                    return result
            return None

        return module.rewrite(Rewriter(step))

    run.__doc__ = "Applies its rules until none matches."
    return Pass(run, name)
