"""The text of an LLVM module, and the builder that writes a function's instructions into it.

The builder shares equal expressions, and places each outside the loops that it does not vary in.
That leaves LLVM so little to do that a few cheap passes suffice.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from graphcore.backends.numba.llvm.numba_api import ScalarFunction
    from graphcore.backends.numba.llvm.target import Target

ENTRY = "kernel"
"""The one function that a listing exports. Each is loaded apart, so all can use the same name."""


@dataclass(frozen=True, eq=False)
class Listing:
    """A finished module."""

    text: str
    routines: Mapping[str, Listing] = field(default_factory=dict)
    """The routines that it calls, by symbol."""
    scalars: Mapping[str, ScalarFunction] = field(default_factory=dict)
    """The users' functions that it calls, by symbol."""
    thorough: bool = False
    """Whether it counts on LLVM's whole pipeline, to inline, unroll or vectorise."""


class Routine(Hashable, Protocol):
    """A function that is compiled once, for all the kernels that call it."""

    @property
    def name(self) -> str:
        """Tells it from any other routine."""

    def emit(self, module: LlvmModule, /) -> None:
        """Defines it, as `ENTRY`."""


class LlvmModule:
    """A module that is being written."""

    def __init__(self, target: Target) -> None:
        self.target, self.thorough = target, False
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}
        self._routines: dict[str, Listing] = {}
        self._scalars: dict[ScalarFunction, str] = {}
        self._metadata: list[str] = []

    def routine(self, routine: Routine) -> str:
        """Returns the symbol by which to call a routine."""
        return self.linked(routine.name, _routine_listing(routine, self.target))

    def linked(self, symbol: str, listing: Listing) -> str:
        """Has `symbol` stand for another listing's function, and returns it."""
        self._routines[symbol] = listing
        return symbol

    def scalar(self, function: ScalarFunction) -> str:
        """Returns the symbol by which to call a user's function."""
        self.thorough = True
        return self._scalars.setdefault(function, f"scalar{len(self._scalars)}")

    def loop_hints(self) -> str:
        """Returns the metadata of a loop that LLVM may neither unroll nor vectorise."""
        name = f"!{len(self._metadata)}"
        hints = '!{!"llvm.loop.unroll.disable"}, !{!"llvm.loop.isvectorized", i32 1}'
        self._metadata.append(f"{name} = distinct !{{{name}, {hints}}}")
        return name

    def finished(self) -> Listing:
        text = "\n".join([*self.definitions, *self.declarations.values(), *self._metadata, ""])
        scalars = {symbol: function for function, symbol in self._scalars.items()}
        return Listing(text, self._routines, scalars, self.thorough)


def written(emit: Callable[[LlvmModule], object], target: Target) -> Listing:
    """Returns the listing that `emit` writes."""
    emit(module := LlvmModule(target))
    return module.finished()


@cache
def _routine_listing(routine: Routine, target: Target) -> Listing:
    return written(routine.emit, target)


class Register(NamedTuple):
    """An operand: the result of an instruction, an argument or a constant."""

    type: str
    name: str
    depth: int = 0
    """How many regions enclose its definition."""

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class _Region(NamedTuple):
    """A loop or a branch that is still open. Its lines join those around it when it closes."""

    lines: list[str]
    expressions: list[str]
    """Those defined in it, which nothing after it may use."""
    is_loop: bool = False
    is_rare: bool = False


class Builder:
    """Writes the body of one function."""

    def __init__(self, module: LlvmModule) -> None:
        self.module = module
        self._entry: list[str] = []
        self._regions = [_Region([], [])]
        self._known: dict[str, Register] = {}
        self._numbers = itertools.count()

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def write(self, *lines: str) -> None:
        """Adds lines that have no result."""
        self._regions[-1].lines.extend(lines)

    def here(self, type_: str, instruction: str) -> Register:
        """Adds an instruction that has to stay in place, as it touches memory or may trap."""
        return self._define(self._regions[-1].lines, type_, instruction, len(self._regions) - 1)

    def at_entry(self, type_: str, instruction: str) -> Register:
        """Adds an instruction to the start of the function."""
        return self._define(self._entry, type_, instruction, 0)

    def pure(self, type_: str, instruction: str, *operands: Register) -> Register:
        """Returns the result of an instruction that may run at any time after its operands."""
        if known := self._known.get(instruction):
            return known
        regions, earliest = self._regions, max(operand.depth for operand in operands)
        depth = len(regions) - 1
        for inner in range(depth, earliest, -1):
            if regions[inner].is_rare:
                break
            if regions[inner].is_loop:
                depth = inner - 1
        region = regions[depth]
        region.expressions.append(instruction)
        result = self._known[instruction] = self._define(region.lines, type_, instruction, depth)
        return result

    def call_of(self, symbol: str, result: str, arguments: Sequence[Register]) -> str:
        """Declares an external function, and returns the instruction that calls it."""
        if symbol not in self.module.declarations:
            types = ", ".join(argument.type for argument in arguments)
            self.module.declarations[symbol] = f"declare {result} @{symbol}({types})"
        return f"call {result} @{symbol}({', '.join(map(str, arguments))})"

    @contextmanager
    def region(self, is_loop: bool = False, is_rare: bool = False) -> Iterator[None]:
        """Encloses a loop or a branch, from the jump into it. A rare one is not hoisted from."""
        self._regions.append(_Region([], [], is_loop, is_rare))
        yield
        closed = self._regions.pop()
        self._regions[-1].lines.extend(closed.lines)
        for expression in closed.expressions:
            del self._known[expression]

    def body(self) -> str:
        [outermost] = self._regions
        lines = *self._entry, *outermost.lines
        return "\n".join(line if line[-1] == ":" else f"  {line}" for line in lines)

    def _define(self, lines: list[str], type_: str, instruction: str, depth: int) -> Register:
        name = f"%v{next(self._numbers)}"
        lines.append(f"{name} = {instruction}")
        return Register(type_, name, depth)
