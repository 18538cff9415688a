"""Writes a kernel as text. Kernels with the same text can share their compiled code."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable, Sequence

from graphcore.compilers.kernels import kir
from graphcore.ir import Node, Size
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import SHORT_NAMES


def format_kernel(kernel: kir.Kernel) -> str:
    return _Writer(kernel).text


class _Writer:
    def __init__(self, kernel: kir.Kernel) -> None:
        self._offsets, self._failures = kernel.arguments, kernel.failures
        self._buffers = {buffer: f"b{at}" for at, buffer in enumerate(kernel.arguments)}
        self._buffers |= {buffer: f"local{at}" for at, buffer in enumerate(kernel.locals)}
        self._numbers = itertools.count()
        self._names: dict[kir.Value | kir.Indirect, str] = {}
        given = (
            f"{self._buffers[b]}: {SHORT_NAMES[b.spec.dtype]}"
            + " panels" * isinstance(b, kir.Panels)
            for b in kernel.arguments
        )
        self._lines = [f"kernel({', '.join([*given, *map(str, kernel.symbols)])})"]
        self._lines.append(
            f"{'in order' if kernel.ordered else 'parallel'} {_ranges(kernel.rows)}:"
        )
        self._lines += [f"  {self._buffers[buffer]}: {buffer.spec}" for buffer in kernel.locals]
        self._block(kernel.body, "  ")
        self.text = "\n".join(self._lines) + "\n"

    def _block(self, statements: Iterable[kir.Statement], indent: str) -> None:
        statements = list(statements)
        for at, statement in enumerate(statements):
            if isinstance(statement, kir.Loop):
                self._loop(statement, indent)
                continue
            if isinstance(statement, kir.Attention):
                self._attention(statement, indent)
                continue
            rest = statements[at:] if isinstance(statement, kir.Store) else [statement]
            if at == 0 or not isinstance(statements[at - 1], kir.Store):
                self._define(kir.needs(rest), indent)
            self._lines.append(indent + self._statement(statement, indent))

    def _loop(self, loop: kir.Loop, indent: str) -> None:
        inner = {*loop.axes, kir.STEP}
        used = kir.reachable(kir.needs([loop]), through_reductions=False)
        self._define((value for value in used if value.varies.isdisjoint(inner)), indent)
        self._lines.append(f"{indent}{'in order' if loop.ordered else 'for'} {_ranges(loop.axes)}:")
        self._define([*kir.needs([loop]), *loop.carried], indent + "  ")
        self._block(loop.body, indent + "  ")

    def _attention(self, attention: kir.Attention, indent: str) -> None:
        self._lines.append(f"{indent}attention {_ranges(attention.axes)}:")
        for name, value in attention.operands.items():
            self._define([value], indent + "  ")
            self._lines.append(f"{indent}  {name} = {self._names[value]}")
        self._block(attention.body, indent + "  ")

    def _statement(self, statement: kir.Store | kir.Check | kir.Sort, indent: str) -> str:
        names = self._names
        match statement:
            case kir.Store(buffer, index, value, guard, combine):
                line = f"{self._element(buffer, index, indent)} {combine.name if combine else ''}= "
                return line + names[value] + (f" if {names[guard]}" if guard else "")
            case kir.Check(holds, value):
                return f"check {names[holds]}, {names[value]}"
            case kir.Sort(keys, order, descending):
                direction = "descending" if descending else "ascending"
                return f"{self._buffers[order]} = argsort {self._buffers[keys]}, {direction}"

    def _define(self, values: Iterable[kir.Value], indent: str) -> None:
        pending = (x for x in values if x not in self._names)
        for value in kir.reachable(pending, through_reductions=False):
            if isinstance(value, kir.Constant):
                signed_nan = value.number != value.number and math.copysign(1, value.number) < 0
                self._names[value] = f"{SHORT_NAMES[value.dtype]}({'-' * signed_nan}{value.number})"
            elif value not in self._names:
                line = f"{self._definition(value, indent)} : {SHORT_NAMES[value.dtype]}"
                self._names[value] = f"%{next(self._numbers)}"
                self._lines.append(f"{indent}{self._names[value]} = {line}")

    def _definition(self, value: kir.Value, indent: str) -> str:
        operands = ", ".join(self._names[x] for x in value.operands)
        match value:
            case kir.Load(buffer=buffer):
                guard = f" if {operands}" if operands else ""
                return self._element(buffer, value.index, indent) + guard
            case kir.Within(extent=extent):
                return f"0 <= {self._index(value.index, indent)} < {extent}"
            case kir.Apply(op=op, origin=Node() as origin):
                return f"call #{self._failures.index(origin)} {json.dumps(op.name)} {operands}"
            case kir.Apply(op=op):
                return f"{op.name} {operands}"
            case kir.Reduce(combine=combine):
                return f"reduce {'dot' if len(value.operands) == 2 else combine.name} {operands}"
            case kir.Tiled(name=name):
                return f"tile of {name}"
            case kir.Scan(combine=combine):
                return f"scan {combine.name} {operands}"
        return self._index(value.index, indent)

    def _element(self, buffer: kir.Buffer, index: Size, indent: str) -> str:
        place = self._index(index - self._offsets.get(buffer, 0), indent)
        return f"{self._buffers[buffer]}[{place}]"

    def _index(self, index: Size, indent: str) -> str:
        for at in kir.indirections(index):
            if at not in self._names:
                self._names[at] = str(at)
                self._lines.append(f"{indent}{at} = index {self._names[at.value]}")
        return str(index)


def _ranges(axes: Sequence[Axis]) -> str:
    return ", ".join(f"{axis} < {axis.extent}" for axis in axes) or "once"
