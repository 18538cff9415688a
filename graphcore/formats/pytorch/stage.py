"""`Stage`, a run of ops that one program computes, called with PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
import xxhash

from graphcore.backend import Backend, DeviceBackend
from graphcore.errors import BoundsError, UsageError
from graphcore.formats.pytorch import tensors
from graphcore.formats.pytorch.tensors import Order
from graphcore.ir import Module, Node, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.node import ancestry
from graphcore.program.build import Options, build
from graphcore.program.calls import Calls
from graphcore.runtime import openmp
from graphcore.runtime.locks import AccessLock
from graphcore.runtime.variables import Slot
from graphcore.source import attributed_to


class TorchBoundsError(BoundsError, RuntimeError):
    """An index is out of range. Some of PyTorch's ops raise `IndexError` then, and some this."""


class TorchValueError(UsageError, RuntimeError):
    """A check on a tensor's values has failed."""


class Borrowed(Slot):
    """A weight in PyTorch's memory, which anything may have written since the last call."""

    @property
    def version(self) -> Hashable:
        """A digest. A backend asks only for those of the weights that it has packed."""
        return xxhash.xxh3_128_digest(self.array.reshape(-1).view(np.uint8).data)


class _Weights(NamedTuple):
    """Where one set of weights lies."""

    places: object
    arrays: dict[int, Array]
    """Those that are dense, by their places among the arguments. The others are copied."""
    orders: tuple[tuple[int, Order], ...]
    fed: list[int]
    """The places of all the other arguments."""
    ready: dict[Hashable, Calls]
    """The programs whose slots hold these arrays."""


class Stage:
    """Compiles when it is called, for each way in which its arguments have lain in memory."""

    def __init__(
        self,
        module: Module,
        weights: int,
        orders: Sequence[Order],
        backend: Backend,
        threads: int | None,
    ) -> None:
        """The first inputs are `weights`, which repay packing. Outputs lie in their `orders`."""
        self.module, self._backend, self._threads = module, backend, threads
        self.dim_names = sorted(module.dim_names())
        self._count = 0 if isinstance(backend, DeviceBackend) else weights
        self._orders = orders
        self._axes = [None if x == tuple(sorted(x)) else ops.inverse(x) for x in orders]
        self._programs: dict[Hashable, tuple[Calls, dict[int, Slot]]] = {}
        self._weights, self._lock = self._located((), []), AccessLock()

    def __call__(self, sizes: Sequence[int], *arguments: Any) -> list[Any]:
        """Returns the outputs, given the value of each dim and of each input."""
        places = [(x.data_ptr(), x.shape, x.stride(), x.dtype) for x in arguments[: self._count]]
        # What is packed belongs to one set of weights, so calls with another take turns.
        outputs = self._lock.reading(self._run, places, sizes, arguments)
        if outputs is None:
            outputs = self._lock.writing(self._run_on_others, places, sizes, arguments)
        return list(map(self._tensor, outputs or (), self._axes))

    def _array(self, value: Any, like: Node) -> tuple[Array, Order]:
        """Returns an argument's memory, or a copy if it is not dense, and the order of its axes."""
        if not isinstance(value, torch.Tensor):
            return np.array(value, like.dtype), ()
        if tensors.DTYPES.get(value.dtype) is not like.dtype or not value.is_cpu:
            raise TorchValueError(f"a tensor that was traced as {like.spec} is now {value.type()}")
        return tensors.borrowed(value) or (tensors.copied(value), tuple(range(value.ndim)))

    def _tensor(self, array: Array, axes: Order | None) -> Any:
        return tensors.shared(array if axes is None else array.transpose(axes))

    def _run_on_others(
        self, places: object, sizes: Sequence[int], arguments: Sequence[Any]
    ) -> list[Array] | None:
        self._weights = self._located(arguments[: self._count], places)
        return self._run(places, sizes, arguments)

    def _located(self, weights: Sequence[Any], places: object) -> _Weights:
        found = {at: own for at, x in enumerate(weights) if (own := tensors.borrowed(x))}
        arrays = {at: array for at, (array, _) in found.items()}
        orders = tuple((at, order) for at, (_, order) in found.items())
        fed = [at for at in range(len(self.module.inputs)) if at not in found]
        return _Weights(places, arrays, orders, fed, {})

    def _run(
        self, places: object, sizes: Sequence[int], arguments: Sequence[Any]
    ) -> list[Array] | None:
        """Makes a call, unless its weights are not those that the programs hold."""
        if places != (weights := self._weights).places:
            return None
        arrays, orders = [], []
        for at in weights.fed:
            array, order = self._array(arguments[at], self.module.inputs[at])
            arrays.append(array)
            orders.append(order)
        key = torch.get_num_threads(), tuple(orders)
        calls = weights.ready.get(key) or self._readied(weights, *key)
        try:
            return calls.run(arrays, tuple(zip(self.dim_names, sizes, strict=True)))
        except (BoundsError, UsageError) as error:
            kind = TorchBoundsError if isinstance(error, BoundsError) else TorchValueError
            raise kind(error.message, error.source) from None

    def _readied(self, weights: _Weights, team: int, orders: tuple[Order, ...]) -> Calls:
        if (key := (team, orders, weights.orders)) not in self._programs:
            every = dict(weights.orders) | dict(zip(weights.fed, orders, strict=True))
            self._programs[key] = self._compiled(every, weights.arrays, team)
        calls, slots = self._programs[key]
        for at, slot in slots.items():
            slot.array = weights.arrays[at]
        weights.ready[team, orders] = calls
        return calls

    def _compiled(
        self, orders: Mapping[int, Order], held: Container[int], team: int
    ) -> tuple[Calls, dict[int, Slot]]:
        """Compiles for inputs that lie in these `orders`. Those that are `held` are variables."""
        stored, views = {}, {}
        for at, node in enumerate(self.module.inputs):
            shape = [node.shape[axis] for axis in orders[at]]
            source = ops.variable if at in held else ops.input_
            with attributed_to(node.source):
                stored[at] = source(name=node.attrs["name"], shape=shape, dtype=node.dtype)
                views[node] = ops.permuted(stored[at], ops.inverse(orders[at]))
        module = self.module.rewrite(views.__getitem__, only=views)
        outputs = tuple(map(_permuted, module.outputs, self._orders))
        inputs = tuple(node for at, node in stored.items() if at not in held)
        nodes = tuple(ancestry([*inputs, *module.checks, *outputs]))
        module = replace(module, nodes=nodes, inputs=inputs, outputs=outputs)
        # A forked process may start no team, so only one of the size of PyTorch's own is borrowed.
        threads = self._threads or team
        with openmp.threads_of(torch._C.__file__) if threads == team else nullcontext():
            built = build(module, self._backend, Options(threads=threads))
        slots: dict[int, Slot] = {at: Borrowed("", False) for at in stored if at in held}
        return Calls(built, {stored[at]: slot for at, slot in slots.items()}), slots


def _permuted(node: Node, order: Order) -> Node:
    with attributed_to(node.source):
        return ops.permuted(node, order)
