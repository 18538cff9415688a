"""A module loaded on the GPU. A call queues its copies and launches, and then waits once.

A host call makes it wait sooner: its bucket is staged through page-locked memory and back.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from graphcore.backend import Host, Runner, Timer
from graphcore.backends.cuda import nvrtc
from graphcore.backends.cuda.arrays import DeviceArray
from graphcore.backends.cuda.call_plan import ARENA, CallPlan, Generated, PlannedLaunch
from graphcore.backends.cuda.codegen.generator import THREADS
from graphcore.backends.cuda.device import Device
from graphcore.backends.cuda.memory import Block
from graphcore.backends.steps import HostRunner
from graphcore.compilers.kernels.failures import error_at
from graphcore.compilers.schedule.steps import HostCall
from graphcore.ir import Module
from graphcore.ir.dtypes import Array
from graphcore.ir.module import unread_variables
from graphcore.ir.spec import resolve_shape
from graphcore.runtime.variables import Slot, replace_all

MAX_BINDINGS = 4
"""For how many sets of addresses the launches stay ready. A resized variable alternates two."""

_HALF_UPDATED = "The call had begun to update its variables, so load them from a checkpoint."

Launches: TypeAlias = list[tuple[int, Callable[[], None]]]
"""Each has the number of its step."""


class DeviceProgram:
    def __init__(self, device: Device, module: Module, threads: int) -> None:
        self.device, self.generated = device, Generated(module, device.processors)
        self.kernels = self.generated.kernels
        schedule, unread = self.generated.schedule, unread_variables(module)
        self.unread = {at for at, node in enumerate(module.variables) if node in unread}
        """The variables whose old values are not needed on the device."""
        place = {buffer: at for at, buffer in enumerate(schedule.variables)}
        self.first_writers: dict[int, int] = {}
        """For each variable that is written in place, the first step that does so."""
        for at, step in enumerate(schedule.steps):
            for target in place.keys() & schedule.targets(step.written):
                self.first_writers.setdefault(place[target], at)

        missing = device.modules.claim(self, dict.fromkeys(self.generated.sources.values()))
        with ThreadPoolExecutor(threads) as pool:
            cubins = list(pool.map(partial(nvrtc.cubin, architecture=device.architecture), missing))
        self.constants = device.run(self._load, dict(zip(missing, cubins, strict=True)))

    def scratch_bytes(self, sizes: Mapping[str, int], /) -> int:
        return CallPlan(self.generated, sizes).scratch_bytes

    def prepare(self, sizes: Mapping[str, int], /) -> Runner:
        return partial(self.device.run, self._call(sizes).run)

    def hosted(self, sizes: Mapping[str, int], host: Host, /) -> Runner:
        return partial(self.device.run, self._call(sizes, host).run)

    def timer(self, sizes: Mapping[str, int], /) -> Timer:
        return partial(self.device.run, self._call(sizes).time)

    def _call(self, sizes: Mapping[str, int], host: Host | None = None) -> PreparedCall:
        call: PreparedCall = self.device.run(
            PreparedCall, self, CallPlan(self.generated, sizes), host
        )
        return call

    def _load(self, cubins: Mapping[str, bytes]) -> list[DeviceArray]:
        self.device.modules.load(cubins)
        arrays = self.generated.constants.values()
        constants = [DeviceArray.of(self.device, array) for array in arrays]
        self.device.stream.synchronize()
        return constants


class PreparedCall:
    """A program's call at some sizes. Threads may share it."""

    def __init__(self, program: DeviceProgram, plan: CallPlan, host: Host | None = None) -> None:
        self._program, self._plan, self._device = program, plan, program.device
        generated = program.generated
        self._schedule = schedule = generated.schedule
        specs = {at: schedule.variables[at].spec for at in program.unread - set(schedule.resized)}
        self._unread = {
            at: (resolve_shape(x.shape, plan.sizes), x.dtype) for at, x in specs.items()
        }
        self._replacements = [
            (resolve_shape(spec.shape, plan.sizes), spec.dtype)
            for spec in map(schedule.outputs.__getitem__, generated.replacements)
        ]
        self._written = [*{*program.first_writers, *self._unread}]
        self._host_calls = {
            at: HostRunner(step, plan.sizes, host)
            for at, step in enumerate(schedule.steps)
            if host and isinstance(step, HostCall)
        }
        self._pinned_bytes = plan.staged_bytes
        self._pinned_bytes += max((call.nbytes for call in self._host_calls.values()), default=0)
        launchers = [(planned, self._launcher(planned)) for planned in plan.launches]
        self._launches = lru_cache(MAX_BINDINGS)(partial(_bound, launchers, self._device.stream))

    def run(
        self, inputs: Sequence[Array], slots: Sequence[Slot], events: Sequence[Any] = ()
    ) -> list[Array]:
        """Runs the call. All memory is found before any launch, so running out changes nothing."""
        run = partial(self._run_in, inputs, slots, events)
        return self._device.lend(self._plan.arena_bytes, self._pinned_bytes, run)

    def _run_in(
        self,
        inputs: Sequence[Array],
        slots: Sequence[Slot],
        events: Sequence[Any],
        on_device: Block,
        pinned: Block,
    ) -> list[Array]:
        device, plan = self._device, self._plan
        outputs = [np.empty(port.shape, port.dtype) for port in plan.outputs]
        values = [self._value(at, slot) for at, slot in enumerate(slots)]
        replacements = [DeviceArray(device, *each, grows=True) for each in self._replacements]
        arena, staging = int(on_device.handle), pinned.handle
        apart = *self._program.constants, *values, *replacements
        bases = arena, *[array.address if array else 0 for array in apart]
        launches = self._launches(*bases)
        if self._host_calls:
            stops = [(at, partial(self._call_host, at, bases, staging)) for at in self._host_calls]
            launches = sorted([*launches, *stops], key=lambda each: each[0])

        self._send(inputs, arena, staging)
        reached = -1
        try:
            for step, launch in _marked(launches, events, device.stream) if events else launches:
                launch()
                reached = step
            self._receive(outputs, arena, staging)
        except BaseException as error:
            self._abandon(slots, reached, error)
            raise
        self._check(*plan.status.view(staging).tolist())
        for at in self._written:
            if value := values[at]:
                slots[at].written_on_device(value)
        for at, value in zip(self._schedule.resized, replacements, strict=True):
            slots[at].written_on_device(value)
        return outputs

    def time(self, inputs: Sequence[Array], slots: Sequence[Slot]) -> list[float]:
        """Each kernel's seconds on the GPU, which include any wait for Python to launch it."""
        with self._device.events(len(self._schedule.steps) + 1) as events:
            self.run(inputs, slots, events)
            return [max(end.time_since(start), 0) / 1e3 for start, end in pairwise(events)]

    def _check(self, number: int = 0, word: int = 0) -> None:
        if number:
            raise error_at(self._program.generated.failures[number - 1], word, self._plan.sizes)

    def _call_host(self, at: int, bases: Sequence[int], staging: Array) -> None:
        """Stages a bucket to the host and back, after the status, as a check may have failed."""
        device, plan, call = self._device, self._plan, self._host_calls[at]
        base, offset = plan.buckets[at]
        status, bucket = plan.status.view(staging), staging[plan.staged_bytes :][: call.nbytes]
        device.download(status, bases[ARENA] + plan.status.offset)
        device.download(bucket, bases[base] + offset)
        device.stream.synchronize()
        self._check(*status.tolist())
        call(bucket)
        device.upload(bases[base] + offset, bucket)

    def _launcher(self, planned: PlannedLaunch) -> Callable[..., None]:
        formats = "P" * len(planned.pointers) + "q" * len(planned.numbers)
        generated = self._program.generated
        source = generated.sources[generated.codes[planned.kernel]]
        return self._device.launcher(source, planned.function, formats)

    def _value(self, at: int, slot: Slot) -> DeviceArray | None:
        """A variable's memory. An unread one needs no upload, and if it is replaced, no memory."""
        if at not in self._program.unread or slot.resident:
            return DeviceArray.in_slot(self._device, slot)
        return DeviceArray(self._device, *self._unread[at]) if at in self._unread else None

    def _send(self, inputs: Sequence[Array], arena: int, staging: Array) -> None:
        for port, array in zip(self._plan.inputs, inputs, strict=True):
            if port.staged:
                port.view(staging)[...] = array
            else:
                self._device.upload(arena + port.offset, array)
        status = self._plan.status.view(staging)
        status.fill(0)
        self._device.upload(arena, staging[: self._plan.status.offset + status.nbytes])

    def _receive(self, outputs: Sequence[Array], arena: int, staging: Array) -> None:
        device, plan = self._device, self._plan
        start = plan.status.offset
        device.download(staging[start : plan.staged_bytes], arena + start)
        for port, array in zip(plan.outputs, outputs, strict=True):
            if not port.staged:
                device.download(array, arena + port.offset)
        device.stream.synchronize()
        for port, array in zip(plan.outputs, outputs, strict=True):
            if port.staged:
                array[...] = port.view(staging)

    def _abandon(self, slots: Sequence[Slot], reached: int, error: BaseException) -> None:
        """Puts each variable that a failed call has written back to its copy on the host."""
        touched = [slots[at] for at, by in self._program.first_writers.items() if by <= reached]
        saved = [slot for slot in touched if slot.on_host]
        replace_all(saved, [slot.array for slot in saved])
        for slot in touched:
            if slot.resident:
                slot.written_on_device(slot.resident)
        if len(saved) < len(touched):
            error.add_note(_HALF_UPDATED)


def _bound(
    launchers: Sequence[tuple[PlannedLaunch, Callable[..., None]]], stream: Any, *bases: int
) -> Launches:
    launches: Launches = []
    for planned, launch in launchers:
        # An offset can be negative where a kernel guards its accesses.
        pointers = [(bases[base] + offset) % (1 << 64) for base, offset in planned.pointers]
        grid, block = (planned.blocks, 1, 1), (THREADS, 1, 1)
        launches.append(
            (planned.step, partial(launch, grid, block, stream, *pointers, *planned.numbers))
        )
    return launches


def _marked(launches: Launches, events: Sequence[Any], stream: Any) -> Launches:
    """`launches`, with an event recorded before each kernel and after the last."""
    marks: Launches = [(at - 1, partial(event.record, stream)) for at, event in enumerate(events)]
    return sorted([*launches, *marks], key=lambda each: each[0])
