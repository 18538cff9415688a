"""`scan`, `while_loop`, `cond` and `remat`. Each calls its functions, to see what it builds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from graphcore.compilers.control import tracing
from graphcore.compilers.control.tracing import LoopTrace, Trace
from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Node, Size, ops
from graphcore.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType
from graphcore.ir.ops.control import UNBOUNDED
from graphcore.language.functions import weak_types, where
from graphcore.language.functions.arguments import count_of, flag
from graphcore.language.functions.operands import Operand, common_size, graph_of
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.language.transformed import copyable
from graphcore.transforms import bodies, trees

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def scan(
    body: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: Size | str | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = body(carry, x)` for each row `x` of `xs`, and gives `(last carry, ys)`.

    Args:
        body: Builds one step. The carry that it gives has the shapes and dtypes of `init`.
        init: The first carry. It, `xs` and `y` are each a tensor, None, or tuples, lists and dicts
            of them.
        xs: What the steps read, along the first axis.
        length: The number of steps, which may be a dim. By default, the rows of `xs`.
        reverse: Whether to go from the last row to the first. Each `y` stays in the row of its `x`.
    """
    op, given = _checked("scan", body), trees.leaves(xs)
    graph = trees.graph_in(op, (init, xs), body)
    wholes = [trees.as_node(op, graph, x) for x in given.values()]
    size = _length(wholes, length)
    wholes = [ops.conformed(x, (size, *x.shape[1:]), op) for x in wholes]

    def step(loop: LoopTrace, carry: Any) -> tuple[Any, Any]:
        result = body(carry, trees.wrapped(graph, xs, map(loop.row_of, wholes)))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise DTypeError(f"{op}: the body must give a pair, (carry, y), not {result!r}")
        return result

    loop, carries, ys = _traced(op, graph, init, step)
    with loop:
        rows = [trees.as_node(op, graph, y) for y in trees.leaves(ys).values()]
    if not carries and not rows:
        raise UsageError(f"{op}: the body gives no carry and no y")
    rows, variables = bodies.carry_state(graph, loop, rows)
    lasts, stacks = loop.scan(rows, size, flag(op, "reverse", reverse))
    outputs = [
        *map(lasts.__getitem__, carries),
        *stacks,
        *map(lasts.__getitem__, variables.values()),
    ]
    results = bodies.with_updates(outputs, list(variables))
    bodies.expire(op, graph, loop.nodes)
    count = len(carries)
    return trees.wrapped(graph, init, results[:count]), trees.wrapped(graph, ys, results[count:])


def while_loop(
    test: Callable[[Any], Operand],
    body: Callable[[Any], Any],
    init: Any,
    *,
    max_steps: Size | str | None = None,
) -> Any:
    """Runs `carry = body(carry)` from `init` while `test(carry)`, and gives the last carry.

    With `max_steps` it also stops after so many steps, and it has a gradient.
    """
    op = _checked("while_loop", test, body)
    graph = trees.graph_in(op, init, test, body)
    limit = UNBOUNDED if max_steps is None else count_of(op, "max_steps", max_steps)
    loop, carries, _ = _traced(op, graph, init, lambda loop, carry: (body(carry), None))

    def goes_on(nodes: Mapping[Node, Node]) -> Node:
        carry = trees.wrapped(graph, init, map(nodes.__getitem__, carries))
        return _predicate(op, graph, test(carry), "the test must give")

    running = loop.carry(goes_on(loop.firsts))
    loop.firsts = {running: loop.firsts[running]} | loop.firsts
    with loop:
        loop.nexts[running] = goes_on(loop.nexts)
    _, variables = bodies.carry_state(graph, loop, [])
    bodies.expire(op, graph, loop.nodes)
    lasts = loop.while_(limit)
    outputs = [lasts[carry] for carry in (*carries, *variables.values())]
    return trees.wrapped(graph, init, bodies.with_updates(outputs, list(variables)))


def cond(
    predicate: Operand, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """Gives `if_true(*operands)` or `if_false(*operands)`. Only the one that is chosen runs.

    The two give the same structure, shapes and dtypes.
    """
    op, traces, sides = _checked("cond", if_true, if_false), [Trace(), Trace()], []
    graph = trees.graph_in(op, (predicate, operands), if_true, if_false)
    chosen = _predicate(op, graph, predicate, "the predicate must be")
    operands = trees.with_tensors(graph, operands)
    for trace, function in zip(traces, [if_true, if_false], strict=True):
        with trace:
            sides.append(function(*operands))
    first = trees.leaves(sides[0])
    second = trees.matched(op, "the result of if_false", sides[1], first, "that of if_true")
    if not first:
        raise UsageError(f"{op}: the branches give nothing")
    if all(isinstance(x, int | float) for x in (*first.values(), *second.values())):
        # There is nothing to run, and `where` leaves numbers free to take the dtype that they meet.
        picked = {path: where(graph.core.wrap(chosen), first[path], second[path]) for path in first}
        return trees.filled(sides[0], picked)
    outputs: list[list[Node]] = [[], []]
    for path in first:
        like = trees.as_node(op, graph, second[path]).dtype
        with traces[0]:
            outputs[0].append(true := trees.as_node(op, graph, first[path], like))
        with traces[1]:
            false = trees.as_node(op, graph, second[path], true.dtype)
            problem = f"the result{path} is {true.spec} if true, but {false.spec} if false"
            outputs[1].append(trees.conformed(op, false, true, problem))
    return trees.wrapped(graph, sides[0], branched(graph, chosen, traces, outputs))


def branched(
    graph: Graph, chosen: Node, traces: Sequence[Trace], outputs: Sequence[Sequence[Node]]
) -> list[Node]:
    """Returns the `outputs` of the first trace if `chosen` holds, and else those of the second."""
    ready = [bodies.outputs_and_updates(graph, *side) for side in zip(traces, outputs, strict=True)]
    variables = list(dict.fromkeys(variable for _, values in ready for variable in values))
    outputs = [[*own, *(values.get(x, x) for x in variables)] for own, values in ready]
    results = tracing.branch(chosen, traces, outputs)
    bodies.expire("cond", graph, [*traces[0].nodes, *traces[1].nodes])
    return bodies.with_updates(results, variables)


def remat(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Returns `function`, made to keep nothing for a gradient: that computes it again."""
    op = _checked("remat", function)

    @wraps(function, updated=())
    def rematerialized(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with Trace() as trace:
            result = function(*arguments, **keywords)
        given = trees.leaves(result)
        tensors = {path: x for path, x in given.items() if isinstance(x, Tensor)}
        graph = graph_of(op, tensors.values())
        nodes = [trees.as_node(op, graph, x) for x in tensors.values()]
        outputs, values = bodies.outputs_and_updates(graph, trace, nodes)
        results = bodies.with_updates(
            tracing.rematerialized(trace, [*outputs, *values.values()]), list(values)
        )
        bodies.expire(op, graph, trace.nodes)
        new: Result = trees.filled(
            result, given | dict(zip(tensors, map(graph.core.wrap, results), strict=True))
        )
        return new

    return copyable(rematerialized, remat, function)


def _checked(op: str, *functions: object) -> str:
    for function in functions:
        if not callable(function):
            raise DTypeError(f"{op}: needs a function, not {function!r}")
    return op


def _length(wholes: Sequence[Node], length: Size | str | None) -> Size:
    if not all(x.ndim for x in wholes):
        raise ShapeError("scan: each of xs needs a first axis, along which the steps go")
    sizes = [] if length is None else [count_of("scan", "length", length)]
    if not (sizes := [*sizes, *(x.shape[0] for x in wholes)]):
        raise UsageError("scan: needs xs, or a length")
    if (size := common_size(sizes)) is None:
        raise ShapeError(f"scan: the lengths {', '.join(map(str, dict.fromkeys(sizes)))} differ")
    return size


def _predicate(op: str, graph: Graph, value: Operand, what: str) -> Node:
    node = trees.as_node(op, graph, value)
    if node.dtype != BOOL or node.spec.size != 1:
        error = DTypeError if node.dtype != BOOL else ShapeError
        raise error(f"{op}: {what} one bool, not {node.spec}; to choose by element, use gx.where")
    return ops.reshaped(node, ())


def _traced(
    op: str, graph: Graph, init: Any, step: Callable[[LoopTrace, Any], tuple[Any, Any]]
) -> tuple[LoopTrace, list[Node], Any]:
    """Traces a step, and returns its carries and its other result.

    A number in `init` takes the dtype that the step gives it, for which the step is traced again.
    """
    firsts, dtypes = trees.leaves(init), dict[str, DType]()
    while True:
        loop = LoopTrace()
        carries = {
            path: loop.carry(trees.as_node(op, graph, x, dtypes.get(path)))
            for path, x in firsts.items()
        }
        # A float that is float32 only by default stays so through arithmetic on such floats alone.
        weak = [
            path
            for path, x in firsts.items()
            if path not in dtypes and trees.adapts(x, FLOAT64) and carries[path].dtype == FLOAT32
        ]
        weak_types.LEVELS.update((carries[path], weak_types.Weakness.DEFAULT) for path in weak)
        with loop:
            carry, other = step(loop, trees.wrapped(graph, init, carries.values()))
            given = trees.matched(op, "the carry that the body gives", carry, firsts, "init")
            nexts = {
                path: trees.as_node(op, graph, x, carries[path].dtype) for path, x in given.items()
            }
        changed = {
            path: node.dtype
            for path, node in nexts.items()
            if node.dtype != carries[path].dtype
            and path not in dtypes
            and trees.adapts(firsts[path], node.dtype)
        }
        if any(node.dtype == FLOAT64 for node in loop.nodes):  # As a clock in a float64 solver.
            changed |= {path: FLOAT64 for path in weak if trees.adapts(given[path], FLOAT64)}
        if not changed:
            break
        dtypes |= changed
    with loop:
        for path, node in nexts.items():
            old = carries[path]
            problem = f"the body gives {node.spec} as the carry{path}, which starts as {old.spec}"
            loop.nexts[old] = trees.conformed(op, node, old, problem)
    return loop, list(carries.values()), other
