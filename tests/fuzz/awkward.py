"""The same values, in arrays that are read-only, strided, misaligned, byte-swapped or aliased."""

import numpy as np

from graphcore.ir.dtypes import BFLOAT16
from tests.guard_pages import fenced


def read_only(array):
    """Its pages are too, and end where it does."""
    return fenced(array, at_end=True)


def strided(array):
    return np.stack([array, np.ones_like(array)], -1)[..., 0]


def backwards(array):
    return np.flip(np.flip(array).copy()) if array.ndim else array


def column_major(array):
    return array.copy("F")


def misaligned(array):
    memory = fenced(np.frombuffer(array.tobytes() + b"\xff", np.uint8), at_end=True)
    return np.ndarray(array.shape, array.dtype, memory)


def byte_swapped(array):
    """Only NumPy's own dtypes have a byte order."""
    return array if array.dtype == BFLOAT16 else array.astype(array.dtype.newbyteorder())


def all_at_once(array):
    return np.flip(misaligned(byte_swapped(np.flip(array)[...]).T).T) if array.ndim else array


LAYOUTS = (
    np.copy,
    read_only,
    strided,
    backwards,
    column_major,
    misaligned,
    byte_swapped,
    all_at_once,
)


class _Shared(np.ndarray):
    """Marks the memory of arrays that overlap, which a copy would part."""


def laid_out(array, turn):
    """`array` in the layout whose turn it is."""
    return array if isinstance(array.base, _Shared) else LAYOUTS[turn % len(LAYOUTS)](array)


def aliased(arrays):
    """Those of one dtype become views of the start of the largest of them."""
    by_size = sorted(arrays.values(), key=np.size)
    memory = {array.dtype: array.view(_Shared).copy() for array in by_size}
    return {name: np.ndarray(x.shape, x.dtype, memory[x.dtype]) for name, x in arrays.items()}
