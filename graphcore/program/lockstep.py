"""Runs a sharded program's calls on all ranks as one: all of them succeed, or all of them raise."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from graphcore.backend import Executable, Hosted, Runner
from graphcore.errors import BackendError, JobError
from graphcore.ir import Module, Node, dims, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.node import ancestry
from graphcore.runtime.ranks import job
from graphcore.runtime.ranks.collectives import Collective, Term, checksum, terms_of
from graphcore.runtime.variables import Slot, aligned_empty, replace_all

Result = TypeVar("Result")

_DIFFERENT_GRAPHS = "the ranks' graphs differ, or they are calling different programs"
_DIFFERENT_VALUES = (
    "the ranks would update their variables differently: an input or a dim that is not sharded "
    "has to be the same on all of them"
)


@dataclass(slots=True)
class _Synced:
    """The version at which a variable was last known to be the same on every rank, if ever."""

    version: Hashable = None


_synced: WeakKeyDictionary[Slot, _Synced] = WeakKeyDictionary()
"""Shared by all programs. Each looks its variables up once, since a weak key is slow to find."""


class Lockstep:
    """Keeps a program's calls in step across the ranks, as the `Host` of its runners."""

    def __init__(
        self,
        slots: Mapping[Node, Slot],
        counters: Iterable[Node],
        source: Module,
        module: Module,
        executable: Executable,
    ) -> None:
        if module.effects and not isinstance(executable, Hosted):
            raise BackendError("this backend cannot run an all-reduce: it has no `hosted` method")
        self._job, self._module, self._executable = job.join(), module, executable
        self._slots = list(slots.items())
        """The variables that ranks hold alike, which are all but the kept tensors."""
        self._synced = [(slot, _synced.setdefault(slot, _Synced())) for slot in slots.values()]
        self._counters = set(counters)
        # The passes may differ, as they do between backends, so long as the messages are alike.
        messages = [
            Term(f"all_reduce {x.attrs} of {ops.bucket_of(x).packed}") for x in module.effects
        ]
        terms = [*terms_of(source), *messages]
        self._call_start = Collective.of("calling a program", _DIFFERENT_GRAPHS, terms)
        self._within_call = self._call_start
        self._owes_outcome = False
        """Whether the other ranks are yet to learn how this one's call has gone."""

        updates = [value for variable, value in module.updates.items() if variable in slots]
        common = ancestry(updates, lambda node: () if node.op is ops.all_reduce else node.operands)
        sent = [size for node in module.effects for part in node.operands for size in part.shape]
        self._common_inputs = [(at, x) for at, x in enumerate(module.inputs) if x in common]
        self._common_dims = sorted(dims.symbols([*sent, *(n for x in common for n in x.sizes())]))

    def call(self, function: Callable[[], Result]) -> Result:
        """Runs `function`, which is the whole of a call, and has the others raise if it does."""
        return self._job.exclusively(partial(self._call, function))

    def run(self, function: Callable[[], Result]) -> Result:
        """Broadcasts rank 0's value of each variable that has been set, then runs `function`."""
        stale = [
            at for at, (slot, synced) in enumerate(self._synced) if synced.version != slot.version
        ]
        self._owes_outcome = False  # If the rendezvous raises, it does on every rank.
        needs_sync = self._job.compare_batches(self._call_start, needs_sync=bool(stale))
        self._owes_outcome = True
        if needs_sync and self._job.size > 1:
            anywhere = sorted(set().union(*self._job.gather(stale)))
            self._broadcast([self._slots[at] for at in anywhere])
        result = function()
        for slot, synced in self._synced:
            synced.version = slot.version
        return result

    def prepare(self, sizes: Mapping[str, int]) -> Runner:
        executable, has_effects = self._executable, bool(self._module.effects)
        if has_effects and isinstance(executable, Hosted):
            runner = executable.hosted(sizes, self)
        else:
            runner = executable.prepare(sizes)
        common = [Term(f"the dim {name!r} = {sizes[name]}") for name in self._common_dims]

        def run(inputs: Sequence[Array], slots: Sequence[Slot]) -> list[Array]:
            values = (
                Term(f"the input {x.attrs['name']!r}, with the checksum {checksum(inputs[at])}")
                for at, x in self._common_inputs
            )
            self._within_call = Collective.of(
                "within a call", _DIFFERENT_VALUES, [*common, *values]
            )
            if has_effects:
                return runner(inputs, slots)
            # With no host step to stop at, a rank can learn of a failure only after its own call.
            self._rendezvous(self._within_call)
            outputs = runner(inputs, slots)
            self.commit()
            return outputs

        return run

    def all_reduce(self, node: Node, bucket: Array, /) -> None:
        self._rendezvous(self._within_call)
        self._job.all_reduce(bucket, node.attrs["combine"])

    def commit(self) -> None:
        self._rendezvous(self._within_call)
        self._owes_outcome = False

    def _call(self, function: Callable[[], Result]) -> Result:
        self._owes_outcome = True
        try:
            return function()
        except Exception as error:
            if self._owes_outcome:
                self._job.rendezvous(self._call_start, error=error)
            raise

    def _rendezvous(self, collective: Collective) -> None:
        self._owes_outcome = False
        self._job.rendezvous(collective)
        self._owes_outcome = True

    def _broadcast(self, variables: Sequence[tuple[Node, Slot]]) -> None:
        """Gives every rank the values that rank 0 has of `variables`.

        All that can fail on one rank comes before a rendezvous, so no transfer is left waiting.
        """
        first = self._job.rank == 0
        arrays = [slot.array for _, slot in variables] if first else []
        self._rendezvous(self._call_start)
        shapes = self._job.gather([array.shape for array in arrays])[0]
        if not first:
            arrays = [
                aligned_empty(s, x.dtype) for (x, _), s in zip(variables, shapes, strict=True)
            ]
        self._rendezvous(self._call_start)
        for array in arrays:
            self._job.broadcast(array)
        if not first:
            for (variable, slot), array in zip(variables, arrays, strict=True):
                self._check_nothing_lost(variable, slot, array)
            replace_all([slot for _, slot in variables], arrays)

    def _check_nothing_lost(self, variable: Node, slot: Slot, array: Array) -> None:
        """Raises if rank 0's value, `array`, would undo a change that this rank has made."""
        name = variable.attrs["name"]
        is_changed = _synced[slot].version not in (None, slot.version)
        if (
            is_changed
            and variable not in self._counters
            and checksum(slot.array) != checksum(array)
        ):
            raise JobError(
                f"the variable {name!r} was changed outside a sharded program, to a value that "
                "rank 0 does not have, and that change would be lost. Compile the program that "
                "updates it with `shard`, or set it alike on every rank, or on rank 0 alone"
            )
