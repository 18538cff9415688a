"""The records and statuses of an exported library. `templates/model.h` declares the public ones.

As in `abi.py`, every field is one 64-bit word, and the enumerations give their order.
"""

from enum import IntEnum

from graphcore.ir.limits import MAX_RANK

MAX_CALL_ELEMENTS = 1 << 46
"""No sum of the bytes of tensors this large overflows, and no machine could hold one."""

LOCK_WORDS = 8
"""Room for a mutex, a read-write lock or a semaphore of any C library on Linux."""


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    BAD_SIZE = 2
    SHORT_BUFFER = 3
    CHECK_FAILED = 4
    UNREADABLE_FILE = 5
    DAMAGED_WEIGHTS = 6
    WRONG_WEIGHTS = 7
    UNSUPPORTED_CPU = 8
    NO_MEMORY = 9


class CallerBuffer(IntEnum):
    """`gx_input` and `gx_output`."""

    DATA, BYTES, LENGTH = range(3)


class TensorInfo(IntEnum):
    """`gx_tensor`."""

    NAME, DTYPE, BYTES, RANK, SHAPE = range(5)
    LENGTH = SHAPE + MAX_RANK


class Instance(IntEnum):
    """What `create` makes."""

    MEMORY = 0
    """That of the weights and the state."""
    POOL = 1
    """The driver's, or 0 for one thread."""
    THREADS = 2
    PROCESS = 3
    """The one that has the workers. The child of a fork has none."""
    SPARE = 4
    """The first of the `Context`s that are not in use."""
    SPARE_LOCK = 5
    STATE_GATE = SPARE_LOCK + LOCK_WORDS
    STATE_LOCK = STATE_GATE + LOCK_WORDS
    LENGTH = STATE_LOCK + LOCK_WORDS


class Context(IntEnum):
    """What one call at a time works in. The planner's arrays follow."""

    NEXT = 0
    ARENA, CAPACITY = 1, 2
    IS_PLANNED = 3
    """Whether the rest is a plan, for the dims that it holds."""
    ARENA_BYTES, IS_SHARED = 4, 5
    DIMS = 6
