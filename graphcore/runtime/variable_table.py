"""A graph's variables by name, and how long each of them lasts.

| a variable that is | lasts | is the model's |
|---|---|---|
| held, as most are | as long as the graph | yes |
| released, as a layer's replaced weight is | while anything refers to it | yes |
| internal: an optimizer's, or a draw's counter | while anything refers to it | no |
| left over: a later run of its notebook's cell has replaced it | while anything refers to it | no |
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Set
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary, ref

from graphcore.ir import Node, TensorSpec, dims, ops
from graphcore.runtime import cells
from graphcore.runtime.garbage import collect_garbage
from graphcore.runtime.locks import building
from graphcore.runtime.variables import Slot


class FormerName(NamedTuple):
    """How a checkpoint of version 1 knew a variable. Graphs then held none, and reused names."""

    name: str
    existed: bool
    """False once there has been a time when nothing referred to the variable."""


@dataclass(eq=False)
class _Entry:
    template: Node
    """A twin of the node. The node itself is held weakly, to tell whether it is in use."""
    node: ref[Node]
    slot: Slot
    former: FormerName
    place: int
    """Where it stands in the order made."""
    internal: bool = False
    is_left_over: bool = False


@dataclass(eq=False)
class _Made:
    """A variable that a notebook's cell has made, whose name and place a later run may take."""

    wanted: str
    name: str = ""
    place: int = 0
    entry: Callable[[], _Entry | None] = lambda: None
    heir: _Made | None = None


class Listing(NamedTuple):
    """All that a table says of a variable, for the table of a copy."""

    slot: Slot
    place: int
    former: FormerName
    is_held: bool
    is_internal: bool
    is_buffer: bool
    is_cache: bool
    is_left_over: bool
    ties: list[str]


class Names(NamedTuple):
    """What the names and places of a table's next variables depend on."""

    taken: set[str]
    suffixes: Counter[str]
    made: int


class VariableTable:
    def __init__(self) -> None:
        self.slots: WeakKeyDictionary[Node, Slot] = WeakKeyDictionary()
        """The storage of each variable that is in use."""
        self.kept: WeakKeyDictionary[Node, Slot] = WeakKeyDictionary()
        """The storage of each tensor that a program keeps."""
        self.caches: WeakSet[Node] = WeakSet()
        """The variables of key-value caches, each of which a program may use only once."""
        self.buffers: WeakSet[Node] = WeakSet()
        """The variables of optimizers and of accumulators."""
        self.left_over: WeakSet[Node] = WeakSet()
        """The variables whose names a later run of their cell has taken."""
        self._runs: dict[cells.Run, list[_Made]] = {}
        """What each cell has made and not replaced."""
        self._freed: dict[cells.Run, list[_Made]] = {}
        """What the running cell has retired."""
        self.ties: WeakValueDictionary[str, Node] = WeakValueDictionary()
        """The further names that an imported model has for its tied weights."""
        self._by_name: WeakValueDictionary[str, _Entry] = WeakValueDictionary()
        self._by_node: WeakKeyDictionary[Node, _Entry] = WeakKeyDictionary()
        self._held: set[_Entry] = set()
        self._taken: set[str] = set()
        """The model's names are never reused, so that none depends on when a variable is freed."""
        self._suffixes: Counter[str] = Counter()
        self._former_names: WeakValueDictionary[str, Node] = WeakValueDictionary()
        self._former_suffixes: Counter[str] = Counter()
        self._made = 0

    def __len__(self) -> int:
        return len(self._by_name)

    def free_name(self, wanted: str) -> str:
        """`wanted`, with a suffix if it is taken."""
        return _unused(wanted, self._suffixes, self._taken, self._by_name)

    def make(self, wanted: str, spec: TensorSpec, slot: Slot) -> Node:
        """Adds a variable. A cell that runs again reuses its names. Hold `building`."""
        made = _Made(wanted)
        if run := cells.current_run():
            replaces = self._retire_earlier(run, wanted, slot.trainable)
            cells.note_made(slot, run, self, replaces or slot.trainable)
            made.name, made.place = self._inheritance(run, made)
        name = made.name or self.free_name(wanted)
        self.add(node := ops.variable(name=name, shape=spec.shape, dtype=spec.dtype), slot, wanted)
        if run:
            made.entry, self._by_node[node].place = ref(self._by_node[node]), made.place
            self._runs.setdefault(run, []).append(made)
        return node

    def _retire_earlier(self, run: cells.Run, wanted: str, trainable: bool) -> bool:
        """Frees the names that the cell's earlier runs took, if this variable shows it starts anew.

        A cell may keep its model, and make only an optimizer's state or a draw's counter again.
        """
        runs = [x for x in self._runs if x.cell == run.cell and x.number != run.number]
        earlier = sorted((made for x in runs for made in self._runs[x]), key=attrgetter("place"))
        if not earlier or not (trainable or any(made.wanted == wanted for made in earlier)):
            return False
        for each in runs:
            del self._runs[each]
        self._freed = {run: earlier}
        for made in earlier:
            if (entry := made.entry()) and self._by_name.get(made.name) is entry:
                # It goes on working, under another name, while it is in use.
                self._name(entry, self.free_name(f"{made.name}.old"))
                del self._by_name[made.name]
                self._taken.discard(made.name)
                self._held.discard(entry)
                self._mark(entry, is_left_over=True)
        return True

    def reclaim(self, has_ended: bool = False) -> None:
        """Takes back the left-over variables that the notebook turns out to keep.

        Until the run that retired them `has_ended`, they get their names back too.
        """
        with building:
            run = cells.current_run()
            freed = self._freed.get(run, []) if run else []
            entries = [x for x in self._by_name.values() if x.is_left_over and x.node()]
            slots = cells.kept((x.slot for x in entries), is_final=has_ended or not freed)
            for entry in entries:
                self._mark(entry, is_left_over=entry.slot not in slots)
            kept = [made for made in freed if (own := made.entry()) and own.slot in slots]
            if run and kept:
                self._give_back(run, kept)
            if has_ended:
                self._freed = {}

    def _give_back(self, run: cells.Run, kept: list[_Made]) -> None:
        """Undoes the retirement of `kept`, and deals the other freed names out again."""
        heirs = [made.heir for made in self._freed[run] if made.heir]
        takers = {x: own for x in heirs if (own := x.entry()) and self._by_name.get(x.name) is own}
        self._taken.difference_update(heir.name for heir in takers)
        for heir in takers:
            del self._by_name[heir.name]
        for made in self._freed[run]:
            made.heir = None
        for made in kept:
            self._freed[run].remove(made)
            if (entry := made.entry()) and made.name not in self._by_name:
                del self._by_name[entry.template.attrs["name"]]
                self._name(entry, made.name)
                self._taken.add(made.name)
                self._held.add(entry)
        self._runs.setdefault(run._replace(number=-1), []).extend(kept)
        for heir, entry in takers.items():
            heir.name, heir.place = self._inheritance(run, heir)
            self._name(entry, heir.name)
            self._taken.add(heir.name)
            entry.place = heir.place

    def _inheritance(self, run: cells.Run, heir: _Made) -> tuple[str, int]:
        """Returns the name and the place of a retired variable of that kind, or else new ones."""
        for made in self._freed.get(run, ()):
            if made.wanted == heir.wanted and not made.heir and made.name not in self._by_name:
                made.heir = heir
                return made.name, made.place
        self._made += 1
        return self.free_name(heir.wanted), self._made

    def _name(self, entry: _Entry, name: str) -> None:
        # The one change that a node ever sees: a module needs its variables' names to differ.
        cast(dict[str, str], entry.template.attrs)["name"] = name
        self._by_name[name] = entry

    def _mark(self, entry: _Entry, is_left_over: bool) -> None:
        entry.is_left_over = is_left_over
        if node := entry.node():
            (self.left_over.add if is_left_over else self.left_over.discard)(node)

    def current_slots(self) -> set[Slot]:
        """The storage of the variables that are not left over."""
        return {entry.slot for entry in self._entries() if not entry.is_left_over}

    def add(self, node: Node, slot: Slot, wanted: str) -> None:
        """Holds a variable, which has the `free_name` for `wanted`. Hold `building` for both."""
        former = _unused(wanted, self._former_suffixes, self._former_names)
        self._made += 1
        self._enter(node, slot, FormerName(former, existed=True), self._made)

    def _enter(self, node: Node, slot: Slot, former: FormerName, place: int) -> None:
        entry = _Entry(replace(node), ref(node), slot, former, place)
        self._by_name[node.attrs["name"]] = self._by_node[node] = entry
        self.slots[node], self._former_names[former.name] = slot, node
        self._held.add(entry)
        self._taken.add(node.attrs["name"])

    def names(self) -> Names:
        return Names({*self._taken, *self._by_name}, self._suffixes.copy(), self._made)

    def reserve(self, names: Names) -> None:
        """Leaves another table's names and places free for the copies of its variables."""
        self._taken, self._suffixes, self._made = names

    def listing(self, node: Node) -> Listing:
        entry = self._by_node[node]
        marks = entry in self._held, entry.internal, node in self.buffers, node in self.caches
        ties = [name for name, tied in self.ties.items() if tied is node]
        return Listing(entry.slot, entry.place, entry.former, *marks, entry.is_left_over, ties)

    def add_listed(self, node: Node, listing: Listing) -> None:
        """Adds the copy of another table's variable."""
        self._enter(node, listing.slot, listing.former, listing.place)
        self.ties.update(dict.fromkeys(listing.ties, node))
        self.mark_as(node, listing)
        if listing.is_left_over:
            self._by_node[node].is_left_over = True
            self.left_over.add(node)
        if not listing.is_held:
            self.release([node])

    def mark_as(self, node: Node, listing: Listing) -> None:
        """Makes a variable of the same kind as the one listed."""
        if listing.is_internal:
            self.make_internal(node)
        if listing.is_buffer:
            self.buffers.add(node)
        if listing.is_cache:
            self.caches.add(node)

    def release(self, nodes: Iterable[Node]) -> None:
        """Lets the variables among `nodes` go once nothing refers to them."""
        self._held.difference_update(map(self._by_node.get, nodes))

    def make_internal(self, node: Node) -> None:
        self.release([node])
        self._by_node[node].internal = True
        cells.note_internal(self.slots[node])
        for made in self._runs.values():
            if made and made[-1].name == node.attrs["name"]:
                made.pop()
        self._taken.discard(node.attrs["name"])

    def remove(self, node: Node) -> None:
        self._held.discard(entry := self._by_node.pop(node))
        if entry.former.existed:
            del self._former_names[entry.former.name]
        del self._by_name[node.attrs["name"]], self.slots[node]
        self._taken.discard(node.attrs["name"])

    def get(self, name: str) -> Node | None:
        if name in self._by_name and self._by_name[name] not in self._held:
            collect_garbage()  # As in `_listed`.
        return self._node(entry) if (entry := self._by_name.get(name)) else None

    def of_model(self) -> list[Node]:
        """The variables that are not internal, in the order made."""
        return self._listed(lambda entry: not entry.internal)

    def parameters(self) -> list[Node]:
        """The trainable variables, in the order made."""
        return self._listed(lambda entry: entry.slot.trainable)

    def internal(self) -> list[Node]:
        """The internal variables in the order made, with any that only garbage refers to."""
        return [node for entry in self._entries() if entry.internal and (node := entry.node())]

    def in_order(self, nodes: Container[Node]) -> list[Node]:
        """The variables among `nodes`, in the order made."""
        return [node for entry in self._entries() if (node := entry.node()) and node in nodes]

    def with_dims(self, names: Set[str], own: Container[Node]) -> list[Node]:
        """Returns the variables in use, but for `own`, whose shapes have any of these dims."""

        def found() -> list[Node]:
            in_use = (entry.node() for entry in self._entries() if names)
            return [x for x in in_use if x and x not in own and dims.symbols(x.shape) & names]

        if found():
            collect_garbage()  # As in `_listed`.
        return found()

    def former_name(self, node: Node) -> FormerName:
        return self._by_node[node].former

    def _entries(self) -> list[_Entry]:
        with building:
            return sorted(self._by_name.values(), key=attrgetter("place"))

    def _listed(self, is_wanted: Callable[[_Entry], bool]) -> list[Node]:
        def entries() -> list[_Entry]:
            wanted = (x for x in self._entries() if is_wanted(x) and not x.is_left_over)
            return [entry for entry in wanted if self._is_persistent(entry) or entry.node()]

        if self.left_over:
            self.reclaim()
        # A variable that only garbage refers to does not count, whenever Python gets round to it.
        if not all(map(self._is_persistent, entries())):
            collect_garbage()
        return list(map(self._node, entries()))

    def _is_persistent(self, entry: _Entry) -> bool:
        """Whether it stays while unused. One that a transfer has emptied has nothing to lose."""
        return entry in self._held and not entry.slot.is_empty

    def _node(self, entry: _Entry) -> Node:
        with building:
            if (node := entry.node()) is None:
                node = replace(entry.template)
                entry.node, entry.former = ref(node), entry.former._replace(existed=False)
                self._by_node[node], self.slots[node] = entry, entry.slot
        return node


def _unused(wanted: str, suffixes: Counter[str], *taken: Container[str]) -> str:
    name = wanted
    while any(name in names for names in taken):
        suffixes[wanted] += 1
        name = f"{wanted}_{suffixes[wanted]}"
    return name
