"""Writes the values that a team carries through a loop: reductions and scans."""

from __future__ import annotations

from graphcore.backends.cuda.codegen.scope import (
    Scope,
    function_of,
    literal,
    register_type,
    stored_type,
)
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import kir
from graphcore.ir import ops
from graphcore.ir.dtypes import FLOAT32, DType


class ReduceAccumulator:
    """A member's part of a reduction."""

    def __init__(self, out: Writer, reduction: kir.Reduce, long: bool) -> None:
        self._reduction, self._name = reduction, out.fresh("reduction")
        dtype = reduction.carried_dtype
        self._kind = register_type(dtype)
        self._drifts = long and reduction.combine is ops.add and dtype == FLOAT32
        plain = f"{self._kind} {self._name} = {literal(reduction.identity, dtype)};"
        out.line(f"LongSum {self._name};" if self._drifts else plain)

    def advance(self, scope: Scope) -> None:
        part = self._name + ".part" * self._drifts
        operands = [f"{self._kind}({scope.value(x)})" for x in self._reduction.operands]
        combine = self._reduction.combine
        function = "op::multiply_add" if len(operands) == 2 else function_of(combine)
        scope.out.line(f"{part} = {function}({', '.join([*operands, part])});")

    def end_step(self, out: Writer) -> None:
        if self._drifts:
            out.line(f"{self._name}.step();")

    def finish(self, row: Scope, stage: int, slot: int) -> None:
        part = f"{self._name}.result()" if self._drifts else self._name
        combiner = _combiner(f"{function_of(self._reduction.combine)}(a, b)")
        total = f"split.reduce({stage}, {slot}, {part}, {combiner})"
        row.known[self._reduction] = converted(row.out, total, self._reduction.dtype)


class ScanAccumulator:
    """A scan, of which each member of a team takes one element in a round."""

    def __init__(self, out: Writer, scan: kir.Scan, slot: int) -> None:
        self._scan, self._slot, self._affine = scan, slot, len(scan.operands) == 2
        self._number = register_type(scan.carried_dtype)
        self._kind = f"Affine<{self._number}>" if self._affine else self._number
        combined = "b.after(a)" if self._affine else f"{function_of(scan.combine)}(a, b)"
        self._combine = out.let("auto", _combiner(combined), "combine")
        self._carry = out.fresh("carry")
        out.line(f"{self._kind} {self._carry}{{}};")

    def advance(self, scope: Scope, is_first: str) -> None:
        result = f"team.scan({self._term(scope)}, {self._carry}, {is_first}, {self._combine})"
        result += ".offset" if self._affine else ""
        scope.known[self._scan] = converted(scope.out, result, self._scan.dtype)

    def add_to_total(self, scope: Scope, is_first: str) -> None:
        term, total = scope.out.let(self._kind, self._term(scope)), self._carry
        scope.out.line(f"{total} = {is_first} ? {term} : {self._combine}({total}, {term});")

    def keep_total(self, out: Writer, stage: int) -> None:
        out.line(f"split.reduce({stage}, {self._slot}, {self._carry}, {self._combine});")

    def resume(self, out: Writer) -> None:
        out.line(f"{self._carry} = split.earlier<{self._kind}>({self._slot}, {self._combine});")

    def _term(self, scope: Scope) -> str:
        operands = ", ".join(f"{self._number}({scope.value(x)})" for x in self._scan.operands)
        return f"{self._kind}{{{operands}}}" if self._affine else operands


def converted(out: Writer, expression: str, dtype: DType) -> str:
    return out.let(register_type(dtype), f"convert<{stored_type(dtype)}>({expression})")


def _combiner(expression: str) -> str:
    return f"[](auto a, auto b) {{ return {expression}; }}"
