"""`Program`, a compiled graph, which users call with their own arrays and names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from graphcore.backend import Backend, KernelInfo
from graphcore.errors import DTypeError, GraphError, UsageError
from graphcore.ir import Dim, Module, Node, dims
from graphcore.language.functions import weak_types
from graphcore.language.functions.operands import own_node
from graphcore.language.snapshot import Outputs, Updates, closed, flatten, snapshot, stated_updates
from graphcore.language.tensor import Tensor, listed
from graphcore.program import keeping
from graphcore.program.build import DEFAULTS, Options, build
from graphcore.program.call_arguments import CallArguments, positional_names
from graphcore.program.calls import Calls
from graphcore.program.profiling import Profile
from graphcore.program.recipe import Recipe, Settings
from graphcore.program.variants import Variants
from graphcore.runtime import cells
from graphcore.runtime.variables import Slot

if TYPE_CHECKING:
    from graphcore.language.graph import Graph


class Program:
    """A compiled graph, from `Graph.compile`. It takes NumPy arrays, and returns new ones."""

    def __init__(
        self,
        graph: Graph,
        outputs: Outputs,
        backend: str | Backend | None,
        options: Options = DEFAULTS,
        *,
        inputs: Sequence[Tensor] | None = None,
        updates: Updates = None,
        keep: Tensor | Iterable[Tensor] = (),
        shard: Any = None,
        read_only: bool = False,
    ) -> None:
        """Compiles `outputs`. With `read_only`, not even their state updates are applied."""
        tensors, self._rebuild = flatten(outputs)
        kept = listed("keep", () if keep is None else keep)
        for tensor in kept:
            own_node(graph, tensor, "keep")
        if read_only:
            nodes = (own_node(graph, tensor, "eval") for tensor in tensors)
            whole = closed(Module.of(nodes, None, graph.core.tensors.binders))
        else:
            whole = snapshot(graph, [*tensors, *kept], updates)
        self.graph, core = graph, graph.core
        self.inputs: dict[str, Tensor] = {n.attrs["name"]: core.wrap(n) for n in whole.inputs}
        """The inputs that a call needs, by name."""
        self.updates = {core.wrap(old): core.wrap(new) for old, new in whole.updates.items()}
        """The next value of each variable that a call changes."""
        stated = [variable for variable, _ in stated_updates(updates)]
        self.asked_for = [*tensors, *kept, *stated, *map(self.updates.__getitem__, stated)]
        """What `delete_inputs` has to leave computable."""
        by_position = positional_names(graph, self.inputs, inputs)
        if shard is not None:
            options = options._replace(shard=_sharded_dims(graph, whole, shard))
        self._recipe = Recipe(
            self._rebuild(iter(tensors)),
            list(kept),
            {variable: self.updates[variable] for variable in stated},
            Settings(backend, options, by_position, read_only),
        )

        own = {*whole.inputs, *whole.variables}
        unbound = whole.dim_names() - dims.symbols(size for node in own for size in node.shape)
        others = core.variables.with_dims(unbound, own)
        slots = {node: core.variables.slots[node] for node in [*whole.variables, *others]}
        whole, keepers = keeping.with_keepers(whole, len(tensors), partial(_kept_slot, graph))
        built = build(weak_types.resolved(whole), backend, options)
        self.module = built.module
        """The computation, after the passes."""
        self._source, self._executable = built.source, built.executable
        self._calls = calls = Calls(
            built,
            slots | keepers,
            other_inputs=core.tensors.input_specs,
            kept=keepers,
            caches=core.variables.caches,
            counters=core.random.counters().values(),
        )
        self._arguments = CallArguments(
            self.inputs,
            by_position,
            core.tensors.input_specs,
            calls.dims.names,
            core.origin.optional if core.origin else (),
            built.borrower,
        )
        self._run = cells.watching(
            calls.run, {node: slots[node] for node in whole.variables if node in slots}
        )
        self._lockstep = calls.lockstep
        self._dtypes = [(name, tensor.dtype) for name, tensor in self.inputs.items()]
        self._guarded = core.lock.writing if calls.writes else core.lock.reading
        self._variants = None
        if core.origin and not (stated or kept or self._lockstep):
            again = partial(Program, backend=backend, options=options, read_only=read_only)
            self._variants = Variants(graph, outputs, again)
        core.programs.add(self)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {tensor.spec}" for name, tensor in self.inputs.items())
        outputs = ", ".join(str(node.spec) for node in self.module.outputs)
        return f"<Program ({inputs}) -> ({outputs}), {len(self.kernels)} kernels>"

    def __copy__(self) -> Program:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Program:
        return self._recipe.copied(self.graph, memo)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe.reduced(self.graph)

    @property
    def kernels(self) -> Sequence[KernelInfo]:
        """The steps of a call, in order."""
        return self._executable.kernels

    def scratch_bytes(self, /, **dims: int) -> int:
        """The memory that a call needs at these dims, beyond its inputs, outputs and variables."""
        sizes = self._calls.dims.completed(self._arguments.dims(dims))
        return self._executable.scratch_bytes(sizes)

    def profile(self, /, *positional: Any, **named: Any) -> Profile:
        """Times each kernel on these inputs, given as for a call. No variable changes."""
        lock, named = self.graph.core.lock, self._arguments.by_name(positional, named)
        guarded = lock.writing if self._calls.overwritten else lock.reading
        values = self._arguments.arrays(named)
        try:
            return guarded(self._calls.profile, values, self._arguments.extras(named))
        except GraphError as error:
            if not self._variants:
                raise
            refusal = error
        return self._variants.serve(named, refusal, Program.profile)

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        """Runs the program on inputs given by name, by position or in one mapping."""
        if self._lockstep:
            return self._lockstep.call(partial(self._call, positional, named))
        # This is `CallArguments.read`, less the steps that a call with ready arrays does not need.
        if positional:
            named = self._arguments.by_name(positional, named)
        values = []
        for name, dtype in self._dtypes:
            value = named.get(name)
            if type(value) is not np.ndarray or value.dtype is not dtype or not value.flags.carray:
                value = self._arguments.array(name, named)
            values.append(value)
        try:
            extras = self._arguments.extras(named) if len(named) > len(values) else ()
            if self._calls.is_stateless:
                return self._rebuild(iter(self._run(values, extras)))
            return self._rebuild(iter(self._guarded(self._run, values, extras)))
        except GraphError as error:
            if not self._variants:
                raise
            refusal = error
        return self._rebuild(iter(self._variants.serve(named, refusal, Program.__call__)))

    def _call(self, positional: Sequence[Any], named: dict[str, Any]) -> Any:
        values, extras = self._arguments.read(positional, named)
        return self._rebuild(iter(self._guarded(self._run, values, extras)))


def _kept_slot(graph: Graph, node: Node) -> Slot:
    reason = f"{graph.core.tensors.handle(node)} has no value yet: call a program that keeps it"
    return graph.core.variables.kept.setdefault(node, Slot(reason, trainable=False))


def _sharded_dims(graph: Graph, module: Module, shard: Any) -> list[str]:
    """The names of the dims in `compile`'s argument `shard`."""
    given = list(shard) if isinstance(shard, list | tuple) else [shard]
    names: list[Any] = [each.name if isinstance(each, Dim) else each for each in given]
    if not names or not all(isinstance(name, str) for name in names):
        raise DTypeError(f'shard names a dim, as in shard="batch", or several; not {shard!r}')
    declared = (size for tensor in graph.inputs.values() for size in tensor.shape)
    known = module.dim_names() | dims.symbols(declared)
    if unknown := [name for name in names if name not in known]:
        has = ", ".join(map(repr, sorted(known))) or "none"
        raise UsageError(
            f"shard: there is no dim {unknown[0]!r}; the graph has {has}. Shards vary in size, so "
            f"the inputs have to name it, as in g.input('x', ({unknown[0]!r}, 64))"
        )
    return names
