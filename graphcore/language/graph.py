"""`Graph`, in which users build a computation, and which owns the data of its variables."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import numpy as np

from graphcore.backend import Backend
from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.compilers.passes import Pass
from graphcore.errors import DTypeError, MissingError, ShapeError, UsageError
from graphcore.ir import Dim, Node, Shape, TensorSpec, dtypes, ops
from graphcore.ir.dims import Symbol
from graphcore.ir.dtypes import Array, DType
from graphcore.ir.node import ancestry
from graphcore.ir.spec import as_shape, format_shape, resolve_shape
from graphcore.language import arrays
from graphcore.language.functions import creation, draws
from graphcore.language.functions.advice import NoSuchAttributeError, our_spelling
from graphcore.language.functions.naming import operation
from graphcore.language.snapshot import Outputs, Updates, check_caches, stated_updates
from graphcore.language.tensor import Tensor, TensorList
from graphcore.program import tuning
from graphcore.program.build import Options
from graphcore.program.program import Program
from graphcore.runtime.locks import AccessLock, building
from graphcore.runtime.random_state import RandomState
from graphcore.runtime.variable_table import VariableTable
from graphcore.runtime.variables import Slot, aligned_copy

if TYPE_CHECKING:
    import networkx as nx


class Graph:
    """Builds symbolic tensors. Nothing runs until a program compiled from them is called.

    `seed` fixes the initial weights and every random draw. Without one, they differ at each run.
    """

    _write: ClassVar[Callable[[Graph, str | os.PathLike[str], Outputs, Updates], None]]
    """Writes a graph file. The formats are built on graphs, so the package's root supplies it."""

    def __init__(self, seed: int | None = None) -> None:
        self.outputs: dict[str, Tensor] = {}
        """What a loaded graph computes, by name."""
        self.updates: dict[Tensor, Tensor] = {}
        """The next value of each variable that a loaded graph changes."""
        self._named: dict[str, Tensor] = {}
        """The tensors inside a loaded graph, by the names that its file gives them."""
        self._inputs: dict[str, Tensor] = {}
        self._input_specs: dict[str, TensorSpec] = {}
        """Deleted inputs' too, since a call that gave one in vain before may go on doing so."""
        self._tensors: WeakValueDictionary[Node, Tensor] = WeakValueDictionary()
        self._variables = VariableTable()
        self._slots = self._variables.slots
        self._random = RandomState(_checked_seed(seed), self._slots)
        self._kept: WeakKeyDictionary[Node, Slot] = WeakKeyDictionary()
        self._caches: WeakSet[Node] = WeakSet()
        """The variables of key-value caches, each of which a program may use only once."""
        self._results: WeakSet[Node] = WeakSet()
        """The nodes that some function has returned, unlike those that it made on the way."""
        self._programs: WeakSet[Program] = WeakSet()
        self._lock = AccessLock()

    def __repr__(self) -> str:
        return f"<Graph: {len(self._inputs)} inputs, {len(self._variables)} variables>"

    if not TYPE_CHECKING:  # Type checkers would take it to mean that every attribute exists.

        def __getattr__(self, name: str) -> NoReturn:
            raise NoSuchAttributeError(f"a graph has no attribute {name!r}", our_spelling(name))

    @property
    def seed(self) -> int:
        """The seed that was given or chosen, or that of the checkpoint which was last loaded."""
        return self._random.seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._random.reseed(_checked_seed(seed))

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The inputs by name, in the order declared."""
        return dict(self._inputs)

    @operation
    def dim(self, name: str) -> Dim:
        """The symbolic dim called `name`."""
        return Symbol(_checked_name("dim", name)).dim

    @operation
    def input(self, name: str, shape: Any, dtype: Any = "float32") -> Tensor:
        """A tensor that is fed at each call. `shape` holds ints, dim names or dim expressions."""
        spec = TensorSpec(_input_shape(shape), _not_a_size("input", dtype))
        with building:
            if _checked_name("input", name) not in self._inputs:
                node = ops.input_(name=name, shape=spec.shape, dtype=spec.dtype)
                self._inputs[name], self._input_specs[name] = self._wrap(node), spec
        if (known := self._inputs[name].spec) != spec:
            raise ShapeError(f"input: {name!r} is declared as {known}, so it cannot also be {spec}")
        return self._inputs[name]

    @operation
    def parameter(self, name: str, array: Any) -> Tensor:
        """A trainable variable, which starts as a copy of `array`."""
        value = arrays.as_array(array, None, f"parameter {name!r}")
        if not dtypes.is_float(value.dtype):
            raise DTypeError(f"parameter {name!r} must hold floats, not {value.dtype}; see `state`")
        return self._holding(name, value, value.shape, trainable=True)

    @operation
    def state(self, name: str, array: Any, shape: Any = None) -> Tensor:
        """A variable that is not trained. A dim named in `shape` follows the value it holds."""
        value = arrays.as_array(array, None, f"state {name!r}")
        shape = value.shape if shape is None else as_shape(shape)
        if any(isinstance(size, Dim) and not size.name for size in shape):
            raise ShapeError(f"state {name!r}: {format_shape(shape)} must hold ints and dim names")
        return self._holding(name, value, shape, trainable=False)

    @operation
    def constant(self, array: Any, dtype: Any = None) -> Tensor:
        """A tensor that holds a copy of `array` for good, or the value of a dim."""
        return self._wrap(creation.constant(array, dtype))

    @operation
    def full(self, shape: Any, value: Any, dtype: Any = None) -> Tensor:
        """A tensor with the number `value` everywhere."""
        return self._wrap(creation.full(shape, value, dtype))

    @operation
    def zeros(self, shape: Any, dtype: Any = "float32") -> Tensor:
        return self.full(shape, 0, _not_a_size("zeros", dtype))

    @operation
    def ones(self, shape: Any, dtype: Any = "float32") -> Tensor:
        return self.full(shape, 1, _not_a_size("ones", dtype))

    @operation
    def arange(self, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
        """As `numpy.arange`. Integer bounds may be dims."""
        return self._wrap(creation.arange(start, stop, step, dtype))

    @operation
    def linspace(
        self,
        start: float,
        stop: float,
        num: Any = 50,
        endpoint: bool = True,
        dtype: Any = "float32",
    ) -> Tensor:
        """`num` evenly spaced numbers, as `numpy.linspace`. `num` may be a dim."""
        return self._wrap(creation.linspace(start, stop, num, endpoint, dtype))

    @operation
    def eye(self, rows: Any, columns: Any = None, *, dtype: Any = "float32") -> Tensor:
        """A matrix with ones on its diagonal, by default a square one. The sizes may be dims."""
        return self._wrap(creation.eye(rows, columns, dtype))

    @operation
    def uniform(self, shape: Any, dtype: Any = "float32") -> Tensor:
        """Random numbers from 0 to below 1, drawn anew at each call of a program."""
        spec = TensorSpec(shape, _not_a_size("uniform", dtype))
        return self._wrap(draws.uniform(self, "uniform", spec))

    @operation
    def normal(self, shape: Any, dtype: Any = "float32") -> Tensor:
        """Random numbers of mean 0 and variance 1, drawn anew at each call of a program."""
        spec = TensorSpec(shape, _not_a_size("normal", dtype))
        return self._wrap(draws.normal(self, "normal", spec))

    def parameters(self) -> TensorList:
        """The trainable variables, in the order made."""
        return TensorList(map(self._wrap, self._variables.parameters()))

    def tensor(self, name: str) -> Tensor:
        """The input or variable called `name`, or what a loaded graph's file calls so."""
        if name in self._inputs:
            return self._inputs[name]
        if node := self._variables.get(name):
            return self._wrap(node)
        if (found := self.outputs.get(name, self._named.get(name))) is not None:
            return found
        raise MissingError(f"the graph has no tensor named {name!r}")

    def toposort(self) -> TensorList:
        """The tensors in use and those that they depend on, in the order built."""
        return TensorList(map(self._handle, self._nodes()))

    def to_networkx(self) -> nx.DiGraph[int]:
        """The graph of tensor ids, with an edge from each operand. Nodes have `op` and `tensor`."""
        import networkx as nx

        graph: nx.DiGraph[int] = nx.DiGraph()
        for tensor in self.toposort():
            graph.add_node(tensor.id, op=tensor.node.op.name, tensor=tensor)
            graph.add_edges_from((operand.id, tensor.id) for operand in tensor.node.operands)
        return graph

    def compile(
        self,
        outputs: Outputs | EllipsisType = ...,
        *,
        inputs: Sequence[Tensor] | None = None,
        updates: Updates = None,
        keep: Tensor | Iterable[Tensor] = (),
        backend: str | Backend | None = None,
        passes: Sequence[str | Pass] | None = None,
        threads: int | None = None,
        tune: bool | float = False,
        check_finite: bool = False,
        shard: str | Dim | Sequence[str | Dim] | None = None,
    ) -> Program:
        """A program that computes `outputs`, and applies `updates`, at each call.

        Args:
            outputs: A tensor, or lists, tuples and dicts of them; a call returns the same.
                If left out, a loaded graph's own, and then `updates` are its own by default too.
            inputs: The order in which a call may give inputs by position.
            updates: The next value of some variables, or a list of such mappings.
            keep: Tensors whose values stay in the graph after each call, for `get` or a transfer.
            backend: A backend or its name; `"numba"` by default.
            passes: Passes or their names. `"default"` stands for the backend's usual ones.
            threads: How many threads a call may use; by default, one for each usable core.
            tune: Whether the first call times other tilings and splits between threads, and keeps
                the best. A number is the most seconds that it may take; True is 10.
            check_finite: Whether a call with a NaN or an infinity in its results raises an error
                that names the op at fault.
            shard: A dim, or several, to split over the ranks of an MPI job. Each rank then calls
                the program with its own rows, and all get what the whole batch would give.
        """
        outputs, updates = self._results_or_own(outputs, updates)
        options = Options(passes, threads, tuning.budget(tune), check_finite)
        program = Program(
            self, outputs, backend, options, inputs=inputs, updates=updates, keep=keep, shard=shard
        )
        if updates:
            stated = [variable.node for variable, _ in stated_updates(updates)]
            self._note_training(stated, {variable.node for variable in program.updates})
        return program

    @operation
    def save(
        self,
        path: str | os.PathLike[str],
        outputs: Outputs | EllipsisType = ...,
        updates: Updates = None,
    ) -> None:
        """Writes `outputs`, `updates` and their variables' values, for `gx.load`.

        A `.gx` file is text, and a `.gxb` file has its arrays in binary. The arguments are as for
        `compile`, and a dict's keys name the outputs.
        """
        self._write(path, *self._results_or_own(outputs, updates))

    def _results_or_own(
        self, outputs: Outputs | EllipsisType, updates: Updates
    ) -> tuple[Outputs, Updates]:
        if outputs is ...:
            return self.outputs or (), self.updates if updates is None else updates
        return outputs, updates

    def _nodes(self) -> list[Node]:
        """The nodes of the tensors in use, and those that they depend on, in the order built."""
        with building:
            in_use = dict(self._tensors.items())
        return ancestry(sorted(ancestry(in_use), key=lambda node: in_use.get(node, node).id))

    def _wrap(self, node: Node) -> Tensor:
        """`node` as the result of a function."""
        self._results.add(node)
        return self._handle(node)

    def _handle(self, node: Node) -> Tensor:
        """The one tensor that stands for `node`."""
        with building:
            if (tensor := self._tensors.get(node)) is None:
                tensor = self._tensors[node] = Tensor(self, node)
        return tensor

    def _variable(
        self, name: str, spec: TensorSpec, initial: Callable[[], Array], trainable: bool
    ) -> Tensor:
        """A variable whose first value is made when something first needs it."""
        slot = Slot(lambda: aligned_copy(dtypes.convert(initial(), spec.dtype)), trainable)
        return self._variable_in(slot, name, spec)

    def _filled_variable(
        self, name: str, spec: TensorSpec, value: Callable[[], float], trainable: bool
    ) -> Tensor:
        """As `_variable`, for one that starts as one number everywhere."""
        shape = resolve_shape(spec.shape, {})
        slot = Slot(lambda: _aligned_full(shape, value(), spec.dtype), trainable)
        return self._variable_in(slot, name, spec)

    def _variable_in(self, slot: Slot, name: str, spec: TensorSpec) -> Tensor:
        with building:
            unique = self._variables.free_name(_checked_name("variable", name))
            node = ops.variable(name=unique, shape=spec.shape, dtype=spec.dtype)
            self._variables.add(node, slot, name)
        return self._wrap(node)

    def _holding(self, name: str, value: Array, shape: Shape, trainable: bool) -> Tensor:
        variable = self._variable(
            name, TensorSpec(shape, value.dtype), lambda: np.empty(0), trainable
        )
        variable.set(value)
        return variable

    def _note_training(self, variables: Sequence[Node], updated: Collection[Node] = ()) -> None:
        """If they came from a checkpoint, its run is being resumed, and so takes its draws."""
        if variables:
            self._lock.writing(self._random.note_training, variables, updated)

    def _evaluate(self, tensor: Tensor, inputs: Mapping[str, Any]) -> Array:
        check_caches(self, [tensor.node])
        program = Program(self, tensor, "numpy", Options(passes=[]), read_only=True)
        result: Array = program(inputs)
        return result


def _aligned_full(shape: tuple[int, ...], value: float, dtype: DType) -> Array:
    """Zeros are left to the system, whose pages take up no memory until they are written."""
    memory = np.zeros(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    array = np.ndarray(shape, dtype, memory, -memory.ctypes.data % ALIGNMENT)
    if value:
        array[...] = dtypes.convert(np.array(value), dtype)
    return array


def _not_a_size(op: str, dtype: Any) -> Any:
    """`dtype`, unless it is the second size of a call such as PyTorch's `zeros(3, 4)`."""
    if isinstance(dtype, int | float | Dim):
        raise DTypeError(f"{op}: takes the shape as one tuple, and then a dtype, not {dtype!r}")
    return dtype


def _input_shape(shape: Any) -> Any:
    """`shape`, unless it marks a size that varies as other libraries do."""
    for size in shape if isinstance(shape, tuple | list) else ():
        if size is None or (isinstance(size, int) and size == -1):
            raise ShapeError(f'input: a size that varies needs a name, such as "batch", not {size}')
    return shape


def _checked_seed(seed: Any) -> int | None:
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise UsageError(f"Graph: the seed must be an integer from 0 up, not {seed!r}")
    return None if seed is None else int(seed)


def _checked_name(what: str, name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise DTypeError(f"{what}: the name must be a string with something in it, not {name!r}")
    return name
