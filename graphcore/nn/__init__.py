"""Layers, activations and losses, with PyTorch's names, layouts and initialisation."""

from typing import TYPE_CHECKING

from graphcore.language.functions import advice
from graphcore.nn import spellings
from graphcore.nn.activations import *
from graphcore.nn.attention import *
from graphcore.nn.class_losses import *
from graphcore.nn.convolution import *
from graphcore.nn.convolution_layers import *
from graphcore.nn.dropout import *
from graphcore.nn.embedding import *
from graphcore.nn.function_layers import *
from graphcore.nn.grouped_attention import *
from graphcore.nn.kv_cache import *
from graphcore.nn.linear import *
from graphcore.nn.losses import *
from graphcore.nn.module import *
from graphcore.nn.multihead import *
from graphcore.nn.normalization import *
from graphcore.nn.normalization_layers import *
from graphcore.nn.pooling import *
from graphcore.nn.recurrent import *
from graphcore.nn.resizing import *
from graphcore.nn.rotary import *
from graphcore.nn.sequential import *
from graphcore.nn.transformer import *

if not TYPE_CHECKING:  # Type checkers follow the imports above, but not a computed list.
    __all__ = [name for name, value in globals().items() if callable(value)]

advice.advise_on_missing_names(__name__, spellings.NAMES)
