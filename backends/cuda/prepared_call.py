"""A schedule loaded on the GPU. A call queues its copies and launches, and then waits once.

A host call makes it wait sooner: its bucket is staged through page-locked memory and back.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import pairwise, starmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphcore.backend import Host
from graphcore.backends.cuda import nvrtc
from graphcore.backends.cuda.arrays import DeviceArray
from graphcore.backends.cuda.call_plan import Addresses, CallPlan, Generated, PlannedLaunch
from graphcore.backends.cuda.codegen.generator import THREADS
from graphcore.backends.cuda.device import Device
from graphcore.backends.cuda.memory import Block
from graphcore.backends.cuda.outputs import DeviceOutput
from graphcore.backends.cuda.walk import walk
from graphcore.backends.steps import HostRunner
from graphcore.compilers.kernels.failures import error_at
from graphcore.compilers.kernels.kir import Buffer
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.compilers.schedule.steps import HostCall
from graphcore.ir import TensorSpec
from graphcore.ir.dtypes import Array, DType
from graphcore.ir.spec import resolve_shape
from graphcore.runtime.variables import Slot, replace_all

MAX_BINDINGS = 4
"""For how many sets of addresses the launches stay ready. A resized variable alternates two."""

_HALF_UPDATED = "The call had begun to update its variables, so load them from a checkpoint."

Launches: TypeAlias = list[tuple[int, Callable[[], None]]]
"""Each has the number of its step."""


class _Clock(NamedTuple):
    """What times a call: an event for each step's start, and the seconds of steps that repeat."""

    events: Sequence[Any]
    totals: list[float]


class DeviceSchedule:
    """A schedule whose kernels and constants are on the GPU."""

    def __init__(
        self, device: Device, schedule: Schedule, unread: Collection[int], threads: int
    ) -> None:
        """The `unread` variables' old values are not needed on the device."""
        self.device, self.generated = device, Generated(schedule, device.processors)
        self.unread = set(unread)
        place = {buffer: at for at, buffer in enumerate(schedule.variables)}
        self.first_writers: dict[int, int] = {}
        """For each variable that is written in place, the first step that does so."""
        for at, step in enumerate(schedule.steps):
            for target in place.keys() & schedule.targets(step.written):
                self.first_writers.setdefault(place[target], at)
        used = schedule.targets(buffer for step in schedule.steps for buffer in step.arguments)
        self.used = {at for buffer, at in place.items() if buffer in used}

        missing = device.modules.claim(self, dict.fromkeys(self.generated.sources.values()))
        with ThreadPoolExecutor(threads) as pool:
            cubins = list(pool.map(partial(nvrtc.cubin, architecture=device.architecture), missing))
        self.constants = device.run(self._load, dict(zip(missing, cubins, strict=True)), used)

    def _load(self, cubins: Mapping[str, bytes], used: Container[Buffer]) -> list[int]:
        """Returns the address of each constant. A prepared weight is on the GPU already."""
        self.device.modules.load(cubins)
        self._arrays = {
            buffer: x if isinstance(x, DeviceArray) else DeviceArray.of(self.device, x)
            for buffer, x in self.generated.constants.items()
            if buffer in used or buffer not in self.generated.schedule.constants
        }
        self.device.stream.synchronize()
        return [
            self._arrays[b].address if b in self._arrays else 0 for b in self.generated.constants
        ]


class PreparedCall:
    """A program's call at some sizes. Threads may share it."""

    def __init__(
        self,
        program: DeviceSchedule,
        sizes: Mapping[str, int],
        host: Host | None = None,
        borrowed: Sequence[int] = (),
    ) -> None:
        """The `borrowed` inputs are on the GPU. If there are any, the outputs stay there."""
        self._program, self._device, self._borrowed = program, program.device, borrowed
        generated = program.generated
        self._schedule = schedule = generated.schedule
        external = (
            [*(schedule.inputs[at] for at in borrowed), *generated.outputs] if borrowed else []
        )
        self._plan = plan = CallPlan(generated, sizes, external)

        def sized(spec: TensorSpec) -> tuple[tuple[int, ...], DType]:
            return resolve_shape(spec.shape, plan.sizes), spec.dtype

        unread = program.unread - set(schedule.resized)
        self._unread = {at: sized(schedule.variables[at].spec) for at in unread}
        self._replacements = list(map(sized, generated.replacements.values()))
        self._written = [*{*program.first_writers, *self._unread}]
        self._host_calls = {
            at: HostRunner(step, generated.table, plan.sizes, host)
            for at, step in enumerate(schedule.steps)
            if isinstance(step, HostCall) and (host or step.is_library)
        }
        self._pinned_bytes = plan.staged_bytes
        staged = (call.nbytes for call in self._host_calls.values())
        self._pinned_bytes += max([len(schedule.blocks) > 0, *staged])  # A flag, or a bucket.
        launchers = list(map(self._launcher, plan.launches))
        self._by_step: defaultdict[int, list[Callable[[Addresses], Callable[[], None]]]] = (
            defaultdict(list)
        )
        for planned, launcher in (
            zip(plan.launches, launchers, strict=True) if schedule.blocks else ()
        ):
            self._by_step[planned.step].append(
                partial(_bound_launch, planned, launcher, self._device.stream)
            )
        bind = partial(_bound, plan, launchers, self._device.stream)
        self._launches = lru_cache(MAX_BINDINGS)(bind)

    def run(
        self, inputs: Sequence[Array], slots: Sequence[Slot], clock: _Clock | None = None
    ) -> list[Array]:
        """Runs the call. All memory is found before any launch, so running out changes nothing."""
        run = partial(self._run_in, inputs, slots, clock)
        return self._device.lend(self._plan.arena_bytes, self._pinned_bytes, run)

    def _run_in(
        self,
        inputs: Sequence[Array],
        slots: Sequence[Slot],
        clock: _Clock | None,
        on_device: Block,
        pinned: Block,
    ) -> list[Array]:
        device, plan = self._device, self._plan
        empty = partial(DeviceOutput.empty, device) if self._borrowed else np.empty
        outputs: list[Any] = [empty(transfer.shape, transfer.dtype) for transfer in plan.outputs]
        external: list[Any] = (
            [*map(inputs.__getitem__, self._borrowed), *outputs] if self._borrowed else []
        )
        values = [self._value(at, slot) for at, slot in enumerate(slots)]
        replacements = [DeviceArray.empty(device, *each, grows=True) for each in self._replacements]
        arena, staging = int(on_device.handle), pinned.handle
        addresses = [array.address for array in external] + self._program.constants
        addresses += (array.address if array else 0 for array in (*values, *replacements))
        launches = self._in_order(arena, addresses, staging, clock)

        self._send(inputs, arena, staging)
        reached = -1
        try:
            for step, launch in launches:
                launch()
                reached = step
            self._receive(outputs, arena, staging)
        except BaseException as error:
            self._roll_back(slots, reached, error)
            raise
        self._check(*plan.status.view(staging).tolist())
        for at in self._written:
            if value := values[at]:
                slots[at].written_on_device(value)
        for at, value in zip(self._schedule.resized, replacements, strict=True):
            slots[at].written_on_device(value)
        return outputs

    def time(self, inputs: Sequence[Array], slots: Sequence[Slot]) -> list[float]:
        """Times each kernel on the GPU, with any wait for Python to launch it."""
        steps = self._schedule.steps
        with self._device.events(len(steps) + 1) as events:
            clock = _Clock(events, [0.0] * len(steps))
            self.run(inputs, slots, clock)
            seconds = (
                clock.totals if self._schedule.blocks else list(starmap(_seconds, pairwise(events)))
            )
        return [seconds[at] for at in self._schedule.working]

    def _in_order(
        self, arena: int, addresses: Sequence[int], staging: Array, clock: _Clock | None
    ) -> Iterable[tuple[int, Callable[[], None]]]:
        """Returns what to call, each with the number of its step."""
        if self._schedule.blocks:
            return self._walked(self._plan.addresses(arena, *addresses), arena, staging, clock)
        launches = self._launches(arena, *addresses)
        if self._host_calls:
            call_host = partial(
                self._call_host, self._plan.addresses(arena, *addresses), arena, staging
            )
            stops = [(at, partial(call_host, call)) for at, call in self._host_calls.items()]
            launches = sorted([*launches, *stops], key=lambda each: each[0])
        return _with_events(launches, clock.events, self._device.stream) if clock else launches

    def _walked(
        self, address: Addresses, arena: int, staging: Array, clock: _Clock | None
    ) -> Iterator[tuple[int, Callable[[], None]]]:
        def fetch(flag: int | None = None) -> bool:
            return bool(self._fetched(flag or 0, int(flag is not None), arena, staging).any())

        stream = self._device.stream
        for at in walk(self._program.generated, self._plan, address, fetch):
            if at in self._host_calls:
                yield at, partial(self._call_host, address, arena, staging, self._host_calls[at])
            if clock:
                clock.events[0].record(stream)
            yield from ((at, bound(address)) for bound in self._by_step.get(at, ()))
            if clock:
                clock.events[1].record(stream)
                stream.synchronize()
                clock.totals[at] += _seconds(*clock.events[:2])

    def _check(self, number: int = 0, word: int = 0) -> None:
        if number:
            raise error_at(self._program.generated.failures[number - 1], word, self._plan.sizes)

    def _fetched(self, address: int, nbytes: int, arena: int, staging: Array) -> Array:
        """Waits for some bytes from the device, and for the status, as a check may have failed."""
        device, plan = self._device, self._plan
        status, memory = plan.status.view(staging), staging[plan.staged_bytes :][:nbytes]
        device.download(status, arena + plan.status.offset)
        device.download(memory, address)
        device.stream.synchronize()
        self._check(*status.tolist())
        return memory

    def _call_host(self, address: Addresses, arena: int, staging: Array, call: HostRunner) -> None:
        """Stages a bucket to the host and back."""
        call(bucket := self._fetched(address(call.bucket), call.nbytes, arena, staging))
        self._device.upload(address(call.bucket), bucket)

    def _launcher(self, planned: PlannedLaunch) -> Callable[..., None]:
        formats = "P" * len(planned.pointers) + "q" * len(planned.numbers)
        generated = self._program.generated
        source = generated.sources[generated.codes[planned.kernel]]
        return self._device.launcher(source, planned.function, formats)

    def _value(self, at: int, slot: Slot) -> DeviceArray | None:
        """Finds a variable's memory. An unread one needs no upload, and if replaced, no memory."""
        if at not in self._program.used and at not in self._unread:
            return None
        if at not in self._program.unread or slot.resident:
            return DeviceArray.in_slot(self._device, slot)
        return DeviceArray.empty(self._device, *self._unread[at]) if at in self._unread else None

    def _send(self, inputs: Sequence[Array], arena: int, staging: Array) -> None:
        for transfer, array in zip(self._plan.inputs, inputs, strict=True):
            if isinstance(array, DeviceArray):
                continue
            if transfer.staged:
                transfer.view(staging)[...] = array
            else:
                self._device.upload(arena + transfer.offset, array)
        status = self._plan.status.view(staging)
        status.fill(0)
        self._device.upload(arena, staging[: self._plan.status.offset + status.nbytes])

    def _receive(self, outputs: Sequence[Array], arena: int, staging: Array) -> None:
        device, plan = self._device, self._plan
        start = plan.status.offset
        device.download(staging[start : plan.staged_bytes], arena + start)
        copied = [] if self._borrowed else list(zip(plan.outputs, outputs, strict=True))
        for transfer, array in copied:
            if not transfer.staged:
                device.download(array, arena + transfer.offset)
        device.stream.synchronize()
        for transfer, array in copied:
            if transfer.staged:
                array[...] = transfer.view(staging)

    def _roll_back(self, slots: Sequence[Slot], reached: int, error: BaseException) -> None:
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
    plan: CallPlan, launchers: Sequence[Callable[..., None]], stream: Any, *arrays: int
) -> Launches:
    """Binds each launch to its arguments, given the addresses of a call's arrays."""
    address, launches = plan.addresses(*arrays), Launches()
    for planned, launch in zip(plan.launches, launchers, strict=True):
        launches.append((planned.step, _bound_launch(planned, launch, stream, address)))
    return launches


def _bound_launch(
    planned: PlannedLaunch, launcher: Callable[..., None], stream: Any, address: Addresses
) -> Callable[[], None]:
    arguments = *(address(place) for place in planned.pointers), *planned.numbers
    return partial(launcher, (planned.blocks, 1, 1), (THREADS, 1, 1), stream, *arguments)


def _seconds(start: Any, end: Any) -> float:
    return float(max(end.time_since(start), 0) / 1e3)


def _with_events(launches: Launches, events: Sequence[Any], stream: Any) -> Launches:
    """Returns `launches` with an event recorded before each kernel and after the last."""
    marks: Launches = [(at - 1, partial(event.record, stream)) for at, event in enumerate(events)]
    return sorted([*launches, *marks], key=lambda each: each[0])
