"""Reads ONNX's types and arrays, those in external files included."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from graphcore.formats import limits
from graphcore.formats.errors import FormatError, file_errors
from graphcore.formats.onnx.errors import UnsupportedError
from graphcore.ir import Size, TensorSpec, dtypes
from graphcore.ir.dtypes import Array, DType
from graphcore.ir.limits import check_product
from graphcore.ir.spec import as_size

CODES: dict[DType, int] = {
    dtype: TensorProto.BFLOAT16
    if dtype == dtypes.BFLOAT16
    else helper.np_dtype_to_tensor_dtype(dtype)
    for dtype in dtypes.SHORT_NAMES
}
_DTYPES = {code: dtype for dtype, code in CODES.items()}

MAX_DIM_TEXT = 2000
"""A dim expression can double with each op, so its length is limited too."""


def type_name(code: int) -> str:
    return str(TensorProto.DataType.Name(code)).lower()


def read_dtype(code: int) -> DType:
    if code in _DTYPES:
        return _DTYPES[code]
    if not code or code not in TensorProto.DataType.values():
        raise FormatError(f"{code} is not an element type")
    raise UnsupportedError(f"the element type {type_name(code)} is not supported")


def check_spec(spec: TensorSpec) -> TensorSpec:
    limits.check_limit("the rank", spec.ndim, limits.MAX_RANK)
    check_product(*spec.shape)
    nbytes = spec.dtype.itemsize
    for size in spec.shape:
        if isinstance(size, int):
            nbytes *= max(size, 1)  # NumPy cannot make even an empty array of any larger shape.
        else:
            limits.check_limit("the length of a dim expression", len(str(size)), MAX_DIM_TEXT)
    limits.check_limit("the size in bytes", nbytes, limits.MAX_TENSOR_BYTES)
    return spec


def read_spec(value: Any) -> TensorSpec:
    """The type of an input. A dim with no size and no name is named after its place."""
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
        return as_size(f"{value.name}_{axis}" if dim.dim_param in ("", "?") else dim.dim_param)

    return check_spec(TensorSpec([size(*pair) for pair in enumerate(declared.shape.dim)], dtype))


def read_array(tensor: Any, model: Path | None) -> Array:
    """The data of a `TensorProto`, from the file `model`."""
    spec = check_spec(TensorSpec(list(tensor.dims), read_dtype(tensor.data_type)))
    if tensor.data_location == TensorProto.EXTERNAL:
        data = _external_bytes(
            {entry.key: entry.value for entry in tensor.external_data}, spec, model
        )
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
        return np.asarray(bits != 0)  # Kernels take a bool to be 0 or 1.
    return bits.astype(bits.dtype.newbyteorder("="), copy=False).view(spec.dtype)


def _external_bytes(entries: dict[str, str], spec: TensorSpec, model: Path | None) -> bytes:
    if model is None:
        raise FormatError("its data is in another file, so the model must be loaded by its path")
    path, needed = _confined(entries.get("location", ""), model), int(spec.nbytes)
    offset, length = entries.get("offset", "0"), entries.get("length", str(needed))
    if not (offset.isdecimal() and length.isdecimal()):
        raise FormatError(f"its data has the offset {offset!r} and the length {length!r}")
    if int(length) != needed:
        raise FormatError(f"{spec} needs {needed} bytes, and there are {length}")
    limits.check_file(path)
    with file_errors("read", path), path.open("rb") as file:
        if int(offset) + needed > os.fstat(file.fileno()).st_size:
            raise FormatError(f"its data runs past the end of {path.name!r}")
        file.seek(int(offset))
        return file.read(needed)


def _confined(location: str, model: Path) -> Path:
    """The file at `location`, which has to be in the model's folder once links are followed."""
    if not location or not location.isprintable():
        raise FormatError(f"its data has the location {location!r}")
    path = Path(os.path.realpath(model.parent / location))
    # A download cache links both the model and its data to files that lie side by side.
    beside_target = path.parent == Path(os.path.realpath(model)).parent
    inside = beside_target or path.is_relative_to(os.path.realpath(model.parent))
    if not inside or Path(location).anchor or ".." in Path(location).parts:
        raise FormatError(f"its data, {location!r}, is outside the model's folder")
    return path
