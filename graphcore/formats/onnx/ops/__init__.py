"""The rule for each ONNX op, a family to a file. An op with none is built from its function."""

from graphcore.formats.onnx.ops import (
    activations,
    attention,
    contractions,
    control,
    convolution,
    creation,
    elementwise,
    indexing,
    movement,
    normalization,
    pooling,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
)

_FAMILIES = (
    activations,
    attention,
    contractions,
    control,
    convolution,
    creation,
    elementwise,
    indexing,
    movement,
    normalization,
    pooling,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
)
RULES = {name: rule for family in _FAMILIES for name, rule in family.RULES.items()}

RANDOM = ("Bernoulli",)
"""These have a function, but it draws numbers from a generator that ONNX does not specify."""
