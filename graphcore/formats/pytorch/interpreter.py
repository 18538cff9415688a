"""Runs an exported graph to be traced, so that a forward pass shows where gradients stop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from graphcore.formats.pytorch.nodes import name_of
from graphcore.formats.pytorch.views import base_of


def interpreted(graph: Any, owner: Any) -> Callable[..., Any]:
    """Returns a function that runs an exported graph, node by node."""

    def run(*arguments: Any) -> Any:
        interpreter = _Interpreter(owner, garbage_collect_values=False, graph=graph)
        interpreter.extra_traceback = False
        with torch.fx.traceback.preserve_node_meta():
            return interpreter.run(*arguments, enable_io_processing=False)

    return run


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def run_node(self, node: Any) -> Any:
        with _unseen_writes([self.env[x] for x in _written_through_detach(node)]):
            return super().run_node(node)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if name_of(target) != "higher_order.wrap_with_set_grad_enabled":
            return target(*args, **kwargs)
        is_enabled, body, *operands = args
        run = interpreted(body.graph, body) if hasattr(body, "graph") else body
        if is_enabled:
            return run(*operands)
        with _unseen_writes(operands):
            results = run(*operands)
        own = set(map(id, operands))
        return tree_map_only(torch.Tensor, lambda y: y if id(y) in own else y.detach(), results)


def _is_write(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _written_through_detach(node: Any) -> Iterator[Any]:
    """Yields the nodes that `node` changes by way of their `detach()`."""
    view = node if _is_write(node) else None
    while isinstance(view, torch.fx.Node):
        if view.target is torch.ops.aten.detach.default:
            yield view.args[0]
        view = view.args[0] if _is_write(view) and view.args else base_of(view)


@contextmanager
def _unseen_writes(tensors: Sequence[Any]) -> Iterator[None]:
    """Lets gradients pass straight through any write to `tensors`, as autograd sees none."""
    floats = (x for x in tensors if isinstance(x, torch.Tensor) and x.is_floating_point())
    before = [(x, x._version, x.clone()) for x in floats]
    yield
    for x, version, old in before:
        if x._version != version:
            x.copy_(x.detach().clone() - torch.where(old.isfinite(), old.detach() - old, 0))
