"""Looks rows of a table up by integer ids."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcore.errors import BoundsError, ShapeError
from graphcore.ir import Size, ops
from graphcore.ir.dtypes import Array
from graphcore.language.functions.arguments import integer
from graphcore.language.functions.gathering import taken
from graphcore.language.functions.indexing import checked, index_node
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import (
    Operand,
    graph_of,
    node_of,
    result_dtype,
    size_filled,
)
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.nn import initial
from graphcore.nn.construction import Layer

__all__ = ["Embedding", "embedding"]

_OP = "embedding"


def _padding_row(padding_idx: Any, rows: Size) -> Size:
    row = integer(_OP, "padding_idx", padding_idx)
    if isinstance(rows, int) and not -rows <= row < rows:
        raise BoundsError(f"{_OP}: padding_idx {row} is out of range for {rows} rows")
    return row + rows if row < 0 else row


@operation
def embedding(indices: Operand, weight: Operand, padding_idx: int | None = None) -> Tensor:
    """Returns the rows of `weight` at `indices`, none of which may be negative.

    The row `padding_idx` gets no gradient.
    """
    graph = graph_of(_OP, [indices, weight])
    table = node_of(graph, weight, _OP, result_dtype(_OP, [weight]))
    if table.ndim < 2:
        raise ShapeError(f"{_OP}: the weight needs a row for each id, but is {table.spec}")
    index = checked(_OP, index_node(_OP, graph, indices), table.shape[0], wrap=False)
    rows = taken(table, index, 0)
    if padding_idx is not None:
        pads = ops.equal(index, size_filled(index.shape, _padding_row(padding_idx, table.shape[0])))
        pads = ops.spread(pads, rows, tuple(range(index.ndim, rows.ndim)))
        rows = ops.where(pads, ops.stop_gradient(rows), rows)
    return graph.core.wrap(rows)


class Embedding(Layer):
    """A table of vectors, which start standard normal. The row `padding_idx` starts as zeros."""

    def __init__(
        self,
        g: Graph,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings = integer(_OP, "num_embeddings", num_embeddings, 0)
        self.embedding_dim = integer(_OP, "embedding_dim", embedding_dim, 0)
        self.padding_idx, shape = padding_idx, (self.num_embeddings, self.embedding_dim)
        if padding_idx is not None:
            _padding_row(padding_idx, self.num_embeddings)

        def draw(random: np.random.Generator) -> Array:
            table = random.standard_normal(shape)
            if padding_idx is not None:
                table[padding_idx] = 0
            return table

        self.weight = initial.drawn(g, "embedding.weight", shape, dtype, draw)

    def forward(self, indices: Operand) -> Tensor:
        return embedding(indices, self.weight, self.padding_idx)
