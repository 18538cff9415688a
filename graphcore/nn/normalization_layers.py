"""The layers that normalise. Their weights start as ones, and their biases as zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from graphcore.errors import ShapeError, UsageError
from graphcore.ir import dtypes, ops
from graphcore.ir.spec import format_shape
from graphcore.language.functions.arguments import as_list, flag, integer, number
from graphcore.language.functions.operands import may_match, own_node, unwrap
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.nn import initial
from graphcore.nn.construction import Layer
from graphcore.nn.module import Module
from graphcore.nn.normalization import batch_norm, group_norm, over_last_axes

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "LayerNorm", "RMSNorm"]

_OP = "norm"


def _sizes(normalized_shape: Any) -> initial.Sizes:
    if not (sizes := as_list(normalized_shape)):
        raise UsageError(f"{_OP}: normalized_shape needs at least one size")
    return tuple(integer(_OP, "normalized_shape", size, 0) for size in sizes)


def _sized(layer: Module, x: Tensor, start: int, sizes: initial.Sizes) -> Tensor:
    """Checks that the axes of `x` from `start` have these sizes, even where no weight would."""
    op = type(layer).__name__
    node = unwrap(op, x)
    if not may_match(x.shape[start:][: len(sizes)], sizes):
        where = "as its last axes" if start < 0 else "as its channels, on axis 1"
        raise ShapeError(f"{op}: needs {format_shape(sizes)} {where}, but got {x.spec}")
    shape = (*x.shape[:start], *sizes, *x.shape[start:][len(sizes) :])
    return x.graph.core.wrap(ops.conformed(node, shape, op))


class LayerNorm(Layer):
    """`layer_norm` over the last axes, which have the sizes `normalized_shape`."""

    def __init__(
        self,
        g: Graph,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = shape = _sizes(normalized_shape)
        self.eps = number(_OP, "eps", eps, 0)
        affine = flag(_OP, "elementwise_affine", elementwise_affine)
        bias = flag(_OP, "bias", bias) and affine
        self.weight = initial.filled(g, "layer_norm.weight", shape, 1, dtype) if affine else None
        self.bias = initial.filled(g, "layer_norm.bias", shape, 0, dtype) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        rank = len(self.normalized_shape)
        x = _sized(self, x, -rank, self.normalized_shape)
        return over_last_axes("LayerNorm", x, self.weight, self.bias, self.eps, True, rank)


class RMSNorm(Layer):
    """`rms_norm` over the last axes, which have the sizes `normalized_shape`."""

    def __init__(
        self,
        g: Graph,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = shape = _sizes(normalized_shape)
        self.eps = None if eps is None else number(_OP, "eps", eps, 0)
        affine = flag(_OP, "elementwise_affine", elementwise_affine)
        self.weight = initial.filled(g, "rms_norm.weight", shape, 1, dtype) if affine else None

    def forward(self, x: Tensor) -> Tensor:
        rank = len(self.normalized_shape)
        x = _sized(self, x, -rank, self.normalized_shape)
        return over_last_axes("RMSNorm", x, self.weight, None, self.eps, False, rank)


class GroupNorm(Layer):
    """`group_norm`, with a weight and a bias for each channel."""

    def __init__(
        self,
        g: Graph,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        dtype: Any = None,
    ) -> None:
        self.num_groups = integer(_OP, "num_groups", num_groups, 1)
        self.num_channels = integer(_OP, "num_channels", num_channels, 1)
        if num_channels % num_groups:
            raise UsageError(
                f"{_OP}: {num_channels} channels do not divide into {num_groups} groups"
            )
        self.eps = number(_OP, "eps", eps, 0)
        shape, affine = (num_channels,), flag(_OP, "affine", affine)
        self.weight = initial.filled(g, "group_norm.weight", shape, 1, dtype) if affine else None
        self.bias = initial.filled(g, "group_norm.bias", shape, 0, dtype) if affine else None

    def forward(self, x: Tensor) -> Tensor:
        x = _sized(self, x, 1, (self.num_channels,))
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(Layer):
    _shapes: ClassVar[dict[int, str]]
    """The axes that the input may have, by their number."""

    def __init__(
        self,
        g: Graph,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        dtype: Any = None,
    ) -> None:
        self.num_features = integer(_OP, "num_features", num_features, 1)
        self.eps = number(_OP, "eps", eps, 0)
        self.momentum = number(_OP, "momentum", momentum, 0, 1)
        shape, affine = (self.num_features,), flag(_OP, "affine", affine)
        self.weight = initial.filled(g, "batch_norm.weight", shape, 1, dtype) if affine else None
        self.bias = initial.filled(g, "batch_norm.bias", shape, 0, dtype) if affine else None
        self.running_mean: Tensor | None = None
        self.running_var: Tensor | None = None
        self.num_batches_tracked: Tensor | None = None
        if flag(_OP, "track_running_stats", track_running_stats):
            # Small steps have to add up.
            wide = dtypes.compute_dtype(dtypes.as_dtype(g.core.or_default(dtype)))
            self.running_mean = initial.state(g, "batch_norm.running_mean", shape, 0, wide)
            self.running_var = initial.state(g, "batch_norm.running_var", shape, 1, wide)
            self.num_batches_tracked = initial.state(g, "batch_norm.batches", (), 0, "int64")

    def forward(self, x: Tensor) -> Tensor:
        # With no running statistics, both modes use the batch's.
        op, training = type(self).__name__, self.running_mean is None or self.training
        if unwrap(op, x).ndim not in self._shapes:
            raise ShapeError(f"{op}: needs {' or '.join(self._shapes.values())}, but got {x.spec}")
        x = _sized(self, x, 1, (self.num_features,))
        if training and self.num_batches_tracked is not None:
            count = own_node(x.graph, self.num_batches_tracked, op)
            x = x.graph.core.wrap(ops.with_update(x.node, count, count + 1))
        statistics = self.running_mean, self.running_var
        return batch_norm(x, *statistics, self.weight, self.bias, training, self.momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """`batch_norm` of features or of sequences. A training program updates its statistics."""

    _shapes: ClassVar = {2: "[batch, channels]", 3: "[batch, channels, length]"}


class BatchNorm2d(_BatchNorm):
    """`batch_norm` of images. A training program updates its statistics."""

    _shapes: ClassVar = {4: "[batch, channels, height, width]"}


class BatchNorm3d(_BatchNorm):
    """`batch_norm` of volumes. A training program updates its statistics."""

    _shapes: ClassVar = {5: "[batch, channels, depth, height, width]"}
