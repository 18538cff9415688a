"""Finds softmax, layer norm, GELU and attention where they are written out, as exporters do.

Each becomes one composite again. Attention then runs in tiles, and the others lose a division.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from graphcore.compilers.passes import Pass
from graphcore.ir import Kind, Module, Node, Op, TensorSpec, dims, lineage, ops
from graphcore.ir.dtypes import FLOAT32, FLOAT64
from graphcore.ir.module import reader_counts
from graphcore.ir.node import ancestry
from graphcore.ir.spec import Axes

Finder: TypeAlias = Callable[[Node], "Node | None"]

MAX_FACTORS = 8
"""No pattern has more, and the limit keeps a long product from taking quadratic time."""


class _Mean(NamedTuple):
    x: Node
    axes: Axes


@Pass
def recover(module: Module) -> Module:
    """Puts softmax, layer norm, GELU and attention back together from their pieces."""
    return _replaced(_replaced(module, [_softmax, _layer_norm, _gelu]), [_attention])


def _replaced(module: Module, finders: Sequence[Finder]) -> Module:
    """Replaces each match whose pieces have no other reader. Not in 16 bits, where each rounds."""

    def found(node: Node) -> Node | None:
        if node.op in (ops.mul, ops.div, ops.contract) and node.dtype in (FLOAT32, FLOAT64):
            return next(filter(None, (find(node) for find in finders)), None)
        return None

    wholes = {node: whole for node in module.nodes if (whole := found(node))}
    if not wholes:
        return module
    readers = reader_counts(module)
    known = set(module.nodes)

    def pieces_of(node: Node, whole: Node) -> list[Node]:
        leaves = known.intersection(ancestry([whole], lambda x: () if x in known else x.operands))
        return [
            x
            for x in ancestry([node], lambda x: () if x in leaves else x.operands)
            if x not in leaves
        ]

    def is_sealed(pieces: Sequence[Node]) -> bool:
        inside = Counter(x for piece in pieces for x in piece.operands)
        return all(inside[x] == readers[x] or _number(x) is not None for x in pieces[:-1])

    chosen = set[Node]()
    for node, whole in wholes.items():
        if is_sealed(pieces := pieces_of(node, whole)):
            chosen.add(node)
            lineage.note_absorbed(pieces[:-1], node)
    return module.rewrite(lambda node: found(node) or node, only=chosen)


def _softmax(node: Node) -> Node | None:
    """`exp(x - max(x)) / sum(exp(x - max(x)))`."""
    if node.op is not ops.div or (weights := node.operands[0]).op is not ops.exp:
        return None
    total = _squeezed(_unbroadcast(node.operands[1]))
    if total.op is not ops.sum_ or total.operands[0] is not weights:
        return None
    [shifted], axes = weights.operands, total.attrs["axes"]
    if shifted.op is not ops.sub or not _repeats_along(node.operands[1], axes):
        return None
    x, maxima = shifted.operands
    top = _squeezed(_unbroadcast(maxima))
    is_max = top.op is ops.max_ and _squeezed(top.operands[0]) is _squeezed(x)
    fits = is_max and top.attrs["axes"] == axes and top.operands[0].shape == x.shape
    return ops.softmax(x, axes=axes) if fits and _repeats_along(maxima, axes) else None


def _layer_norm(node: Node) -> Node | None:
    """`(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + eps)`."""
    if node.op is not ops.div:
        return None
    deviations, divisor = node.operands
    root = _squeezed(_unbroadcast(divisor))
    if root.op is not ops.sqrt or not (centred := _centred(deviations)):
        return None
    if not _repeats_along(divisor, centred.axes):
        return None
    for variance, eps in _either_way(_squeezed(root.operands[0]), ops.add):
        mean, number = _mean(variance), _number(eps)
        if mean and mean.axes == centred.axes and number is not None:
            scale, factors = _factors(mean.x)
            if scale == 1 and list(map(_centred, factors)) == [centred] * 2:
                return ops.standardize(centred.x, axes=centred.axes, eps=number)
    return None


def _centred(node: Node) -> _Mean | None:
    """The mean, if `node` is `x - mean(x)`."""
    if node.op is not ops.sub:
        return None
    x, means = node.operands
    mean = _mean(_unbroadcast(means))
    return mean if mean and mean.x is x and _repeats_along(means, mean.axes) else None


def _mean(node: Node) -> _Mean | None:
    node = _squeezed(node)
    if node.op is not ops.div or (total := _squeezed(node.operands[0])).op is not ops.sum_:
        return None
    [x], axes = total.operands, total.attrs["axes"]
    count = dims.product(x.shape[axis] for axis in axes)
    return _Mean(x, axes) if _number(node.operands[1]) == count else None


def _gelu(node: Node) -> Node | None:
    """`x * (1 + erf(x / sqrt(2))) / 2`, or the same with its approximation by `tanh`."""
    scale, factors = _factors(node)
    if node.op is ops.contract or scale != 0.5 or len(factors) != 2:
        return None
    for x, gate in factors, factors[::-1]:
        for curve, one in _either_way(gate, ops.add):
            if _number(one) != 1 or curve.op not in (ops.erf, ops.tanh):
                continue
            if curve.op is ops.erf and _is_monomial(curve.operands[0], math.sqrt(0.5), [x]):
                return ops.gelu(x, tanh=False)
            slope, inner = _factors(curve.operands[0])
            has_slope = len(inner) == 1 and _is_near(slope, math.sqrt(2 / math.pi), x)
            if curve.op is ops.tanh and has_slope:
                for linear, cubic in _either_way(inner[0], ops.add):
                    if linear is x and _is_monomial(cubic, 0.044715, [x] * 3):
                        return ops.gelu(x, tanh=True)
    return None


def _attention(node: Node) -> Node | None:
    """`softmax(q @ k.T * scale + mask) @ v`."""
    if not _is_matmul(node) or (weights := _unwrapped(node.operands[0])).op is not ops.softmax:
        return None
    if weights.attrs["axes"] != (node.ndim - 1,):
        return None
    for scores, masks in _unmasked(_unwrapped(weights.operands[0])):
        scale, factors = _factors(scores)
        if len(factors) == 1 and _is_matmul(product := _unwrapped(factors[0])):
            q, transposed = product.operands
            k = ops.permuted(transposed, (*range(q.ndim - 2), q.ndim - 1, q.ndim - 2))
            operands = q, k, node.operands[1], ops.filled(TensorSpec((), q.dtype), scale), *masks
            return ops.attention(*operands, causal=False, dropout=False, empty=math.nan)
    return None


def _unmasked(scores: Node, depth: int = 2) -> Iterator[tuple[Node, list[Node]]]:
    """Each way to see `scores` as others under some masks, the innermost mask first."""
    yield scores, []
    layers = list(_either_way(scores, ops.add))
    if scores.op is ops.where and _number(scores.operands[2]) == -math.inf:
        layers = [(scores.operands[1], scores.operands[0])]
    elif scores.op is ops.where and _number(scores.operands[1]) == -math.inf:
        layers = [(scores.operands[2], ops.not_(scores.operands[0]))]
    for inner, mask in layers if depth else ():
        yield from ((x, [*masks, mask]) for x, masks in _unmasked(inner, depth - 1))


def _is_matmul(node: Node) -> bool:
    if node.op is not ops.contract or node.ndim < 2:
        return False
    left, right, out = node.attrs["subscripts"].labels
    return left[:-1] == out[:-1] and right == out[:-2] + left[-1] + out[-1] and left[-1] not in out


def _either_way(node: Node, op: Op) -> Iterator[tuple[Node, Node]]:
    if node.op is op:
        a, b = node.operands
        yield from ((a, b), (b, a))


def _factors(node: Node) -> tuple[float, list[Node]]:
    """A product as one number, and its other factors."""
    scale, factors, pending = 1.0, list[Node](), [node]
    for _ in range(2 * MAX_FACTORS):
        if not pending:
            break
        x = pending.pop()
        if (number := _number(x)) is not None:
            scale *= number
        elif x.op is ops.mul:
            pending += x.operands
        elif x.op is ops.div and (number := _number(x.operands[1])):
            scale, pending = scale / number, [*pending, x.operands[0]]
        elif x.op is ops.power and (number := _number(x.operands[1])) in (2, 3):
            factors += [x.operands[0]] * int(number or 0)
        else:
            factors.append(x)
    return scale, factors + pending


def _is_monomial(node: Node, scale: float, factors: list[Node]) -> bool:
    found_scale, found = _factors(node)
    return found == factors and _is_near(found_scale, scale, node)


def _is_near(number: float, exact: float, like: Node) -> bool:
    """Whether they differ by no more than the rounding of `like`'s dtype."""
    return math.isclose(number, exact, rel_tol=2.0 ** (-22 if like.dtype == FLOAT32 else -51))


def _number(node: Node) -> float | None:
    """The one value of all the elements of a constant."""
    while node.op.kind is Kind.VIEW:
        node = node.operands[0]
    if node.op.literal and node.attrs["value"].spec.size == 1:
        return float(node.attrs["value"].array.item())
    return None


def _unwrapped(node: Node) -> Node:
    while node.op is ops.require:
        node = node.operands[0]
    return node


def _squeezed(node: Node) -> Node:
    """What is under any reshapes that only add or drop sizes of 1."""
    while node.op in (ops.reshape, ops.require) and _sizes(node) == _sizes(node.operands[0]):
        node = node.operands[0]
    return node


def _sizes(node: Node) -> list[dims.Size]:
    return [size for size in node.shape if size != 1]


def _unbroadcast(node: Node) -> Node:
    return node.operands[0] if node.op is ops.broadcast else node


def _repeats_along(node: Node, axes: Axes) -> bool:
    """Whether `node` repeats a value along just these axes."""
    shape = _unbroadcast(node).shape
    kept = tuple(1 if at in axes else size for at, size in enumerate(node.shape))
    return (1,) * (node.ndim - len(shape)) + shape == kept
