"""Shares memory between PyTorch's tensors and NumPy's arrays."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from graphcore.formats.errors import UnsupportedError
from graphcore.ir import Size, dims
from graphcore.ir.dtypes import BFLOAT16, SHORT_NAMES, Array, DType

DTYPES: dict[Any, DType] = {getattr(torch, dtype.name): dtype for dtype in SHORT_NAMES}

CPU = torch.device("cpu")

Order = tuple[int, ...]
"""A tensor's axes as they lie in memory, the outermost first."""

_Memory: Any = ctypes.c_char * sys.maxsize


def dtype_of(tensor: Any, device: Any = CPU) -> DType:
    """Returns the dtype of a tensor, real or traced, if a graph for `device` can hold it."""
    if tensor.device not in (CPU, device):
        raise UnsupportedError(f"a tensor is on the device {tensor.device}, not on {device}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError("a tensor is sparse or nested")
    if tensor.dtype not in DTYPES:
        raise UnsupportedError(f"a tensor has the dtype {tensor.dtype}")
    return DTYPES[tensor.dtype]


def dense_order(shape: Sequence[Size], strides: Sequence[Size]) -> Order | None:
    """Returns the order of the axes, unless elements overlap or have gaps between them."""
    if 0 in shape:
        return tuple(range(len(shape)))
    left, inner = [at for at, size in enumerate(shape) if size != 1], list[int]()
    while left:
        pitch = dims.product(shape[at] for at in inner)
        if (found := next((at for at in left if strides[at] == pitch), None)) is None:
            return None
        left.remove(found)
        inner.append(found)
    # An axis of one element may lie anywhere, so it keeps its place.
    return tuple(at if size == 1 else inner.pop() for at, size in enumerate(shape))


def borrowed(tensor: Any) -> tuple[Array, Order] | None:
    """Returns a dense tensor's memory, as an array that must not outlive it, and its order.

    Unlike `Tensor.numpy`, this leaves the tensor resizable, and takes every dtype.
    """
    shape, address, dtype = tensor.shape, tensor.data_ptr(), DTYPES[tensor.dtype]
    if not address or address % dtype.itemsize or tensor.is_neg():
        return None
    if tensor.is_contiguous():
        return np.ndarray(shape, dtype, _Memory.from_address(address)), tuple(range(len(shape)))
    if (order := dense_order(shape, tensor.stride())) is None:
        return None
    return np.ndarray([shape[at] for at in order], dtype, _Memory.from_address(address)), order


def overlap(a: Any, b: Any) -> bool:
    """Whether two tensors have an element in the same memory."""

    def memory(x: Any) -> Array:
        size = x.element_size()
        strides = [stride * size for stride in x.stride()]
        return np.ndarray(x.shape, f"V{size}", _Memory.from_address(x.data_ptr()), strides=strides)

    return bool(a.numel() and b.numel() and np.shares_memory(memory(a), memory(b)))


def copied(tensor: Any, device: Any = CPU) -> Array:
    """Returns a tensor's values in an array of their own."""
    array = np.empty(tensor.shape, dtype_of(tensor, device))
    shared(array).copy_(tensor.detach())
    return array


def shared(array: Array) -> Any:
    """Returns a tensor in the memory of `array`, which it keeps alive."""
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).detach()
    return torch.from_numpy(array)
