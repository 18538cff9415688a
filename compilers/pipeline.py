"""The default passes of the backends that generate code from the kernel IR."""

from graphcore.compilers.fusion.accesses import TILED
from graphcore.compilers.inline import inline_except
from graphcore.compilers.recover import recover

COMPOSITES = TILED
"""The kernel IR has statements for these, so they are not inlined."""

PASSES = (
    recover,
    inline_except(COMPOSITES),
    "simplify",
    "constant_folding",
    "cse",
    "dead_code",
    "dead_inputs",
    "toposort",
    "fuse",
)
