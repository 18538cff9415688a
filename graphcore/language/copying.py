"""Pickles and deep-copies tensors and graphs.

A tensor takes along only what it is computed from. All tensors of one graph refer to its `Shell`,
which `pickle` and `deepcopy` make just once, as a new graph with the same inputs and no variables.
Each then enters its own nodes there, so those that are copied together share what they shared.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

from graphcore.ir import Node, TensorSpec, ops
from graphcore.ir.binding import with_binders
from graphcore.language.functions.weak_types import LEVELS, Weakness
from graphcore.runtime.locks import building
from graphcore.runtime.random_state import Roles
from graphcore.runtime.variable_table import Listing, Names
from graphcore.runtime.variables import Slot

if TYPE_CHECKING:
    from graphcore.language.graph import Graph
    from graphcore.language.tensor import Tensor

Reduced = tuple[Any, tuple[Any, ...]]
"""What `__reduce__` returns: a function, and the arguments from which it makes the copy."""

_PARTS = frozenset({"variables", "tensors", "random", "programs", "lock", "origin", "shell"})
"""The attributes of a `Core` that are not plain settings."""


class Shell:
    """Stands for a graph without its variables and its computed tensors. Its copy is a graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = ref(graph)

    def __reduce__(self) -> Reduced:
        graph = self._graph()
        assert graph, "the shell is only reached through its graph"
        core = graph.core
        settings = {name: value for name, value in vars(core).items() if name not in _PARTS}
        inputs = [tensor.node for tensor in core.tensors.inputs.values()]
        tables = core.tensors.input_specs, core.variables.names(), core.random.settings()
        return _empty_graph, (type(graph), settings, inputs, *tables)


def _empty_graph(
    kind: type[Graph],
    settings: Mapping[str, Any],
    inputs: Sequence[Node],
    input_specs: Mapping[str, TensorSpec],
    names: Names,
    random: Mapping[str, Any],
) -> Graph:
    from graphcore.language.graph import Graph

    Graph.__init__(graph := kind.__new__(kind))
    core = graph.core
    vars(core).update(settings)
    core.tensors.input_specs.update(input_specs)
    for node in inputs:
        core.tensors.add_input(core.wrap(node))
    core.variables.reserve(names)
    core.random.adopt(random)
    return graph


class _Notes(NamedTuple):
    """What a graph's tables say of some nodes."""

    variables: dict[Node, tuple[Listing, Roles]]
    kept: dict[Node, Slot]
    places: dict[Node, int]
    results: list[Node]
    weak: dict[Node, Weakness]


class Bundle:
    """Some nodes of a graph, which one walk serves. Its copy is the list of their tensors."""

    def __init__(self, graph: Graph, roots: Iterable[Node]) -> None:
        self._graph, self._roots = graph, list(roots)

    def __reduce__(self) -> Reduced:
        return _tensors, _contents(self._graph, self._roots)


def _contents(graph: Graph, roots: Sequence[Node]) -> tuple[Any, ...]:
    """Lists each node after its operands, so that no depth of graph makes `pickle` recurse."""
    core = graph.core
    variables, tensors = core.variables, core.tensors
    with building:
        nodes = with_binders(roots, tensors.binders)
        own = [node for node in nodes if node in variables.slots]
        roles = core.random.roles(own)
        notes = _Notes(
            {node: (variables.listing(node), roles[node]) for node in own},
            {node: variables.kept[node] for node in nodes if node in variables.kept},
            tensors.places(nodes),
            [node for node in nodes if node in tensors.results],
            {node: LEVELS[node] for node in nodes if node in LEVELS},
        )
    return core.shell, nodes, notes, roots


def _tensors(
    graph: Graph, nodes: Sequence[Node], notes: _Notes, roots: Sequence[Node]
) -> list[Tensor]:
    core = graph.core
    with building:
        for node, (listing, roles) in notes.variables.items():
            if node not in core.variables.slots:
                core.variables.add_listed(node, listing)
                core.random.assign_roles(node, roles)
        core.variables.kept.update(notes.kept)
        core.tensors.set_places(notes.places)
        core.tensors.results.update(notes.results)
        core.tensors.adopt_binders(nodes)
        LEVELS.update(notes.weak)
        updates = (node for node in nodes if node.op is ops.with_update)
        ops.with_update.continue_after(max((x.attrs["sequence"] for x in updates), default=0))
        return list(map(core.tensors.handle, roots))


def reduce_tensor(tensor: Tensor) -> Reduced:
    return _tensor, _contents(tensor.graph, [tensor.node])


def _tensor(*contents: Any) -> Tensor:
    return _tensors(*contents)[0]


def reduce_graph(graph: Graph) -> tuple[Any, ...]:
    """Takes the model's variables and all that has a name, but no optimizer's state by itself."""
    core = graph.core
    named = graph.outputs, core.tensors.named
    tensors = *(x for each in (*named, graph.updates) for x in each.values()), *graph.updates
    imported = core.origin.values.values() if core.origin else ()
    roots = [*(x.node for x in tensors), *core.variables.of_model(), *imported]
    names = [{name: tensor.node for name, tensor in each.items()} for each in named]
    updates = {old.node: new.node for old, new in graph.updates.items()}
    others = {k: x for k, x in vars(graph).items() if k not in ("core", "outputs", "updates")}
    arguments = core.shell, Bundle(graph, roots), *names, updates, core.origin
    return _filled_graph, arguments, others or None


def _filled_graph(
    graph: Graph,
    in_use: Sequence[Tensor],
    outputs: Mapping[str, Node],
    named: Mapping[str, Node],
    updates: Mapping[Node, Node],
    origin: Any,
) -> Graph:
    handle = graph.core.tensors.handle
    graph.outputs = {name: handle(node) for name, node in outputs.items()}
    graph.updates = {handle(old): handle(new) for old, new in updates.items()}
    graph.core.tensors.named |= {name: handle(node) for name, node in named.items()}
    graph.core.origin = origin
    return graph


def copied(graph: Graph, reduced: Sequence[Any], memo: dict[int, Any]) -> Any:
    """Makes the deep copy that `reduced` describes, while no call can write to `graph`."""
    make, arguments, *state = reduced
    arguments = graph.core.lock.reading(deepcopy, arguments, memo)
    copy = make(*arguments)
    if any(state):
        vars(copy).update(deepcopy(state[0], memo))
    return copy
