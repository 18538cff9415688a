"""Holds what a program works out from frozen weights, and works it out again when they change."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from typing import TypeVar

from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.compilers.schedule.hoisting import Hoisted
from graphcore.ir import Module
from graphcore.ir.dtypes import Array, DType
from graphcore.ir.spec import resolve_shape
from graphcore.runtime.variables import Slot

Result = TypeVar("Result")
Memory = TypeVar("Memory")


class PreparedWeights:
    """The results of a program's hoisted kernels, and the versions that they were made from."""

    def __init__(self, module: Module, hoisted: Hoisted) -> None:
        self._hoisted, schedule = hoisted, hoisted.schedule
        # Held for as long as what is prepared from them, so that no others get their ids.
        self._stored = (
            dict(zip(schedule.variables, module.variables, strict=True)) | schedule.constants
        )
        self._versions: list[Hashable] | None = None

    def arrays(
        self,
        text_of: Callable[[Kernel], str],
        known: MutableMapping[str, Memory],
        allocate: Callable[[tuple[int, ...], DType], Memory],
    ) -> dict[Buffer, Memory]:
        """Finds each prepared weight among those `known`, by how it is made, or allocates it.

        Another call may fill one while this one reads it, but only ever with the same bytes.
        """
        keys, arrays = {buffer: str(id(value)) for buffer, value in self._stored.items()}, {}
        for kernel in self._hoisted.once:
            given = [(keys.get(buffer), shift) for buffer, shift in kernel.arguments.items()]
            digest = hashlib.sha256(f"{text_of(kernel)} {given}".encode()).hexdigest()
            keys |= {
                b: f"{digest} {at}" for at, b in enumerate(kernel.arguments) if b in kernel.written
            }
        for buffer in self._hoisted.persistent:
            if (array := known.get(keys[buffer])) is None:
                shape = resolve_shape(buffer.spec.shape, {})
                array = known[keys[buffer]] = allocate(shape, buffer.spec.dtype)
            arrays[buffer] = array
        return arrays

    def before(
        self,
        run: Callable[[Sequence[Array], Sequence[Slot]], Result],
        refresh: Callable[[Sequence[Slot]], object],
    ) -> Callable[[Sequence[Array], Sequence[Slot]], Result]:
        """Returns `run`, made to call `refresh` first if a variable that it reads has changed."""
        sources = self._hoisted.sources

        def refreshed(inputs: Sequence[Array], slots: Sequence[Slot]) -> Result:
            if (versions := [slots[at].version for at in sources]) != self._versions:
                # Threads may do this at once. A lock could be left held for ever by a fork.
                self._versions = None
                refresh(slots)
                self._versions = versions
            return run(inputs, slots)

        return refreshed if self._hoisted.once else run
