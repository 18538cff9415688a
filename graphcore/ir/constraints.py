"""What an op needs of its sizes: checked when it is built if that can be, else at each call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from graphcore.errors import GraphError, ShapeError
from graphcore.ir import dims
from graphcore.ir.dims import Size
from graphcore.source import Source, current_source


@dataclass(frozen=True)
class Constraint:
    """`left == right`, or `left <= right`."""

    left: Size
    relation: str
    right: Size
    complaint: str = field(compare=False)
    """What to say when it does not hold."""
    error: type[GraphError] = field(default=ShapeError, compare=False)
    source: Source | None = field(default_factory=current_source, compare=False)

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"

    def names(self) -> set[str]:
        """The dims in it."""
        return dims.symbols([self.left, self.right])

    def is_open(self) -> bool:
        """Whether it has to wait for a call. Raises if no call could meet it."""
        if self.left == self.right:
            return False
        slack = self.right - self.left
        equality = self.relation == "=="
        if not equality and dims.is_nonnegative(slack):
            return False
        if dims.is_nonnegative(-slack - 1) or (equality and dims.is_nonnegative(slack - 1)):
            raise self.error(self.complaint, self.source)
        return True

    def check(self, sizes: Mapping[str, int]) -> None:
        """Raises unless it holds for the dims of a call."""
        try:
            slack = dims.evaluate(self.right, sizes) - dims.evaluate(self.left, sizes)
        except ShapeError as error:
            raise ShapeError(error.message, self.source) from None
        if slack < 0 or (slack and self.relation == "=="):
            given = ", ".join(f"{name} = {sizes[name]}" for name in sorted(self.names()))
            message = f"{self.complaint}: it needs {self}, and this call has {given}"
            raise self.error(message, self.source)


def valid_shape(op: str, shape: Iterable[Size]) -> Iterator[Constraint]:
    """The constraints under which no size in `shape` is negative."""
    for size in shape:
        if not dims.is_nonnegative(size):
            yield Constraint(0, "<=", size, f"{op}: the size {size} is negative")
