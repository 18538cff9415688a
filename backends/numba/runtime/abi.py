"""The driver's binary interface: plain C, with no address in a table and no undefined symbol.

Every field is one `int64_t`, and the enumerations below give their order.

    typedef int64_t Kernel(const int64_t *bases, const int64_t *words, void *workspace,
                           int64_t begin, int64_t end);
    int64_t drive(const Table *table, Kernel *const *functions, const int64_t *bases, Pool *pool);
    int64_t work(WorkerSlot *slot);

`bases` holds 0, the arena's address, and then that of each input, variable, output and constant.
The arena starts with the call's status. `pool` may be null. `drive` gives 0, or 1 more than the
number of the kernel that failed. `work` is a worker thread's function, and never returns.
Each object file exports its one function as `ENTRY`, and the linker gives it its name.
"""

from enum import IntEnum

LINE = 16
"""Words that different threads write are this far apart: two cache lines, which load as a pair."""


class Table(IntEnum):
    """The words at the head of a table. Its entries follow."""

    KERNELS = 0
    BASES = 1
    """How many addresses follow the 0 in `bases`."""
    STATUS_WORDS = 2
    """How long the status is. After it the arena has room for `bases`, for a caller's use."""
    ENTRIES = 3


class Entry(IntEnum):
    """The words of one kernel's entry. An offset is in bytes."""

    LENGTH = 0
    FUNCTION = 1
    """Its place in `functions`."""
    UNITS = 2
    GRAIN = 3
    """The units in a chunk."""
    WORKSPACE = 4
    """The first thread's, as an offset into the arena."""
    WORKSPACE_PITCH = 5
    WEIGHTS_BASE = 6
    """With the next two, the weights that a thread should prefetch while it waits."""
    WEIGHTS_OFFSET = 7
    WEIGHTS_BYTES = 8
    WORDS = 9
    """The kernel's own: a base's number and an offset for each buffer, settings, and parameters."""


class Pool(IntEnum):
    """The words of a pool of threads. The host fills in the first four, and zeroes the rest."""

    THREADS = 0
    ACQUIRE = 1
    """`void (*)(void *lock, int64_t microseconds, int zero)`. For -1 it waits without limit."""
    RELEASE = 2
    """`void (*)(void *lock)`."""
    SLEEP_LOCK = 3
    """A lock that is never released."""
    ENTRY, BASES, FUNCTION = 4, 5, 6
    TAKEN, DONE = LINE, 2 * LINE
    SLOTS = 3 * LINE
    """A `WorkerSlot` for each thread, the caller's first."""


class WorkerSlot(IntEnum):
    """The words of one thread. The host fills in a `LOCK` that is held, `POOL` and `THREAD`."""

    RANGE = 0
    ASLEEP, LOCK, POOL, THREAD = LINE, LINE + 1, LINE + 2, LINE + 3
    PREFETCHED, PREFETCH_END = 2 * LINE, 2 * LINE + 1
    LENGTH = 3 * LINE
