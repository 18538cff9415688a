"""`Core`, the side of a graph that the library works with, and that users do not see."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakSet

import numpy as np

from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.errors import DTypeError
from graphcore.ir import Node, TensorSpec, dtypes
from graphcore.ir.dtypes import Array, DType
from graphcore.ir.node import ancestry
from graphcore.ir.spec import resolve_shape
from graphcore.language.copying import Shell
from graphcore.language.snapshot import Outputs, Updates, check_caches
from graphcore.language.tensor import Tensor
from graphcore.language.tensor_table import TensorTable
from graphcore.program.build import Options
from graphcore.program.program import Program
from graphcore.program.variants import Origin
from graphcore.runtime.locks import AccessLock, building
from graphcore.runtime.random_state import RandomState
from graphcore.runtime.variable_table import VariableTable
from graphcore.runtime.variables import Slot, aligned_copy

if TYPE_CHECKING:
    from graphcore.language.graph import Graph


class Core:
    """The parts of a graph, and the steps that take more than one of them."""

    write: ClassVar[Callable[[Graph, str | os.PathLike[str], Outputs, Updates], None]]
    """Writes a graph file. The formats are built on graphs, so the package's root supplies it."""

    def __init__(self, graph: Graph, seed: int | None, dtype: DType) -> None:
        self.dtype = dtype
        self.variables = VariableTable()
        self.tensors = TensorTable(graph, self.variables.slots)
        self.random = RandomState(seed, self.variables.slots)
        self.programs: WeakSet[Program] = WeakSet()
        self.lock = AccessLock()
        self.origin: Origin | None = None
        self.shell = Shell(graph)

    def or_default(self, dtype: Any) -> Any:
        """Returns `dtype`; or, for None, the graph's float dtype."""
        return self.dtype if dtype is None else dtype

    def wrap(self, node: Node) -> Tensor:
        """Returns the tensor for `node`, and records it as a function's result."""
        self.tensors.results.add(node)
        return self.tensors.handle(node)

    def variable(
        self, name: str, spec: TensorSpec, initial: Callable[[], Array], trainable: bool
    ) -> Tensor:
        """Makes a variable whose first value is made when something first needs it."""
        slot = Slot(lambda: aligned_copy(dtypes.convert(initial(), spec.dtype)), trainable)
        return self.variable_in(slot, name, spec)

    def filled_variable(
        self, name: str, spec: TensorSpec, value: Callable[[], float], trainable: bool
    ) -> Tensor:
        """Makes a variable that starts as one number everywhere."""
        shape = resolve_shape(spec.shape, {})
        slot = Slot(lambda: _aligned_full(shape, value(), spec.dtype), trainable)
        return self.variable_in(slot, name, spec)

    def variable_in(self, slot: Slot, name: str, spec: TensorSpec) -> Tensor:
        with building:
            node = self.variables.make(checked_name("variable", name), spec, slot)
        return self.wrap(node)

    def note_training(self, variables: Sequence[Node], updated: Collection[Node] = ()) -> None:
        """Records that `variables` are trained, which resumes the draws of their checkpoint."""
        if variables:
            self.lock.writing(self.random.note_training, variables, updated)

    def evaluate(self, tensor: Tensor, inputs: Mapping[str, Any]) -> Array:
        check_caches(tensor.graph, ancestry([tensor.node]))
        program = Program(tensor.graph, tensor, "numpy", Options(passes=[]), read_only=True)
        result: Array = program(inputs)
        return result


def _aligned_full(shape: tuple[int, ...], value: float, dtype: DType) -> Array:
    """Returns a filled array. Zeros are left to the system, and take no memory until written."""
    memory = np.zeros(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    array = np.ndarray(shape, dtype, memory, -memory.ctypes.data % ALIGNMENT)
    if value:
        array[...] = dtypes.convert(np.array(value), dtype)
    return array


def checked_name(what: str, name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise DTypeError(f"{what}: the name must be a string with something in it, not {name!r}")
    return name
