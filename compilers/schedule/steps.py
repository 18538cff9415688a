"""The kinds of step that a schedule is made of.

Every kind has the `arguments` that it is given, the buffers among them that it has `read` and
`written`, its `failures`, and the `ops` and `nodes` that it stands for. Ordering, aliasing and the
memory plan go by those alone. Only a backend has to tell the kinds apart.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.ir import Node, ops


@dataclass(frozen=True, eq=False)
class HostCall:
    """A step at which the backend hands over to Python.

    With a node, it is that all-reduce, in place in its bucket. Without, it is the last of a call:
    the ranks learn that every check has passed on all of them, before any writes a variable.
    """

    node: Node | None = None
    bucket: Buffer | None = None

    failures: ClassVar[tuple[Node, ...]] = ()
    """It has no checks to report. Whatever goes wrong, the host raises by itself."""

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
        parts = f"{len(node.operands)} part{'s' * (len(node.operands) > 1)}"
        bucket = ops.bucket_of(node).packed
        return f"host: all_reduce {node.attrs['combine']} of {bucket}, {parts}, in place\n"


Step: TypeAlias = Kernel | HostCall
