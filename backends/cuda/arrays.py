"""`DeviceArray`: a variable's value, a constant, an input or an output, in the GPU's memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphcore.backends.cuda.device import Device
from graphcore.ir import TensorSpec
from graphcore.ir.dtypes import Array, DType
from graphcore.runtime import dlpack
from graphcore.runtime.variables import Slot, aligned_empty


class DeviceArray:
    """A C-ordered array on the GPU. Other libraries take it by DLPack, and NumPy copies it."""

    def __init__(
        self, device: Device, shape: tuple[int, ...], dtype: DType, address: int, owner: object
    ) -> None:
        self._device, self.shape, self.dtype = device, shape, dtype
        self.address, self._owner = address, owner

    @classmethod
    def empty(
        cls, device: Device, shape: tuple[int, ...], dtype: DType, grows: bool = False
    ) -> DeviceArray:
        """Allocates one, inside `Device.run`. One that `grows` gets room to spare."""
        block = device.allocate(math.prod(shape) * dtype.itemsize, grows)
        return cls(device, shape, dtype, int(block.handle), block)

    @classmethod
    def of(cls, device: Device, array: Array) -> DeviceArray:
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

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._device.ordinal

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """Lends its memory. A call has waited for its outputs, so no `stream` has to."""
        if copy or (dl_device and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("it is lent only as it is; np.asarray copies it to the host")
        # NumPy's capsule has a deleter that is safe in any thread, and at exit.
        capsule = np.asarray(_Loan(self._device, self)).__dlpack__()
        tensor = dlpack.tensor_in(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = dlpack.code_of(self.dtype)
        return capsule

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
        if nbytes := math.prod(self.shape) * self.dtype.itemsize:
            device.cuda.memcpy_dtod_async(twin.address, self.address, nbytes, device.stream)
            device.stream.synchronize()
        return twin


class _Loan:
    """An array's address, as NumPy would describe it. Nothing reads through it on the host."""

    def __init__(self, device: Device, array: DeviceArray) -> None:
        self._device, self._array = device, array
        self.__array_interface__ = {
            "version": 3,
            "data": (array.address, False),
            "shape": array.shape,
            "typestr": f"<u{array.dtype.itemsize}",
        }

    def __del__(self) -> None:
        self._device.returned.append(self._array)
