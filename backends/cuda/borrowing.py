"""Takes another library's array on the GPU as an input, by DLPack, with no copy."""

from __future__ import annotations

from typing import Any

from graphcore.backends.cuda import device
from graphcore.backends.cuda.arrays import DeviceArray
from graphcore.backends.cuda.outputs import DeviceOutput
from graphcore.errors import DTypeError, UsageError
from graphcore.ir.dtypes import DType
from graphcore.runtime import dlpack


def borrow(value: Any, dtype: DType, what: str) -> DeviceArray | None:
    """Returns `value` in its own memory, or None if that is no GPU's. `what` names it in errors."""
    kind, ordinal = dlpack.device_of(value)
    if kind != dlpack.CUDA:
        return None
    if ordinal != (gpu := device.current()).ordinal:
        raise UsageError(f"{what} is on GPU {ordinal}, but the cuda backend uses GPU {gpu.ordinal}")
    if isinstance(value, DeviceOutput):
        value.wait_for_consumers()
        array: DeviceArray = value
    else:
        array = _imported(gpu, value, what)
    if array.dtype != dtype:
        raise DTypeError(f"{what} must be {dtype}, but is {array.dtype}; convert it on the GPU")
    return array


def _imported(gpu: device.Device, producer: Any, what: str) -> DeviceArray:
    try:
        # The producer has our stream wait for the work that it has queued.
        capsule = dlpack.detached(producer).__dlpack__(stream=gpu.stream.handle)
        tensor = dlpack.tensor_in(capsule)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise DTypeError(f"{what} cannot be read as an array: {error}") from None
    if (dtype := tensor.dtype) is None:
        raise DTypeError(f"{what} has a dtype that graphs do not")
    shape, address = tuple(tensor.shape[: tensor.ndim]), tensor.data + tensor.byte_offset
    if 0 not in shape and not address:  # As a tensor that PyTorch knows to be zero.
        raise UsageError(f"{what} has no memory of its own; copy it first, as with .clone()")
    if 0 not in shape and (address % dtype.itemsize or not _is_in_order(tensor)):
        raise UsageError(
            f"{what} is on the GPU, but is not aligned and in C's order; copy it there first, as "
            "with .contiguous() or cupy.ascontiguousarray"
        )
    return DeviceArray(gpu, shape, dtype, address, capsule)


def _is_in_order(tensor: dlpack.DLTensor) -> bool:
    pitch = 1
    for axis in reversed(range(tensor.ndim if tensor.strides else 0)):
        if tensor.shape[axis] > 1 and tensor.strides[axis] != pitch:
            return False
        pitch *= tensor.shape[axis]
    return True
