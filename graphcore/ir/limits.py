"""The most that a module read from a file may hold, so that reading it takes bounded work."""

from __future__ import annotations

import math
from functools import lru_cache

from graphcore.errors import UsageError
from graphcore.ir import dims
from graphcore.ir.dims import BinaryOp, Size
from graphcore.ir.spec import TensorSpec

MAX_NODES = 500_000
"""The training step of a large transformer has some tens of thousands."""

MAX_LINES = 4 * MAX_NODES

MAX_RANK = 32
"""NumPy broadcasts no more axes than this."""

MAX_NESTING = 32
"""Brackets, dim expressions and subgraphs within each other, which are read by recursion."""

MAX_REGION_DEPTH = 12
"""Loops and branches within each other. Some analyses go over a body again for each level."""

MAX_TENSOR_BYTES = 2**36
"""One tensor's fixed sizes. The largest embedding tables take a few gigabytes."""

MAX_INTEGER = 2**63 - 1
"""Kernels hold sizes and attributes in 64 bits."""

MAX_ATTRIBUTE_TEXT = 2**14
"""Subscripts and complaints are a line long. A tensor's name has no limit."""

MAX_DIM_TERMS = 256
"""A size, or a tensor's count of elements, multiplied out. A 3-D convolution's has 8."""

MAX_DIM_TEXT = 2**12
"""The characters of a size. Each `//`, `%`, `min` and `max` holds the text of its operands."""

MAX_DIM_CALLS = 64
"""The different `//`, `%`, `min` and `max` in a size. Each doubles the ways to bound it."""


def check(what: str, found: int, limit: int) -> None:
    if found > limit:
        raise UsageError(f"{what} is {found:,}, and the limit is {limit:,}")


def check_product(*sizes: Size) -> None:
    """Refuses sizes whose product would be too long, before they are multiplied."""
    count = math.prod(len(dims.terms(size)) or 1 for size in sizes)
    check("the number of terms in a product of sizes", count, MAX_DIM_TERMS)


@lru_cache(1024, typed=True)  # A model has few different sizes, each of them many times.
def checked_size(size: Size) -> Size:
    if not isinstance(size, int):
        check("the number of terms in a size", len(size.terms), MAX_DIM_TERMS)
        check("the number of factors in a size", max(map(len, size.terms)), MAX_RANK)
        check("the length of a size", len(str(size)), MAX_DIM_TEXT)
        check(
            "the number of //, %, min and max in a size",
            len({*dims.binary_ops(size)}),
            MAX_DIM_CALLS,
        )
    if _largest_integer(size) > MAX_INTEGER:
        raise UsageError("an integer does not fit in 64 bits")
    return size


def _largest_integer(size: Size) -> int:
    if isinstance(size, int):
        return abs(size)
    calls = (atom for monomial in size.terms for atom in monomial if isinstance(atom, BinaryOp))
    sides = (side for call in calls for side in (call.left, call.right))
    return max(map(_largest_integer, [*size.terms.values(), *sides]))


def check_spec(spec: TensorSpec) -> None:
    check("the rank", spec.ndim, MAX_RANK)
    check_product(*map(checked_size, spec.shape))
    # An empty axis hides nothing: a sum over it has all the other sizes.
    count = math.prod(size or 1 for size in spec.shape if isinstance(size, int))
    check("the size of a tensor in bytes", count * spec.dtype.itemsize, MAX_TENSOR_BYTES)
