"""`Tensor`, the user's handle on a value of a graph, with NumPy's operators and methods."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, TypeAlias

import numpy as np

from graphcore.errors import DTypeError, InputError, UsageError
from graphcore.ir import Kind, Node, Op, Shape, Size, TensorSpec, dtypes, ops
from graphcore.ir.dtypes import Array, DType
from graphcore.ir.op import primitive
from graphcore.ir.signature import Extent, solve_dims
from graphcore.language import arrays
from graphcore.runtime.variables import Slot

if TYPE_CHECKING:
    from graphcore.language.graph import Graph


def _method(name: str) -> Callable[..., Tensor]:
    """The function `gx.<name>` as a method. It is found late, since the functions import this."""

    def method(*arguments: Any, **keywords: Any) -> Tensor:
        result: Tensor = getattr(functions, name)(*arguments, **keywords)
        return result

    method.__name__, method.__doc__ = name, f"See `graphcore.{name}`."
    return method


_OPERATORS: dict[np.ufunc, Callable[[Any, Tensor], Any]] = {
    np.equal: _method("equal"),
    np.not_equal: _method("not_equal"),
    np.divmod: lambda array, x: (array // x, array % x),
}
"""What answers an array's operator when a tensor is on its right. `_operator` adds the others."""

_Operator: TypeAlias = Callable[["Tensor", Any], "Tensor"]


def _operator(name: str) -> _Operator:
    method = _OPERATORS[getattr(np, name)] = _method(name)
    return method


def _arithmetic(name: str, symbol: str) -> tuple[_Operator, _Operator, _Operator]:
    """Returns an operator, its reflection, and its `x += y`, which only binds `x` anew."""
    forward = _operator(name)

    def in_place(self: Tensor, other: Any) -> Tensor:
        viewed = self.node
        while _writes_through(viewed.op) or viewed.op is ops.stop_gradient:
            viewed = viewed.operands[0]
        if viewed.op is ops.variable:
            raise DTypeError(
                f"`{symbol}=` would not change the variable {viewed.attrs['name']!r}; to change "
                f"it, write v.set(v.get() {symbol} array), or compile with "
                f"updates={{v: v {symbol} x}}; for a new tensor, write y = v {symbol} x"
            )
        return forward(self, other)

    return forward, lambda self, other: forward(other, self), in_place


def _writes_through(op: Op) -> bool:
    """Whether, in NumPy and PyTorch, a write to the result would reach the operand."""
    if isinstance(op, ops.View):
        return op.repeats is None
    return op is ops.copy or isinstance(op, ops.Transparent)


def _not_for_numpy(name: str) -> DTypeError:
    ours = advice.our_spelling(name) or "graphcore's functions"
    return DTypeError(
        f"a tensor has no value until a program runs, so NumPy's {name} cannot take one; "
        f"use {ours}, or compute the tensor with `.eval(...)`"
    )


@primitive(Kind.PLACEHOLDER)
def deleted(*, spec: TensorSpec, name: str | None, reason: str) -> TensorSpec:
    """The node of a tensor that has been deleted, or has outlived its body. It is in no graph."""
    return spec


class Tensor:
    """A symbolic array: it has a shape and a dtype, and gets a value when a program runs."""

    __slots__ = ("__weakref__", "graph", "id", "node")

    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph = graph
        self.node = node
        self.id = node.id

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<Tensor {self.node.op.name}{name} : {self.spec}>"

    def _repr_html_(self) -> str:
        from graphcore.drawing.notebook import tensor_html

        return tensor_html(self)

    @property
    def spec(self) -> TensorSpec:
        return self.node.spec

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def ndim(self) -> int:
        return self.node.ndim

    @property
    def size(self) -> Size:
        if callers.is_method_call(caller := sys._getframe(1)):
            ours = "size is the number of elements, and no method; write x.shape or x.shape[axis]"
            raise DTypeError(*(callers.pytorch_layer(caller) or (ours, None)))
        return self.spec.size

    @property
    def name(self) -> str | None:
        """The name of an input or of a variable."""
        return self.node.attrs.get("name")

    def eval(self, inputs: Any = None, /, **named: Any) -> Array:
        """Computes this tensor now, on the reference backend. No variable changes.

        Inputs are given by name or in a mapping. A lone one may be given by position.
        """
        if inputs is None or isinstance(inputs, Mapping):
            inputs = {**(inputs or {}), **named}
        elif named:
            raise InputError("eval: give a lone input by position, or else all of them by name")
        return self.graph.core.evaluate(self, inputs)

    def get(self) -> Array:
        """A copy of the value of this variable, or of this kept tensor."""
        return self.graph.core.lock.reading(slot_of(self, "get", or_kept=True).read)

    def set(self, array: Any) -> None:
        """Replaces this variable's value by a copy of `array`."""
        slot, what = slot_of(self, "set"), f"variable {self.name!r}"
        value = arrays.fit(array, self.dtype, what)
        solve_dims([Extent(what, self.spec, value.shape)], {})
        slot.check_change(value)
        self.graph.core.lock.writing(slot.assign, value)

    __add__, __radd__, __iadd__ = _arithmetic("add", "+")
    __sub__, __rsub__, __isub__ = _arithmetic("subtract", "-")
    __mul__, __rmul__, __imul__ = _arithmetic("multiply", "*")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("divide", "/")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide", "//")
    __mod__, __rmod__, __imod__ = _arithmetic("mod", "%")
    __pow__, __rpow__, __ipow__ = _arithmetic("power", "**")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("matmul", "@")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and", "&")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or", "|")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor", "^")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("left_shift", "<<")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("right_shift", ">>")
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")
    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("invert")

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __pos__(self) -> Tensor:
        return self[...]

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None else functions.equal(self, other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None else functions.not_equal(self, other)

    __hash__ = object.__hash__

    sum, mean, prod = _method("sum"), _method("mean"), _method("prod")
    max, min = _method("max"), _method("min")
    argmax, argmin = _method("argmax"), _method("argmin")
    any, all = _method("any"), _method("all")
    var, std = _method("var"), _method("std")
    astype, clip, round = _method("astype"), _method("clip"), _method("round")
    cumsum, cumprod, argsort = _method("cumsum"), _method("cumprod"), _method("argsort")
    swapaxes, squeeze = _method("swapaxes"), _method("squeeze")
    ravel, repeat = _method("ravel"), _method("repeat")
    take, dot = _method("take"), _method("dot")

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        """Merges the axes from `start_dim` to `end_dim`: by default, all of them."""
        return functions.shapes.flatten(self, start_dim, end_dim)

    def reshape(self, *shape: Any) -> Tensor:
        """See `graphcore.reshape`. The sizes may also be given one by one."""
        return functions.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        """See `graphcore.transpose`. The axes may also be given one by one."""
        return functions.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> Tensor:
        return functions.transpose(self)

    @property
    def mT(self) -> Tensor:
        """The transpose of each matrix in a batch."""
        return functions.swapaxes(self, -1, -2)

    @property
    def at(self) -> functions.indexing.At:
        """`x.at[index].set(values)` and `.add(values)` give a changed copy of `x`."""
        return functions.indexing.At(self)

    def __getitem__(self, index: Any) -> Tensor:
        return functions.indexing.read(self, index)

    def __setitem__(self, index: Any, values: Any) -> NoReturn:
        raise DTypeError("a tensor cannot be changed; write `x = x.at[index].set(values)`")

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        if not self.ndim or not isinstance(self.shape[0], int):
            raise DTypeError(f"len: {self.spec} has no fixed length; use `.shape`")
        return self.shape[0]

    def __bool__(self) -> NoReturn:
        raise DTypeError(
            "a tensor has no value until a program runs, so Python cannot branch on it; "
            "use gx.where(condition, a, b), and & | ~ in place of and, or, not"
        )

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise DTypeError(
            "a tensor has no value until a program runs; use the gx function in place of NumPy's, "
            "or compute it with `.eval(...)`"
        )

    __float__ = __int__ = __array__

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """Serves `array + tensor` and the like, and refuses the rest."""
        if ufunc in _OPERATORS and method == "__call__" and operands[0] is not self:
            if "out" in options:
                raise DTypeError("an array cannot hold a tensor; write `a = a + x`, not `a += x`")
            if not options:
                return _OPERATORS[ufunc](operands[0], self)
        raise _not_for_numpy(ufunc.__name__ + ("" if method == "__call__" else f".{method}"))

    def __array_function__(self, function: Any, *call: Any) -> Any:
        if function in (np.shape, np.ndim):
            return getattr(self, function.__name__)
        raise _not_for_numpy(function.__name__)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, given: Any = (), named: Any = None
    ) -> Any:
        """Lets PyTorch copy from a variable, as `load_state_dict` does, and refuses the rest."""
        if function.__name__ == "copy_" and not isinstance(given[0], Tensor):
            value = given[1].get()
            return given[0].copy_(
                given[0].new_tensor(value.astype(dtypes.compute_dtype(value.dtype)))
            )
        if misuse := callers.pytorch_layer(sys._getframe(1)):
            raise DTypeError(*misuse)
        raise DTypeError(
            f"a tensor has no value until a program runs, so PyTorch's {function.__name__} cannot "
            "take one; use graphcore's functions and layers, or import a model with gx.from_torch"
        )

    def __format__(self, spec: str) -> str:
        return self.__array__() if spec[-1:] in tuple("defg%") else format(str(self), spec)

    def __copy__(self) -> Tensor:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        from graphcore.language.cloning import copy_tensor

        return copy_tensor(self, memo)

    def __reduce__(self) -> tuple[Any, ...]:
        from graphcore.language.copying import reduce_tensor

        return reduce_tensor(self)

    if not TYPE_CHECKING:  # Type checkers would take it to mean that every attribute exists.

        def __getattr__(self, name: str) -> NoReturn:
            if name == "graph" and self.node.op is deleted:
                raise UsageError(self.node.attrs["reason"])
            if misuse := callers.pytorch_layer(sys._getframe(1)):
                raise advice.NoSuchAttributeError(misuse[0], source=misuse[1])
            ours = advice.our_spelling(name)
            raise advice.NoSuchAttributeError(f"a tensor has no attribute {name!r}", ours)


def slot_of(tensor: Tensor, op: str, or_kept: bool = False) -> Slot:
    """Returns the storage of a variable, or with `or_kept`, of a kept tensor too."""
    variables = tensor.graph.core.variables
    if slot := variables.slots.get(tensor.node) or (or_kept and variables.kept.get(tensor.node)):
        return slot
    advice = ", and no program keeps it; give `compile` a `keep=`, or compute it with `eval`"
    raise UsageError(f"{op}: {tensor} is not a variable{advice if or_kept else ''}")


def is_left_over(tensor: Tensor) -> bool:
    """Whether it is a variable that a later run of its notebook's cell has made anew."""
    return tensor.node in tensor.graph.core.variables.left_over


class TensorList(list[Tensor]):
    """A list that finds tensors by identity, since their `==` is elementwise."""

    def __contains__(self, tensor: object) -> bool:
        return any(item is tensor for item in self)

    def index(self, tensor: Tensor, *bounds: SupportsIndex) -> int:
        return [id(item) for item in self].index(id(tensor), *bounds)

    def remove(self, tensor: Tensor) -> None:
        del self[self.index(tensor)]


def listed(op: str, tensors: Tensor | Iterable[Tensor]) -> TensorList:
    """An argument that is one tensor, several, or a mapping to some. None of them is deleted."""
    if isinstance(tensors, Mapping):
        tensors = tensors.values()
    several = isinstance(tensors, Iterable) and not hasattr(tensors, "ndim")
    found = TensorList(tensors if several else [tensors])  # type: ignore[list-item]
    for tensor in found:
        if not isinstance(tensor, Tensor):
            raise DTypeError(f"{op}: needs tensors, not {type(tensor).__name__}")
        if tensor.node.op is deleted:
            raise UsageError(f"{op}: {tensor.node.attrs['reason']}")
    return found


from graphcore.language import functions  # noqa: E402
from graphcore.language.functions import advice, callers  # noqa: E402
