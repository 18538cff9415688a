"""Batching, for `vmap`: turns the nodes of one example into those of many, along a first axis."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

from graphcore.compilers.control import tracing
from graphcore.compilers.control.dependence import Dependence
from graphcore.compilers.control.tracing import LoopTrace, Trace, argument
from graphcore.errors import UsageError
from graphcore.ir import Kind, Node, Op, Region, Size, TensorSpec, dims, ops
from graphcore.ir.node import ancestry
from graphcore.ir.op import Cotangents
from graphcore.ir.ops.contraction import LETTERS
from graphcore.source import attributed_to

_ATTENTIONS = *ops.of_kind(Kind.ATTENTION), ops.attention_weights


class Batch:
    """The batched form of each node that differs between `size` examples."""

    def __init__(self, size: Size, given: Mapping[Node, Node], within: Trace | None = None) -> None:
        """`given` has what stands for some nodes: with a first axis, if they differ.

        To save time, it takes all that is not `within` a trace to be the same for every example.
        """
        self._size, self._within = size, within
        self._batched: dict[Node, Node] = {}
        self._shared: dict[Node, Node] = {}
        self._parts: dict[Node, Sequence[Node]] = {}
        """The results of each tuple that differs."""
        for node, new in given.items():
            self._note(node, new)

    def of(self, roots: Iterable[Node]) -> list[Node]:
        """Returns each of `roots` for every example."""
        self.follow(roots := list(roots))
        return list(map(self.lift, roots))

    def differs(self, node: Node) -> bool:
        """Whether it has been found to differ between the examples."""
        return node in self._batched

    def shared(self, root: Node) -> Node | None:
        """Returns `root` as it is for all the examples, unless it differs between them."""
        self.follow([root])
        return None if root in self._batched else self.either(root)

    def follow(self, roots: Iterable[Node]) -> None:
        """Batches what leads to `roots`."""

        def is_known(node: Node) -> bool:
            if self._within and not self._within.is_inside(node):
                return True
            return node in self._batched or node in self._shared or node in self._parts

        for node in ancestry(roots, lambda x: () if is_known(x) else x.operands):
            if not is_known(node):
                with attributed_to(node.source):
                    self._add(node)

    def _add(self, node: Node) -> None:
        if parts := self._parts.get(ops.producer(node)):
            new = parts[node.attrs["index"]]
        elif not any(x in self._batched for x in node.operands):
            new = node.with_operands(map(self.either, node.operands))
        elif node.is_tuple:
            self._parts[node] = self._results(node)
            return
        else:
            new = self._rule(node.op)(node)
        self._note(node, new)

    def _note(self, node: Node, new: Node) -> None:
        (self._batched if new.ndim > node.ndim else self._shared)[node] = new

    def either(self, node: Node) -> Node:
        """`node` with a first axis for the examples, unless it is the same for all."""
        return self._batched.get(node) or self._shared.get(node, node)

    def lift(self, node: Node) -> Node:
        """`node` with a first axis for the examples."""
        return self._batched.get(node) or ops.broadcast(
            self.either(node), shape=(self._size, *node.shape)
        )

    def _rule(self, op: Op) -> Callable[[Node], Node]:
        rules: dict[Op, Callable[[Node], Node]] = {
            ops.broadcast: self._broadcast,
            ops.contract: self._contract,
            ops.convolve: self._convolve,
            ops.custom_gradient: self._custom_gradient,
            ops.gather: self._indexing,
            ops.solve: self._solve,
            ops.solve_triangular: self._solve,
            **dict.fromkeys(ops.of_kind(Kind.SCATTER), self._indexing),
        }
        if op in _ATTENTIONS:
            return lambda node: self._attention(node)[0]
        return rules.get(op, self._annotation if isinstance(op, ops.Annotation) else self._shifted)

    def _shifted(self, node: Node) -> Node:
        """The rule of most ops: the same op, with the axes that its attributes name moved up."""
        attrs: dict[str, Any] = dict(node.attrs)
        if "axis" in attrs:
            attrs["axis"] += 1
        if "axes" in attrs:
            attrs["axes"] = _moved(attrs["axes"])
        if "order" in attrs:
            attrs["order"] = 0, *_moved(attrs["order"])
        if "shape" in attrs:
            attrs["shape"] = self._size, *attrs["shape"]
        if "starts" in attrs:
            attrs["starts"], attrs["steps"] = (0, *attrs["starts"]), (1, *attrs["steps"])
        return node.op(*map(self.lift, node.operands), **attrs)

    def _annotation(self, node: Node) -> Node:
        if node.op is ops.with_update and node.operands[2] in self._batched:
            raise UsageError(
                f"vmap: each example would update {node.operands[1].attrs['name']!r} its own way; "
                "use the layer in evaluation, or give it the whole batch",
                node.source,
            )
        first, *others = map(self.either, node.operands)
        # Not by its op, which would give a state update a new place in the sequence.
        return Node(
            node.op, (first, *others), node.attrs, first.spec, node.source, node.constraints
        )

    def _broadcast(self, node: Node) -> Node:
        [x] = node.operands
        aligned = self._size, *(1,) * (node.ndim - x.ndim), *x.shape
        return ops.broadcasted(ops.reshaped(self.lift(x), aligned), (self._size, *node.shape))

    def _contract(self, node: Node) -> Node:
        *sides, out = node.attrs["subscripts"].labels
        label = next(x for x in LETTERS if x not in node.attrs["subscripts"])
        left, right = (
            label * (x in self._batched) + own for x, own in zip(node.operands, sides, strict=True)
        )
        a, b = map(self.either, node.operands)
        return ops.contracted(a, left, b, right, label + out)

    def _convolve(self, node: Node) -> Node:
        x, weight = node.operands
        if weight in self._batched:
            batch = Batch(self._size, {each: self.either(each) for each in node.operands})
            return batch.of([ops.convolve.expand(x, weight, **node.attrs)])[0]
        own = x.ndim - weight.ndim + 1  # Whether it has a batch of its own.
        merged = dims.product([self._size, *x.shape[:own]]), *x.shape[own:]
        y = node.op(ops.reshaped(self.lift(x), merged), self.either(weight), **node.attrs)
        return ops.reshaped(y, (self._size, *node.shape))

    def _indexing(self, node: Node) -> Node:
        axes, x = node.attrs["axes"], node.operands[0]
        if node.op is ops.gather and x not in self._batched:
            return node.op(self.either(x), *map(self.lift, node.operands[1:]), axes=axes)
        lifted = list(map(self.lift, node.operands))
        example = ops.iota(shape=lifted[-1].shape, axis=0)
        return node.op(*lifted, example, axes=(*_moved(axes), 0))

    def _solve(self, node: Node) -> Node:
        a, b = node.operands
        return ops.solved(node.op, self.either(a), self.lift(b), **node.attrs)

    def _attention(self, node: Node) -> Sequence[Node]:
        if any(x in self._batched and not x.ndim for x in node.operands):  # The scale.
            return self._one_by_one(node)
        operands = (self.lift(x) if x.ndim else self.either(x) for x in node.operands)
        return ops.unpacked(node.op(*operands, **node.attrs))

    def _custom_gradient(self, node: Node) -> Node:
        def backward(g: Node, y: Node, *operands: Node) -> Cotangents:
            given = {argument(spec=_example(x)): x for x in (g, y, *operands)}
            parts = node.attrs["backward"](*given)
            batch = Batch(self._size, self._batched | given)
            return [part and batch.of([part])[0] for part in parts]

        backward.__name__ = node.attrs["backward"].__name__
        return node.op(*map(self.lift, node.operands), backward=backward)

    def _results(self, node: Node) -> Sequence[Node]:
        given = [x in self._batched for x in node.operands]
        if node.op in _ATTENTIONS:
            return self._attention(node)
        if node.op is ops.remat:
            with Trace() as trace:
                outputs = self._through(node.attrs["body"], list(map(self.either, node.operands)))
            return tracing.rematerialized(trace, outputs)
        if node.op is ops.cond and not given[0]:
            return self._branch(node, Dependence().results(node, given))
        if node.op is not ops.cond:
            differs = Dependence().at_any_step(node, given)
            if node.op is ops.scan or not differs[0]:
                return self._loop(node, differs)
        return self._one_by_one(node)

    def _through(
        self, region: Region, arguments: Sequence[Node], lifted: Sequence[bool] = ()
    ) -> list[Node]:
        """Returns the outputs of `region`. Those that are `lifted` surely have the first axis."""
        examples = [argument(spec=x.spec) for x in region.parameters]
        batch = Batch(self._size, dict(zip(examples, arguments, strict=True)))
        batch.follow(outputs := tracing.called(region, examples))
        forced = set(compress(range(len(outputs)), lifted))
        return [(batch.lift if at in forced else batch.either)(y) for at, y in enumerate(outputs)]

    def _branch(self, node: Node, lifted: Sequence[bool]) -> Sequence[Node]:
        (flag, *arguments), traces, sides = map(self.either, node.operands), [Trace(), Trace()], []
        for trace, name in zip(traces, ["if_true", "if_false"], strict=True):
            with trace:
                sides.append(self._through(node.attrs[name], arguments, lifted))
        return tracing.branch(flag, traces, sides)

    def _loop(self, node: Node, differs: Sequence[bool]) -> Sequence[Node]:
        loop, body, (firsts, wholes, captured) = (
            LoopTrace(),
            node.attrs["body"],
            ops.by_role(node, node.operands),
        )
        lifted = differs[: len(firsts)]
        arguments = [
            loop.carry(self.lift(x) if differ else self.either(x))
            for x, differ in zip(firsts, lifted, strict=True)
        ]
        for x in wholes:
            arguments.append(
                loop.row_of(_swapped(self._batched[x]) if x in self._batched else self.either(x))
            )
        with loop:
            outputs = self._through(body, [*arguments, *map(self.either, captured)], lifted)
        loop.nexts = dict(zip(arguments[: len(firsts)], outputs, strict=False))
        if node.op is ops.while_:
            return list(loop.while_(node.attrs["length"]).values())
        lasts, stacks = loop.scan(
            outputs[len(firsts) :], node.attrs["length"], node.attrs["reverse"]
        )
        pairs = zip(stacks, body.outputs[len(firsts) :], strict=True)
        return [*lasts.values(), *(_swapped(x) if x.ndim > y.ndim + 1 else x for x, y in pairs)]

    def _one_by_one(self, node: Node) -> Sequence[Node]:
        """Loops over the examples, so that each takes its own branch or its own number of steps."""
        loop = LoopTrace()
        rows = {x: loop.row_of(self._batched[x]) for x in node.operands if x in self._batched}
        with loop:
            outputs = ops.unpacked(
                node.copied(rows.get(x) or self.either(x) for x in node.operands)
            )
        return loop.scan(outputs, self._size)[1]


def _moved(axes: Iterable[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def _swapped(node: Node) -> Node:
    return ops.permuted(node, (1, 0, *range(2, node.ndim)))


def _example(node: Node) -> TensorSpec:
    return TensorSpec(node.shape[1:], node.dtype)
