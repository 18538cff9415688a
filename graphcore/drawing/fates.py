"""Says what one pass made of each node, from the lineage that its rewrites recorded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Literal, NamedTuple

from graphcore.drawing.description import Description, listed_nodes
from graphcore.ir import Module, Node, Region
from graphcore.ir.lineage import Lineage

Fate = Literal["kept", "rewritten", "merged", "removed"]


class Fates(NamedTuple):
    """A node goes by its position in its description. The first three are of the old nodes."""

    fates: list[Fate]
    successors: list[int | None]
    """The node that stands for each after the pass."""
    rules: dict[int, str]
    """The rule that replaced it, if one did."""
    origins: list[int | None]
    """For each new node, the old one that it stands for, or else that it was made for."""
    added: list[int]
    """The new nodes that stand for no old one."""
    absorbed: dict[int, int]
    """For an old node whose successor is left unused, the new node that now does its work."""


class _Side:
    """A module, by the positions of its nodes. A body that two loops share has two sets."""

    def __init__(self, module: Module, description: Description) -> None:
        self.nodes, self.entries = list(listed_nodes(module)), description["nodes"]
        regions = description["regions"]
        self.scopes = {at: (x["holder"], x["name"]) for x in regions for at in x["nodes"]}
        """The loop or the branch that holds a node, and the name of its region there."""
        self.places = defaultdict[Node, list[int]](list)
        for at, node in enumerate(self.nodes):
            self.places[node].append(at)


def fates(
    record: Lineage, before: tuple[Module, Description], after: tuple[Module, Description]
) -> Fates:
    old, new = _Side(*before), _Side(*after)
    successors, rules, origins = _followed(record, old, new)

    found: list[Fate] = ["removed"] * len(old.nodes)
    heirs = defaultdict[int, list[int]](list)
    for at, successor in sorted(successors.items()):
        heirs[successor].append(at)
        found[at] = "merged"
    for at, merged in heirs.items():
        node = new.nodes[at]
        first = origins[at] = max(merged, key=lambda x: _likeness(old.nodes[x], node))
        reads = [successors.get(x) for x in old.entries[first]["operands"]]
        is_same = _function(old.nodes[first]) == _function(node)
        found[first] = "kept" if is_same and reads == new.entries[at]["operands"] else "rewritten"

    added = [at for at, node in enumerate(new.nodes) if at not in heirs and node not in old.places]
    origins |= _made_for(new, origins, set(added) - origins.keys())
    return Fates(
        found,
        list(map(successors.get, range(len(old.nodes)))),
        {at: rule for at, rule in rules.items() if found[at] != "kept"},
        list(map(origins.get, range(len(new.nodes)))),
        added,
        _absorbed(record, old, new, successors),
    )


def _followed(
    record: Lineage, old: _Side, new: _Side
) -> tuple[dict[int, int], dict[int, str], dict[int, int]]:
    """Returns the successor and the rule of each old node, and an ancestor of each new one."""
    successors, rules, ancestors = dict[int, int](), dict[int, str](), dict[int, int]()
    for at, node in reversed(list(enumerate(old.nodes))):  # So a loop comes before its body.
        line = record.descendants(node)
        places = [place for x in line for place in new.places.get(x, ())]
        holder, region = old.scopes.get(at, (-1, ""))
        scope = successors.get(holder, -1), region
        ranks = {
            place: (
                "dead" in old.entries[at] or "dead" not in new.entries[place],
                new.nodes[place].op is node.op,
                new.scopes.get(place, (-1, "")) == scope,
            )
            for place in places
        }
        if ranks:
            successors[at] = max(ranks, key=ranks.__getitem__)
        if rule := next(filter(None, map(record.rules.get, line)), None):
            rules[at] = rule
        ancestors |= dict.fromkeys(places, at)
    return successors, rules, ancestors


def _absorbed(
    record: Lineage, old: _Side, new: _Side, successors: Mapping[int, int]
) -> dict[int, int]:
    """Follows each piece of a pattern to its whole, which may be a piece of a larger one."""

    def whole_of(node: Node) -> list[Node]:
        line = record.descendants(node)
        root = next(filter(None, map(record.absorbers.get, line)), None)
        return whole_of(root) if root else line

    found = {}
    for at, successor in successors.items():
        if "dead" in new.entries[successor] and "dead" not in old.entries[at]:
            for place in (x for node in whole_of(old.nodes[at]) for x in new.places.get(node, ())):
                is_beside = new.scopes.get(place) == new.scopes.get(successor)
                if is_beside and "dead" not in new.entries[place]:
                    found[at] = place
    return found


def _likeness(old: Node, new: Node) -> tuple[bool, bool]:
    return old is new, _function(old) == _function(new)


def _function(node: Node) -> list[Hashable]:
    """Returns what a node does to its operands. The nodes of a region have fates of their own."""
    op, _, *attrs = node.key()
    return [op, *(value for value in attrs if type(value) is not Region)]


def _made_for(new: _Side, origins: Mapping[int, int], orphans: set[int]) -> dict[int, int]:
    """Gives each of `orphans` the origin of its first reader."""
    found: dict[int, int] = {}
    for at in reversed(range(len(new.nodes))):
        if (origin := origins.get(at, found.get(at))) is not None:
            found |= dict.fromkeys(orphans.intersection(new.entries[at]["operands"]), origin)
    return found
