"""Checks that a kernel keeps the rules that code generators rely on.

No user writes a kernel, so only tests run this: a fault is one of lowering's.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set

from graphcore.compilers.kernels import kir
from graphcore.errors import GraphError, InvalidModuleError
from graphcore.ir import TensorSpec, dims, dtypes, ops
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import BOOL, INT64


def verify_kernel(kernel: kir.Kernel) -> None:
    """Raises `InvalidModuleError` at the first fault."""
    _Verifier(kernel).verify()


class _Verifier:
    def __init__(self, kernel: kir.Kernel) -> None:
        self._kernel = kernel
        self._ready: set[kir.Value | kir.Buffer] = set()
        """The results of the loops that have ended, and the local buffers that have been filled."""

    def verify(self) -> None:
        kernel = self._kernel
        self._require(kernel.body, "has no statements")
        self._require(len(set(kernel.rows)) == len(kernel.rows), "binds an axis twice")
        for value in kernel.values:
            self._require(_is_well_typed(value), f"has a {type(value).__name__} of the wrong dtype")
        for statement in kernel.body:
            match statement:
                case kir.Loop() | kir.Attention():
                    self._nest(statement)
                case kir.Sort(keys, order):
                    self._require(keys in self._ready, "sorts keys that it has not stored")
                    self._require(order.local, "sorts into a buffer that is not local")
                    self._ready.add(order)
                case _:
                    self._statements([statement], kernel.rows, set())

    def _nest(self, nest: kir.Loop | kir.Attention) -> None:
        axes, own = (*self._kernel.rows, *nest.axes), set[kir.Value]()
        self._require(len(set(axes)) == len(axes), "binds an axis twice")
        if isinstance(nest, kir.Attention):
            self._require(len(self._kernel.body) == 1, "has statements beside its attention")
            own = {value for value in self._kernel.values if isinstance(value, kir.Tiled)}
        else:
            own = {value for value in nest.carried if isinstance(value, kir.Scan)}
            self._require(nest.ordered or not own, "scans in a loop that is not ordered")
        self._uses(kir.needs([nest]), axes, own)
        self._statements(nest.body, axes, own)
        if isinstance(nest, kir.Loop):  # With no axes it has one step, whose scans stay known.
            self._ready.update(x for x in nest.carried if x not in own or not nest.axes)

    def _statements(
        self, body: Sequence[kir.Store | kir.Check], axes: Sequence[Axis], own: Set[kir.Value]
    ) -> None:
        self._uses(kir.needs(body), axes, own)
        for statement in body:
            if isinstance(statement, kir.Check):
                self._require(statement.holds.dtype == BOOL, "checks a value that is no bool")
            else:
                self._store(statement, axes)

    def _store(self, store: kir.Store, axes: Sequence[Axis]) -> None:
        dtype, unknowns = store.buffer.spec.dtype, dims.unknowns(store.index)
        allowed = dtype, dtypes.compute_dtype(dtype)
        self._require(store.value.dtype in allowed, f"stores {store.value.dtype} as {dtype}")
        self._require(not store.guard or store.guard.dtype == BOOL, "has a guard that is no bool")
        self._index(store, store.guard is not None, axes)
        if store.buffer.local:
            self._ready.add(store.buffer)
        elif not (
            store.combine or store.guard or store.buffer.spec.size == 0 or self._kernel.ordered
        ):
            racing = (row not in unknowns and row.extent not in (0, 1) for row in self._kernel.rows)
            self._require(not any(racing), "has rows that store to the same element")

    def _uses(self, values: Iterable[kir.Value], axes: Sequence[Axis], own: Set[kir.Value]) -> None:
        """Checks that `values` can be worked out inside `axes`, in a nest that gives `own`."""
        for value in kir.reachable(values, through_reductions=False):
            self._index(value, bool(value.operands), axes)
            match value:
                case kir.Reduce():
                    self._require(
                        value in self._ready, "uses a reduction before its loop has ended"
                    )
                case kir.Scan() | kir.Tiled():
                    known = value in own or value in self._ready
                    self._require(known, f"uses a {type(value).__name__} outside its loop")
                case kir.Load(buffer=buffer) if buffer.local:
                    self._require(buffer in self._ready, "loads a local buffer before filling it")

    def _index(self, user: kir.Value | kir.Store, guarded: bool, axes: Sequence[Axis]) -> None:
        unbound = {u for u in dims.unknowns(user.index) if isinstance(u, Axis)} - set(axes)
        self._require(not unbound, "uses an axis outside its loop")
        if isinstance(user, kir.Load | kir.Store) and kir.indirections(user.index):
            self._require(guarded, "indexes memory by a value, with no guard")

    def _require(self, holds: object, fault: str) -> None:
        if not holds:
            raise InvalidModuleError(f"the kernel of {', '.join(self._kernel.ops)} {fault}")


def _is_well_typed(value: kir.Value) -> bool:
    given = [x.dtype for x in value.operands]
    match value:
        case kir.Load(buffer=buffer):
            return value.dtype == buffer.spec.dtype and given in ([], [BOOL])
        case kir.Position() | kir.Within():
            return value.dtype == (INT64 if isinstance(value, kir.Position) else BOOL)
        case kir.Reduce() | kir.Scan():
            return len(given) in (1, 2)
        case kir.Apply(op=ops.cast):
            return len(given) == 1
        case kir.Apply(op=op):
            try:
                result: TensorSpec = op.type_rule(*(TensorSpec((), x) for x in given))
            except GraphError:
                return False
            return result.dtype == value.dtype
    return True
