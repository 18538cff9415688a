"""Where a variable's data lives."""

from __future__ import annotations

import ctypes
import math
import mmap
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count, repeat
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np

from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.errors import OutOfMemoryError, UsageError
from graphcore.ir import TensorSpec, dims
from graphcore.ir.dtypes import Array, DType, as_dtype
from graphcore.ir.spec import resolve_shape
from graphcore.runtime.resources import MIN_CHECKED_BYTES, check_memory

MIN_PAGED_BYTES = 1 << 17
"""A smaller array would waste much of its last page, and too many mappings would be refused."""

_stamps = count()

_copy_on_write: WeakValueDictionary[int, Array] = WeakValueDictionary()
"""The arrays that several slots may hold, by identity."""


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """An uninitialised C-ordered array that starts on a cache line."""
    if (nbytes := math.prod(shape) * dtype.itemsize) >= MIN_CHECKED_BYTES:
        check_memory(nbytes, f"an array of {dtype}{list(shape)}")
    try:
        memory = np.empty(nbytes + ALIGNMENT, np.uint8)
    except MemoryError:
        raise _refused(shape, dtype) from None
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # Faster than NumPy's ways.
    return np.ndarray(shape, dtype, memory, -start % ALIGNMENT)


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def paged_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """An uninitialised array in mapped pages, which go back to the system, as the heap may not."""
    if (nbytes := math.prod(shape) * dtype.itemsize) < MIN_PAGED_BYTES:
        return aligned_empty(shape, dtype)
    check_memory(nbytes, f"an array of {dtype}{list(shape)}")
    try:
        pages = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
    except OSError:
        raise _refused(shape, dtype) from None
    with suppress(AttributeError, OSError):  # Not every system has huge pages.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, pages)


def _refused(shape: tuple[int, ...], dtype: DType) -> OutOfMemoryError:
    return OutOfMemoryError(f"there is not enough memory for an array of {dtype}{list(shape)}")


class Resident(Protocol):
    """A value in a device's memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def download(self) -> Array:
        """The value, in a new aligned array."""

    def copy(self) -> Resident: ...


class Lease:
    """A program's right to write some slots on the host, without telling each at every call.

    It lapses when one of them goes to a device or to another program, and is then taken anew.
    """

    def __init__(self) -> None:
        self.holds = False
        self.calls = 0

    def take(self, slots: Iterable[Slot]) -> None:
        """Leaves each value on the host alone, since a copy elsewhere is about to be stale."""
        for slot in slots:
            slot._lease.holds = False
            array = None if slot.is_empty else slot.array
            if array is not None and id(array) in _copy_on_write:
                array = aligned_copy(array)
            vars(slot).update(_changed(array), _lease=self, lengths=slot.lengths)
        self.holds = True


class Slot:
    """The storage of a variable or of a kept tensor.

    The value is on the host, on a device, or on both, and a copy is dropped as soon as it is
    stale. A program on the host reads `array` at each call, and under a `Lease` may write or
    replace it. One on a device reads `resident`. Everything else moves data through the methods,
    and holds the graph's lock meanwhile.
    """

    resident: Resident | None = None
    pinned: str | None = None
    """The message that says why the value may not change, if it may not."""
    lengths: tuple[int, ...] = ()
    """How many positions each row of a key-value cache holds. A value from outside is all valid."""
    _stamp = -1
    _lease = Lease()

    def __init__(self, initial: Callable[[], Array] | str, trainable: bool) -> None:
        """Makes a slot. `initial` gives the first value, or says why there is none."""
        self._initial = initial
        self._last_shape: tuple[int, ...] | None = None
        self.trainable = trainable
        self.dims: tuple[tuple[str, int], ...] = ()
        """The dims of the call that kept the value, which a shape like `n // 2` does not give."""

    @cached_property
    def array(self) -> Array:
        """The value, C-ordered and writeable. It is made at first use, so a load skips the fill."""
        if self.resident:
            return self.resident.download()
        if isinstance(self._initial, str):
            raise UsageError(self._initial)
        return self._initial()

    @property
    def version(self) -> Hashable:
        """A stamp that changes with each write, and not when the value is only read or fetched."""
        return self._stamp, self._lease.calls

    @property
    def on_host(self) -> bool:
        return "array" in vars(self)

    def mirror(self, resident: Resident) -> None:
        """Notes that the value is on a device too."""
        self._lease.holds = False
        self.resident = resident

    def written_on_device(self, resident: Resident) -> None:
        """Makes `resident` the value."""
        self.mirror(resident)
        self._stamp = next(_stamps)
        vars(self).pop("array", None)

    def check(self) -> None:
        """Raises if the slot is empty, as every read does."""
        if self.is_empty:
            raise UsageError(str(self._initial))

    def check_change(self, value: Array | None = None) -> None:
        """Raises if the slot is pinned, unless the new `value` is known to be the one it holds."""
        if self.pinned and (value is None or not np.array_equal(value, self.array)):
            raise UsageError(self.pinned)

    @property
    def is_empty(self) -> bool:
        return isinstance(self._initial, str) and not self.on_host and not self.resident

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.resident or self.array).shape

    @property
    def sizes(self) -> Hashable:
        """All that a call's dims can depend on."""
        try:
            return (self.resident or self.array).shape, self.dims
        except UsageError:
            return None

    def read(self) -> Array:
        """A copy of the value."""
        return self.array.copy()

    def assign(self, array: Array) -> None:
        """Replaces the value by a copy of `array`."""
        vars(self).update(_changed(aligned_copy(array)))

    def copy(self) -> Slot:
        """A slot with a copy of the value. One that is only on a device is copied there."""
        twin = Slot(self._initial, self.trainable)
        if self.resident and not self.on_host:
            twin.resident = self.resident.copy()
        else:
            twin.assign(self.array)
        return twin

    def snapshot(self) -> Slot:
        """Returns a slot with a copy of the value on the host, and all that is noted of it."""
        make, arguments = self.__reduce__()
        twin: Slot = make(*arguments)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Slot:
        return self.snapshot()

    def __reduce__(self) -> tuple[Any, ...]:
        notes = {name: getattr(self, name) for name in ("pinned", "lengths", "dims", "_last_shape")}
        return _restored, (self._initial if self.is_empty else self.array, self.trainable, notes)

    def lazy_copy(self) -> Slot:
        """Returns a copy-on-write copy of this slot, which no program may be writing yet."""
        twin = Slot(self._initial, self.trainable)
        twin.array = _copy_on_write[id(self.array)] = self.array
        return twin

    def blank(self, spec: TensorSpec) -> None:
        """Gives an empty slot memory for a call to overwrite: with named dims, what it last had."""
        shape = self._last_shape if dims.symbols(spec.shape) else resolve_shape(spec.shape, {})
        if shape is not None:
            self.array = aligned_empty(shape, spec.dtype)

    def clear(self, reason: str | None = None) -> None:
        """Frees the value. A read then raises with `reason`, or with the one from before."""
        self._initial = reason or self._initial
        vars(self).update(_changed())
        vars(self).pop("array", None)

    @staticmethod
    def move(sources: Mapping[Slot, Slot], vacated: Mapping[Slot, str]) -> None:
        """Gives each slot its source's value, all at once, and empties `vacated` for its reasons.

        A value is copied only if its source stays as it is, or has gone to another slot already.
        """
        free = {*sources, *vacated}
        states = {}
        for slot, source in sources.items():
            value = source if source in free else source.copy()
            free.discard(source)
            array = value.array if value.on_host or not value.resident else None
            rest = {name: field for name, field in vars(slot).items() if name != "array"}
            states[slot] = rest | _changed(array, value.resident) | {"dims": ()}
        for slot, reason in vacated.items():
            empty = vars(Slot(reason, slot.trainable))
            states[slot] = empty | _changed() | {"_last_shape": slot.shape}
        for slot in states:
            slot._lease.holds = False
        # In one step, as in `replace_all`: Ctrl-C could else leave two slots sharing an array.
        list(map(setattr, states, repeat("__dict__"), states.values()))


def _restored(value: Array | str, trainable: bool, notes: Mapping[str, Any]) -> Slot:
    """Makes a slot that holds a copy of `value`, or that is empty for that reason."""
    slot = Slot(value if isinstance(value, str) else "the variable has no value", trainable)
    if not isinstance(value, str):
        slot.assign(value.view(as_dtype(value.dtype.name)))
    vars(slot).update(notes)
    return slot


def _changed(array: Array | None = None, resident: Resident | None = None) -> dict[str, Any]:
    """The attributes of a slot that has a new value, to be set in one step."""
    fields = {"resident": resident, "lengths": (), "_stamp": next(_stamps)}
    return fields if array is None else fields | {"array": array}


def replace_all(slots: Sequence[Slot], arrays: Sequence[Array]) -> None:
    """Gives each slot its array. No Python code runs in between, so Ctrl-C cannot part them."""
    changes = list(map(_changed, arrays))
    list(map(dict.update, map(vars, slots), changes))
