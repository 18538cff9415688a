"""`Calls`, which runs a built module on arrays, and on the slots that hold its variables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial

from graphcore.backend import Runner
from graphcore.errors import FloatError, OutOfMemoryError
from graphcore.ir import Node, TensorSpec
from graphcore.ir.dtypes import Array
from graphcore.ir.module import unread_variables
from graphcore.program import finite_check, keeping
from graphcore.program.build import Built
from graphcore.program.cache_lengths import CacheLengths
from graphcore.program.call_dims import CallDims, Extras
from graphcore.program.dry_runs import DryRuns
from graphcore.program.lockstep import Lockstep
from graphcore.program.profiling import Profile
from graphcore.runtime.variables import Lease, Slot

MAX_PREPARED = 256
"""How many sets of sizes a program stays ready for. Readying one costs no compilation."""


class Calls:
    """It takes no lock, and converts no argument: both are left to its owner."""

    def __init__(
        self,
        built: Built,
        slots: Mapping[Node, Slot],
        *,
        other_inputs: Mapping[str, TensorSpec] = {},
        kept: Collection[Node] = (),
        caches: Collection[Node] = (),
        counters: Collection[Node] = (),
    ) -> None:
        """`slots` and `other_inputs` may go beyond the module's own, and then give its dims.

        The rest say which variables hold kept tensors, key-value caches, and the counters of draws.
        """
        whole, source, module, self._executable, options, on_ranks, on_device = built
        own = {node: slots[node] for node in whole.variables}
        self.dims = CallDims(built, slots, other_inputs)
        self.lockstep = None
        if on_ranks:
            alike = {node: slot for node, slot in own.items() if node not in kept}
            self.lockstep = Lockstep(alike, counters, whole, module, self._executable)
        self.writes = on_ranks or bool(source.updates)
        """Whether a call may change a variable. One on ranks may take in rank 0's."""
        self.overwritten = {own[node]: node for node in unread_variables(whole)}
        """The slots that a call writes and never reads, so that they may be empty before it."""
        self._kept = [own[node] for node in kept]
        self._cache_lengths = CacheLengths(whole, caches, own)
        self._replay = finite_check.Replay(whole.unrounded(), own) if options.check_finite else None
        self._slots = [own[node] for node in module.variables]
        self._dry_runs = DryRuns(self._executable, module, self._slots, options.tune_seconds)

        # All that a call looks at is worked out here, since a small one is mostly Python's time.
        order = {node.attrs["name"]: at for at, node in enumerate(whole.inputs)}
        picks = [order[node.attrs["name"]] for node in module.inputs]
        self._picks = None if picks == list(order.values()) else picks
        self._resizable = list(self.dims.variables.values())
        self._written = [own[node] for node in module.updates]
        self._lease = Lease() if self._written and not on_device else None
        self._prepared: dict[Hashable, Runner] = {}

    @property
    def run(self) -> Callable[[list[Array], Extras], list[Array]]:
        """The function that makes a call: from an array for each input, to the outputs."""
        return self._run_in_full if self.overwritten or self.lockstep else self._run

    def profile(self, values: list[Array], extras: Extras) -> Profile:
        """Times each kernel of a call. It fills the `overwritten` slots for as long as it takes."""

        def timed() -> Profile:
            try:
                return self._dry_runs.profile(self.dims.of_call(values, extras), self._fed(values))
            except FloatError:
                self._explain(values, extras)
                raise

        return keeping.filling(self.overwritten, timed, writes=False)

    def _run_in_full(self, values: list[Array], extras: Extras) -> list[Array]:
        run = partial(self._run, values, extras)
        in_step = partial(self.lockstep.run, run) if self.lockstep else run
        return keeping.filling(self.overwritten, in_step)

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
        except FloatError:
            self._explain(values, extras)
            raise
        except OutOfMemoryError:
            raise
        except MemoryError as error:
            raise OutOfMemoryError(f"there is not enough memory for this call: {error}") from None

    def _prepare(self, key: Hashable, values: list[Array], extras: Extras) -> Runner:
        """The runner for calls like this one, which is kept under `key` once tuning is done."""
        sizes = self.dims.of_call(values, extras)
        is_tuned = self._dry_runs.tune(sizes, self._fed(values))
        runner = (self.lockstep or self._executable).prepare(sizes)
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

    def _explain(self, values: Sequence[Array], extras: Extras) -> None:
        """Raises the error that names the op at fault, if the program has `check_finite`."""
        if self._replay:
            raise self._replay.explain(values, self.dims.of_call(values, extras)) from None
