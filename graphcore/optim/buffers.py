"""The variables that training keeps for itself, which are no part of a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from weakref import WeakKeyDictionary, ref

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Node, TensorSpec, dtypes, ops
from graphcore.language.functions import where
from graphcore.language.functions.operands import graph_of, own_node
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor, TensorList, is_left_over, slot_of
from graphcore.runtime.variables import Slot

MASTER = "master"
"""The buffer that holds a 16-bit parameter in float32, where small steps do not round away."""

_masters: WeakKeyDictionary[Slot, ref[Node]] = WeakKeyDictionary()


def buffer(
    graph: Graph, name: str, spec: TensorSpec, initial: Callable[[], float] = lambda: 0
) -> Tensor:
    """Makes a variable that is filled with `initial()` when it is first read."""
    variable = graph.core.filled_variable(name, spec, initial, trainable=False)
    mark_buffer(variable)
    return variable


def buffer_for(param: Tensor, name: str, initial: Callable[[], float] = lambda: 0) -> Tensor:
    """Makes a buffer of the shape of `param`. 16 bits would lose small terms, so those get 32."""
    spec = TensorSpec(param.shape, dtypes.compute_dtype(param.dtype))
    return buffer(param.graph, f"{param.name}.{name}", spec, initial)


def master_of(param: Tensor) -> Tensor:
    """Returns the float32 copy of a 16-bit parameter, which all its optimizers share."""
    slot = slot_of(param, "master_of")
    if (master := _masters[slot]() if slot in _masters else None) is None:
        _masters[slot] = ref(master := buffer_for(param, MASTER).node)
    return param.graph.core.wrap(master)


def unrounded(variable: Tensor, master: Tensor) -> Tensor:
    """Returns a 16-bit variable in float32, with the digits that its master copy has beyond it.

    The copy counts only where it rounds to the variable. So it can start as zeros, and nothing
    that sets, loads or updates the variable has to know of it.
    """
    return where(master.astype(variable.dtype) == variable, master, variable)


def mark_buffer(variable: Tensor) -> None:
    variable.graph.core.variables.buffers.add(variable.node)
    variable.graph.core.variables.make_internal(variable.node)


def is_buffer(variable: Tensor) -> bool:
    return variable.node in variable.graph.core.variables.buffers


def checked_parameters(op: str, params: Iterable[Tensor]) -> TensorList:
    """Returns each of `params` once. They must be one or more float variables of one graph."""
    if isinstance(params, Mapping):
        params = params.values()
    if not isinstance(params, Tensor | Iterable):
        raise DTypeError(f"{op}: takes parameters, as in model.parameters(), not {params!r}")
    given = [params] if isinstance(params, Tensor) else params
    unique = TensorList({id(param): param for param in given}.values())
    if any(isinstance(param, Mapping) for param in unique):
        raise DTypeError(
            f"{op}: takes parameters, not groups of them; make one optimizer for each group, and "
            "compile with updates=[opt.step(grads) for opt in optimizers]"
        )
    if not unique:
        raise UsageError(f"{op}: there are no parameters to optimize")
    graph = graph_of(op, unique)
    for param in unique:
        node = own_node(graph, param, op)
        if node.op is not ops.variable or not dtypes.is_float(node.dtype) or list(node.sizes()):
            raise UsageError(f"{op}: {param} is not a float variable of a fixed shape")
    return unique


def in_order_made(params: Sequence[Tensor]) -> list[Tensor]:
    """Returns some variables of one graph in the order that it made them."""
    tensors = {param.node: param for param in params}
    return [tensors[node] for node in params[0].graph.core.variables.in_order(tensors)]


def gradient_of(op: str, param: Tensor, grads: Mapping[Tensor, Tensor]) -> Tensor:
    """Returns the gradient of `param`, in the dtype of its buffers."""
    if param not in grads:
        _check_not_left_over(op, param, grads)
        raise UsageError(
            f"{op}: the parameter {param.name!r} has no gradient; if the loss is "
            'not meant to depend on it, use gx.grad(..., missing="zeros"); if the model has '
            "been made again, this optimizer is left over, so make that again too"
        )
    if own_node(param.graph, grads[param], op).shape != param.shape:
        raise ShapeError(f"{op}: the gradient of {param} cannot be {grads[param].spec}")
    return grads[param].astype(dtypes.compute_dtype(param.dtype))


def _check_not_left_over(op: str, param: Tensor, grads: Mapping[Tensor, Tensor]) -> None:
    """Raises if `grads` are those of a model that was made again, after the optimizer was."""

    others = (x for x, _ in grads.items() if isinstance(x, Tensor) and x.graph is not param.graph)
    if is_left_over(param) or any(other.name == param.name for other in others):
        raise UsageError(
            f"{op}: the parameter {param.name!r} has no gradient, because this optimizer is left "
            "over from an earlier run of the code that makes the model; make the optimizer again, "
            "of the new model's parameters"
        )
