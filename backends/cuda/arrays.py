"""`DeviceArray`: the value of a variable, a kept tensor or a constant, in the GPU's memory."""

from __future__ import annotations

import math

from graphcore.backends.cuda.device import Device
from graphcore.ir.dtypes import Array, DType
from graphcore.runtime.variables import Slot, aligned_empty


class DeviceArray:
    """A C-ordered array on the GPU. Make one inside `Device.run`; its methods work anywhere."""

    def __init__(
        self, device: Device, shape: tuple[int, ...], dtype: DType, grows: bool = False
    ) -> None:
        """Allocates it. One that `grows` is of a series, which can reuse each other's memory."""
        self._device, self.shape, self.dtype = device, shape, dtype
        self._nbytes = math.prod(shape) * dtype.itemsize
        self._block = device.allocate(self._nbytes, grows)
        self.address = int(self._block.handle)

    @classmethod
    def of(cls, device: Device, array: Array) -> DeviceArray:
        made = cls(device, array.shape, array.dtype)
        device.upload(made.address, array)
        return made

    @classmethod
    def in_slot(cls, device: Device, slot: Slot) -> DeviceArray:
        """Returns the slot's value, which is uploaded unless it is there already."""
        if not isinstance(resident := slot.resident, cls):
            slot.mirror(resident := cls.of(device, slot.array))
        return resident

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
        device, twin = self._device, DeviceArray(self._device, self.shape, self.dtype)
        if self._nbytes:
            device.cuda.memcpy_dtod_async(twin.address, self.address, self._nbytes, device.stream)
        return twin
