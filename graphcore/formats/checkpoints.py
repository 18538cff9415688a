"""Saves and loads checkpoints: all that a run needs to resume exactly where it stopped."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

from graphcore.errors import DTypeError, GraphError, UsageError
from graphcore.formats import version1
from graphcore.formats.errors import FormatError
from graphcore.formats.files import PathLike, as_path
from graphcore.formats.header import BUFFERS, OPTIMIZERS, RESERVED, Header, read_header
from graphcore.formats.loading import Loader, commit, with_tied_names
from graphcore.formats.tensor_files import open_tensors, write_tensors
from graphcore.language.functions.naming import operation
from graphcore.language.graph import Graph
from graphcore.language.state import Holder, parts_of, state_dict
from graphcore.language.tensor import Tensor, is_left_over, slot_of
from graphcore.optim.buffers import in_order_made, is_buffer
from graphcore.optim.optimizer import Optimizer
from graphcore.optim.setups import Setup
from graphcore.runtime.garbage import collect_garbage
from graphcore.runtime.locks import saving_all
from graphcore.runtime.ranks import job

Optimizers: TypeAlias = Optimizer | Mapping[str, Optimizer] | None

_ONE_FOR_EACH_OWNER = re.compile(r"(\.lr|^accumulator\.weight)(_\d+)?$")
"""Each optimizer, and each accumulator, has just one buffer of such a name."""


@operation
def save_checkpoint(
    path: PathLike,
    module: Holder,
    optimizer: Optimizers = None,
    *,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Writes a safetensors file, atomically: if it fails, a previous one at `path` is intact.

    Calls that only read go on meanwhile. In an MPI job rank 0 writes it, and the others return
    once it is there.

    Args:
        path: The file. Its folder must exist.
        module: A module, a graph, or a dict of them. Its graph's random state is saved too.
        optimizer: An optimizer, or a dict of them: their state and their config.
        metadata: A small dict for JSON, such as the epoch. `load_checkpoint` returns it.
    """
    file, model, optimizers = as_path(path), state_dict(module), _by_name(optimizer)
    if not isinstance(metadata, Mapping | None):
        raise DTypeError(f"the metadata must be a dict, not {metadata!r}")
    if taken := [name for name in model if name.startswith(RESERVED)]:
        raise UsageError(f"the name {taken[0]!r} starts with {RESERVED}, which is reserved")
    variables = model | _unowned_buffers(
        module, [each._setup for each in optimizers.values()], model
    )
    for name, each in optimizers.items():
        variables |= _optimizer_state(name, each, each._setup, model)
    kept = _first_names(variables)
    graphs = _graphs(module, model)
    tied = {name: kept[variable] for name, variable in variables.items() if kept[variable] != name}

    def write() -> None:
        configs = {name: each.config() for name, each in optimizers.items()}
        random = [graph.core.random.saved() for graph in graphs]
        header = Header(tied, configs, random, dict(metadata or {}))
        arrays = {name: slot_of(variable, "save").array for variable, name in kept.items()}
        write_tensors(file, arrays, header.to_metadata())

    # A step in another thread must not fall between two variables.
    locks = [graph.core.lock for graph in [*graphs, *(v.graph for v in kept)]]
    if ranks := job.joined():
        ranks.write_once(str(file), lambda: saving_all(locks, write))
    else:
        saving_all(locks, write)


@operation
def load_checkpoint(path: PathLike, module: Holder, optimizer: Optimizers = None) -> dict[str, Any]:
    """Restores what `save_checkpoint` wrote, and returns its metadata.

    If anything does not fit, one error lists it all, and nothing changes. Programs may be built
    before the load or after it. With no `optimizer` it loads a model to train afresh, or to serve,
    which an unseeded graph does with random draws of its own.
    """
    source, optimizers = as_path(path), _by_name(optimizer)
    with open_tensors(source) as file:
        if (header := read_header(source, file.metadata)) is None:
            raise FormatError(f"{source} holds only weights; read it with gx.load_weights")
        load = Loader(str(source))
        stored = with_tied_names(file.arrays, header.tied)
        model = version1.model_of(module, stored) if header.version == 1 else state_dict(module)
        setups = _setups(optimizers, header.optimizers, load.problems)
        variables, sections = dict(model), []
        for name, setup in setups.items():
            state = partial(_optimizer_state, name, optimizers[name], setup, model)
            lacking = version1.untrained(module, state(), stored) if header.version == 1 else set()
            variables |= state(lacking)
            sections.append(_section(name))
        present = [each._setup for each in optimizers.values()]
        unowned = partial(_unowned_buffers, module, [*present, *setups.values()], model)
        saved = {name for name in stored if name.startswith(BUFFERS)}
        if saved and set(unowned()) not in (set(), saved):
            collect_garbage()  # The mismatch may be a discarded optimizer's.
        if saved and (buffers := unowned()):
            variables |= buffers
            sections.append(BUFFERS)
        unwanted = {
            n for n in stored if n.startswith(RESERVED) and not n.startswith(tuple(sections))
        }
        if header.version == 1:
            variables, stored = version1.reconciled(variables, module, stored)
        load.match(variables, stored, optional=unwanted | header.tied.keys())

        graphs = _graphs(module, model)
        # Weights may be served from another number of graphs, but training cannot resume there.
        same_graphs = len(graphs) == len(header.random)
        if optimizers and not same_graphs:
            load.problems.append(
                f"it has the random state of {len(header.random)} graphs, not of {len(graphs)}"
            )
        runs = dict(zip(graphs, header.random, strict=True)) if same_graphs else {}
        # Without the state that it trained with, the saved run cannot be what goes on here.
        only_model = not sections and bool(unwanted or header.optimizers)
        restored = [] if only_model else list(variables.values())
        own = {graph: [v.node for v in restored if v.graph is graph] for graph in runs}
        for graph, run in runs.items():
            try:
                graph.core.random.check(run, own[graph])
            except UsageError as error:
                load.problems.append(error.message)
        file.skip(unwanted)
        values = load.read()
    for setup in setups.values():
        values |= setup.values(setup.config)

    def adopt() -> None:
        for name, setup in setups.items():
            optimizers[name]._adopt(setup)
        for graph, run in runs.items():
            graph.core.random.load(run, own[graph], resume=bool(sections))

    commit(values, adopt, graphs)
    return header.metadata


def _by_name(optimizer: Optimizers) -> dict[str, Optimizer]:
    if optimizer is None:
        return {}
    named = optimizer if isinstance(optimizer, Mapping) else {"": optimizer}
    if not all(isinstance(key, str) and isinstance(v, Optimizer) for key, v in named.items()):
        raise DTypeError(f"takes an optimizer, or a dict of them by name, not {optimizer!r}")
    return dict(named)


def _first_names(variables: Mapping[str, Tensor]) -> dict[Tensor, str]:
    return {variable: name for name, variable in reversed(list(variables.items()))}


def _graphs(module: Holder, model: Mapping[str, Tensor]) -> list[Graph]:
    """Lists the graphs, in an order that does not depend on how a dict of modules is written."""
    whole = {name: part for name, part in parts_of(module) if isinstance(part, Graph)}
    owners = {name: variable.graph for name, variable in model.items()} | whole
    return list(dict.fromkeys(owners[name] for name in sorted(owners)))


def _section(name: str) -> str:
    return f"{OPTIMIZERS}{name}:"


def _optimizer_state(
    name: str,
    optimizer: Optimizer,
    setup: Setup,
    model: Mapping[str, Tensor],
    but: Container[Tensor] = frozenset(),
) -> dict[str, Tensor]:
    """Names the state after the model's parameters, so their order in the optimizer is free."""
    names = _first_names(dict(sorted(model.items())))
    state = {} if setup.steps is None else {"steps": setup.steps}
    outside = 0
    buffers = dict(zip(optimizer.params, setup.buffers, strict=True))
    for param in (param for param in in_order_made(optimizer.params) if param not in but):
        if param in names:
            owner = f"/{names[param]}"
        elif is_left_over(param):
            raise UsageError(
                f"{_described([name])} is left over from an earlier run of the model's cell, and "
                "trains the weights of that run; make it again, of the new model's parameters"
            )
        else:  # The run depends on it all the same.
            outside += 1
            owner = f"#{outside}"
            state[owner] = param
        state |= {f"{kind}{owner}": variable for kind, variable in buffers[param].items()}
    return {_section(name) + key: variable for key, variable in state.items()}


def _unowned_buffers(
    module: Holder, setups: Iterable[Setup], model: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Names the buffers of optimizers that are not given, since a graph includes those too."""
    known = {*model.values(), *(v for setup in setups for v in setup.variables())}
    # Among several, a discarded one would pass for another, or be missed when the file is loaded.
    if sum(bool(_ONE_FOR_EACH_OWNER.search(name)) for _, name, _ in _buffers(module, known)) > 1:
        collect_garbage()
    unowned, uses = {}, Counter[str]()
    for prefix, own_name, buffer in _buffers(module, known):
        # Numbered afresh, since a suffix may be due to an optimizer that has been discarded.
        name = BUFFERS + prefix + re.sub(r"_\d+$", "", own_name)
        unowned[f"{name}_{uses[name]}" if uses[name] else name] = buffer
        uses[name] += 1
    return unowned


def _buffers(module: Holder, but: Container[Tensor]) -> Iterator[tuple[str, str, Tensor]]:
    """Yields the buffers of whole graphs, each with its graph's prefix and its own name."""
    for prefix, part in parts_of(module):
        if isinstance(part, Graph):
            for variable in map(part.core.tensors.handle, part.core.variables.internal()):
                if is_buffer(variable) and variable not in but:
                    yield prefix, variable.name or "", variable


def _setups(
    optimizers: Mapping[str, Optimizer], configs: Mapping[str, Any], problems: list[str]
) -> dict[str, Setup]:
    """Returns what each optimizer becomes under its saved config, if it can take that."""
    if optimizers and optimizers.keys() != configs.keys():
        problems.append(
            f"it was saved with {_described(configs)}, but is given {_described(optimizers)}"
        )
    setups = {}
    for name in optimizers.keys() & configs.keys():
        try:
            setups[name] = optimizers[name]._planned(configs[name])
        except GraphError as error:
            problems.append(f"{_described([name])} cannot take its saved config: {error.message}")
    return dict(sorted(setups.items()))


def _described(names: Iterable[str]) -> str:
    each = [f"the optimizer {name!r}" if name else "an unnamed optimizer" for name in names]
    return " and ".join(each) or "no optimizer"
