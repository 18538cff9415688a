"""`Cost`, what a backend counts of a kernel for profiles."""

from typing import NamedTuple


class Cost(NamedTuple):
    """The least that a kernel has to do, at some sizes."""

    flops: int
    """Floating-point operations. A multiply-add is two, and a function such as `exp` is one."""
    bytes: int
    """Of the elements that it reads and those that it writes, each counted once."""
