"""`check_finite`: a call tests only its results, and a replay finds the op behind a bad one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from graphcore.compilers.inline import decomposition
from graphcore.errors import GraphError
from graphcore.ir import Composite, Module, Node, Region, binding, dtypes, ops
from graphcore.ir.dtypes import FLOAT32, Array
from graphcore.ir.node import ancestry
from graphcore.ir.op import evaluate
from graphcore.ir.stepping import run_control
from graphcore.runtime.variables import Slot
from graphcore.source import marks


class NotFiniteError(GraphError, FloatingPointError):
    """A result holds a NaN or an infinity. Unlike the check's own `FloatError`, it says why."""


def with_check(module: Module) -> Module:
    """`module`, with a check that raises `FloatError` unless its results are finite."""
    floats = [node for node in dict.fromkeys(module.results) if dtypes.is_float(node.dtype)]
    if not floats:
        return module
    # Zero times a number is zero, and NaN otherwise: so this sum cannot overflow.
    sums = (ops.sum_(x * 0, axes=tuple(range(x.ndim))) if x.ndim else x * 0 for x in floats)
    total = reduce(ops.add, (ops.converted(each, FLOAT32) for each in sums))
    message = "check_finite: a result is not finite"
    check = ops.check(ops.equal(total, total), error="FloatingPointError", message=message)
    nodes = tuple(ancestry([*module.nodes, check]))
    return replace(module, nodes=nodes, checks=(*module.checks, check))


class _Fault(NamedTuple):
    """A node's first NaN, or else its first infinity."""

    is_nan: bool
    text: str
    causes: list[Node]
    """The operands that brought it something not finite."""
    inside: Callable[[], object] | None = None
    """For the result of a loop or a branch, what runs that again and raises at the op at fault."""


class Replay:
    """Runs a module as the user built it, node by node, on the reference evaluations."""

    def __init__(self, module: Module, slots: Mapping[Node, Slot]) -> None:
        self._module, self._slots = module, slots

    def explain(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> NotFiniteError:
        """The error for a call that failed the check, and so left the variables as they were."""
        return self._error(self._faults(dict(zip(self._module.inputs, inputs, strict=True)), sizes))

    def _error(self, faults: Mapping[Node, _Fault]) -> NotFiniteError:
        # A fault that was masked on the way, as by `where`, is not the cause.
        trail = ancestry(
            (x for x in self._module.results if x in faults), lambda x: faults[x].causes
        )
        if not trail:
            return NotFiniteError(
                "check_finite: a result is not finite, though the reference backend finds it so; "
                "a partial sum, which the reference holds in float64, may have overflowed"
            )
        trail.sort(key=lambda node: node.depth)
        starts = [node for node in trail if not faults[node].causes]
        if made := next((node for node in starts if node.operands), None):
            if run_again := faults[made].inside:
                try:
                    run_again()
                except NotFiniteError as error:
                    return error
            message = f"{_op_name(made)} gave {faults[made].text}, though its operands are finite"
            return NotFiniteError(f"check_finite: {message}{_role(made)}", made.source)

        # Infinite constants are usually masks, which are meant.
        leaf = min(starts, key=lambda node: (not faults[node].is_nan, "name" not in node.attrs))
        what = f"the {leaf.op.name} {leaf.attrs['name']!r}" if "name" in leaf.attrs else None
        message = f"check_finite: {what or 'a constant'} holds {faults[leaf].text}"
        if not faults[leaf].is_nan and (made := next((x for x in trail if faults[x].is_nan), None)):
            return NotFiniteError(
                f"{message}, and {_op_name(made)} then gave {faults[made].text}{_role(made)}",
                made.source,
            )
        return NotFiniteError(message, None if what else leaf.source)

    def _faults(self, values: dict[Node, Any], sizes: Mapping[str, int]) -> dict[Node, _Fault]:
        """Finds the faults. `values` has the inputs, and gains the results."""
        sources, sizes = binding.sources(binding.binders_among(self._module.checks)), dict(sizes)
        nodes = ancestry(
            self._module.results,
            lambda x: [*(y for y in sources(x) if y.op is ops.bind_dim), *_read_by(x)],
        )
        readers = Counter([*self._module.results, *(x for node in nodes for x in _read_by(node))])
        faults: dict[Node, _Fault] = {}
        for node in nodes:
            if node.op is ops.variable:
                values[node] = self._slots[node].read()
            elif node.op is ops.bind_dim:
                values[node] = values[node.operands[0]]
                sizes[node.attrs["size"].name] = int(values[node])
            elif node not in values:
                values[node] = _value(node, values, sizes)
            if fault := _fault(node, values, faults):
                faults[node] = fault
                if (whole := ops.producer(node)).regions:
                    operands = [values[x] for x in whole.operands]
                    again = partial(_run, whole, operands, sizes, partial(_explained, sizes))
                    faults[node] = fault._replace(inside=again)
            for operand in _read_by(node):
                readers[operand] -= 1
                if not readers[operand]:
                    del values[operand]
        return faults


def _explained(sizes: Mapping[str, int], region: Region, arguments: Sequence[Array]) -> list[Array]:
    """Runs a region, and raises if an output is not finite."""
    replay, values = Replay(region.module, {}), dict(zip(region.parameters, arguments, strict=True))
    if not (faults := replay._faults(values, sizes)).keys().isdisjoint(region.outputs):
        raise replay._error(faults)
    return [values[output] for output in region.outputs]


def _outputs(sizes: Mapping[str, int], region: Region, arguments: Sequence[Array]) -> list[Array]:
    values = dict(zip(region.parameters, arguments, strict=True))
    for node in ancestry(region.outputs, _read_by):
        if node not in values:
            values[node] = _value(node, values, sizes)
    return [values[output] for output in region.outputs]


def _run(
    whole: Node,
    operands: Sequence[Array],
    sizes: Mapping[str, int],
    call: Callable[[Region, Sequence[Array]], Sequence[Array]],
) -> Sequence[Array]:
    if whole.op is ops.remat:
        return call(whole.attrs["body"], operands)
    return run_control(whole, operands, sizes, call)


def _op_name(node: Node) -> str:
    return ops.producer(node).op.name


def _role(node: Node) -> str:
    """Says if `node` is part of a gradient, whose line may be blameless in the forward pass."""
    _, op = marks(node.source)
    return f"; it is part of the gradient of {op}" if op else ""


def _read_by(node: Node) -> Sequence[Node]:
    return node.operands[:1] if isinstance(node.op, ops.Annotation) else ops.producer(node).operands


def _value(node: Node, known: dict[Node, Any], sizes: Mapping[str, int]) -> Any:
    """Evaluates `node`. A composite counts as one op: it may pass through infinities inside."""
    if (whole := ops.producer(node)).regions:
        if whole not in known:
            operands = [known[x] for x in whole.operands]
            known[whole] = _run(whole, operands, sizes, partial(_outputs, sizes))
        return known[whole][node.attrs["index"]]
    if isinstance(node.op, Composite) or node.op is ops.result:
        values = {x: known[x] for x in _read_by(node)}
        result = decomposition(node)
        for inner in ancestry([result], lambda x: () if x in values else _read_by(x)):
            if inner not in values:
                values[inner] = _value(inner, values, sizes)
        return values[result]
    return evaluate(node, [known[x] for x in node.operands], sizes)


def _fault(node: Node, values: Mapping[Node, Array], bad: Container[Node]) -> _Fault | None:
    value = values[node]
    if not dtypes.is_float(node.dtype) or np.isfinite(value).all():
        return None
    is_nan = bool(np.isnan(value).any())
    at = np.unravel_index((np.isnan if is_nan else np.isinf)(value).argmax(), value.shape)
    text = f"{value[at]} at {list(map(int, at))} of {node.spec}" if at else str(value[at])
    if isinstance(node.op, ops.Elementwise):
        text += f", from {' and '.join(str(values[x][at]) for x in node.operands)}"
    causes = [x for x in _read_by(node) if x in bad]
    if node.op is ops.where:
        condition, first, second = node.operands
        taken = (first, values[condition]), (second, ~values[condition])
        causes = [x for x, chosen in taken if x in bad and not np.isfinite(values[x][chosen]).all()]
    return _Fault(is_nan, text, causes)
