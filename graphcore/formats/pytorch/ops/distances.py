"""The distances between pairs of rows."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()


@RULES.op("_cdist_forward")
def cdist(ctx: Context, a: Tensor, b: Tensor, *how: Any) -> Tensor:
    return fn.norm(a[..., :, None, :] - b[..., None, :, :], ctx.fixed("p"), -1)


@RULES.op("_cdist_backward")
def cdist_backward(ctx: Context, g: Tensor, a: Tensor, b: Tensor, *how: Any) -> Tensor:
    return ctx.pulled_back(lambda a: cdist(ctx, a, b), [fn.broadcast_to(a, ctx.shape)], [g])[0]


@RULES.op("_pdist_forward")
def pdist(ctx: Context, x: Tensor, *how: Any) -> Tensor:
    if not isinstance(count := x.shape[0], int):
        raise UnsupportedError("the number of its rows is symbolic")
    first, second = np.triu_indices(count, 1)
    return fn.norm(x[first] - x[second], ctx.fixed("p"), -1)


@RULES.op("_pdist_backward")
def pdist_backward(ctx: Context, g: Tensor, x: Tensor, *how: Any) -> list[Tensor]:
    return ctx.pulled_back(partial(pdist, ctx), [x], [g])
