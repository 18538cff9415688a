"""What lowering needs to know of the hardware."""

from typing import NamedTuple

ALIGNMENT = 64
"""A cache line, and the widest vector: an aligned access never straddles two lines."""


class Machine(NamedTuple):
    atomics: bool
    """Whether a scatter's updates run at once. If not they run in order, and so give fixed bits."""
    splits_reductions: bool
    """Whether a long reduction with few results becomes several kernels, for threads to share."""
    channels_last: bool = False
    """Whether convolutions, and what is computed from them, are stored that way."""
    fuses_loops: bool = False
    """Whether a scan of a few numbers is one kernel, which one thread runs."""
    longest_fused_row: int | None = None
    """A sort, or a scan of a scan, of rows that may be longer takes passes, and is not fused."""


CPU = Machine(atomics=False, splits_reductions=True, channels_last=True, fuses_loops=True)
