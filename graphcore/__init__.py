"""graphcore: build a symbolic `Graph`, compile it to fused native kernels, call it on arrays."""

from graphcore import distributed
from graphcore.backend import Backend
from graphcore.compilers.passes import Pass
from graphcore.errors import (
    BackendError,
    BoundsError,
    DTypeError,
    GraphError,
    InputError,
    MissingError,
    ShapeError,
    UsageError,
)
from graphcore.formats.checkpoints import load_checkpoint, save_checkpoint
from graphcore.formats.graph_files import load
from graphcore.formats.graph_files import save as _save
from graphcore.formats.weights import load_weights
from graphcore.ir import Dim, TensorSpec
from graphcore.language import functions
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
from graphcore.transforms.delete_inputs import delete_inputs
from graphcore.transforms.downstream import downstream
from graphcore.transforms.gradient_check import check_gradients
from graphcore.transforms.gradients import grad, vjp
from graphcore.transforms.quantize import quantize_weights
from graphcore.transforms.substitute import substitute
from graphcore.transforms.transfer import transfer_data, transfer_data_same_graph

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
    "MissingError",
    "Pass",
    "Program",
    "ShapeError",
    "Tensor",
    "TensorSpec",
    "UsageError",
    "batches",
    "check_gradients",
    "custom_gradient",
    "delete_inputs",
    "distributed",
    "downstream",
    "grad",
    "load",
    "load_checkpoint",
    "load_weights",
    "quantize_weights",
    "save_checkpoint",
    "scalar_op",
    "state_dict",
    "state_set",
    "stop_gradient",
    "substitute",
    "transfer_data",
    "transfer_data_same_graph",
    "vjp",
]
__all__ += functions.__all__  # type: ignore[attr-defined]

_Core.write = _save
advise_on_missing_names(__name__, {"nn": "from graphcore import nn"})
