"""Finds backends and passes by name: the built-in ones, and those of installed entry points."""

from __future__ import annotations

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from graphcore.errors import UsageError
from graphcore.runtime.locks import importing

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

BUILT_IN = {
    "backends": {
        "cuda": "graphcore.backends.cuda:CudaBackend",
        "numba": "graphcore.backends.numba:NumbaBackend",
        "numpy": "graphcore.backends.numpy:NumpyBackend",
    },
    "passes": {
        "constant_folding": "graphcore.compilers.constant_folding:constant_folding",
        "cse": "graphcore.compilers.cse:cse",
        "data_parallel": "graphcore.compilers.data_parallel:data_parallel",
        "dead_code": "graphcore.compilers.dead_code:dead_code",
        "dead_constraints": "graphcore.compilers.dead_constraints:dead_constraints",
        "dead_inputs": "graphcore.compilers.dead_inputs:dead_inputs",
        "fold_batch_norm": "graphcore.compilers.fold_batch_norm:fold_batch_norm",
        "fuse": "graphcore.compilers.fusion:fuse",
        "inline": "graphcore.compilers.inline:inline",
        "loops": "graphcore.compilers.control.tidying:loops",
        "quantize": "graphcore.compilers.quantize:quantize",
        "recover": "graphcore.compilers.recover:recover",
        "row_updates": "graphcore.compilers.row_updates:row_updates",
        "simplify": "graphcore.compilers.simplify:simplify",
        "toposort": "graphcore.compilers.toposort:toposort",
    },
}
"""They are written as entry points are, and need no install."""


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    """The built-in plug-ins, and the entry points of `graphcore.<group>`, by name."""
    with importing:
        from importlib.metadata import EntryPoint, entry_points  # It would slow every start.

    points = {point.name: point for point in entry_points(group=f"graphcore.{group}")}
    points |= {name: EntryPoint(name, value, group) for name, value in BUILT_IN[group].items()}
    return dict(sorted(points.items()))


def load(group: str, name: str) -> Any:
    """The plug-in called `name`. A built-in one costs no search of the installed packages."""
    if name in BUILT_IN[group]:
        with importing:
            return resolve_name(BUILT_IN[group][name])
    if name not in installed(group):
        installed.cache_clear()  # A notebook may have installed it since the last look.
    if name not in installed(group):
        raise UsageError(f"{name!r} is not one of the {group}: {', '.join(installed(group))}")
    with importing:
        return installed(group)[name].load()
