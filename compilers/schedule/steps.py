"""The kinds of step that a schedule is made of.

Every kind has the `arguments` that it is given, the buffers among them that it has `read` and
`written`, its `failures`, and the `ops` and `nodes` that it stands for. Ordering, aliasing and the
memory plan go by those alone. Only a backend has to tell the kinds apart.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.ir import Kind, Node, Size, ops


@dataclass(frozen=True, eq=False)
class HostCall:
    """A step at which the backend hands over to Python.

    With a node, it is that all-reduce, in place in its bucket; or that library's routine, whose
    bucket holds its operands and then its result. Without, it is the last of a call: the ranks
    learn that every check has passed on all of them, before any writes a variable.
    """

    node: Node | None = None
    bucket: Buffer | None = None

    failures: ClassVar[tuple[Node, ...]] = ()
    """It has no checks to report. Whatever goes wrong, the host raises by itself."""

    @property
    def is_library(self) -> bool:
        return self.node is not None and self.node.op.kind is Kind.LIBRARY

    @property
    def arguments(self) -> dict[Buffer, int]:
        return {self.bucket: 0} if self.bucket else {}

    @property
    def read(self) -> set[Buffer]:
        return set(self.arguments)

    written = read

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.node,) if self.node else ()

    @property
    def ops(self) -> tuple[str, ...]:
        return (self.node.op.name if self.node else "commit",)

    @property
    def text(self) -> str:
        if (node := self.node) is None:
            return "host: every rank has passed its checks\n"
        if self.is_library:
            return f"host: {node.op} of {', '.join(str(x.spec) for x in node.operands)}\n"
        parts = f"{len(node.operands)} part{'s' * (len(node.operands) > 1)}"
        bucket = ops.bucket_of(node).packed
        return f"host: all_reduce {node.attrs['combine']} of {bucket}, {parts}, in place\n"


class Window(NamedTuple):
    """A buffer whose address moves: in each step of a loop it is another row of the whole."""

    row: Buffer
    whole: Buffer


@dataclass(frozen=True, eq=False)
class Block:
    """Steps that run up to `limit` times, while `flag` is `runs_if`: a loop, or a branch's side."""

    node: Node
    limit: Size
    flag: Buffer | None = None
    runs_if: bool = True
    windows: tuple[Window, ...] = ()
    captured: tuple[Buffer, ...] = ()
    """What a loop reads and leaves as it is."""
    written: tuple[Buffer, ...] = ()
    """The wholes that it fills."""

    @property
    def reverse(self) -> bool:
        return bool(self.node.attrs.get("reverse"))


@dataclass(frozen=True, eq=False)
class Jump:
    """Either end of a block. It goes on to the block's first step, or else past its end."""

    block: Block
    opens: bool

    failures: ClassVar[tuple[Node, ...]] = ()

    @property
    def arguments(self) -> dict[Buffer, int]:
        wholes = (window.whole for window in self.block.windows)
        return dict.fromkeys(filter(None, [self.block.flag, *wholes]), 0)

    @property
    def read(self) -> set[Buffer]:
        return self.arguments.keys() - self.written

    @property
    def written(self) -> set[Buffer]:
        return set(self.block.written)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.block.node,)

    @property
    def ops(self) -> tuple[str, ...]:
        return (self.block.node.op.name,)


Step: TypeAlias = Kernel | HostCall | Jump


def with_blocks(steps: Iterable[Step]) -> Iterator[tuple[Step, tuple[Block, ...]]]:
    """Yields each step with the blocks around it, the outermost first."""
    around: tuple[Block, ...] = ()
    for step in steps:
        if isinstance(step, Jump) and not step.opens:
            around = around[:-1]
        yield step, around
        if isinstance(step, Jump) and step.opens:
            around += (step.block,)


def extents(steps: Iterable[Step]) -> dict[Block, tuple[int, int]]:
    """Returns where each block's two jumps are."""
    found: dict[Block, tuple[int, int]] = {}
    for at, step in enumerate(steps):
        if isinstance(step, Jump):
            found[step.block] = at if step.opens else found[step.block][0], at
    return found
