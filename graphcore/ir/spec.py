"""Types and constant data: `TensorSpec` describes a tensor, and `Literal` holds a fixed one."""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir import dims
from graphcore.ir.dims import Dim, Size, Symbol
from graphcore.ir.dtypes import FLOAT32, SHORT_NAMES, Array, DType, as_dtype

Shape: TypeAlias = tuple[Size, ...]
Axes: TypeAlias = tuple[int, ...]

PART_ALIGNMENT = 64
"""Each packed part starts on a cache line, as a buffer would, so that a kernel can write it."""


def as_size(size: Any) -> Size:
    """Reads an int, a dim, or a dim's name."""
    if type(size) is int or isinstance(size, Dim):
        return size
    if isinstance(size, str) and size:
        return Symbol(size).dim
    if not isinstance(size, bool):
        try:
            return operator.index(size)
        except TypeError:
            pass
    raise DTypeError(f"a size is an int, a dim or a dim's name, not {size!r}")


def as_shape(shape: Any) -> Shape:
    """Reads a sequence of sizes, or a lone one."""
    if isinstance(shape, tuple | list):
        return tuple(map(as_size, shape))
    several = isinstance(shape, Iterable) and getattr(shape, "ndim", 1) > 0
    return tuple(map(as_size, shape if several and not isinstance(shape, str) else [shape]))


def resolve_shape(shape: Shape, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(dims.evaluate(size, sizes) for size in shape)


def format_shape(shape: Iterable[Size]) -> str:
    return f"[{', '.join(map(str, shape))}]"


@dataclass(frozen=True, slots=True, repr=False, init=False)
class TensorSpec:
    """A shape and a dtype, with no reference to any data."""

    shape: Shape
    dtype: DType

    def __init__(self, shape: Any, dtype: Any = FLOAT32) -> None:
        object.__setattr__(self, "shape", as_shape(shape))
        object.__setattr__(self, "dtype", dtype if _is_canonical(dtype) else as_dtype(dtype))
        for size in self.shape:
            if isinstance(size, int) and size < 0:
                raise ShapeError(f"the shape {format_shape(self.shape)} has a negative size")

    def __repr__(self) -> str:
        return SHORT_NAMES[self.dtype] + format_shape(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        """The number of elements."""
        return dims.product(self.shape)

    @property
    def nbytes(self) -> Size:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True, repr=False, init=False)
class TupleSpec(TensorSpec):
    """The type of a node with several results, each of which is a tensor.

    So that a pass can ask any node for them, it has a shape, its first part's, and a dtype, which
    is no tensor's.
    """

    parts: tuple[TensorSpec, ...]

    def __init__(self, parts: Iterable[TensorSpec]) -> None:
        object.__setattr__(self, "parts", tuple(parts))
        if not self.parts:
            raise ShapeError("a tuple needs a part")
        object.__setattr__(self, "shape", self.parts[0].shape)
        object.__setattr__(self, "dtype", np.dtype(object))

    def __repr__(self) -> str:
        return f"({', '.join(map(str, self.parts))})"

    @property
    def nbytes(self) -> Size:
        return dims.total(part.nbytes for part in self.parts)

    @cached_property
    def starts(self) -> list[Size]:
        """The element of `packed` at which each part starts, and then its length."""
        line, starts = PART_ALIGNMENT // self.parts[0].dtype.itemsize, list[Size]([0])
        for part in self.parts[:-1]:
            starts.append(starts[-1] + dims.round_up(part.size, line))
        return [*starts, starts[-1] + self.parts[-1].size]

    @property
    def packed(self) -> TensorSpec:
        """The vector that holds parts of one dtype end to end."""
        return TensorSpec(self.starts[-1:], self.parts[0].dtype)


def _is_canonical(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype in SHORT_NAMES


class Literal:
    """A read-only array that compares by dtype and bits: 0.0 is not -0.0, and NaN equals itself."""

    def __init__(self, array: Any) -> None:
        array = np.asarray(array)
        dtype = array.dtype if _is_canonical(array.dtype) else as_dtype(array.dtype)
        self.array: Array = np.array(array, dtype=dtype, order="C")
        self.array.flags.writeable = False
        self.spec = TensorSpec(self.array.shape, self.array.dtype)

    @cached_property
    def identity(self) -> tuple[DType, tuple[int, ...], bytes]:
        """Its dtype, its shape, and its bits or a digest of them."""
        array = self.array
        if not array.ndim:
            return array.dtype, (), array.tobytes()
        digest = hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest()
        return array.dtype, array.shape, digest

    def __deepcopy__(self, memo: dict[int, Any]) -> Literal:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def __repr__(self) -> str:
        return f"Literal({self.array!r})"
