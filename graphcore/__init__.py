"""graphcore: build a symbolic `Graph`, compile it to fused native kernels, call it on arrays."""

import os as _os
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

# In a clone, compilers/ and backends/ lie beside this folder, which has a link to each. Where Git
# makes no links, as on Windows, it leaves plain files in their place.
if _os.path.isfile(_os.path.join(__path__[0], "compilers")):
    __path__.append(_os.path.dirname(__path__[0]))

from graphcore.backend import Backend
from graphcore.compilers.passes import Pass
from graphcore.errors import (
    BackendError,
    BoundsError,
    DTypeError,
    GraphError,
    InputError,
    LeftOverWarning,
    MissingError,
    ShapeError,
    UsageError,
)
from graphcore.ir import Dim, TensorSpec
from graphcore.language import functions
from graphcore.language import reaches as _reaches  # noqa: F401  It registers the classes.
from graphcore.language.autocast import autocast
from graphcore.language.batching import batches
from graphcore.language.core import Core as _Core
from graphcore.language.custom_ops import custom_gradient, scalar_op, stop_gradient
from graphcore.language.functions import *  # noqa: F403
from graphcore.language.functions.advice import advise_on_missing_names
from graphcore.language.grad_store import GradStore
from graphcore.language.graph import Graph
from graphcore.language.state import state_dict, state_set
from graphcore.language.tensor import Tensor
from graphcore.program.program import Program
from graphcore.runtime.locks import importing as _importing

if _TYPE_CHECKING:  # Each is imported when it is first used, so that a start pays for no others.
    from graphcore import distributed, linalg
    from graphcore import nn as nn
    from graphcore import optim as optim
    from graphcore.formats.checkpoints import load_checkpoint, save_checkpoint
    from graphcore.formats.export import export
    from graphcore.formats.pytorch.loading import from_torch
    from graphcore.formats.suffixes import load
    from graphcore.formats.weights import load_weights
    from graphcore.transforms.control import cond, remat, scan, while_loop
    from graphcore.transforms.delete_inputs import delete_inputs
    from graphcore.transforms.downstream import downstream
    from graphcore.transforms.gradient_check import check_gradients
    from graphcore.transforms.gradients import grad, vjp
    from graphcore.transforms.jacobians import hessian, jacobian, jvp
    from graphcore.transforms.quantize import quantize_weights
    from graphcore.transforms.substitute import substitute
    from graphcore.transforms.transfer import transfer_data, transfer_data_same_graph
    from graphcore.transforms.vmap import vmap

_MODULES = "distributed", "linalg", "nn", "optim"
_DEFERRED = {
    "check_gradients": "transforms.gradient_check",
    "cond": "transforms.control",
    "delete_inputs": "transforms.delete_inputs",
    "downstream": "transforms.downstream",
    "export": "formats.export",
    "from_torch": "formats.pytorch.loading",
    "grad": "transforms.gradients",
    "hessian": "transforms.jacobians",
    "jacobian": "transforms.jacobians",
    "jvp": "transforms.jacobians",
    "load": "formats.suffixes",
    "load_checkpoint": "formats.checkpoints",
    "load_weights": "formats.weights",
    "quantize_weights": "transforms.quantize",
    "remat": "transforms.control",
    "save_checkpoint": "formats.checkpoints",
    "scan": "transforms.control",
    "substitute": "transforms.substitute",
    "transfer_data": "transforms.transfer",
    "transfer_data_same_graph": "transforms.transfer",
    "vjp": "transforms.gradients",
    "vmap": "transforms.vmap",
    "while_loop": "transforms.control",
}

__all__ = [
    "Backend",
    "BackendError",
    "BoundsError",
    "DTypeError",
    "Dim",
    "GradStore",
    "Graph",
    "GraphError",
    "InputError",
    "LeftOverWarning",
    "MissingError",
    "Pass",
    "Program",
    "ShapeError",
    "Tensor",
    "TensorSpec",
    "UsageError",
    "autocast",
    "batches",
    "check_gradients",
    "cond",
    "custom_gradient",
    "delete_inputs",
    "distributed",
    "downstream",
    "export",
    "from_torch",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "linalg",
    "load",
    "load_checkpoint",
    "load_weights",
    "quantize_weights",
    "remat",
    "save_checkpoint",
    "scalar_op",
    "scan",
    "state_dict",
    "state_set",
    "stop_gradient",
    "substitute",
    "transfer_data",
    "transfer_data_same_graph",
    "vjp",
    "vmap",
    "while_loop",
]
__all__ += functions.__all__  # type: ignore[attr-defined]


def _imported(module: str, name: str) -> _Any:
    with _importing:
        return getattr(_import_module(f"{__name__}.{module}"), name)


def _deferred(name: str) -> _Any:
    if name in _MODULES:  # With no lock, as a module that is being imported may ask for one.
        return _import_module(f"{__name__}.{name}")
    if name in _DEFERRED:
        globals()[name] = _imported(_DEFERRED[name], name)
    return globals().get(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES, *_DEFERRED})


_Core.write = lambda *arguments: _imported("formats.graph_files", "save")(*arguments)
advise_on_missing_names(__name__, functions.spellings.OF_THE_PACKAGE, _deferred)
