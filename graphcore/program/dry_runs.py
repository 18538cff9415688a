"""Runs a program to tune it or to profile it, and leaves its variables as they were."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial

from graphcore.backend import Executable, Timed, Timer
from graphcore.errors import BackendError
from graphcore.ir import Module
from graphcore.ir.dtypes import Array
from graphcore.ir.ops.checks import ERRORS
from graphcore.program import profiling, tuning
from graphcore.runtime.variables import Slot


class DryRuns:
    def __init__(
        self, executable: Executable, module: Module, slots: Sequence[Slot], seconds: float
    ) -> None:
        """Tuning may take `seconds`, if the backend has anything to tune."""
        self._executable, self._slots, self._seconds = executable, slots, seconds
        self._written = [node in module.updates for node in module.variables]
        self._untuned = executable if seconds and isinstance(executable, tuning.Tunable) else None

    def tune(self, sizes: Mapping[str, int], inputs: Sequence[Array]) -> bool:
        """Once; and gives whether that is done. Inputs that fail a check are left for the call."""
        if untuned := self._untuned:
            with contextlib.suppress(*ERRORS.values()):
                tuning.search(untuned, sizes, partial(self._timed, inputs), self._seconds)
                self._untuned = None
        return self._untuned is None

    def profile(self, sizes: Mapping[str, int], inputs: Sequence[Array]) -> profiling.Profile:
        if not isinstance(executable := self._executable, Timed):
            raise BackendError("profile: this program's backend cannot time its kernels")
        self.tune(sizes, inputs)
        call = partial(self._timed, inputs, executable.timer(sizes))
        return profiling.measure(self._executable.kernels, sizes, call)

    def _timed(self, inputs: Sequence[Array], timer: Timer) -> Sequence[float]:
        pairs = zip(self._slots, self._written, strict=True)
        return timer(inputs, [slot.copy() if changes else slot for slot, changes in pairs])
