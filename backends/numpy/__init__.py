"""The reference backend: it runs each node's own NumPy evaluation, one after another."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphcore.backend import Host, KernelInfo, Runner, Timer
from graphcore.backends.numpy.counting import node_cost
from graphcore.errors import BackendError
from graphcore.ir import Kind, Module, Node, Region, dims, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.op import evaluate
from graphcore.ir.stepping import run_control
from graphcore.runtime.resources import check_memory
from graphcore.runtime.variables import Slot, aligned_copy, replace_all


class NumpyBackend:
    """A plain interpreter. It accumulates in float64, and other backends are tested against it."""

    composites = ops.of_kind(Kind.CONTROL)
    passes = (
        "inline",
        "loops",
        "simplify",
        "constant_folding",
        "cse",
        "dead_code",
        "dead_inputs",
        "dead_constraints",
    )

    def compile(self, module: Module, threads: int) -> Interpreter:
        return Interpreter(module)


class Interpreter:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._variables = module.variables
        given = {*module.inputs, *self._variables}
        self._steps = [node for node in module.live_nodes() if node not in given]
        controls = [node for node in self._steps if node.op.kind is Kind.CONTROL]
        self._bodies = {
            r: Interpreter(r.module) for node in controls for r in node.regions.values()
        }
        self._unread = {x: set(range(len(ops.unpacked(x)))) for x in controls}
        for part in (x for x in self._steps if x.op is ops.result):
            self._unread[part.operands[0]].discard(part.attrs["index"])
        plain = (x for x in self._steps if x.op.kind not in (Kind.CONTROL, Kind.RESULT))
        if node := next((node for node in plain if not node.op.evaluator), None):
            raise BackendError(f"{node.op}: the numpy backend has no code for this op", node.source)
        # However large they are, a view and a `full` may take no memory.
        made = (x for x in self._steps if x.op.kind is not Kind.VIEW and x.op is not ops.full)
        held = *module.results, *made
        self.held = {node.spec.nbytes for node in held if not node.is_tuple}
        self.held.update(*(body.held for body in self._bodies.values()))
        last_reader = {operand: node for node in self._steps for operand in node.operands}
        self._freed: dict[Node, list[Node]] = {node: [] for node in self._steps}
        for operand in last_reader.keys() - given - set(module.results):
            self._freed[last_reader[operand]].append(operand)

    @property
    def kernels(self) -> list[KernelInfo]:
        return [
            KernelInfo((n.op.name,), n.__repr__, n.__repr__, (n,), partial(node_cost, n))
            for n in self._steps
            if n.operands
        ]

    def prepare(self, sizes: Mapping[str, int], host: Host | None = None, /) -> Runner:
        largest = max((dims.evaluate(nbytes, sizes) for nbytes in self.held), default=0)
        check_memory(largest, "a call at these sizes")
        return partial(self._run, sizes, host=host)

    hosted = prepare

    def timer(self, sizes: Mapping[str, int], /) -> Timer:
        def run(inputs: Sequence[Array], slots: Sequence[Slot]) -> list[float]:
            seconds: list[float] = []
            self._run(sizes, inputs, slots, seconds)
            return seconds

        return run

    def scratch_bytes(self, sizes: Mapping[str, int], /) -> int:
        live = peak = 0
        results = set(self._module.results)
        for node in self._steps:
            live += 0 if node in results else dims.evaluate(node.spec.nbytes, sizes)
            peak = max(peak, live)
            live -= sum(dims.evaluate(freed.spec.nbytes, sizes) for freed in self._freed[node])
        return peak

    def _run(
        self,
        sizes: Mapping[str, int],
        inputs: Sequence[Array],
        slots: Sequence[Slot],
        seconds: list[float] | None = None,
        host: Host | None = None,
    ) -> list[Array]:
        module = self._module
        slot_of = dict(zip(self._variables, slots, strict=True))
        values = dict(zip(module.inputs, inputs, strict=True))
        values |= {variable: slot.array for variable, slot in slot_of.items()}
        self._evaluate(values, sizes, seconds, host)
        outputs = [np.array(values[node], order="C") for node in module.outputs]
        arrays = [aligned_copy(values[new]) for new in module.updates.values()]
        if host:
            host.commit()
        replace_all([slot_of[old] for old in module.updates], arrays)
        return outputs

    def _evaluate(
        self,
        values: dict[Node, Any],
        sizes: Mapping[str, int],
        seconds: list[float] | None = None,
        host: Host | None = None,
    ) -> None:
        """Adds the module's results to `values`, which has its inputs and variables."""
        for node in self._steps:
            began, operands = time.perf_counter(), [values[x] for x in node.operands]
            if node.op.kind is Kind.CONTROL:
                values[node] = run_control(
                    node, operands, sizes, partial(self._call, sizes), self._unread[node]
                )
            elif node.op is ops.result:
                values[node] = operands[0][node.attrs["index"]]
            else:
                values[node] = evaluate(node, operands, sizes)
            if host and node.op is ops.all_reduce:
                host.all_reduce(node, values[node])
            if seconds is not None and node.operands:
                seconds.append(time.perf_counter() - began)
            for freed in self._freed[node]:
                del values[freed]

    def _call(
        self, sizes: Mapping[str, int], region: Region, arguments: Sequence[Array]
    ) -> list[Array]:
        values = dict(zip(region.parameters, arguments, strict=True))
        self._bodies[region]._evaluate(values, sizes)
        return [values[output] for output in region.outputs]
