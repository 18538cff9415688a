"""The arenas that hold calls' scratch memory, which later calls of any program reuse."""

from graphcore.backends.numba.llvm.pointers import BYTE
from graphcore.ir.dtypes import Array
from graphcore.runtime.arenas import SMALL_BYTES, ArenaPool
from graphcore.runtime.resources import free_bytes, memory_bytes
from graphcore.runtime.variables import aligned_empty, paged_empty


def small_arena() -> Array:
    """Makes an arena that serves any small call. The pages that no call touches take no memory."""
    return aligned_empty((SMALL_BYTES,), BYTE)


def _large_arena(nbytes: int, outgrown: int) -> Array:
    """Makes an arena up to twice the one outgrown, so that a growing size seldom needs another."""
    return paged_empty((max(nbytes, min(2 * outgrown, memory_bytes())),), BYTE)


small_arenas: list[Array] = []
"""The spare ones. There are as many in all as small calls have ever run at once."""

large_arenas = ArenaPool(_large_arena, free_bytes=free_bytes)
