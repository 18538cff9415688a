"""An exported library's check of a call's dims, and the sizes that follow from them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import mul

from graphcore.backends.numba.codegen.planning import (
    Number,
    Sizes,
    all_of,
    any_of,
    real,
    size_of,
)
from graphcore.backends.numba.export.c_function import CFunction
from graphcore.backends.numba.export.interface import MAX_CALL_ELEMENTS, Status
from graphcore.backends.numba.export.model import ExportedModel
from graphcore.backends.numba.llvm.listing import LlvmModule
from graphcore.backends.numba.llvm.pointers import Pointer
from graphcore.backends.numba.llvm.values import Value, greater, select
from graphcore.ir import Size, dims
from graphcore.ir.constraints import Constraint
from graphcore.ir.limits import MAX_INTEGER

MAX_MAGNITUDE = 1.99 * 2**62
"""Short of 64 bits by far more than the rounding of the floats that it is compared with."""


class SizeTable:
    """Numbers the sizes that a library's data refers to. Its `values` start with the dims."""

    def __init__(self, model: ExportedModel) -> None:
        self._model, self._is_emitted = model, False
        self._places: dict[Size, int] = {
            dims.Symbol(name).dim: at for at, name in enumerate(model.request.dims)
        }

    def __len__(self) -> int:
        return len(self._places)

    def word(self, size: Size) -> int:
        """Returns what stands for a size in constant data, which `looked_up` reads."""
        is_plain = isinstance(size, int) and size >= 0
        assert is_plain or size in self._places or not self._is_emitted
        return int(size) if is_plain else ~self._places.setdefault(size, len(self._places))

    def named(self, values: Pointer) -> dict[str, Number]:
        """Reads the dims, and adds the sums that the schedule has named."""
        sizes = {name: values[at] for at, name in enumerate(self._model.request.dims)}
        for name, size in self._model.planner.schedule.sums.definitions.items():
            sizes[name] = size_of(size, sizes)
        return sizes

    def emit(self, module: LlvmModule) -> CFunction:
        """Defines `(dims, values)`, which checks the dims and fills in the values."""
        self._is_emitted = True
        f, request = CFunction(module, "find_sizes", "pp"), self._model.request
        given, values = f.arguments
        for at, (name, allowed) in enumerate(request.dims.items()):
            _take_dim(f, name, allowed, given, values, at)
        sizes, nodes = self.named(values), list(request.module.all_nodes())
        counts = [node.spec.size for node in nodes] + [x.size for x in request.inputs.values()]
        sides = (side for need in request.constraints for side in (need.left, need.right))
        others = [*(size for node in nodes for size in node.sizes()), *sides]
        _check_arithmetic(f, counts, others, sizes)
        for need in request.constraints:
            _check_constraint(f, need, sizes)
        for size, at in self._places.items():
            values[at] = size_of(size, sizes)
        f.finish(Status.OK)
        return f


def looked_up(word: Value, values: Pointer) -> Value:
    return select(word < 0, values[greater(~word, 0)], word)


def spelled(allowed: Sequence[range]) -> str:
    """Spells the sizes that a dim may have, as `--dim` takes them."""

    def one(sizes: range) -> str:
        if sizes[-1] == MAX_INTEGER:
            return f"{sizes.start} or more"
        return f"{sizes.start}..{sizes[-1]}" if sizes[-1] > sizes.start else str(sizes.start)

    return ", ".join(map(one, allowed))


def only_size(allowed: Sequence[range]) -> int | None:
    return allowed[0].start if allowed[0].start == allowed[-1][-1] else None


def _take_dim(
    f: CFunction, name: str, allowed: Sequence[range], given: Pointer, values: Pointer, at: int
) -> None:
    is_missing = given.address.equals(0)
    if (only := only_size(allowed)) is None:
        f.fail_if(is_missing, Status.BAD_ARGUMENT, "`dims` is NULL, but %s can vary", name)
    else:
        values[at] = only
    with f.when(~is_missing):
        values[at] = size = given[at]
        fits = any_of(*(all_of(size >= each.start, size <= each[-1]) for each in allowed))
        template = "the dim %s is %lld, but the model was exported for %s"
        f.fail_if(~fits, Status.BAD_SIZE, template, name, size, spelled(allowed))


def _check_arithmetic(f: CFunction, counts: list[Size], others: list[Size], sizes: Sizes) -> None:
    """Fails if a tensor has too many elements, or a size overflows or is divided by zero."""
    calls = dict.fromkeys(x for size in {*counts, *others} for x in dims.binary_ops(size))
    operands = (side for call in calls for side in (call.left, call.right))
    limits = dict.fromkeys([*others, *operands], MAX_MAGNITUDE) | dict.fromkeys(
        counts, MAX_CALL_ELEMENTS
    )
    excesses = [_magnitude(x, sizes) > limits[x] for x in _symbolic(limits)]
    if excesses:
        f.fail_if(any_of(*excesses), Status.BAD_SIZE, "a tensor would be too large at these dims")
    for divisor in _symbolic(call.right for call in calls if call.function in ("//", "%")):
        is_zero = size_of(divisor, sizes).equals(0)
        f.fail_if(is_zero, Status.BAD_SIZE, "a size is divided by %s, which is 0", str(divisor))


def _symbolic(sizes: Iterable[Size]) -> list[Size]:
    return sorted({size for size in sizes if not isinstance(size, int)}, key=str)


def _magnitude(size: Size, sizes: Sizes) -> Number:
    """Returns, as a float, the most that is met on the way to a polynomial's value."""

    def of(atom: dims.Atom) -> Number:
        return greater(abs(real(size_of(atom.dim, sizes))), 1.0)

    terms = dims.terms(size).items()
    return sum(reduce(mul, map(of, monomial), float(abs(factor))) for monomial, factor in terms)


def _check_constraint(f: CFunction, need: Constraint, sizes: Sizes) -> None:
    left, right = (f.integer(size_of(side, sizes)) for side in (need.left, need.right))
    names = sorted(need.names())
    f.fail_if(
        left.differs(right) if need.relation == "==" else left > right,
        Status.BAD_SIZE,
        "%s, and this call has " + ", ".join(["%s = %lld"] * len(names)),
        f"{need.complaint}: it needs {need}",
        *(each for name in names for each in (name, sizes[name])),
    )
