"""A module compiled for the GPU: the kernels of a call, and those that prepare frozen weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import TypeVar
from weakref import WeakValueDictionary

from graphcore.backend import Host, Runner, Timer
from graphcore.backends.cuda.arrays import DeviceArray
from graphcore.backends.cuda.call_plan import CallPlan, lowered
from graphcore.backends.cuda.device import Device
from graphcore.backends.cuda.prepared_call import DeviceSchedule, PreparedCall
from graphcore.backends.prepared_weights import PreparedWeights
from graphcore.compilers.kernels.failures import SizeLimit
from graphcore.compilers.kernels.text import format_kernel
from graphcore.ir import Module
from graphcore.ir.dtypes import Array
from graphcore.ir.module import unread_variables
from graphcore.runtime.variables import Slot

Result = TypeVar("Result")

_prepared: WeakValueDictionary[str, DeviceArray] = WeakValueDictionary()
"""Weights in their prepared form, for as long as any program uses them."""


class DeviceProgram:
    def __init__(self, device: Device, module: Module, threads: int) -> None:
        self._device, self._limit, hoisted = device, SizeLimit(module), lowered(module)
        self._weights = PreparedWeights(module, hoisted)
        allocate = partial(device.run, DeviceArray.empty, device)
        once, main = hoisted.parts(self._weights.arrays(format_kernel, _prepared, allocate))
        unread = unread_variables(module)
        places = [at for at, node in enumerate(module.variables) if node in unread]
        self._main = DeviceSchedule(device, main, places, threads)
        self.prologue = DeviceSchedule(device, once, (), threads) if once.steps else None
        self.generated, self.kernels = self._main.generated, self._main.generated.kernels

    def scratch_bytes(self, sizes: Mapping[str, int], /) -> int:
        self._limit.check(sizes)
        return CallPlan(self.generated, sizes).scratch.nbytes

    def prepare(self, sizes: Mapping[str, int], host: Host | None = None, /) -> Runner:
        return self._calling(PreparedCall.run, sizes, host)

    hosted = prepare

    def timer(self, sizes: Mapping[str, int], /) -> Timer:
        return self._calling(PreparedCall.time, sizes, None)

    def _calling(
        self,
        method: Callable[[PreparedCall, Sequence[Array], Sequence[Slot]], Result],
        sizes: Mapping[str, int],
        host: Host | None,
    ) -> Callable[[Sequence[Array], Sequence[Slot]], Result]:
        """Returns what makes a call, planned for those of its inputs that are on the GPU."""
        self._limit.check(sizes)
        device, call_with = self._device, cache(partial(PreparedCall, self._main, sizes, host))

        def call(inputs: Sequence[Array], slots: Sequence[Slot]) -> Result:
            borrowed = tuple(at for at, x in enumerate(inputs) if isinstance(x, DeviceArray))
            return method(call_with(borrowed), inputs, slots)

        return partial(device.run, self._weights.before(call, self._refresh))

    def _refresh(self, slots: Sequence[Slot]) -> None:
        assert self.prologue
        PreparedCall(self.prologue, {}).run((), slots)
