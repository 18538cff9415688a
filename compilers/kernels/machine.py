"""What lowering needs to know of the hardware: how much work it takes to keep it busy."""

from typing import NamedTuple


class Machine(NamedTuple):
    parts: int
    """How many a long fold is cut into."""
    max_results: int
    max_matrix_results: int
    """A fold with more results than this is not cut. A matrix product is shared in large tiles."""
    unknown_terms: int
    """The least that a fold of symbolic length is assumed to have."""
    atomics: bool
    """Whether a scatter's updates run at once. If not they run in order, and so give fixed bits."""
    channels_last: bool = False
    """Whether convolutions, and what is computed from them, are stored that way."""


CPU = Machine(
    parts=32,
    max_results=256,
    max_matrix_results=1 << 15,
    unknown_terms=0,
    atomics=False,
    channels_last=True,
)
