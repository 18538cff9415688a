"""graphcore: build a symbolic `Graph`, compile it to fused native kernels, call it on arrays."""

from graphcore import distributed, functions
from graphcore.backend import Backend
from graphcore.batching import batches
from graphcore.compilers.delete_inputs import delete_inputs
from graphcore.compilers.downstream import downstream
from graphcore.compilers.gradient_check import check_gradients
from graphcore.compilers.substitute import substitute
from graphcore.custom_ops import custom_gradient, scalar_op, stop_gradient
from graphcore.formats.checkpoints import load_checkpoint, save_checkpoint
from graphcore.formats.graph_files import load
from graphcore.formats.graph_files import save as _save
from graphcore.formats.weights import load_weights
from graphcore.functions import *  # noqa: F403
from graphcore.functions.advice import advise_on_missing_names
from graphcore.grad_store import GradStore
from graphcore.graph import Graph
from graphcore.ir import Dim, TensorSpec
from graphcore.ir.errors import (
    BackendError,
    BoundsError,
    DTypeError,
    GraphError,
    InputError,
    MissingError,
    ShapeError,
    UsageError,
)
from graphcore.passes import Pass
from graphcore.program import Program
from graphcore.state import state_dict, state_set
from graphcore.tensor import Tensor
from graphcore.transforms.gradients import grad, vjp
from graphcore.transforms.quantize import quantize_weights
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
__all__ += functions.__all__

Graph._write = _save
advise_on_missing_names(__name__, {"nn": "from graphcore import nn"})
