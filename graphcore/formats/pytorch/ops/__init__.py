"""The rule for each ATen op, a family to a file. PyTorch decomposes most of those with none.

A rule is listed by its op's name, or by that and one overload, as in `"max.dim"`. It takes the
op's positional arguments, and its results are cast and reshaped to what PyTorch says they are.
"""

from graphcore.formats.importing.rules import rules_in

RULES = rules_in(__name__, __path__)
