"""A backend with just enough ops to train a linear model, to copy as the start of a real one.

Install it with `pip install ./examples/backend_plugin`, and compile with `backend="tiny"`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import graphcore as gx
from graphcore.backend import KernelInfo, Runner, Slot
from graphcore.ir import Module, Op, dims, dtypes, ops

Array = NDArray[Any]

KERNELS: dict[Op, Callable[..., Any]] = {
    ops.constant: lambda value: value.array,
    ops.full: lambda value, shape: np.broadcast_to(value.array, shape),
    ops.dim: lambda size: size,
    ops.neg: np.negative,
    ops.add: np.add,
    ops.sub: np.subtract,
    ops.mul: np.multiply,
    ops.div: np.divide,
    ops.cast: dtypes.convert,
    ops.reshape: lambda x, shape: x.reshape(shape),
    ops.broadcast: np.broadcast_to,
    ops.sum_: lambda x, axes: x.sum(axes),
    ops.contract: lambda a, b, subscripts: np.einsum(subscripts, a, b),
}
"""Each takes its op's operands, and then its attributes by name."""


class TinyBackend:
    passes = ("inline", "simplify", "constant_folding", "cse", "dead_code")

    def compile(self, module: Module, threads: int) -> "TinyExecutable":
        return TinyExecutable(module)


class TinyExecutable:
    def __init__(self, module: Module) -> None:
        self.module = module
        given = {*module.inputs, *module.variables}
        self.steps = [node for node in module.live_nodes() if node not in given]
        for node in self.steps:
            if node.op not in KERNELS:
                raise gx.BackendError(f"tiny: cannot run the op {node.op.name!r}", node.source)
        self.kernels = [KernelInfo((n.op.name,), n.__repr__, n.__repr__) for n in self.steps]

    def scratch_bytes(self, sizes: Mapping[str, int], /) -> int:
        return sum(dims.evaluate(node.spec.nbytes, sizes) for node in self.steps)

    def prepare(self, sizes: Mapping[str, int], /) -> Runner:
        """Does once what depends on the sizes alone."""
        module = self.module
        attrs = {n: {k: resolved(v, sizes) for k, v in n.attrs.items()} for n in self.steps}

        def run(inputs: Sequence[Array], slots: Sequence[Slot]) -> list[Array]:
            slot_of = dict(zip(module.variables, slots, strict=True))
            values = dict(zip(module.inputs, inputs, strict=True))
            values |= {variable: slot.array for variable, slot in slot_of.items()}
            for node in self.steps:
                result = KERNELS[node.op](*(values[x] for x in node.operands), **attrs[node])
                values[node] = np.asarray(result, node.dtype)
            # Variables change last, so that a call which raises leaves them as they were.
            outputs = [values[node].copy() for node in module.outputs]
            for variable, value in module.updates.items():
                slot_of[variable].assign(values[value])
            return outputs

        return run


def resolved(attribute: Any, sizes: Mapping[str, int]) -> Any:
    """An attribute with each symbolic dim in it replaced by its value."""
    if isinstance(attribute, tuple):
        return tuple(resolved(item, sizes) for item in attribute)
    return dims.evaluate(attribute, sizes) if isinstance(attribute, gx.Dim) else attribute
