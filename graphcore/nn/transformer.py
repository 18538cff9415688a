"""PyTorch's transformer blocks, and stacks of them. Masks are those of `MultiheadAttention`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar

from graphcore.errors import DTypeError
from graphcore.language.functions.arguments import choice, flag, number
from graphcore.language.functions.operands import Operand
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.nn.activations import gelu, relu
from graphcore.nn.construction import Layer
from graphcore.nn.dropout import dropped
from graphcore.nn.linear import Linear
from graphcore.nn.module import Module
from graphcore.nn.multihead import MultiheadAttention
from graphcore.nn.normalization_layers import LayerNorm

__all__ = [
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

Function = Callable[[Tensor], Tensor]

_OP = "transformer"
_ACTIVATIONS: dict[str, Function] = {"relu": relu, "gelu": gelu}


class _Block(Layer):
    _reads_memory: ClassVar[bool]

    def __init__(
        self,
        g: Graph,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        options: dict[str, Any] = {"bias": bias, "dtype": dtype}
        new_attention = partial(MultiheadAttention, g, d_model, nhead, dropout, **options)
        new_norm = partial(LayerNorm, g, d_model, layer_norm_eps, **options)
        self.dropout = number(_OP, "dropout", dropout, 0, 1)
        self.norm_first = flag(_OP, "norm_first", norm_first)
        if not callable(activation) or isinstance(activation, type):
            activation = _ACTIVATIONS[choice(_OP, "an activation's name", activation, _ACTIVATIONS)]
        self.self_attn = new_attention(batch_first=batch_first)
        if self._reads_memory:
            self.multihead_attn = new_attention(batch_first=batch_first)
        self.linear1 = Linear(g, d_model, dim_feedforward, bias, dtype)
        self.linear2 = Linear(g, dim_feedforward, d_model, bias, dtype)
        self.norm1, self.norm2 = new_norm(), new_norm()
        if self._reads_memory:
            self.norm3 = new_norm()
        self.activation = activation

    def _residual(self, x: Tensor, norm: Function, branch: Function) -> Tensor:
        if self.norm_first:
            return x + dropped(self, branch(norm(x)), self.dropout)
        return norm(x + dropped(self, branch(x), self.dropout))

    def _feed_forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.linear2(dropped(self, self.activation(self.linear1(x)), self.dropout))
        return result


def _attending(
    layer: MultiheadAttention, memory: Tensor | None, mask: Operand, padding: Operand, causal: bool
) -> Function:
    """Attends to `memory`, or else to the input itself."""
    return lambda x: layer(x, memory, None, padding, False, mask, is_causal=causal)[0]


class TransformerEncoderLayer(_Block):
    """Self-attention and then a feed-forward network, each with a residual and a `LayerNorm`."""

    _reads_memory = False

    def forward(
        self,
        src: Tensor,
        src_mask: Operand = None,
        src_key_padding_mask: Operand = None,
        is_causal: bool = False,
    ) -> Tensor:
        itself = _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        x = self._residual(src, self.norm1, itself)
        return self._residual(x, self.norm2, self._feed_forward)


class TransformerDecoderLayer(_Block):
    """As `TransformerEncoderLayer`, with attention to an encoder's `memory` in between."""

    _reads_memory = True

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Operand = None,
        memory_mask: Operand = None,
        tgt_key_padding_mask: Operand = None,
        memory_key_padding_mask: Operand = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        if not isinstance(memory, Tensor):
            raise DTypeError(f"{type(self).__name__}: the memory must be a tensor, not {memory!r}")
        itself = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        across = _attending(
            self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        x = self._residual(self._residual(tgt, self.norm1, itself), self.norm2, across)
        return self._residual(x, self.norm3, self._feed_forward)


class _Stack(Layer):
    def __init__(self, layers: Iterable[Module], norm: Function | None = None) -> None:
        if not isinstance(layers, Iterable) or not (norm is None or callable(norm)):
            raise DTypeError(
                f"{_OP}: takes a list of layers and then a norm, since a layer cannot be copied: "
                "write [make_layer() for _ in range(num_layers)]"
            )
        self.layers, self.norm = list(layers), norm

    def _through(self, x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *arguments, **keywords)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Encoder layers in turn, and then `norm`, if there is one."""

    def forward(
        self,
        src: Tensor,
        mask: Operand = None,
        src_key_padding_mask: Operand = None,
        is_causal: bool = False,
    ) -> Tensor:
        return self._through(src, mask, src_key_padding_mask, is_causal)


class TransformerDecoder(_Stack):
    """Decoder layers in turn, each given the same memory and masks, and then `norm`."""

    def forward(self, tgt: Tensor, memory: Tensor, *masks: Operand, **named: Any) -> Tensor:
        return self._through(tgt, memory, *masks, **named)
