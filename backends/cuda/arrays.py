"""`DeviceArray`: a variable's value, a constant, an input or an output, in the GPU's memory."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from graphcore.backends.cuda.device import Device
from graphcore.ir import TensorSpec
from graphcore.ir.dtypes import Array, DType
from graphcore.runtime.variables import Slot, aligned_empty


class DeviceArray:
    """A C-ordered array on the GPU. NumPy copies it to the host."""

    def __init__(
        self, device: Device, shape: tuple[int, ...], dtype: DType, address: int, owner: object
    ) -> None:
        self._device, self.shape, self.dtype = device, shape, dtype
        self.address, self._owner = address, owner
        self.nbytes = math.prod(shape) * dtype.itemsize

    @classmethod
    def empty(
        cls, device: Device, shape: tuple[int, ...], dtype: DType, grows: bool = False
    ) -> Self:
        """Allocates one, inside `Device.run`. One that `grows` gets room to spare."""
        block = device.allocate(math.prod(shape) * dtype.itemsize, grows)
        return cls(device, shape, dtype, int(block.handle), block)

    @classmethod
    def of(cls, device: Device, array: Array) -> Self:
        made = cls.empty(device, array.shape, array.dtype)
        device.upload(made.address, array)
        return made

    @classmethod
    def in_slot(cls, device: Device, slot: Slot) -> DeviceArray:
        """Returns the slot's value, which is uploaded unless it is there already."""
        if not isinstance(resident := slot.resident, cls):
            slot.mirror(resident := cls.of(device, slot.array))
        return resident

    def __repr__(self) -> str:
        return f"<DeviceArray {TensorSpec(self.shape, self.dtype)} on GPU {self._device.ordinal}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the GPU has to be copied to the host")
        return np.asarray(self.download(), dtype)

    def download(self) -> Array:
        device, array = self._device, aligned_empty(self.shape, self.dtype)

        def fetch() -> None:
            device.download(array, self.address)
            device.stream.synchronize()

        device.run(fetch)
        return array

    def copy(self) -> DeviceArray:
        return self._device.run(self._duplicate)

    def _duplicate(self) -> DeviceArray:
        device, twin = self._device, DeviceArray.empty(self._device, self.shape, self.dtype)
        if self.nbytes:
            device.cuda.memcpy_dtod_async(twin.address, self.address, self.nbytes, device.stream)
            device.stream.synchronize()
        return twin
