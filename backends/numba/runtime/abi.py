"""The driver's binary interface: plain C, with no address in a table and no undefined symbol.

Every field is one `int64_t`, and the enumerations below give their order.

    typedef int64_t Kernel(const int64_t *bases, const int64_t *words, void *workspace,
                           int64_t begin, int64_t end);
    int64_t drive(const Table *table, Kernel *const *functions, int64_t *bases, Pool *pool,
                  int64_t start, int64_t budget);
    int64_t work(WorkerSlot *slot);

`bases` holds 0, the arena's address, and then that of each input, variable, output and constant.
After those it has room for the driver's own words. The arena starts with the call's status. `pool`
may be null. `work` is a worker thread's function. It returns if it wakes up `STOPPED`.

`drive` gives 0 at the end of the table, or the offset of the entry that failed. Once its entries'
costs have reached `budget`, it pauses and gives a negative number: minus the `start` from which to
go on. A call begins with a `start` of 0.

Each object file exports its one function as `ENTRY`, and the linker gives it its name.
"""

from enum import IntEnum

JUMP = -1
WINDOW_WORDS = 4

UNLIMITED = 1 << 61
"""A budget that only a host call uses up."""

LINE = 16
"""Words that different threads write are this far apart: two cache lines, which load as a pair."""


class Table(IntEnum):
    """The words at the head of a table. Its entries follow."""

    END = 0
    """The length of the table."""
    BASES = 1
    """How many addresses follow the 0 in `bases`. The next word is how far a kernel has come."""
    STATUS_WORDS = 2
    """How long the status is. After it the arena has room for `bases`, for a caller's use."""
    ENTRIES = 3


class Entry(IntEnum):
    """The words of one kernel's entry. An offset into memory is in bytes."""

    FUNCTION = 0
    """Its place in `functions`. For a `Jump` it is `JUMP`."""
    COST = 1
    """That of one slice, in cycles. Once a variable has been written it is 0, so none pauses."""
    LENGTH = 2
    UNITS = 3
    SLICE = 4
    """The units that run between two chances to pause."""
    GRAIN = 5
    """The units in a chunk."""
    WORKSPACE = 6
    """The first thread's, as an offset into the arena."""
    WORKSPACE_PITCH = 7
    WEIGHTS_BASE = 8
    """With the next two, the weights that a thread should prefetch while it waits."""
    WEIGHTS_OFFSET = 9
    WEIGHTS_BYTES = 10
    WORDS = 11
    """The kernel's own: a base's number and an offset for each buffer, settings, and parameters."""


class Jump(IntEnum):
    """The words of the entry at either end of a loop, or of one side of a branch."""

    FUNCTION, COST, LENGTH = Entry.FUNCTION, Entry.COST, Entry.LENGTH
    COUNTER = 3
    """The word of `bases` that counts the steps done."""
    OPENS = 4
    """1 if it starts the count, and 0 if it adds a step."""
    LIMIT = 5
    FLAG_BASE = 6
    """With the next, where the byte is that has to be `RUNS_IF`. For none, it is 0."""
    FLAG_OFFSET = 7
    RUNS_IF = 8
    REVERSE = 9
    BODY = 10
    """The entry to go to if there is a step to do."""
    EXIT = 11
    WINDOWS = 12
    """For each moving row: its base, the base and the offset of the whole, and its bytes."""


class Pool(IntEnum):
    """A pool's words. The host fills in the first four and `YIELD`, and zeroes the rest."""

    THREADS = 0
    ACQUIRE = 1
    """`void (*)(void *lock, int64_t microseconds, int zero)`. For -1 it waits without limit."""
    RELEASE = 2
    """`void (*)(void *lock)`."""
    SLEEP_LOCK = 3
    """A lock that is never released."""
    ENTRY, BASES, FUNCTION, BEGIN, END = 4, 5, 6, 7, 8
    PARALLEL, THREAD_NUMBER = 9, 10
    """OpenMP's `GOMP_parallel` and `omp_get_thread_num`, if the workers are borrowed from it."""
    YIELD = 11
    """On Windows, `SwitchToThread`."""
    TAKEN, DONE = LINE, 2 * LINE
    SLOTS = 3 * LINE
    """A `WorkerSlot` for each thread, the caller's first."""


class WorkerSlot(IntEnum):
    """The words of one thread. The host fills in a `LOCK` that is held, `POOL` and `THREAD`."""

    RANGE = 0
    ASLEEP, LOCK, POOL, THREAD, STOPPED = LINE, LINE + 1, LINE + 2, LINE + 3, LINE + 4
    PREFETCHED, PREFETCH_END = 2 * LINE, 2 * LINE + 1
    LENGTH = 3 * LINE
