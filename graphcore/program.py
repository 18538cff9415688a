"""`Program`, a compiled graph: it checks a call's arrays, finds its dims, and runs the backend."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from graphcore import arrays, finite_check, keeping, tuning
from graphcore.backend import (
    Backend,
    DeviceBackend,
    KernelInfo,
    Runner,
    Timed,
    composites_of,
    find_backend,
    thread_count,
)
from graphcore.functions.operands import own_node
from graphcore.ir import Module, Node, dims, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.errors import BackendError, BoundsError, InputError, OutOfMemoryError, UsageError
from graphcore.ir.spec import resolve_shape
from graphcore.passes import Pass, optimize, pipeline
from graphcore.profiling import Profile, measure
from graphcore.ranks import job
from graphcore.ranks.lockstep import Lockstep, sharded
from graphcore.signature import Extent, solve_dims
from graphcore.snapshot import Outputs, Updates, flatten, snapshot, stated_updates
from graphcore.tensor import Tensor, listed
from graphcore.variables import Lease, Slot

if TYPE_CHECKING:
    from graphcore.graph import Graph

MAX_PREPARED = 256
"""How many sets of sizes a program stays ready for. Readying one costs no compilation."""


class Program:
    """What `Graph.compile` returns. Call it with NumPy arrays, and it returns new ones."""

    _lockstep: Lockstep | None = None

    def __init__(
        self,
        graph: Graph,
        outputs: Outputs,
        inputs: Sequence[Tensor] | None = None,
        updates: Updates = None,
        backend: str | Backend | None = None,
        passes: Sequence[str | Pass] | None = None,
        threads: int | None = None,
        read_only: bool = False,
        keep: Tensor | Iterable[Tensor] = (),
        check_finite: bool = False,
        tune: bool | float = False,
        shard: Any = None,
    ) -> None:
        seconds = tuning.budget(tune)
        tensors, self._rebuild = flatten(outputs)
        kept = listed("keep", () if keep is None else keep)
        for tensor in kept:
            own_node(graph, tensor, "keep")
        if read_only:
            source = Module.of(own_node(graph, tensor, "eval") for tensor in tensors)
        else:
            source = snapshot(graph, [*tensors, *kept], updates)
        self.graph = graph
        self.inputs: dict[str, Tensor] = {n.attrs["name"]: graph._wrap(n) for n in source.inputs}
        """The inputs that a call needs, by name."""
        self.updates = {graph._wrap(old): graph._wrap(new) for old, new in source.updates.items()}
        """The next value of each variable that a call changes."""
        self._positional = self._positional_names(inputs)
        stated = [variable for variable, _ in stated_updates(updates)]
        self._asked_for = [*tensors, *kept, *stated, *map(self.updates.__getitem__, stated)]
        """What `delete_inputs` has to leave computable."""

        slots = {node: graph._slots[node] for node in source.variables}
        source, keepers = keeping.with_keepers(graph, source, len(tensors))
        slots |= keepers
        self._kept = list(keepers.values())
        self._overwritten = keeping.overwritten(source, slots)
        self._replay = finite_check.Replay(source, slots) if check_finite else None

        chosen = find_backend(backend)
        if isinstance(chosen, DeviceBackend):
            chosen.check()
        whole = source
        if shard is not None:
            source = sharded(graph, source, shard)
        checked = finite_check.with_alarm(source) if check_finite else source
        self.module = optimize(checked, pipeline(passes, chosen.passes), composites_of(chosen))
        """The computation, after the passes."""
        if shard is not None or self.module.effects:
            job.join()  # Before the threads are counted, as ranks share out their host's cores.
        self._executable = chosen.compile(self.module, thread_count(threads))
        self._tuning_seconds = seconds and seconds * isinstance(self._executable, tuning.Tunable)

        self._dtypes = [(name, tensor.dtype) for name, tensor in self.inputs.items()]
        order = {name: at for at, name in enumerate(self.inputs)}
        fed = [order[node.attrs["name"]] for node in self.module.inputs]
        self._fed = None if fed == list(order.values()) else fed
        self._slots = [slots[node] for node in self.module.variables]
        self._written = [slots[node] for node in self.module.updates]
        self._lease = Lease() if self._written and not isinstance(chosen, DeviceBackend) else None
        self._dim_names = whole.dim_names()
        # The source's too, so that no pass can drop what keeps a kernel inside its buffers.
        self._constraints = tuple(dict.fromkeys(source.constraints + self.module.constraints))
        self._resizable = self._variables_that_fix_dims(source)
        self._guarded = graph._lock.writing if source.updates else graph._lock.reading
        self._prepared: dict[Hashable, Runner] = {}
        if shard is not None or self.module.effects:
            alike = {node: slot for node, slot in slots.items() if node not in keepers}
            self._lockstep = Lockstep(whole, self.module, self._executable, alike)
        graph._programs.add(self)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {tensor.spec}" for name, tensor in self.inputs.items())
        outputs = ", ".join(str(node.spec) for node in self.module.outputs)
        return f"<Program ({inputs}) -> ({outputs}), {len(self.kernels)} kernels>"

    @property
    def kernels(self) -> Sequence[KernelInfo]:
        """The steps of a call, in order."""
        return self._executable.kernels

    def scratch_bytes(self, /, **dims: int) -> int:
        """The memory that a call needs at these dims, beyond its inputs, outputs and variables."""
        given = self._given_dims(dims)
        sizes = self._noted_dims() | solve_dims(self._state_extents(), {}) | given
        return self._executable.scratch_bytes(self._checked_dims(sizes))

    def profile(self, /, *positional: Any, **named: Any) -> Profile:
        """Times each kernel on these inputs, given as for a call. No variable changes."""
        if not isinstance(executable := self._executable, Timed):
            raise BackendError("profile: this program's backend cannot time its kernels")
        named = self._by_name(positional, named) if positional else named
        values = [self._converted(name, named) for name in self.inputs]

        def timed() -> Profile:
            self._tune(sizes := self._dims(values, extra), values)
            timer = executable.timer(sizes)
            fed = values if self._fed is None else [values[at] for at in self._fed]
            written = [node in self.module.updates for node in self.module.variables]
            try:
                return measure(self.kernels, sizes, partial(timer, fed), self._slots, written)
            except BoundsError as error:
                self._explain(error, values, extra)
                raise

        extra = self._extra(named)
        if self._overwritten:
            return self.graph._lock.writing(
                lambda: keeping.filling(self._overwritten, timed, writes=False)
            )
        return self.graph._lock.reading(timed)

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        """Runs the program on inputs given by name, by position or in one mapping."""
        if self._lockstep:
            return self._lockstep.call(partial(self._in_step, self._lockstep, positional, named))
        if positional:
            named = self._by_name(positional, named)
        values = []
        for name, dtype in self._dtypes:
            value = named.get(name)
            if type(value) is not np.ndarray or value.dtype is not dtype or not value.flags.carray:
                value = self._converted(name, named)
            values.append(value)
        extra = self._extra(named) if len(named) > len(values) else ()
        if self._overwritten:
            run = partial(self._run, values, extra)
            return self._rebuild(iter(self._guarded(keeping.filling, self._overwritten, run)))
        return self._rebuild(iter(self._guarded(self._run, values, extra)))

    def _in_step(self, ranks: Lockstep, positional: Sequence[Any], named: dict[str, Any]) -> Any:
        """A call on every rank. It may take in rank 0's variables, so it counts as writing."""
        named = self._by_name(positional, named)
        values = [self._converted(name, named) for name in self.inputs]
        run = partial(ranks.run, partial(self._run, values, self._extra(named)))
        results = self.graph._lock.writing(keeping.filling, self._overwritten, run)
        return self._rebuild(iter(results))

    def _run(self, values: list[Array], extra: tuple[tuple[str, Any], ...]) -> list[Array]:
        key: list[Hashable] = [extra]
        for value in values:
            key.append(value.shape)
        for _, slot in self._resizable:
            key.append(slot.sizes)
        runner = self._prepared.get(sizes := tuple(key))
        if runner is None:
            if len(self._prepared) >= MAX_PREPARED:
                self._prepared.clear()
            self._tune(found := self._dims(values, extra), values)
            runner = self._prepare(found)
            if not self._tuning_seconds:
                self._prepared[sizes] = runner
        if lease := self._lease:
            if not lease.holds:
                lease.take(self._written)
            lease.calls += 1
        try:
            return runner(
                values if self._fed is None else [values[at] for at in self._fed], self._slots
            )
        except BoundsError as error:
            self._explain(error, values, extra)
            raise
        except MemoryError as error:
            if isinstance(error, OutOfMemoryError):
                raise
            raise OutOfMemoryError(f"there is not enough memory for this call: {error}") from None

    def _tune(self, sizes: Mapping[str, int], values: Sequence[Array]) -> None:
        """Once. Inputs that fail a check are left for the call itself to report."""
        if (seconds := self._tuning_seconds) and isinstance(self._executable, tuning.Tunable):
            fed = values if self._fed is None else [values[at] for at in self._fed]
            written = [node in self.module.updates for node in self.module.variables]
            with contextlib.suppress(BoundsError):
                tuning.search(self._executable, sizes, fed, self._slots, written, seconds)
                self._tuning_seconds = 0

    def _prepare(self, sizes: Mapping[str, int]) -> Runner:
        runner = (self._lockstep or self._executable).prepare(sizes)
        return keeping.noting_dims(runner, self._kept, sizes) if self._kept and sizes else runner

    def _explain(
        self, error: BoundsError, values: Sequence[Array], extra: Sequence[tuple[str, Any]]
    ) -> None:
        """Raises the error of `check_finite`, if that is what `error` stands for."""
        if self._replay and finite_check.is_alarm(error):
            raise self._replay.explain(values, self._dims(values, extra)) from None

    def _positional_names(self, inputs: Sequence[Tensor] | None) -> list[str]:
        if inputs is None:
            return list(self.inputs) if len(self.inputs) == 1 else []
        names = []
        for tensor in [inputs] if isinstance(inputs, Tensor) else inputs:
            node = own_node(self.graph, tensor, "inputs")
            if node.op is not ops.input_ or tensor.name in names:
                raise UsageError(f"inputs: {tensor} is not an input, or is listed twice")
            names.append(node.attrs["name"])
        return names

    def _variables_that_fix_dims(self, source: Module) -> list[tuple[Node, Slot]]:
        """The module's variables with named dims, and any other that alone gives a dim's size."""
        own = set(source.variables)
        loose = self._dim_names - dims.symbols(n for x in [*source.inputs, *own] for n in x.shape)
        return [
            (node, slot)
            for node, slot in list(self.graph._slots.items())
            if (names := dims.symbols(node.shape)) and (node in own or names & loose)
        ]

    def _by_name(self, positional: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        if len(positional) == 1 and isinstance(positional[0], Mapping):
            given = dict(positional[0])
        elif len(positional) <= len(self._positional):
            given = dict(zip(self._positional, positional, strict=False))
        else:
            raise InputError(
                f"the program takes {len(self._positional)} inputs by position, not "
                f"{len(positional)}; name them ({', '.join(self.inputs)}), or give `inputs=`"
            )
        if named and (twice := given.keys() & named.keys()):
            raise InputError(f"the input {min(twice)!r} is given twice")
        return given | named

    def _converted(self, name: str, named: Mapping[str, Any]) -> Array:
        if name not in named:
            self._extra(named)  # A misspelt name is the likelier fault.
            raise InputError(f"the input {name!r}, {self.inputs[name].spec}, is missing")
        array = arrays.fit(named[name], self.inputs[name].dtype, f"input {name!r}")
        return np.require(array, requirements=["C", "A"])

    def _extra(self, named: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
        """The dims that a call names, and the shapes of the graph's other inputs that it gives."""
        others = {name: value for name, value in named.items() if name not in self.inputs}
        unused = [name for name in others if self.graph._input_spec(name)]
        shapes = [(name, arrays.shape_of(others.pop(name))) for name in unused]
        return *shapes, *self._given_dims(others).items()

    def _given_dims(self, named: Mapping[str, Any]) -> dict[str, int]:
        for name, value in named.items():
            if name not in self._dim_names:
                known = ", ".join(map(repr, [*self.inputs, *sorted(self._dim_names)])) or "none"
                raise InputError(f"{name!r} is not an input or a dim; the program has {known}")
            whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
            if not whole or not 0 <= value < 2**63:
                raise InputError(
                    f"the dim {name!r} must be a whole number from 0 up, not {value!r}"
                )
        return {name: operator.index(value) for name, value in named.items()}

    def _state_extents(self) -> list[Extent]:
        return [
            Extent(f"variable {node.attrs['name']!r}", node.spec, slot.shape)
            for node, slot in self._resizable
            if not slot.is_empty
        ]

    def _noted_dims(self) -> dict[str, int]:
        """For the variables that were kept tensors, the dims that made their present values."""
        sizes: dict[str, int] = {}
        for node, slot in self._resizable:
            noted = dict(slot.dims)
            if noted and not slot.is_empty and resolve_shape(node.shape, noted) == slot.shape:
                sizes |= {name: noted[name] for name in dims.symbols(node.shape)}
        return sizes

    def _dims(self, values: Sequence[Array], extra: Sequence[tuple[str, Any]]) -> dict[str, int]:
        extents = self._state_extents() + [
            Extent(f"input {name!r}", tensor.spec, value.shape)
            for (name, tensor), value in zip(self.inputs.items(), values, strict=True)
        ]
        sizes = solve_dims(extents, {name: size for name, size in extra if isinstance(size, int)})
        if not self._dim_names <= sizes.keys():
            # An input that is otherwise ignored may be all that gives a dim, as in zeros(x.shape).
            for name, shape in extra:
                if isinstance(shape, tuple) and (spec := self.graph._input_spec(name)):
                    extents.append(Extent(f"input {name!r}", spec, shape))
            sizes = solve_dims(extents, sizes)
            sizes = solve_dims(extents, self._noted_dims() | sizes)
        return self._checked_dims(sizes)

    def _checked_dims(self, sizes: dict[str, int]) -> dict[str, int]:
        if missing := self._dim_names - sizes.keys():
            for node, slot in self._resizable:
                if missing & dims.symbols(node.shape):
                    slot.check()
            name = min(missing)
            raise InputError(f"no input fixes the dim {name!r}; pass it by name, as {name}=...")
        for constraint in self._constraints:
            constraint.check(sizes)
        return sizes
