"""What a backend provides, and how one is found."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

from graphcore.compilers.cost import Cost
from graphcore.compilers.passes import Pass
from graphcore.errors import BackendError, DTypeError, UsageError
from graphcore.ir import Module, Node, Op, Size, TensorSpec
from graphcore.ir.constraints import Constraint
from graphcore.ir.dtypes import Array, DType
from graphcore.runtime import plugins
from graphcore.runtime.ranks import job
from graphcore.runtime.ranks.placement import warn_if_bound
from graphcore.runtime.variables import Slot
from graphcore.source import Source

__all__ = [
    "Backend",
    "Borrower",
    "DeviceBackend",
    "Executable",
    "Host",
    "Hosted",
    "KernelInfo",
    "Runner",
    "Slot",
    "Timed",
    "Timer",
]

DEFAULT_BACKEND = "numba"

MAX_PREPARED = 256
"""How many sets of sizes an executable's runners are kept for. A new one costs no compilation."""

Runner: TypeAlias = Callable[[Sequence[Array], Sequence[Slot]], list[Array]]
"""Runs one call. It takes an aligned, C-ordered array for each of `module.inputs` and a slot for
each of `module.variables`, applies the updates, and returns fresh arrays for `module.outputs`. If
it raises, no variable has changed."""

Timer: TypeAlias = Callable[[Sequence[Array], Sequence[Slot]], Sequence[float]]
"""Runs one call as a `Runner` does, but gives the seconds that each kernel took."""


@dataclass(frozen=True)
class KernelInfo:
    """One step of a compiled program, as users see it."""

    ops: tuple[str, ...]
    """The ops that it computes."""
    describe: Callable[[], str] = field(repr=False)
    generate: Callable[[], str] = field(repr=False)
    nodes: tuple[Node, ...] = field(default=(), repr=False)
    """The nodes of the module that it computes. A cheap one may be in several kernels."""
    cost: Callable[[Mapping[str, int]], Cost] | None = field(default=None, repr=False)
    """Gives its cost at some dims, if the backend can tell."""
    inside: tuple[str, ...] = ()
    """The loops and branches around it, the outermost first. Its cost is that of all its runs."""

    @property
    def sources(self) -> tuple[Source, ...]:
        """The lines of the user's program that it comes from."""
        return tuple(sorted({node.source for node in self.nodes if node.source}))

    @property
    def place(self) -> str:
        """What goes before its ops in a listing, as in `in scan: `."""
        return f"in {'/'.join(self.inside)}: " if self.inside else ""

    @property
    def loops(self) -> str:
        """What it does, in the kernel IR."""
        return self.describe()

    @property
    def code(self) -> str:
        """The code that the backend generates for it."""
        return self.generate()


class Executable(Protocol):
    """A module that a backend has compiled, for every value of its dims."""

    @property
    def kernels(self) -> Sequence[KernelInfo]: ...

    def prepare(self, sizes: Mapping[str, int], /) -> Runner:
        """Returns a runner for these sizes. The program keeps it, and threads may share it."""

    def scratch_bytes(self, sizes: Mapping[str, int], /) -> int:
        """The memory that a call needs beyond its inputs, outputs and variables."""


@runtime_checkable
class Timed(Protocol):
    """An executable that can be profiled."""

    def timer(self, sizes: Mapping[str, int], /) -> Timer: ...


class Host(Protocol):
    """What a runner calls between its native segments. Either method raises if any rank failed."""

    def all_reduce(self, node: Node, bucket: Array, /) -> None:
        """Combines `bucket`, this rank's value of `node`, with those of the others, in place."""

    def commit(self) -> None:
        """Confirms the call: once, after every effect and check, and before any write."""


@runtime_checkable
class Hosted(Protocol):
    """An executable that can run a module's effects. Its timer passes over them."""

    def hosted(self, sizes: Mapping[str, int], host: Host, /) -> Runner:
        """Returns a runner as `prepare` does, for a module with effects."""


@runtime_checkable
class Backend(Protocol):
    """Compiles modules of primitives. Register the class under `graphcore.backends`."""

    @property
    def passes(self) -> Sequence[str | Pass]:
        """What `"default"` stands for in a pipeline."""

    def compile(self, module: Module, threads: int) -> Executable: ...


@runtime_checkable
class DeviceBackend(Backend, Protocol):
    """A backend that runs on a device, which a machine may lack.

    Its runners keep variables there, through `Slot.resident`, `mirror` and `written_on_device`.
    """

    def check(self) -> None:
        """Raises a `BackendError` that says what to do, unless it can run here."""

    def kernels(self, module: Module) -> Sequence[KernelInfo]:
        """Returns the kernels that `compile` would give. It needs no device."""


@runtime_checkable
class Borrower(DeviceBackend, Protocol):
    """A backend that also takes inputs on its device, and then leaves the outputs there."""

    def borrow(self, value: Any, dtype: DType, what: str) -> Any:
        """Returns such an input, in the memory of `value`, or None if that is on the host."""

    def ordinal(self) -> int:
        """Returns the number of its GPU, among those that the process sees."""

    def upload(self, array: Array) -> Any:
        """Returns a copy on the device."""


class ExportRequest(NamedTuple):
    """A program, and what its library's interface is to be."""

    name: str
    target: str
    module: Module
    """The computation, after the exporter's passes."""
    inputs: Mapping[str, TensorSpec]
    """Those of the interface, in order. The passes may have left some unread."""
    outputs: Sequence[str]
    dims: Mapping[str, Sequence[range]]
    """The sizes that each may have, as ascending runs."""
    constraints: Sequence[Constraint]
    values: Mapping[Node, Array]
    """Those of the module's variables."""
    writable: Sequence[Node]
    """The variables that have to be state, even if no call updates them."""
    settings: Sequence[Node]
    """Those that are state unless weights are prepared from them, such as a learning rate."""
    appends: Mapping[tuple[Size, ...], Sequence[Node]]
    """The key-value caches, by the rows, the past and the length of what a call adds to them."""
    lengths: Mapping[Node, Sequence[int]]
    """Each variable's `Slot.lengths`."""


class Exported(NamedTuple):
    """An export's files, by name."""

    sources: Mapping[str, str]
    binaries: Mapping[str, Sequence[Any]]
    """Each in parts, as bytes or views of them."""


@runtime_checkable
class Exporter(Backend, Protocol):
    """A backend that can write a module as a library."""

    def export(self, request: ExportRequest) -> Exported: ...


def find_backend(backend: str | Backend | None) -> Backend:
    if backend is None or isinstance(backend, str):
        name = DEFAULT_BACKEND if backend is None else backend
        try:
            backend = plugins.load("backends", name)()
        except (ImportError, AttributeError) as error:
            raise BackendError(f"the backend {name!r} cannot be loaded: {error}") from error
    if not isinstance(backend, Backend) or isinstance(backend, type):
        raise DTypeError(
            f"a backend is a name, or an object with `passes` and `compile`: {backend!r}"
        )
    return backend


def composites_of(backend: Backend) -> Container[Op]:
    """Returns the composites, loops and branches that `backend` has kernels of its own for."""
    return getattr(backend, "composites", ())


def thread_count(threads: int | None) -> int:
    """Returns `threads`, or else GRAPHCORE_THREADS, or else this process's share of the cores."""
    what, value = "threads", str(threads)
    if threads is None:
        what, value = "GRAPHCORE_THREADS", os.environ.get("GRAPHCORE_THREADS", "").strip()
        if not value:
            warn_if_bound(None)
            return job.core_share()
    if not value.isdecimal() or int(value) < 1:
        raise UsageError(f"{what} must be a whole number from 1 up, not {value}")
    warn_if_bound(int(value))
    return int(value)
