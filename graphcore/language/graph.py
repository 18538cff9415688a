"""`Graph`, in which users build a computation, and which owns the data of its variables."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from graphcore.backend import Backend
from graphcore.compilers.passes import Pass
from graphcore.errors import DTypeError, MissingError, ShapeError, UsageError
from graphcore.ir import Dim, Shape, TensorSpec, dtypes, ops
from graphcore.ir.dims import Symbol
from graphcore.ir.dtypes import FLOAT32, FLOAT64, Array, DType
from graphcore.ir.spec import as_shape, format_shape
from graphcore.language import arrays, cloning, copying
from graphcore.language.core import Core, checked_name
from graphcore.language.functions import creation, discrete_draws, draws
from graphcore.language.functions.advice import NoSuchAttributeError, our_spelling
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import own_node
from graphcore.language.snapshot import Outputs, Updates, stated_updates
from graphcore.language.tensor import Tensor, TensorList
from graphcore.program import tuning
from graphcore.program.build import Options
from graphcore.program.program import Program
from graphcore.runtime.locks import building

if TYPE_CHECKING:
    import networkx as nx


class Graph:
    """Builds symbolic tensors. Nothing runs until a program compiled from them is called.

    `seed` fixes the initial weights and every random draw. Without one, they differ at each run.
    `dtype`, float32 or float64, is that of every float that is given no dtype of its own.
    """

    def __init__(self, seed: int | None = None, *, dtype: Any = "float32") -> None:
        self.outputs: dict[str, Tensor] = {}
        """What a loaded graph computes, by name."""
        self.updates: dict[Tensor, Tensor] = {}
        """The next value of each variable that a loaded graph changes."""
        self.core = Core(self, _checked_seed(seed), _checked_dtype(dtype))
        """For the library's own use."""

    def __repr__(self) -> str:
        return f"<Graph: {len(self.inputs)} inputs, {len(self.core.variables)} variables>"

    def _repr_html_(self) -> str:
        from graphcore.drawing.notebook import graph_html

        return graph_html(self)

    def __copy__(self) -> Graph:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        return cloning.copy_graph(self, memo)

    def __reduce__(self) -> tuple[Any, ...]:
        return copying.reduce_graph(self)

    if not TYPE_CHECKING:  # Type checkers would take it to mean that every attribute exists.

        def __getattr__(self, name: str) -> NoReturn:
            raise NoSuchAttributeError(f"a graph has no attribute {name!r}", our_spelling(name))

    @property
    def seed(self) -> int:
        """The seed that was given or chosen, or that of the checkpoint which was last loaded."""
        return self.core.random.seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self.core.random.reseed(_checked_seed(seed))

    @property
    def dtype(self) -> DType:
        """The default float dtype of its inputs, constants, draws and layers."""
        return self.core.dtype

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The inputs by name, in the order declared."""
        return dict(self.core.tensors.inputs)

    @operation
    def dim(self, name: str | Tensor) -> Dim:
        """The symbolic dim called `name`; or a new one, with the value of an integer tensor."""
        if isinstance(name, Tensor):
            if not dtypes.is_integer(name.dtype) or name.size != 1:
                raise DTypeError(f"dim: a size comes from one integer, not from {name.spec}")
            value = ops.reshaped(ops.converted(own_node(self, name, "dim"), dtypes.INT64), ())
            return self.core.tensors.bound_dim("dim", value)
        return Symbol(checked_name("dim", name)).dim

    @operation
    def input(self, name: str, shape: Any, dtype: Any = None) -> Tensor:
        """A tensor that is fed at each call. `shape` holds ints, dim names or dim expressions."""
        spec = TensorSpec(_input_shape(shape), self.core.or_default(_not_a_size("input", dtype)))
        declared = self.core.tensors.inputs
        with building:
            if checked_name("input", name) not in declared:
                node = ops.input_(name=name, shape=spec.shape, dtype=spec.dtype)
                self.core.tensors.add_input(self.core.wrap(node))
        if (known := declared[name].spec) != spec:
            raise ShapeError(f"input: {name!r} is declared as {known}, so it cannot also be {spec}")
        return declared[name]

    @operation
    def parameter(self, name: str, array: Any) -> Tensor:
        """A trainable variable, which starts as a copy of `array`."""
        value = arrays.as_array(array, None, f"parameter {name!r}", self.dtype)
        if not dtypes.is_float(value.dtype):
            raise DTypeError(f"parameter {name!r} must hold floats, not {value.dtype}; see `state`")
        return _holding(self, name, value, value.shape, trainable=True)

    @operation
    def state(self, name: str, array: Any, shape: Any = None) -> Tensor:
        """A variable that is not trained. A dim named in `shape` follows the value it holds."""
        value = arrays.as_array(array, None, f"state {name!r}", self.dtype)
        shape = value.shape if shape is None else as_shape(shape)
        if any(isinstance(size, Dim) and not size.name for size in shape):
            raise ShapeError(f"state {name!r}: {format_shape(shape)} must hold ints and dim names")
        return _holding(self, name, value, shape, trainable=False)

    @operation
    def constant(self, array: Any, dtype: Any = None) -> Tensor:
        """A tensor that holds a copy of `array` for good, or the value of a dim."""
        return self.core.wrap(creation.constant(array, dtype, self.dtype))

    @operation
    def full(self, shape: Any, value: Any, dtype: Any = None) -> Tensor:
        """A tensor with the number `value` everywhere."""
        return self.core.wrap(creation.full(shape, value, dtype, self.dtype))

    @operation
    def zeros(self, shape: Any, dtype: Any = None) -> Tensor:
        return self.full(shape, 0, self.core.or_default(_not_a_size("zeros", dtype)))

    @operation
    def ones(self, shape: Any, dtype: Any = None) -> Tensor:
        return self.full(shape, 1, self.core.or_default(_not_a_size("ones", dtype)))

    @operation
    def arange(self, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
        """As `numpy.arange`. Integer bounds may be dims."""
        return self.core.wrap(creation.arange(start, stop, step, dtype, self.dtype))

    @operation
    def linspace(
        self,
        start: float,
        stop: float,
        num: Any = 50,
        endpoint: bool = True,
        dtype: Any = None,
    ) -> Tensor:
        """`num` evenly spaced numbers, as `numpy.linspace`. `num` may be a dim."""
        return self.core.wrap(
            creation.linspace(start, stop, num, endpoint, self.core.or_default(dtype))
        )

    @operation
    def eye(self, rows: Any, columns: Any = None, *, dtype: Any = None) -> Tensor:
        """A matrix with ones on its diagonal, by default a square one. The sizes may be dims."""
        return self.core.wrap(creation.eye(rows, columns, self.core.or_default(dtype)))

    @operation
    def uniform(self, shape: Any, dtype: Any = None) -> Tensor:
        """Random numbers from 0 to below 1, drawn anew at each call of a program."""
        spec = TensorSpec(shape, self.core.or_default(_not_a_size("uniform", dtype)))
        return self.core.wrap(draws.uniform(self, "uniform", spec))

    @operation
    def normal(self, shape: Any, dtype: Any = None) -> Tensor:
        """Random numbers of mean 0 and variance 1, drawn anew at each call of a program."""
        spec = TensorSpec(shape, self.core.or_default(_not_a_size("normal", dtype)))
        return self.core.wrap(draws.normal(self, "normal", spec))

    @operation
    def randint(self, low: Any, high: Any, shape: Any = (), dtype: Any = "int64") -> Tensor:
        """Random integers from `low` to below `high`, which may be dims."""
        spec = TensorSpec(shape, _not_a_size("randint", dtype))
        return self.core.wrap(discrete_draws.randint(self, low, high, spec))

    @operation
    def bernoulli(self, p: Any, shape: Any = None) -> Tensor:
        """Random bools, each true with the probability `p`, which is broadcast to `shape`."""
        return self.core.wrap(discrete_draws.bernoulli(self, p, shape))

    @operation
    def categorical(self, logits: Any, shape: Any = None, axis: int = -1) -> Tensor:
        """Random positions on `axis`, by `softmax(logits)`. The other axes broadcast to `shape`."""
        return discrete_draws.categorical(self, logits, shape, axis)

    @operation
    def permutation(self, x: Any, axis: int = 0) -> Tensor:
        """A tensor shuffled along `axis`; or, for a size, the integers below it in random order."""
        return self.core.wrap(discrete_draws.permutation(self, x, axis))

    def parameters(self) -> TensorList:
        """The trainable variables, in the order made."""
        return TensorList(map(self.core.wrap, self.core.variables.parameters()))

    def tensor(self, name: str) -> Tensor:
        """The input or variable called `name`, or what a loaded graph's file calls so."""
        if name in self.core.tensors.inputs:
            return self.core.tensors.inputs[name]
        if node := self.core.variables.get(name):
            return self.core.wrap(node)
        if (found := self.outputs.get(name, self.core.tensors.named.get(name))) is not None:
            return found
        raise MissingError(f"the graph has no tensor named {name!r}")

    def toposort(self) -> TensorList:
        """The tensors in use and those that they depend on, in the order built."""
        tensors = self.core.tensors
        return TensorList(tensors.handle(node) for node in tensors.in_use() if not node.is_tuple)

    def to_networkx(self) -> nx.DiGraph[int]:
        """The graph of tensor ids, with an edge from each operand. Nodes have `op` and `tensor`."""
        import networkx as nx

        graph: nx.DiGraph[int] = nx.DiGraph()
        tensors = {tensor.node: tensor for tensor in self.toposort()}
        for tensor in tensors.values():
            node = ops.producer(tensor.node)
            graph.add_node(tensor.id, op=node.op.name, tensor=tensor)
            graph.add_edges_from((tensors[operand].id, tensor.id) for operand in node.operands)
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
        outputs, updates = _results_or_own(self, outputs, updates)
        options = Options(passes, threads, tuning.budget(tune), check_finite)
        program = Program(
            self, outputs, backend, options, inputs=inputs, updates=updates, keep=keep, shard=shard
        )
        if updates:
            stated = [variable.node for variable, _ in stated_updates(updates)]
            self.core.note_training(stated, {variable.node for variable in program.updates})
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
        Core.write(self, path, *_results_or_own(self, outputs, updates))


def _results_or_own(
    graph: Graph, outputs: Outputs | EllipsisType, updates: Updates
) -> tuple[Outputs, Updates]:
    if outputs is ...:
        return graph.outputs or (), graph.updates if updates is None else updates
    return outputs, updates


def _holding(graph: Graph, name: str, value: Array, shape: Shape, trainable: bool) -> Tensor:
    spec = TensorSpec(shape, value.dtype)
    variable = graph.core.variable(name, spec, lambda: np.empty(0), trainable)
    variable.set(value)
    return variable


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


def _checked_dtype(dtype: Any) -> DType:
    if (chosen := dtypes.as_dtype(dtype)) not in (FLOAT32, FLOAT64):
        raise DTypeError(
            f"Graph: the dtype must be float32 or float64, not {chosen}; "
            "for 16 bits, give the layers a `dtype`, or use `gx.autocast`"
        )
    return chosen


def _checked_seed(seed: Any) -> int | None:
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise UsageError(f"Graph: the seed must be an integer from 0 up, not {seed!r}")
    return None if seed is None else int(seed)
