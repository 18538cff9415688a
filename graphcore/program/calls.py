"""`Calls`, which runs a built module on arrays, and on the slots that hold its variables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from graphcore.backend import MAX_PREPARED, Runner, Timed, Timer
from graphcore.errors import BackendError, FloatError, OutOfMemoryError
from graphcore.ir import Node, TensorSpec
from graphcore.ir.dtypes import Array
from graphcore.ir.module import unread_variables
from graphcore.ir.ops.checks import ERRORS
from graphcore.program import finite_check, keeping, profiling, tuning
from graphcore.program.build import Built
from graphcore.program.cache_lengths import CacheLengths
from graphcore.program.call_dims import CallDims, Extras
from graphcore.program.lockstep import Lockstep
from graphcore.runtime.variables import Lease, Slot


class Calls:
    """Runs, tunes and profiles a built module. Its owner locks, and converts the arguments."""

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
        """Binds `built` to `slots`. Those beyond its own, and `other_inputs`, give its dims.

        The rest say which variables hold kept tensors, key-value caches, and the counters of draws.
        """
        whole, source, module, self._executable, options, on_ranks, on_device, self._borrower = (
            built
        )
        self.variables = own = {node: slots[node] for node in whole.variables}
        self.dims = CallDims(built, slots, other_inputs)
        self.lockstep = None
        if on_ranks:
            alike = {node: slot for node, slot in own.items() if node not in kept}
            self.lockstep = Lockstep(alike, counters, whole, module, self._executable)
        self.writes = on_ranks or bool(source.updates)
        """Whether a call may change a variable. One on ranks may take in rank 0's."""
        self.is_stateless = not slots and not self.writes
        """Whether a call touches no variable, and so needs no lock."""
        self.overwritten = {own[node]: node for node in unread_variables(whole)}
        """The slots that a call writes and never reads, so that they may be empty before it."""
        self._kept = [own[node] for node in kept]
        self.cache_lengths = CacheLengths(whole, caches, own)
        self._replay = finite_check.Replay(whole.unrounded(), own) if options.check_finite else None
        self._slots = [own[node] for node in module.variables]
        self._tune_seconds = options.tune_seconds
        """0 once the program is tuned."""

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
        return (
            self._run_in_full if self.overwritten or self.lockstep or self._borrower else self._run
        )

    def profile(self, values: list[Array], extras: Extras) -> profiling.Profile:
        """Times each kernel of a call. It fills the `overwritten` slots for as long as it takes."""
        if not isinstance(executable := self._executable, Timed):
            raise BackendError("profile: this program's backend cannot time its kernels")

        def timed() -> profiling.Profile:
            sizes = self.dims.of_call(values, extras)
            self._tune(sizes, values)
            try:
                call = partial(self._timed, values, executable.timer(sizes))
                return profiling.measure(self._executable.kernels, sizes, call)
            except FloatError:
                self._explain(values, extras)
                raise

        return keeping.filling(self.overwritten, timed, writes=False)

    def _run_in_full(self, values: list[Array], extras: Extras) -> list[Array]:
        run = partial(self._run, values, extras)
        in_step = partial(self.lockstep.run, run) if self.lockstep else run
        outputs = keeping.filling(self.overwritten, in_step)
        if self._borrower and not all(isinstance(value, np.ndarray) for value in values):
            # No kernel may have read the input that was on the device.
            return [self._borrower.upload(x) if isinstance(x, np.ndarray) else x for x in outputs]
        return outputs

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
        is_tuned = self._tune(sizes, values)
        runner = (self.lockstep or self._executable).prepare(sizes)
        runner = self.cache_lengths.guarding(runner, sizes)
        if self._kept and sizes:
            runner = keeping.noting_dims(runner, self._kept, sizes)
        if len(self._prepared) >= MAX_PREPARED:
            self._prepared.clear()
        if is_tuned:
            self._prepared[key] = runner
        return runner

    def _tune(self, sizes: Mapping[str, int], values: list[Array]) -> bool:
        """Tunes once, and returns whether that is done. A failed check is left for the call."""
        if not self._tune_seconds or not isinstance(self._executable, tuning.Tunable):
            return True
        with suppress(*ERRORS.values()):
            tuning.search(self._executable, sizes, partial(self._timed, values), self._tune_seconds)
            self._tune_seconds = 0
        return not self._tune_seconds

    def _timed(self, values: list[Array], timer: Timer) -> Sequence[float]:
        """Makes a dry run, on copies of the variables that a call would change."""
        fed = values if self._picks is None else list(map(values.__getitem__, self._picks))
        written = set(self._written)
        return timer(fed, [slot.copy() if slot in written else slot for slot in self._slots])

    def _explain(self, values: Sequence[Array], extras: Extras) -> None:
        """Raises the error that names the op at fault, if the program has `check_finite`."""
        if self._replay:
            raise self._replay.explain(
                [*map(np.asarray, values)], self.dims.of_call(values, extras)
            ) from None
