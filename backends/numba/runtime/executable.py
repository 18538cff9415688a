"""A compiled module: the kernels of a call, and those that run only when the weights change."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from graphcore.backend import Host, KernelInfo, Runner, Timer
from graphcore.backends.numba.codegen.prepacking import prepack
from graphcore.backends.numba.llvm import jit
from graphcore.backends.numba.llvm.target import Target, host
from graphcore.backends.numba.runtime import tuning
from graphcore.backends.numba.runtime.codes import Code, choose_codes
from graphcore.backends.numba.runtime.segment import Segment, load_codes
from graphcore.compilers.kernels.failures import SizeLimit
from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.compilers.schedule.hoisting import Hoisted, hoist
from graphcore.compilers.schedule.schedule import build_schedule
from graphcore.ir import Module
from graphcore.ir.dtypes import Array
from graphcore.ir.spec import resolve_shape
from graphcore.runtime import module_cache, progress
from graphcore.runtime.variables import Slot, aligned_empty

Result = TypeVar("Result")

_prepared: WeakValueDictionary[str, Array] = WeakValueDictionary()
"""Weights in their prepared form, for as long as any program uses them."""


class _Lowered(NamedTuple):
    """All that follows from a module and the target alone, which is kept for the next start."""

    hoisted: Hoisted
    codes: dict[Kernel, Code]
    limit: SizeLimit

    @classmethod
    def of(cls, module: Module, target: Target) -> _Lowered:
        progress.report("the schedule")
        hoisted = hoist(build_schedule(module), partial(prepack, target))
        return cls(hoisted, choose_codes(hoisted.schedule.kernels, target), SizeLimit(module))


class NativeProgram:
    def __init__(self, module: Module, threads: int) -> None:
        entry = module_cache.Cached[_Lowered](module, f"schedule {jit.environment().hex()}")
        lowered = (saved := entry.load()) or _Lowered.of(module, host())
        hoisted, codes, self._limit = lowered
        loaded = load_codes(codes.values(), threads)
        if not saved:
            entry.save(lowered)  # By now each code has its listing.

        schedule, self._sources = hoisted.schedule, hoisted.sources
        # Held for as long as what is prepared from them, so that no others get their ids.
        self._stored = (
            dict(zip(schedule.variables, module.variables, strict=True)) | schedule.constants
        )
        parts = hoisted.parts(_prepared_arrays(lowered, self._stored))
        self.prologue, self.main = (Segment(part, codes, loaded, threads) for part in parts)
        self._versions: list[Hashable] | None = None

    @property
    def kernels(self) -> Sequence[KernelInfo]:
        return self.main.kernels

    def tune(
        self,
        sizes: Mapping[str, int],
        run: tuning.Run,
        seconds: float,
        progress: Callable[[float], None],
        /,
    ) -> None:
        def refreshed(timer: Timer) -> Sequence[float]:
            return run(self._after_prologue(timer))

        sizes = self._completed(sizes)
        self.main = tuning.tune(self.main, sizes, refreshed, seconds, progress)

    def scratch_bytes(self, sizes: Mapping[str, int], /) -> int:
        sizes = self._completed(sizes)
        return self.main.planner.plan(sizes).scratch.nbytes

    def prepare(self, sizes: Mapping[str, int], ranks: Host | None = None, /) -> Runner:
        sizes = self._completed(sizes)
        return self._after_prologue(self.main.runner(sizes, ranks))

    hosted = prepare

    def timer(self, sizes: Mapping[str, int], /) -> Timer:
        sizes = self._completed(sizes)
        return self._after_prologue(self.main.timer(sizes))

    def _completed(self, sizes: Mapping[str, int]) -> Mapping[str, int]:
        self._limit.check(sizes)
        return self.main.schedule.sums.completed(sizes)

    def _after_prologue(
        self, run: Callable[[Sequence[Array], Sequence[Slot]], Result]
    ) -> Callable[[Sequence[Array], Sequence[Slot]], Result]:
        def refreshed(inputs: Sequence[Array], slots: Sequence[Slot]) -> Result:
            if (versions := [slots[at].version for at in self._sources]) != self._versions:
                # Threads may do this at once. A lock could be left held for ever by a fork.
                self._versions = None
                self.prologue.runner({})((), slots)
                self._versions = versions
            return run(inputs, slots)

        return refreshed if self.prologue.kernels else run


def _prepared_arrays(lowered: _Lowered, stored: Mapping[Buffer, object]) -> dict[Buffer, Array]:
    """Finds or allocates the array of each prepared weight, by a digest of how it is made.

    Another call may fill one while this one reads it, but only ever with the same bytes.
    """
    keys, arrays = {buffer: str(id(value)) for buffer, value in stored.items()}, {}
    for kernel in lowered.hoisted.once:
        given = [(keys.get(buffer), shift) for buffer, shift in kernel.arguments.items()]
        digest = hashlib.sha256(f"{lowered.codes[kernel].text} {given}".encode()).hexdigest()
        keys |= {
            b: f"{digest} {at}" for at, b in enumerate(kernel.arguments) if b in kernel.written
        }
    for buffer in lowered.hoisted.persistent:
        if (array := _prepared.get(keys[buffer])) is None:
            shape = resolve_shape(buffer.spec.shape, {})
            array = _prepared[keys[buffer]] = aligned_empty(shape, buffer.spec.dtype)
        arrays[buffer] = array
    return arrays
