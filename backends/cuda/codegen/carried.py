"""Writes the values that a team carries through a loop: folds and scans."""

from __future__ import annotations

from graphcore.backends.cuda.codegen.scope import (
    Scope,
    function_of,
    literal,
    register_type,
    stored_type,
)
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import ir
from graphcore.ir import ops
from graphcore.ir.dtypes import FLOAT32, DType


class Folding:
    """A member's part of a fold."""

    def __init__(self, out: Writer, fold: ir.Fold, long: bool) -> None:
        self._fold, self._name = fold, out.fresh("fold")
        dtype = fold.carried_dtype(widen=fold.combine is ops.mul)
        self._kind = register_type(dtype)
        self._drifts = long and fold.combine is ops.add and dtype == FLOAT32
        plain = f"{self._kind} {self._name} = {literal(fold.identity, dtype)};"
        out.line(f"LongSum {self._name};" if self._drifts else plain)

    def advance(self, scope: Scope) -> None:
        part = self._name + ".part" * self._drifts
        operands = [f"{self._kind}({scope.value(x)})" for x in self._fold.operands]
        function = "op::multiply_add" if len(operands) == 2 else function_of(self._fold.combine)
        scope.out.line(f"{part} = {function}({', '.join([*operands, part])});")

    def end_step(self, out: Writer) -> None:
        if self._drifts:
            out.line(f"{self._name}.step();")

    def finish(self, row: Scope) -> None:
        part = self._name + ".result()" * self._drifts
        total = f"team.fold({part}, {_combiner(function_of(self._fold.combine) + '(a, b)')})"
        row.known[self._fold] = converted(row.out, total, self._fold.dtype)


class Scanning:
    """A scan, of which each member of a team takes one element in a round."""

    def __init__(self, running: ir.Running) -> None:
        self._running, self._affine = running, len(running.operands) == 2
        self.dtype = running.carried_dtype(widen=running.combine in (ops.add, ops.mul))
        self._number = register_type(self.dtype)
        self.kind = f"Affine<{self._number}>" if self._affine else self._number
        self.combiner = _combiner(
            "b.after(a)" if self._affine else f"{function_of(running.combine)}(a, b)"
        )

    def declare(self, out: Writer) -> str:
        """Names what it carries from one round to the next."""
        out.line(f"{self.kind} {(carry := out.fresh('carry'))}{{}};")
        return carry

    def term(self, scope: Scope) -> str:
        operands = ", ".join(f"{self._number}({scope.value(x)})" for x in self._running.operands)
        return f"{self.kind}{{{operands}}}"

    def advance(self, scope: Scope, carry: str, is_first: str) -> None:
        result = f"team.scan({self.term(scope)}, {carry}, {is_first}, {self.combiner})"
        result += ".offset" * self._affine
        scope.known[self._running] = converted(scope.out, result, self._running.dtype)


def converted(out: Writer, expression: str, dtype: DType) -> str:
    return out.let(register_type(dtype), f"convert<{stored_type(dtype)}>({expression})")


def _combiner(expression: str) -> str:
    return f"[](auto a, auto b) {{ return {expression}; }}"
