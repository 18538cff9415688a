"""`Program`, a compiled graph, and the path that each of its calls takes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from graphcore.backend import (
    Backend,
    DeviceBackend,
    KernelInfo,
    Runner,
    composites_of,
    find_backend,
    thread_count,
)
from graphcore.compilers.passes import Pass
from graphcore.errors import BoundsError, OutOfMemoryError
from graphcore.ir import Module
from graphcore.ir.dtypes import Array
from graphcore.language.functions import weak_types
from graphcore.language.functions.operands import own_node
from graphcore.language.snapshot import Outputs, Updates, flatten, snapshot, stated_updates
from graphcore.language.tensor import Tensor, listed
from graphcore.program import finite_check, keeping, tuning
from graphcore.program.cache_lengths import CacheLengths
from graphcore.program.call_arguments import CallArguments, Extras
from graphcore.program.call_dims import CallDims
from graphcore.program.dry_runs import DryRuns
from graphcore.program.lockstep import Lockstep, sharded
from graphcore.program.profiling import Profile
from graphcore.runtime.pipelines import optimize, pipeline
from graphcore.runtime.ranks import job
from graphcore.runtime.variables import Lease

if TYPE_CHECKING:
    from graphcore.language.graph import Graph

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
        *,
        read_only: bool = False,
        keep: Tensor | Iterable[Tensor] = (),
        check_finite: bool = False,
        tune: bool | float = False,
        shard: Any = None,
    ) -> None:
        """With `read_only`, not even the updates that ride on the outputs are applied."""
        seconds = tuning.budget(tune)
        tensors, self._rebuild = flatten(outputs)
        kept = listed("keep", () if keep is None else keep)
        for tensor in kept:
            own_node(graph, tensor, "keep")
        if read_only:
            whole = Module.of(own_node(graph, tensor, "eval") for tensor in tensors)
        else:
            whole = snapshot(graph, [*tensors, *kept], updates)
        self.graph = graph
        self.inputs: dict[str, Tensor] = {n.attrs["name"]: graph._wrap(n) for n in whole.inputs}
        """The inputs that a call needs, by name."""
        self.updates = {graph._wrap(old): graph._wrap(new) for old, new in whole.updates.items()}
        """The next value of each variable that a call changes."""
        dim_names = whole.dim_names()
        self._arguments = CallArguments(graph, self.inputs, dim_names, inputs)
        stated = [variable for variable, _ in stated_updates(updates)]
        self._asked_for = [*tensors, *kept, *stated, *map(self.updates.__getitem__, stated)]
        """What `delete_inputs` has to leave computable."""

        variables = {node: graph._slots[node] for node in whole.variables}
        whole, keepers = keeping.with_keepers(graph, whole, len(tensors))
        whole, slots = weak_types.resolved(whole), variables | keepers
        self._kept = list(keepers.values())
        self._cache_lengths = CacheLengths(whole, graph._caches, slots)
        self._overwritten = keeping.overwritten(whole, slots)
        self._replay = finite_check.Replay(whole.unrounded(), slots) if check_finite else None

        chosen = find_backend(backend)
        if isinstance(chosen, DeviceBackend):
            chosen.check()
        source = whole if shard is None else sharded(graph, whole, shard)
        checked = finite_check.with_alarm(source) if check_finite else source
        self.module = optimize(checked, pipeline(passes, chosen.passes), composites_of(chosen))
        """The computation, after the passes."""
        if on_ranks := shard is not None or self.module.effects:
            job.join()  # Before the threads are counted, as ranks share out their host's cores.
        self._executable = chosen.compile(self.module, thread_count(threads))
        if on_ranks:
            self._lockstep = Lockstep(graph, whole, self.module, self._executable)
        self._slots = [slots[node] for node in self.module.variables]
        self._dims = CallDims(graph, dim_names, source, self.module)
        self._dry_runs = DryRuns(self._executable, self.module, self._slots, seconds)

        # All that a call looks at is worked out here, since a small one is mostly Python's time.
        self._dtypes = [(name, tensor.dtype) for name, tensor in self.inputs.items()]
        order = {name: at for at, name in enumerate(self.inputs)}
        picks = [order[node.attrs["name"]] for node in self.module.inputs]
        self._picks = None if picks == list(order.values()) else picks
        self._resizable = list(self._dims.variables.values())
        self._written = [slots[node] for node in self.module.updates]
        self._lease = Lease() if self._written and not isinstance(chosen, DeviceBackend) else None
        self._guarded = graph._lock.writing if source.updates else graph._lock.reading
        self._prepared: dict[Hashable, Runner] = {}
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
        return self._executable.scratch_bytes(self._dims.completed(self._arguments.dims(dims)))

    def profile(self, /, *positional: Any, **named: Any) -> Profile:
        """Times each kernel on these inputs, given as for a call. No variable changes."""
        values, extras = self._arguments.read(positional, named)

        def timed() -> Profile:
            try:
                return self._dry_runs.profile(self._dims.of_call(values, extras), self._fed(values))
            except BoundsError as error:
                self._explain(error, values, extras)
                raise

        if self._overwritten:
            filled = partial(keeping.filling, self._overwritten, timed, writes=False)
            return self.graph._lock.writing(filled)
        return self.graph._lock.reading(timed)

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        """Runs the program on inputs given by name, by position or in one mapping."""
        if self._lockstep:
            return self._lockstep.call(partial(self._in_step, self._lockstep, positional, named))
        # This is `CallArguments.read`, less the steps that a call with ready arrays does not need.
        if positional:
            named = self._arguments.by_name(positional, named)
        values = []
        for name, dtype in self._dtypes:
            value = named.get(name)
            if type(value) is not np.ndarray or value.dtype is not dtype or not value.flags.carray:
                value = self._arguments.array(name, named)
            values.append(value)
        extras = self._arguments.extras(named) if len(named) > len(values) else ()
        if self._overwritten:
            run = partial(self._run, values, extras)
            return self._rebuild(iter(self._guarded(keeping.filling, self._overwritten, run)))
        return self._rebuild(iter(self._guarded(self._run, values, extras)))

    def _in_step(self, ranks: Lockstep, positional: Sequence[Any], named: dict[str, Any]) -> Any:
        """A call on every rank. It may take in rank 0's variables, so it counts as writing."""
        run = partial(ranks.run, partial(self._run, *self._arguments.read(positional, named)))
        results = self.graph._lock.writing(keeping.filling, self._overwritten, run)
        return self._rebuild(iter(results))

    def _run(self, values: list[Array], extras: Extras) -> list[Array]:
        shapes: list[Hashable] = [extras]
        for value in values:
            shapes.append(value.shape)
        for slot in self._resizable:
            shapes.append(slot.sizes)
        runner = self._prepared.get(key := tuple(shapes)) or self._prepare(key, values, extras)
        if lease := self._lease:
            if not lease.holds:
                lease.take(self._written)
            lease.calls += 1
        fed = values if self._picks is None else list(map(values.__getitem__, self._picks))
        try:
            return runner(fed, self._slots)
        except BoundsError as error:
            self._explain(error, values, extras)
            raise
        except OutOfMemoryError:
            raise
        except MemoryError as error:
            raise OutOfMemoryError(f"there is not enough memory for this call: {error}") from None

    def _prepare(self, key: Hashable, values: list[Array], extras: Extras) -> Runner:
        """The runner for calls like this one, which is kept under `key` once tuning is done."""
        sizes = self._dims.of_call(values, extras)
        is_tuned = self._dry_runs.tune(sizes, self._fed(values))
        runner = (self._lockstep or self._executable).prepare(sizes)
        runner = self._cache_lengths.guarding(runner, sizes)
        if self._kept and sizes:
            runner = keeping.noting_dims(runner, self._kept, sizes)
        if len(self._prepared) >= MAX_PREPARED:
            self._prepared.clear()
        if is_tuned:
            self._prepared[key] = runner
        return runner

    def _fed(self, values: list[Array]) -> list[Array]:
        """The inputs that the passes have left, in their order. `_run` has this written out."""
        return values if self._picks is None else list(map(values.__getitem__, self._picks))

    def _explain(self, error: BoundsError, values: Sequence[Array], extras: Extras) -> None:
        """Raises the error of `check_finite`, if that is what `error` stands for."""
        if self._replay and finite_check.is_alarm(error):
            raise self._replay.explain(values, self._dims.of_call(values, extras)) from None
