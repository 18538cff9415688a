"""What an op is: a kind, a type rule, a reference evaluation and a derivative, kept together."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphcore.errors import DTypeError, GraphError
from graphcore.ir import dims
from graphcore.ir.constraints import Constraint
from graphcore.ir.dtypes import Array, as_dtype
from graphcore.ir.node import Node, ancestry
from graphcore.ir.spec import Literal, TensorSpec, TupleSpec
from graphcore.ir.subscripts import Subscripts
from graphcore.source import current_source

Cotangents: TypeAlias = "Node | Sequence[Node | None]"
"""What a derivative returns: the gradient of each operand, or of the first alone."""

Function = TypeVar("Function", bound=Callable[..., Any])


class Kind(Enum):
    """How an op's result depends on its operands, which decides how it is fused and lowered."""

    STORED = auto()
    """An array that is in memory before the call starts."""
    GENERATED = auto()
    """Has no operands and takes no memory: each element follows from its index."""
    ELEMENTWISE = auto()
    """Each element comes from the same element of each operand."""
    CHECK = auto()
    """Tests each element, and runs even if nothing reads it."""
    VIEW = auto()
    """Each element is one of the operand's, found by arithmetic on the index."""
    PAD = auto()
    """Each element is one of the operand's, or zero."""
    GATHER = auto()
    """Each element is one of the first operand's, at a position that the others hold."""
    REDUCTION = auto()
    """Combines the elements along `axes` into one."""
    CONTRACTION = auto()
    """Each element is a sum over loops of the op's own, which may read an element many times."""
    SCAN = auto()
    """Each element depends on those before it along `axis`."""
    SORT = auto()
    """Each element depends on all those along `axis`."""
    SCATTER = auto()
    """The first operand, with the second written at the positions that the others hold."""
    ASSEMBLY = auto()
    """Each operand is copied to a region of the result."""
    EFFECT = auto()
    """Reaches outside the call, and so runs on the host, between kernels.

    A module's effects each run once, in the order of their sequence numbers, the attribute `turn`,
    whether or not anything reads them. None is merged, folded or hoisted.
    """
    LIBRARY = auto()
    """Its evaluation is a library's routine, which the host runs between kernels."""
    CONTROL = auto()
    """Runs regions: a loop or a branch."""
    RESULT = auto()
    """One part of a tuple, which lies wherever the tuple's op has put it."""
    ATTENTION = auto()
    """A composite for which the kernel IR has a statement."""
    COMPOSITE = auto()
    """Inlined before fusion, so its decomposition decides."""
    PLACEHOLDER = auto()
    """Stands in for another node, and never reaches a backend."""


@dataclass(eq=False, repr=False)
class Op:
    """An operation, defined by its type rule, `(*specs, **attrs) -> TensorSpec`, and its kind.

    The flags say what else passes may rely on.
    """

    type_rule: Callable[..., Any]
    kind: Kind
    name: str = ""
    _: KW_ONLY
    can_fail: bool = False
    """It may raise, so it must see each of its elements, and no others."""
    cheap: bool = False
    """It costs about one instruction, so fusion may repeat it rather than store it."""
    commutative: bool = False
    """Swapping its operands changes no bit."""
    idempotent: bool = False
    """Of the same operand twice, it gives that operand. So it never rounds."""
    linear: bool = False
    """It may be applied to each rank's term of a sum, before the terms are added."""
    keeps_values: bool = False
    """Its result holds all of its operand's values, and no others."""
    keeps_order: bool = False
    """Its operand's buffer is also a buffer of its result."""
    overwrites: bool = False
    """Its result is its first operand with a part changed, and may take its buffer."""
    external: bool = False
    """Its value comes from outside the module, by its attribute `name`, at each call."""
    literal: bool = False
    """Its elements are those of its attribute `value`."""

    def __post_init__(self) -> None:
        self.name = self.name or self.type_rule.__name__.rstrip("_")
        self.can_fail |= self.kind is Kind.CHECK
        self.__doc__ = self.type_rule.__doc__
        parameters = inspect.signature(self.type_rule).parameters.values()
        self.attr_names = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        self.evaluator: Callable[..., Any] | None = None
        self.differentiate: Callable[..., Cotangents] | None = None
        self.requirements: Callable[..., Iterable[Constraint]] | None = None

    def __repr__(self) -> str:
        return self.name

    def __deepcopy__(self, memo: dict[int, Any]) -> Op:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles it by name, since passes tell ops apart by identity."""
        from graphcore.ir.ops import BY_NAME

        if BY_NAME.get(self.name) is self:
            return _built_in, (self.name,)
        return pkgutil.resolve_name, (f"{self.type_rule.__module__}:{self.type_rule.__qualname__}",)

    def portable(self, attrs: Mapping[str, Any]) -> Mapping[str, Any]:
        """Returns a node's attributes as its copy in another graph has them."""
        return attrs

    def __call__(self, *operands: Any, **attrs: Any) -> Node:
        """Makes a node, checking the operands' specs."""
        if attrs:
            attrs = {name: _canonical(name, attrs[name]) for name in sorted(attrs)}
        spec, constraints = self.infer(self.operand_specs(operands), attrs)
        return Node(self, operands, attrs, spec, current_source(), constraints)

    def operand_specs(self, operands: Sequence[Node]) -> list[TensorSpec]:
        """Their specs. It refuses a tuple, so that no type rule has to."""
        specs = [operand.spec for operand in operands]
        if TupleSpec in map(type, specs) and self.kind is not Kind.RESULT:
            raise DTypeError(f"{self}: an operand is a tuple; take a `result` of it")
        return specs

    def infer(
        self, specs: Sequence[TensorSpec], attrs: Mapping[str, Any]
    ) -> tuple[TensorSpec, tuple[Constraint, ...]]:
        """The result's spec, and the constraints on sizes that only a call can settle."""
        if not self.requirements:
            return self.type_rule(*specs, **attrs), ()
        constraints = tuple(filter(Constraint.is_open, self.requirements(*specs, **attrs)))
        return self.type_rule(*specs, **attrs), constraints

    def evaluation(self, function: Function) -> Function:
        """Sets the reference: `(*arrays, **attrs) -> array`, with every dim given as an int."""
        self.evaluator = function
        return function

    def derivative(self, function: Function) -> Function:
        """Sets the backward rule: `(gradient, result, *operands, **attrs) -> Cotangents`.

        The gradient of a tuple is a list, with None for each part that has none.
        """
        self.differentiate = function
        return function

    def requires(self, function: Function) -> Function:
        """Sets what the op needs of its sizes: `(*specs, **attrs) -> Iterable[Constraint]`."""
        self.requirements = function
        return function


def _built_in(name: str) -> Op:
    from graphcore.ir.ops import BY_NAME

    return BY_NAME[name]


def _canonical(name: str, value: Any) -> Any:
    """An attribute in the one form that passes hash and backends read."""
    if name == "dtype":
        return as_dtype(value)
    if name == "subscripts":
        return Subscripts(value)
    return tuple(value) if isinstance(value, list) else value


def primitive(kind: Kind, **flags: Any) -> Callable[[Callable[..., TensorSpec]], Op]:
    """Decorates a type rule, to define an op of this kind."""
    return partial(Op, kind=kind, **flags)


class Composite(Op):
    """An op defined by other ops. Decorate its decomposition, `(*nodes, **attrs) -> Node`.

    It stays one node through autodiff, so it may have a derivative of its own, and is inlined
    before a backend sees it. For several results, the decomposition returns an `ops.tuple_`.
    """

    def __init__(self, expand: Callable[..., Node], kind: Kind = Kind.COMPOSITE) -> None:
        super().__init__(expand, kind)
        self.expand = expand

    def infer(
        self, specs: Sequence[TensorSpec], attrs: Mapping[str, Any]
    ) -> tuple[TensorSpec, tuple[Constraint, ...]]:
        result = self.expand(*(Node(_placeholder, (), {}, spec, None) for spec in specs), **attrs)
        return result.spec, tuple(need for node in ancestry([result]) for need in node.constraints)


@primitive(Kind.PLACEHOLDER)
def _placeholder() -> TensorSpec:
    """Stands for an operand while a composite's type is worked out."""
    raise NotImplementedError


def composite(kind: Kind) -> Callable[[Callable[..., Node]], Composite]:
    """Decorates a decomposition, to define a composite that kernels can also run whole."""
    return partial(Composite, kind=kind)


def evaluate(node: Node, operands: Sequence[Array], sizes: Mapping[str, int]) -> Array:
    """The reference value of a primitive's node. It may be a view of an operand."""
    assert node.op.evaluator, f"{node.op} has no reference evaluation"
    attrs = {name: _resolved(value, sizes) for name, value in node.attrs.items()}
    try:
        with np.errstate(all="ignore"):
            return np.asarray(node.op.evaluator(*operands, **attrs)).astype(node.dtype, copy=False)
    except GraphError as error:  # It is the node's line that is at fault, not the call's.
        raise type(error)(error.message, node.source) from error.__cause__


def evaluate_constants(*nodes: Node) -> list[Array]:
    """The reference values of nodes that depend on no input, variable or dim."""
    values: dict[Node, Array] = {}
    for node in ancestry(nodes):
        values[node] = evaluate(node, [values[x] for x in node.operands], {})
    return [values[node] for node in nodes]


def _resolved(value: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(value, tuple):
        return tuple(_resolved(item, sizes) for item in value)
    if isinstance(value, dims.Dim):
        return dims.evaluate(value, sizes)
    return value.array if isinstance(value, Literal) else value
