"""A compiled module: the kernels of a call, and those that run only when the weights change."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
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
from graphcore.backends.prepared_weights import PreparedWeights
from graphcore.compilers.kernels.failures import SizeLimit
from graphcore.compilers.kernels.kir import Kernel
from graphcore.compilers.schedule.hoisting import Hoisted, hoist
from graphcore.compilers.schedule.schedule import build_schedule
from graphcore.ir import Module
from graphcore.ir.dtypes import Array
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

        self._weights = PreparedWeights(module, hoisted)
        arrays = self._weights.arrays(lambda kernel: codes[kernel].text, _prepared, aligned_empty)
        parts = hoisted.parts(arrays)
        self.prologue, self.main = (Segment(part, codes, loaded, threads) for part in parts)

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
        return self._weights.before(run, lambda slots: self.prologue.runner({})((), slots))
