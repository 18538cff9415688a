"""graphcore: build a symbolic `Graph`, compile it to fused native kernels, call it on arrays."""

from graphcore import functions
from graphcore.backend import Backend
from graphcore.compilers.autodiff import grad, vjp
from graphcore.compilers.gradient_check import check_gradients
from graphcore.custom_ops import custom_gradient, scalar_op, stop_gradient
from graphcore.functions import *  # noqa: F403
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
from graphcore.tensor import Tensor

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
    "check_gradients",
    "custom_gradient",
    "grad",
    "scalar_op",
    "stop_gradient",
    "vjp",
]
__all__ += functions.__all__
