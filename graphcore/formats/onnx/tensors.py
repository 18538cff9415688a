"""Reads ONNX's types and arrays, those in external files included."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.onnx.external_data import ExternalData
from graphcore.ir import Size, TensorSpec, dtypes, limits
from graphcore.ir.dtypes import Array, DType
from graphcore.ir.spec import as_size

CODES: dict[DType, int] = {
    dtype: TensorProto.BFLOAT16
    if dtype == dtypes.BFLOAT16
    else helper.np_dtype_to_tensor_dtype(dtype)
    for dtype in dtypes.SHORT_NAMES
}
_DTYPES = {code: dtype for dtype, code in CODES.items()}

_PLACEHOLDER = re.compile(r"|\?|\*|-\d+|none|dynamic|unk|unknown", re.IGNORECASE)
"""What exporters write for any size at all, and not for one that is the same everywhere."""


def type_name(code: int) -> str:
    return str(TensorProto.DataType.Name(code)).lower()


def read_dtype(code: int) -> DType:
    if code in _DTYPES:
        return _DTYPES[code]
    if not code or code not in TensorProto.DataType.values():
        raise FormatError(f"{code} is not an element type")
    raise UnsupportedError(f"the element type {type_name(code)} is not supported")


def read_spec(value: Any) -> TensorSpec:
    """Returns the type of an input. A dim with no size and no name is named after its axis."""
    if (kind := value.type.WhichOneof("value")) is None:
        raise FormatError("it has no type")
    if kind != "tensor_type":
        raise UnsupportedError(f"only tensors are supported, and it has a {kind.replace('_', ' ')}")
    declared = value.type.tensor_type
    dtype = read_dtype(declared.elem_type)
    if not declared.HasField("shape"):
        raise UnsupportedError("its rank is not given")

    def size(axis: int, dim: Any) -> Size:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        is_named = not _PLACEHOLDER.fullmatch(str(dim.dim_param))
        return as_size(dim.dim_param if is_named else f"{value.name}_{axis}")

    spec = TensorSpec([size(*pair) for pair in enumerate(declared.shape.dim)], dtype)
    limits.check_spec(spec)
    return spec


def stored_spec(tensor: Any) -> TensorSpec:
    """Returns the type of a `TensorProto`."""
    spec = TensorSpec(list(tensor.dims), read_dtype(tensor.data_type))
    limits.check_spec(spec)
    return spec


def read_array(tensor: Any, external: ExternalData) -> Array:
    """Reads the data of a `TensorProto`."""
    spec = stored_spec(tensor)
    if tensor.data_location == TensorProto.EXTERNAL:
        data = external.read(tensor, spec)
    elif tensor.HasField("raw_data"):
        data = tensor.raw_data
    else:
        count = len(getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)))
        if count != spec.size:
            raise FormatError(f"{spec} needs {spec.size} values, and there are {count}")
        return np.asarray(numpy_helper.to_array(tensor), spec.dtype)
    if len(data) != spec.nbytes:
        raise FormatError(f"{spec} needs {spec.nbytes} bytes, and there are {len(data)}")
    bits = np.frombuffer(data, f"<u{spec.dtype.itemsize}").reshape([*map(int, spec.shape)])
    if spec.dtype == dtypes.BOOL:
        return np.asarray(bits != 0)
    return bits.astype(bits.dtype.newbyteorder("="), copy=False).view(spec.dtype)
