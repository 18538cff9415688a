"""Rounds weights to 8 or 4 bits, and perhaps activations as they come. Nothing is calibrated.

`uses` finds the weights and rebuilds what reads them, and `rounding` makes the integers.
"""

from graphcore.compilers.passes import Pass
from graphcore.compilers.quantize.rounding import Scheme, round_weight
from graphcore.compilers.quantize.uses import rebuilt, weight_uses, weights_of
from graphcore.ir import Module

__all__ = ["quantize", "quantizer"]


def quantizer(bits: int = 8, activations: str | None = None) -> Pass:
    """Returns the pass `quantize`, for 8 or 4 bits, and "int8" or "bfloat16" activations."""
    scheme = Scheme.checked("quantize", bits, activations)

    def quantize(module: Module) -> Module:
        """Rounds the weights of products, convolutions and embeddings. It loses accuracy."""
        uses = weight_uses(module, scheme)
        return rebuilt(module, uses, {x: round_weight(x) for x in weights_of(uses.values())})

    return Pass(quantize, whole=True)


quantize = quantizer()
