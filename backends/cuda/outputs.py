"""`DeviceOutput`: what a call returns if it was given an input on the GPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from graphcore.backends.cuda.arrays import DeviceArray
from graphcore.backends.cuda.device import Device
from graphcore.ir.dtypes import Array
from graphcore.runtime import dlpack


class DeviceOutput(DeviceArray, NDArrayOperatorsMixin):
    """Other libraries take its memory by DLPack. Any other use copies it to the host."""

    _is_exported = False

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
        """Shares its memory. A call has waited for its outputs, so no `stream` has to."""
        if copy or (dl_device and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("it is shared only as it is; np.asarray copies it to the host")
        self.wait_for_consumers()
        # NumPy's capsule has a deleter that is safe in any thread, and at exit.
        capsule = np.asarray(_Export(self._device, self)).__dlpack__()
        tensor = dlpack.tensor_in(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code, self._is_exported = dlpack.code_of(self.dtype), True
        return capsule

    def wait_for_consumers(self) -> None:
        """A library that shares its memory may have queued a write to it, on any stream."""
        if self._is_exported:
            self._device.run(self._device.cuda.Context.synchronize)

    def download(self) -> Array:
        self.wait_for_consumers()
        return super().download()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def item(self) -> Any:
        return self.download().item()

    def tolist(self) -> Any:
        return self.download().tolist()

    def __bool__(self) -> bool:
        return bool(self.download())

    def __int__(self) -> int:
        return int(self.download())

    def __float__(self) -> float:
        return float(self.download())

    def __format__(self, spec: str) -> str:
        return format(self.download(), spec)

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.download())

    def __getitem__(self, index: Any) -> Any:
        return self.download()[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.download(),)


class _Export:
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
        self._device.returned.append((self._array.nbytes, self._array))
