"""`vmap`, which makes a function of one example into a function of many."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any

from graphcore.compilers.batching import Batch
from graphcore.compilers.control.tracing import Trace, argument
from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Node, TensorSpec, ops
from graphcore.ir.dtypes import INT64
from graphcore.language.functions.arguments import one_axis
from graphcore.language.functions.operands import common_size
from graphcore.language.transformed import copyable
from graphcore.transforms import bodies, trees

_OP = "vmap"


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Returns `function`, applied to each example along an axis of its arguments, and stacked.

    Args:
        function: Takes and gives tensors, or tuples, lists and dicts of them. Arguments that are
            given by name are the same for every example. Each example has its own random draws.
        in_axes: The axis of the examples, or one for each argument, or for each part of one. None
            says that an argument is the same for all.
        out_axes: Likewise, where the examples go in the results.
    """
    if not callable(function):
        raise DTypeError(f"{_OP}: needs a function, not {function!r}")

    @wraps(function, updated=())
    def mapped(*arguments: Any, **keywords: Any) -> Any:
        given, axes = trees.leaves(arguments), _axes("in_axes", in_axes, arguments)
        graph = trees.graph_in(_OP, arguments, function)
        wholes = {
            path: _to_front(trees.as_node(_OP, graph, given[path]), axis)
            for path, axis in axes.items()
            if axis is not None
        }
        if not wholes:
            raise UsageError(f"{_OP}: in_axes maps no argument")
        if (size := common_size(sizes := [x.shape[0] for x in wholes.values()])) is None:
            raise ShapeError(f"{_OP}: the arguments have {', '.join(map(str, sizes))} examples")
        with Trace() as trace:
            examples = {
                path: argument(spec=TensorSpec(x.shape[1:], x.dtype)) for path, x in wholes.items()
            }
            seen = given | {path: graph.core.wrap(node) for path, node in examples.items()}
            result = function(*trees.filled(arguments, seen), **keywords)
            nodes = [trees.as_node(_OP, graph, y) for y in trees.leaves(result).values()]
        batched = {
            examples[path]: ops.conformed(x, (size, *x.shape[1:]), _OP)
            for path, x in wholes.items()
        }
        index = argument(spec=TensorSpec((), INT64))
        nodes = bodies.redrawn(trace, nodes, bodies.draw_keys(graph, trace, nodes), index)
        batch = Batch(size, batched | {index: ops.iota(shape=(size,), axis=0)}, trace)
        places = _axes("out_axes", out_axes, result).values()
        results = trees.wrapped(graph, result, map(partial(_placed, batch), nodes, places))
        bodies.expire(_OP, graph, filter(batch.differs, trace.nodes))
        return results

    return copyable(mapped, vmap, function, in_axes, out_axes)


def _axes(what: str, axes: Any, tree: Any, path: str = "") -> dict[str, Any]:
    """Returns the axis for each leaf of `tree`, of which `axes` may give just the outer part."""
    if not isinstance(axes, Mapping | list | tuple):
        return dict.fromkeys(trees.leaves(tree, path), axes)
    own = dict(trees.items(axes))
    if not isinstance(tree, Mapping | list | tuple) or own.keys() != dict(trees.items(tree)).keys():
        raise UsageError(
            f"{_OP}: {what}{path}, {axes!r}, does not have the structure of its tensors"
        )
    found: dict[str, Any] = {}
    for key, item in trees.items(tree):
        found |= _axes(what, own[key], item, trees.extended(path, key))
    return found


def _to_front(node: Node, axis: Any) -> Node:
    axis = one_axis(_OP, node, axis)
    return ops.permuted(node, [axis, *(at for at in range(node.ndim) if at != axis)])


def _placed(batch: Batch, node: Node, axis: Any) -> Node:
    if axis is None:
        if (shared := batch.shared(node)) is None:
            raise UsageError(f"{_OP}: out_axes is None for a result that differs between examples")
        return shared
    [stacked] = batch.of([node])
    order = list(range(1, stacked.ndim))
    order.insert(one_axis(_OP, stacked, axis), 0)
    return ops.copy(ops.permuted(stacked, order))
