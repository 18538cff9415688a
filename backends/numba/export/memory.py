"""How an exported library allocates: zeroed, on a cache line, and in huge pages if large."""

from __future__ import annotations

from graphcore.backends.numba.export.c_function import CFunction
from graphcore.backends.numba.llvm.listing import LlvmModule
from graphcore.backends.numba.llvm.pointers import pointer_at
from graphcore.backends.numba.llvm.values import Integer, Value, select
from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.ir.dtypes import INT64

HUGE_PAGE = 2 << 20
MADV_HUGEPAGE = 14


def emit_allocate(module: LlvmModule) -> CFunction:
    """Defines `(bytes, dense)`, which gives an address or 0. The first `dense` will all be used.

    The rest takes up memory only where it is written, as a key-value cache should.
    """
    f = CFunction(module, "allocate", "ii")
    nbytes, dense = f.arguments
    unit = select(dense >= HUGE_PAGE, HUGE_PAGE, ALIGNMENT)
    block = f.c_call("calloc", 1, nbytes + unit + INT64.itemsize)
    with f.when(block.equals(0), likely=False):
        f.leave(0)
    start = next_multiple(block + INT64.itemsize, unit)
    pointer_at(start, INT64)[-1] = block
    with f.when(dense >= HUGE_PAGE):
        f.c_call("madvise", start, dense & -HUGE_PAGE, MADV_HUGEPAGE)
    f.finish(start)
    return f


def release(f: CFunction, address: Value) -> None:
    """Frees what `allocate` gave, unless that is 0."""
    with f.when(address.differs(0)):
        f.c_call("free", pointer_at(address, INT64)[-1])


def next_multiple(address: Value, unit: Integer = ALIGNMENT) -> Value:
    return (address + unit - 1) & -unit
