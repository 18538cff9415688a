"""`jvp`, `jacobian` and `hessian`, which are all made of backward passes and batching."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graphcore.compilers.autodiff import backward
from graphcore.compilers.batching import Batch
from graphcore.compilers.control.tracing import argument
from graphcore.errors import MissingError, ShapeError, UsageError
from graphcore.ir import Node, dims, ops
from graphcore.language.functions.operands import Operand, graph_of, unwrap
from graphcore.language.grad_store import GradStore
from graphcore.language.snapshot import flatten
from graphcore.language.tensor import Tensor
from graphcore.transforms.gradients import check_float, fitted_seed, targets_of


class Blocks(GradStore):
    """Maps a tensor to the derivatives by it. A Hessian also has one for each pair of tensors."""

    def __init__(self, blocks: Mapping[Tensor, Tensor], pairs: Mapping[Any, Tensor] = {}) -> None:
        self._gradients, self._pairs = dict(blocks), pairs

    def __getitem__(self, key: Any) -> Tensor:
        if not isinstance(key, tuple):
            return super().__getitem__(key)
        if (ids := tuple(map(id, key))) not in self._pairs:
            raise MissingError(f"there is no block for {key!r}")
        return self._pairs[ids]


def jvp(outputs: Any, wrt: Tensor | Iterable[Tensor], tangents: Operand | Sequence[Operand]) -> Any:
    """How `outputs` change as each of `wrt` moves along its tangent. It has their structure."""
    tensors, rebuild = flatten(outputs)
    graph = graph_of("jvp", tensors)
    targets = targets_of("jvp", graph, wrt)
    given = [tangents] if isinstance(wrt, Tensor) else tangents
    if isinstance(tangents, Mapping):
        given = [tangents[x] for x in targets]
    if not isinstance(given, list | tuple) or len(given) != len(targets):
        raise UsageError(f"jvp: needs a list of {len(targets)} tangents, one for each of wrt")
    for tensor in tensors:
        check_float("jvp", graph, tensor)
    seeds = [fitted_seed("jvp", "tangent", *pair) for pair in zip(targets, given, strict=True)]
    found = _forward([y.node for y in tensors], [x.node for x in targets], seeds)
    return rebuild(map(graph.core.wrap, found))


def jacobian(output: Tensor, wrt: Tensor | Iterable[Tensor]) -> Blocks:
    """The derivative of each element of `output` by each of `x`, for each `x` of `wrt`.

    `jacobian(y, x)[x]` has the shape `y.shape + x.shape`.
    """
    graph = graph_of("jacobian", [output])
    check_float("jacobian", graph, output)
    targets = targets_of("jacobian", graph, wrt)
    blocks = _jacobians(output.node, [x.node for x in targets])
    return Blocks(dict(zip(targets, map(graph.core.wrap, blocks), strict=True)))


def hessian(loss: Tensor, wrt: Tensor | Iterable[Tensor]) -> Blocks:
    """The second derivatives of the scalar `loss`.

    Of the result, `[x]` has the shape `x.shape + x.shape`, and `[x, y]` has `x.shape + y.shape`.
    """
    if (node := unwrap("hessian", loss)).spec.size != 1:
        raise ShapeError(f"hessian: the loss must be a scalar, but is {loss.spec}")
    check_float("hessian", graph := loss.graph, loss)
    targets = targets_of("hessian", graph, wrt)
    nodes, pairs = [x.node for x in targets], dict[tuple[int, int], Tensor]()
    found = backward([(node, ops.filled(node.spec, 1))], nodes)
    for x in targets:
        blocks = _jacobians(found.get(x.node) or ops.filled(x.spec, 0), nodes)
        pairs |= {
            (id(x), id(y)): graph.core.wrap(block) for y, block in zip(targets, blocks, strict=True)
        }
    return Blocks({x: pairs[id(x), id(x)] for x in targets}, pairs)


def _forward(outputs: Sequence[Node], wrt: Sequence[Node], tangents: Sequence[Node]) -> list[Node]:
    """A backward pass is linear in its seeds, so its own backward pass goes forward."""
    seeds = {output: ops.copy(ops.filled(output.spec, 0)) for output in outputs}
    found = backward(seeds.items(), wrt)
    second = [(found[x], tangent) for x, tangent in zip(wrt, tangents, strict=True) if x in found]
    found = backward(second, list(seeds.values()))
    return [ops.copy(found.get(seeds[y]) or ops.filled(y.spec, 0)) for y in outputs]


def _jacobians(output: Node, wrt: Sequence[Node]) -> list[Node]:
    """Makes a pass for each element of the output; or of `wrt`, if that has fewer."""
    if dims.estimate(dims.total(x.spec.size for x in wrt)) < dims.estimate(output.spec.size):
        return [_by_columns(output, x) for x in wrt]
    found = backward([(output, seed := argument(spec=output.spec))], wrt)
    rows = _along_each(seed).of(found.get(x) or ops.filled(x.spec, 0) for x in wrt)
    return [
        ops.reshape(block, shape=output.shape + x.shape) for block, x in zip(rows, wrt, strict=True)
    ]


def _by_columns(output: Node, x: Node) -> Node:
    [columns] = _along_each(tangent := argument(spec=x.spec)).of(_forward([output], [x], [tangent]))
    return ops.reshape(
        ops.permuted(columns, [*range(1, columns.ndim), 0]), shape=output.shape + x.shape
    )


def _along_each(direction: Node) -> Batch:
    """Returns the batch in which `direction` is each unit vector in turn."""
    size = direction.spec.size
    is_diagonal = ops.equal(*(ops.iota(shape=(size, size), axis=axis) for axis in (0, 1)))
    units = ops.reshaped(ops.cast(is_diagonal, dtype=direction.dtype), (size, *direction.shape))
    return Batch(size, {direction: units})
