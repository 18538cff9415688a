"""DLPack's struct, for what NumPy's own import and export lack: bfloat16, and a GPU's memory."""

from __future__ import annotations

import ctypes
from typing import Any

from graphcore.ir.dtypes import BFLOAT16, SHORT_NAMES, DType

CPU, CUDA = 1, 2
"""Kinds of device."""

UINT, BFLOAT = 1, 4
_CODES = {"i": 0, "u": UINT, "f": 2, "b": 6}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @property
    def dtype(self) -> DType | None:
        """None if graphs have no such dtype."""
        own = self.code, self.bits, self.lanes
        return next((x for x in SHORT_NAMES if (code_of(x), 8 * x.itemsize, 1) == own), None)


_pointer_in = ctypes.PYFUNCTYPE(ctypes.POINTER(DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def code_of(dtype: DType) -> int:
    return BFLOAT if dtype == BFLOAT16 else _CODES[dtype.kind]


def device_of(value: Any) -> tuple[int, int]:
    """Returns the kind and the number of the device that holds `value`."""
    return value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (CPU, 0)


def tensor_in(capsule: Any) -> DLTensor:
    """Returns the struct of a capsule that nothing has consumed. It lasts as long as that."""
    tensor: DLTensor = _pointer_in(capsule, b"dltensor").contents
    return tensor


def detached(producer: Any) -> Any:
    """PyTorch will not export a tensor that requires a gradient."""
    return producer.detach() if getattr(producer, "requires_grad", False) else producer
