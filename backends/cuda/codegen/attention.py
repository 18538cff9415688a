"""The code generator for attention: `attention.cuh`, given a head's operands as functions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from graphcore.backends.cuda.codegen.generator import Launch, Work, launches
from graphcore.backends.cuda.codegen.matmul import THREADS_ACROSS
from graphcore.backends.cuda.codegen.scope import Scope, register_type
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import ir
from graphcore.compilers.kernels.contraction import extent
from graphcore.ir import Size, dims
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import FLOAT32


class Attention:
    headers: tuple[str, ...] = "tiles.cuh", "attention.cuh"

    def __init__(self, kernel: ir.Kernel, statement: ir.Attention) -> None:
        self._kernel, self._of = kernel, (of := statement)
        self._kind = register_type(of.product.dtype)
        self._side = 4 if of.product.dtype == FLOAT32 else 2  # What fits in shared memory.
        self._axes = {"q": (of.query, of.depth), "k": (of.key, of.depth), "v": (of.key, of.width)}
        self._axes |= {"g": (of.query, of.width), "result": (of.query, of.width)}

        queries, keys, depth, width = (axis.extent for axis in of.axes)
        results: dict[str, tuple[Size, Size]] = {"attend": (queries, width)}
        if "result" not in of.stores:
            results = {"normalize": (queries, 1)}
            results |= {"query_gradient": (queries, depth)} if "q" in of.stores else {}
            results |= (
                {"key_gradients": (keys, dims.maximum(depth, width))}
                if of.stores.keys() - {"q"}
                else {}
            )
        self._tiles = {
            name: [
                extent(kernel.rows),
                *(dims.ceil_divide(n, THREADS_ACROSS * self._side) for n in shape),
            ]
            for name, shape in results.items()
        }
        """For each function, its heads, and its tiles down and across."""

    def work(self, sizes: Mapping[str, int], /) -> Work:
        wanted = (
            Launch(name, dims.evaluate(dims.product(n), sizes)) for name, n in self._tiles.items()
        )
        queries = dims.evaluate(extent([*self._kernel.rows, self._of.query]), sizes)
        normalizers = 2 * self._of.product.dtype.itemsize * queries
        return Work(launches(*wanted), normalizers if "normalize" in self._tiles else 0)

    def emit(self, out: Writer, /) -> None:
        calls = {
            "attend": ("attend<true>", ["result"]),
            "normalize": ("attend<false>", ["result"]),
            "query_gradient": ("query_gradient", ["q"]),
            "key_gradients": ("key_gradients", ["k", "v"]),
        }
        for name, counts in self._tiles.items():
            method, results = calls[name]
            with (
                Scope.function(out, self._kernel, name, declared="ROOMY_KERNEL") as scope,
                self._each_tile(scope, counts) as head,
            ):
                stores = ", ".join(self._emit_store(head, each) for each in results)
                out.line(f"attention.{method}(head, first, left, normalizers, {stores});")

    @contextmanager
    def _each_tile(self, scope: Scope, counts: Sequence[Size]) -> Iterator[Scope]:
        out, kind, size = scope.out, self._kind, THREADS_ACROSS * self._side
        out.line(f"__shared__ Attention<{kind}, {self._side}> attention;")
        with out.loop("tile", "blockIdx.x", scope.index(dims.product(counts)), "gridDim.x") as tile:
            head, down, across = out.unflatten(tile, list(map(scope.index, counts)))
            out.line(f"const i64 first = {down} * {size}, left = {across} * {size};")
            earlier = (
                f"{head} * {scope.index(self._of.query.extent)}"
                if "normalize" in self._tiles
                else 0
            )
            out.line(f"const auto normalizers = (Normalizer<{kind}>*)workspace + {earlier};")
            scope = scope.at(self._kernel.rows, head)
            self._emit_head(scope)
            yield scope

    def _emit_head(self, scope: Scope) -> None:
        out, of = scope.out, self._of
        axes: dict[str, Sequence[Axis]] = {name: self._axes[name] for name in "qkv"}
        axes |= {
            "score": (of.query, of.key),
            "visible": [of.query],
            "dropout": (of.query, of.key),
            "g": self._axes["g"],
            "mean": [of.query],
        }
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
        with scope.out.block(f"const auto store_{name} = [&](i64 i, i64 j, {self._kind} sum)", ";"):
            if store := self._of.stores.get(name):
                inner = scope.bound(self._axes[name], ["i", "j"])
                inner.known[ir.reachable([store.value])[0]] = "sum"
                inner.run([store])
        return f"store_{name}"
