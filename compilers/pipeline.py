"""The default passes of the backends that generate code from the kernel IR."""

from graphcore.compilers.fusion import KEPT_COMPOSITES
from graphcore.compilers.inline import inline_except
from graphcore.compilers.recover import recover

PASSES = (
    recover,
    inline_except(KEPT_COMPOSITES),
    "loops",
    "simplify",
    "constant_folding",
    "row_updates",
    "cse",
    "dead_code",
    "dead_inputs",
    "dead_constraints",
    "toposort",
    "fuse",
)
