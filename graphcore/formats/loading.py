"""Matches stored arrays to variables, and changes those only once everything is known to fit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from difflib import get_close_matches
from functools import partial

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.formats.errors import MismatchError
from graphcore.formats.tensor_files import Stored
from graphcore.ir import TensorSpec, dtypes
from graphcore.ir.dtypes import Array, DType
from graphcore.ir.signature import Extent, solve_dims
from graphcore.ir.spec import format_shape
from graphcore.language import arrays
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor, slot_of
from graphcore.runtime.interrupts import uninterrupted
from graphcore.runtime.locks import writing_all
from graphcore.runtime.variables import paged_empty, replace_all

MAX_SUGGESTIONS = 3
"""A few near names show the pattern, and each costs a comparison with every unexpected name."""


class Loader:
    """Gathers what is to be loaded, and all that is wrong with it."""

    def __init__(self, source: str, cast: bool | None = None) -> None:
        """Starts a load from `source`. `cast` is None if the caller offers no casting."""
        self.problems: list[str] = []
        self._source, self._cast = source, cast
        self._found: dict[Tensor, list[tuple[str, Stored]]] = {}

    def match(
        self,
        variables: Mapping[str, Tensor],
        stored: Mapping[str, Stored],
        optional: Container[str] = (),
        strict: bool = True,
    ) -> tuple[list[str], list[str]]:
        """Pairs them by name. Returns the names that are missing, and those left over.

        A tied variable needs only one of its names. Nothing has to take the `optional` ones.
        """
        extents: defaultdict[Graph, list[Extent]] = defaultdict(list)
        for name, variable in variables.items():
            if name in stored:
                self._found.setdefault(variable, []).append((name, stored[name]))
                if mismatch := self._mismatch(variable, stored[name]):
                    self.problems.append(f"{name!r} {mismatch}")
                else:
                    extent = Extent(repr(name), variable.spec, stored[name].shape)
                    extents[variable.graph].append(extent)
        for together in extents.values():
            try:
                solve_dims(together, {})  # Variables that share a dim have to agree on its size.
            except ShapeError as error:
                self.problems.append(error.message)
        missing = [name for name, variable in variables.items() if variable not in self._found]
        used = {id(stored[name]) for name in variables if name in stored}
        unexpected = [
            name
            for name, array in stored.items()
            if id(array) not in used and name not in variables and name not in optional
        ]
        if strict:
            for at, name in enumerate(missing):
                near = get_close_matches(name, unexpected, 1) if at < MAX_SUGGESTIONS else []
                hint = f"; the nearest name there is {near[0]!r}" if near else ""
                self.problems.append(f"{name!r}, {variables[name].spec}, is missing{hint}")
            self.problems += [f"{name!r} is unexpected" for name in unexpected]
        return missing, unexpected

    def read(self) -> dict[Tensor, Array]:
        """Reads the values of the matched variables, or raises with every problem."""
        self._check()
        # All are mapped before any is written, so that neighbours can share huge pages.
        values = {v: paged_empty(found[0][1].shape, v.dtype) for v, found in self._found.items()}
        for variable, array in values.items():
            try:
                value = self._value(variable)
            except (DTypeError, UsageError) as error:
                self.problems.append(error.message)
            if not self.problems:
                slot_of(variable, "load").check_change(value)
                array[...] = value
        self._check()
        return values

    def _check(self) -> None:
        if self.problems:
            listed = "".join(f"\n  - {problem}" for problem in self.problems)
            raise MismatchError(f"{self._source} does not fit, so nothing was loaded:{listed}")

    def _mismatch(self, variable: Tensor, stored: Stored) -> str | None:
        if isinstance(stored.dtype, str):
            return f"has the dtype {stored.dtype}, which graphs cannot hold"
        mismatch = f"must be {variable.spec}, but is {TensorSpec(stored.shape, stored.dtype)}"
        try:
            solve_dims([Extent("", variable.spec, stored.shape)], {})
        except ShapeError:
            swapped = len(stored.shape) == 2 and stored.shape[::-1] == variable.shape
            return mismatch + (
                f", the transpose of {format_shape(variable.shape)}" if swapped else ""
            )
        if stored.dtype == variable.dtype or _is_narrow_statistic(variable, stored.dtype):
            return None
        if self._cast is None or dtypes.rank(stored.dtype) > dtypes.rank(variable.dtype):
            return mismatch
        return None if self._cast or stored.is_weak else f"{mismatch}; cast=True converts it"

    def _value(self, variable: Tensor) -> Array:
        """Reads and converts the variable's array, and checks that tied names agree on it."""
        (name, stored), *others = self._found[variable]
        value = arrays.fit(stored.read(), variable.dtype, repr(name))
        for other, tied in (pair for pair in others if pair[1] is not stored):
            same = arrays.fit(tied.read(), variable.dtype, repr(other))
            # By their bits, so that a NaN equals itself.
            if same.shape != value.shape or same.tobytes() != value.tobytes():
                self.problems.append(f"{name!r} and {other!r} are tied, but their values differ")
        return value


def commit(
    values: Mapping[Tensor, Array],
    then: Callable[[], None] = lambda: None,
    graphs: Iterable[Graph] = (),
) -> None:
    """Sets the variables at once. `then` runs before another thread can use them, or `graphs`."""
    slots = [slot_of(variable, "load") for variable in values]

    def change() -> None:
        replace_all(slots, list(values.values()))
        then()

    locks = [graph.core.lock for graph in [*graphs, *(variable.graph for variable in values)]]
    writing_all(locks, partial(uninterrupted, change))


def _is_narrow_statistic(variable: Tensor, dtype: DType) -> bool:
    """Whether it is a batch norm's float32 statistic, stored in 16 bits as PyTorch does."""
    is_statistic = (variable.name or "").startswith("batch_norm.running_")
    return is_statistic and dtypes.compute_dtype(dtype) == variable.dtype


def with_tied_names(stored: Mapping[str, Stored], tied: Mapping[str, str]) -> dict[str, Stored]:
    """Adds to `stored` each name in `tied` that stands for one of its arrays."""
    return {name: stored[kept] for name, kept in tied.items() if kept in stored} | dict(stored)
