"""Data parallelism: turns the program for a whole batch into the one that each rank runs.

`shards` tells which nodes hold rows of the batch, and with `row_order` refuses ops that mix rows.
That also numbers the elements of a draw as one process would, in whatever order the rows lie.
`splitting` marks the reductions over rows, and `buckets` packs those into all-reduces.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from graphcore.compilers.data_parallel.buckets import bucketed
from graphcore.compilers.data_parallel.shards import Shards
from graphcore.compilers.data_parallel.splitting import split
from graphcore.compilers.passes import Pass
from graphcore.errors import UsageError
from graphcore.ir import Module
from graphcore.ir.binding import binders_among


@partial(Pass, whole=True)
def data_parallel(module: Module) -> Module:
    """Splits the dim "batch" over ranks, with all-reduces where rows are summed."""
    if not module.effects and "batch" not in module.dim_names():
        raise UsageError('data_parallel: there is no dim "batch"; compile with shard=DIM instead')
    return split_over(["batch"], module)


def split_over(names: Collection[str], module: Module) -> Module:
    if module.effects:
        raise UsageError("data_parallel: the program has all-reduces, so it is split already")
    if binders := binders_among(module.checks):
        message = "shard: no size of a sharded program can depend on a value"
        raise UsageError(message, next(iter(binders.values())).source)
    return bucketed(split(module, Shards(names, module.constraints)))
