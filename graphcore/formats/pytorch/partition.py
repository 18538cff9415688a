"""Splits a traced graph into stages that graphcore compiles, and what PyTorch does between them.

PyTorch makes the views that are results, draws from its generator, writes the inputs that the model
changes, and runs the ops that have no rule.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from graphcore.compilers.fusion.permuted import channels_last_order
from graphcore.formats.errors import UnsupportedError
from graphcore.formats.pytorch import layouts, tensors, views
from graphcore.formats.pytorch.host import HostGraph
from graphcore.formats.pytorch.importer import Importer, refusal
from graphcore.formats.pytorch.nodes import devices_of, is_computed, is_draw, name_of, traced
from graphcore.formats.pytorch.sizes import SYMBOLIC, Sizes
from graphcore.formats.pytorch.stage import Stage
from graphcore.formats.pytorch.tensors import Order
from graphcore.ir import Module, Node, TensorSpec, dims, ops
from graphcore.ir.dtypes import INT64, UINT64
from graphcore.language.functions import draws, weak_types
from graphcore.language.tensor import Tensor

_MASKS = "native_dropout", "bernoulli"
"""The draws that are worth making in kernels: PyTorch takes 10 ns over each element."""


@dataclass(eq=False)
class _Part:
    """A stage, while its graph is being walked."""

    inputs: dict[Node, Any] = field(default_factory=dict)
    """The node of PyTorch's new graph that feeds each input."""
    weights: set[Node] = field(default_factory=set)
    outputs: list[tuple[Node, Order]] = field(default_factory=list)
    checks: list[Node] = field(default_factory=list)
    seed: Node | None = None
    draws: int = 0
    call: Any = None
    """Where PyTorch's new graph calls it, once it has ended."""


class Partition(Importer):
    """Walks a graph, and writes a new one for PyTorch, which calls the stages."""

    is_differentiated = False

    def __init__(self, graph: Any, is_backward: bool, draws_masks: bool, device: Any) -> None:
        super().__init__(Sizes(names_unknowns=True))
        self.device = device
        self.refused: list[str] = []
        """The ops that PyTorch runs because graphcore cannot."""
        self._traced, self._is_backward, self._draws_masks = graph, is_backward, draws_masks
        self._host, self._hosted = HostGraph(self.sizes), dict[Any, Any]()
        """The new graph, and its node for each value that PyTorch has."""
        self._parts, self._built = [_Part()], dict[Any, tuple[_Part, Any]]()
        self._weights = set[Any]()
        self._shared = views.shared_roots(graph)
        self._channels_last = layouts.saved_channels_last(graph)

    def function(self, weights: Container[int], make_stage: Callable[..., Stage]) -> Any:
        """Returns what runs the graph. `weights` are the places of inputs that seldom change."""
        for at, node in enumerate(self._traced.find_nodes(op="placeholder")):
            self._note(node, self._host.graph.placeholder(f"input_{at}"))
            if at in weights:
                self._weights.add(node)
        for node in self._traced.nodes:
            if node.op == "call_function":
                self._visit(node)
        outputs = torch.fx.map_arg(self._traced.output_node().args[0], self._on_host)
        self._end_stage()
        self._host.graph.output(outputs)
        for part in self._parts[:-1]:
            self._call(part, make_stage)
        return self._host.function()

    def missing(self, node: Any) -> Tensor:
        if node.graph is not self._traced:
            return super().missing(node)
        spec = self.spec(traced(node))
        fed = self._input(spec, self._on_host(node))
        if node in self._weights and not dims.symbols(spec.shape):
            self._parts[-1].weights.add(fed)
        tensor = self.values[node] = self.graph.core.wrap(fed)
        return tensor

    def uniform(self, spec: TensorSpec) -> Node:
        """Draws from a seed that PyTorch's generator gives at each call."""
        part = self._parts[-1]
        if part.seed is None:
            drawn = self._host.call(_seed)
            part.seed = ops.cast(self._input(TensorSpec((), INT64), drawn), dtype=UINT64)
        part.draws += 1
        return draws.uniform_from(ops.threefry(part.seed, part.draws), spec)

    def call(self, body: Any, *arguments: Any) -> list[Any]:
        if any(node.op == "call_function" and is_draw(node) for node in body.graph.nodes):
            raise UnsupportedError("it holds a random draw")
        return super().call(body, *arguments)

    def _input(self, spec: TensorSpec, hosted: Any) -> Node:
        inputs = self._parts[-1].inputs
        node = ops.input_(name=f"input {len(inputs)}", shape=spec.shape, dtype=spec.dtype)
        inputs[node] = hosted
        return node

    def _visit(self, node: Any) -> None:
        value, name = traced(node), name_of(node.target)
        if node.target is operator.getitem and node.args[0] not in self.values:
            return  # It is made when something needs it.
        if not is_computed(node):
            if isinstance(value, SYMBOLIC) and not self._host.knows(value.node.expr):
                self._run_on_host(node)
        elif name in ("copy_", "set_", "inductor.resize_storage_bytes_"):
            self._end_stage()
            self._run_on_host(node)
        elif name == "_assert_scalar" or self._is_drawn_by_torch(node):
            self._run_on_host(node)
        else:
            self._build_or_refuse(node)

    def _is_drawn_by_torch(self, node: Any) -> bool:
        return is_draw(node) and not (self._draws_masks and name_of(node.target) in _MASKS)

    def _build_or_refuse(self, node: Any) -> None:
        try:
            if self.device != tensors.CPU and tensors.CPU in devices_of(node):
                raise UnsupportedError("its result is on the CPU")
            self.build(node)
        except UnsupportedError as error:
            if views.base_of(node) is None:
                self.refused.append(refusal(node, error))
                if getattr(getattr(node.target, "_schema", None), "is_mutable", False):
                    self._end_stage()
            self._run_on_host(node)
        else:
            self._built[node] = self._parts[-1], self.values[node]

    def _end_stage(self) -> None:
        part = self._parts[-1]
        part.call, part.checks = self._host.call(operator.call), [x.node for x in self.checks]
        self._parts.append(_Part())
        self.values, self.checks = {}, []

    def _on_host(self, node: Any) -> Any:
        """Returns the node of the new graph that has the value of `node`."""
        if node in self._hosted:
            return self._hosted[node]
        value = traced(node)
        if node.op == "get_attr":
            return self._note(node, self._host.attribute(value))
        if isinstance(value, SYMBOLIC) and self._host.knows(value.node.expr):
            return self._host.number(value.node.expr)
        if isinstance(value, int | float):
            return value
        if node not in self._built or self._is_hosted_view(node):
            return self._run_on_host(node)
        part, tensor = self._built[node]
        if part.call is None:
            self._end_stage()
        order = self._order(value)
        if node in self._channels_last and views.root_of(node) not in self._shared:
            order = channels_last_order(value.ndim)
        part.outputs.append((tensor.node, order or tuple(range(value.ndim))))
        result = self._host.call(operator.getitem, part.call, len(part.outputs) - 1)
        if order is None:
            result = self._host.strided_as(result, value)
        self._hosted[node] = result
        return result

    def _is_hosted_view(self, node: Any) -> bool:
        """Whether `node` is a view that has to be in its base's memory, and not a copy."""
        if views.base_of(node) is None:
            return False
        root, value = views.root_of(node), traced(node)
        is_own = root in self._built and root not in self._shared
        return not (is_own and isinstance(value, torch.Tensor)) or self._order(value) is None

    def _order(self, value: Any) -> Order | None:
        try:
            return tensors.dense_order(*map(self.sizes.shape, (value.shape, value.stride())))
        except UnsupportedError:
            return None

    def _as_traced(self, node: Any) -> Any:
        """As `_on_host`, with the strides that PyTorch expects, which a saved tensor may lack."""
        hosted, value = self._on_host(node), traced(node)
        if node in self._channels_last or (self._is_backward and layouts.may_be_relaid(node)):
            return self._host.strided_as(hosted, value)
        return hosted

    def _run_on_host(self, node: Any) -> Any:
        arguments, named = torch.fx.map_arg((node.args, node.kwargs), self._as_traced)
        return self._note(node, self._host.graph.call_function(node.target, arguments, named))

    def _note(self, node: Any, hosted: Any) -> Any:
        """Records that PyTorch has the value of `node`, and so of the symbols that it shows."""
        self._hosted[node] = hosted
        self._host.note_symbols(traced(node), lambda: hosted)
        return hosted

    def _call(self, part: _Part, make_stage: Callable[..., Stage]) -> None:
        """Fills in the call of a stage, now that all its outputs are known."""
        if not part.outputs and not part.checks:
            self._host.graph.erase_node(part.call)
            return
        outputs = tuple(node for node, _ in part.outputs)
        module = weak_types.resolved(Module.of([*outputs, *part.checks]))
        inputs = sorted(module.inputs, key=lambda node: node not in part.weights)
        module = replace(module, inputs=tuple(inputs), outputs=module.outputs[: len(outputs)])
        weights = len(part.weights.intersection(inputs))
        stage = make_stage(module, weights, [order for _, order in part.outputs])
        sizes = map(self.sizes.expressions.__getitem__, stage.dim_names)
        self._host.fill_in(part.call, stage, sizes, map(part.inputs.__getitem__, inputs))


def _seed() -> int:
    return int(torch.randint(2**63 - 1, (), device="cpu"))
