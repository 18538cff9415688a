"""What lowering needs to know of the hardware: how much work it takes to keep it busy."""

from typing import NamedTuple


class Machine(NamedTuple):
    parts: int
    """How many a long fold is cut into."""
    max_results: int
    max_matrix_results: int
    """A fold with more results than this is not cut. A matrix product is shared in large tiles."""
    max_partials: int
    """The most results that all the parts of a fold have together."""
    unknown_terms: int
    """The least that a fold of symbolic length is assumed to have."""
    atomics: bool
    """Whether a scatter's updates run at once. If not they run in order, and so give fixed bits."""
    channels_last: bool = False
    """Whether convolutions, and what is computed from them, are stored that way."""
    longest_fused_row: int | None = None
    """A sort or a scan of a few rows that may be longer gets a kernel to itself, which the backend
    can cut along them."""


CPU = Machine(
    parts=32,
    max_results=256,
    max_matrix_results=1 << 15,
    max_partials=1 << 20,
    unknown_terms=0,
    atomics=False,
    channels_last=True,
)
