"""`DeviceStage`, a stage whose tensors are on a GPU, and pass in and out by DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from graphcore.backend import Borrower
from graphcore.formats.pytorch import tensors
from graphcore.formats.pytorch.stage import Stage
from graphcore.formats.pytorch.tensors import Order
from graphcore.ir import Node
from graphcore.ir.dtypes import Array


class DeviceStage(Stage):
    _backend: Borrower

    def _array(self, value: Any, like: Node) -> tuple[Array, Order]:
        if not isinstance(value, torch.Tensor) or not value.is_cuda:
            return super()._array(value, like)
        value = value.detach().resolve_neg()
        if value.numel() and not value.data_ptr():  # It is known to be zero, and has no memory.
            value = value.clone()
        if (order := tensors.dense_order(value.shape, value.stride())) is None:
            value, order = value.contiguous(), tuple(range(value.ndim))
        what = f"a tensor that was traced as {like.spec}"
        return self._backend.borrow(value.permute(order), like.dtype, what), order

    def _tensor(self, array: Array, axes: Order | None) -> Any:
        on_device = self._backend.upload(array) if isinstance(array, np.ndarray) else array
        tensor = torch.from_dlpack(on_device)
        # Detached, it is no view, so the model may write it in place.
        return tensor if axes is None else tensor.permute(axes).detach()
