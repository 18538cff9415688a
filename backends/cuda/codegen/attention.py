"""The code generator for attention: `attention.cuh`, given a head's operands as functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphcore.backends.cuda.codegen.generator import TIGHT, Work, one_each
from graphcore.backends.cuda.codegen.scope import Scope, register_type, setting
from graphcore.backends.cuda.codegen.tiling import THREADS_ACROSS
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import extent
from graphcore.ir import Size, dims
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import FLOAT32

MIN_PARTS, MAX_PARTS = 3, 64
"""Into how many a head's keys split. Fewer would not repay the merge, which takes them in turn."""


class _Function(NamedTuple):
    """A method of `attention.cuh`, which a block runs for each head and each tile of `shape`."""

    name: str
    shape: tuple[Size, Size]
    results: tuple[str, ...]


class _Heads:
    """What the generators of the result and of the gradients share."""

    headers: tuple[str, ...] = "tiles.cuh", "attention.cuh"

    def __init__(self, kernel: kir.Kernel, statement: kir.Attention) -> None:
        self._kernel, self._of = kernel, (of := statement)
        self._kind = register_type(of.product.dtype)
        self._side = 4 if of.product.dtype == FLOAT32 else 2  # What fits in shared memory.
        self._axes: dict[str, Sequence[Axis]] = {
            "q": (of.query, of.head_dim),
            "k": (of.key, of.head_dim),
            "v": (of.key, of.width),
        }
        self._axes |= {"g": (of.query, of.width), "result": (of.query, of.width)}
        self._axes |= dict.fromkeys(["mean", "peak", "total", "visible"], (of.query,))
        self._axes |= dict.fromkeys(["score", "dropout"], (of.query, of.key))

    def _tiles(self, size: Size) -> Size:
        return dims.ceil_divide(size, THREADS_ACROSS * self._side)

    def _counts(self, function: _Function) -> list[Size]:
        return [extent(self._kernel.rows), *map(self._tiles, function.shape)]

    def _blocks(self, function: _Function, sizes: Mapping[str, int]) -> int:
        return dims.evaluate(dims.product(self._counts(function)), sizes)

    def _emit_call(
        self, scope: Scope, function: _Function, task: Sequence[str], *more: str
    ) -> None:
        out, (head, down, across), size = scope.out, task, THREADS_ACROSS * self._side
        out.line(f"__shared__ Attention<{self._kind}, {self._side}> attention;")
        scope = scope.at(self._kernel.rows, head)
        self._emit_head(scope)
        arguments = ["head", f"{down} * {size}", f"{across} * {size}", *more]
        arguments += [self._emit_store(scope, name) for name in function.results]
        out.line(f"attention.{function.name}({', '.join(arguments)});")

    def _emit_head(self, scope: Scope) -> None:
        out, of = scope.out, self._of
        names = "q", "k", "v", "score", "visible", "dropout", "g", "mean", "peak", "total"
        axes = {name: self._axes[name] for name in names}
        numbers = ", ".join(scope.value(of.operands[name]) for name in ("scale", "empty"))
        for name, own in axes.items():
            parameters = [f"i64 at{nth}" for nth in range(len(own))]
            parameters += [f"{self._kind} product"] * (name == "score")
            with out.block(f"const auto {name} = [=]({', '.join(parameters)})", end=";"):
                inner = scope.bound(own, (f"at{nth}" for nth in range(len(own))))
                inner.known[of.product] = "product"
                absent = {"visible": scope.index(of.key.extent), "dropout": "1"}.get(name, "0")
                out.line(
                    f"return {inner.value(of.operands[name]) if name in of.operands else absent};"
                )
        sizes = ", ".join(scope.index(axis.extent) for axis in of.axes)
        out.line(f"const auto head = head_of({sizes}, {numbers}, {', '.join(axes)});")

    def _emit_store(self, scope: Scope, name: str) -> str:
        index = "ij"[: len(self._axes[name])]
        parameters = ", ".join([*(f"i64 {at}" for at in index), f"{self._kind} sum"])
        with scope.out.block(f"const auto store_{name} = [&]({parameters})", ";"):
            if store := self._of.stores.get(name):
                inner = scope.bound(self._axes[name], index)
                inner.known[kir.reachable([store.value])[0]] = "sum"
                inner.run([store])
        return f"store_{name}"


class Attention(_Heads):
    """Generates attention, and splits the keys too if its queries would leave the GPU idle."""

    def __init__(self, kernel: kir.Kernel, statement: kir.Attention, processors: int) -> None:
        super().__init__(kernel, statement)
        self._processors = processors
        width = statement.width.extent if "result" in statement.stores else 0
        if statement.stores.keys() - {"result"}:  # The first column's blocks store the normalisers.
            width = dims.maximum(width, 1)
        shape, results = (statement.query.extent, width), ("result", "peak", "total")
        self._attend, self._merge = (_Function(x, shape, results) for x in ("attend", "merge"))
        varies = dims.symbols([*self._counts(self._attend), statement.key.extent])
        self._may_split = bool(varies) or self._parts({}) > 1

    def _parts(self, sizes: Mapping[str, int]) -> int:
        blocks = self._blocks(self._attend, sizes)
        wanted = 2 * self._processors // blocks if blocks else 1  # Two are resident on each.
        parts = min(wanted, dims.evaluate(self._tiles(self._of.key.extent), sizes), MAX_PARTS)
        return parts if parts >= MIN_PARTS else 1

    def work(self, sizes: Mapping[str, int], /) -> Work:
        blocks, parts = self._blocks(self._attend, sizes), self._parts(sizes)
        attend = one_each("attend", blocks * parts, parts)
        if parts == 1:
            return Work(attend)
        queries = extent([*self._kernel.rows, self._of.query])
        numbers = dims.evaluate(queries * (2 + self._of.width.extent), sizes) * parts
        merge = one_each("merge", blocks, parts)
        return Work([*attend, *merge], numbers * self._of.product.dtype.itemsize)

    def emit(self, out: Writer, /) -> None:
        parts = setting("parts").dim if self._may_split else 1
        records = self._of.query.extent * parts * (2 + self._of.width.extent)
        for function in [self._attend, self._merge] if self._may_split else [self._attend]:
            counts = [*self._counts(function), parts if function is self._attend else 1]
            declared = Scope.task(out, self._kernel, function.name, counts, ["parts"], TIGHT)
            with declared as (scope, (*task, part)):
                own = f"({self._kind}*)workspace + {task[0]} * {scope.index(records)}"
                self._emit_call(scope, function, task, f"{{{scope.index(parts)}, {part}, {own}}}")


class AttentionGradients(_Heads):
    """Generates the gradients: a function for those of the queries, and one for the others."""

    def __init__(self, kernel: kir.Kernel, statement: kir.Attention) -> None:
        super().__init__(kernel, statement)
        queries, keys, head_dim, width = (axis.extent for axis in statement.axes)
        functions = (
            _Function("query_gradient", (queries, head_dim), ("q",)),
            _Function("key_gradients", (keys, dims.maximum(head_dim, width)), ("k", "v")),
        )
        self._functions = [each for each in functions if statement.stores.keys() & each.results]

    def work(self, sizes: Mapping[str, int], /) -> Work:
        return Work([x for f in self._functions for x in one_each(f.name, self._blocks(f, sizes))])

    def emit(self, out: Writer, /) -> None:
        for function in self._functions:
            counts = self._counts(function)
            with Scope.task(out, self._kernel, function.name, counts, (), TIGHT) as (scope, task):
                self._emit_call(scope, function, task)
