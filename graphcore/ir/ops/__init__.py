"""The built-in ops. Calling one makes a node: `ops.sum_(x, axes=(0,))`.

To define an op in one of these modules is enough to give it a name here, and in graph files. The
functions named by a participle (`reshaped`, `converted`) make a node only if it changes something.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import TYPE_CHECKING

from graphcore.ir.op import Kind, Op

if TYPE_CHECKING:  # Type checkers cannot follow `_definitions`.
    from graphcore.ir.ops.annotations import *
    from graphcore.ir.ops.checks import *
    from graphcore.ir.ops.collectives import *
    from graphcore.ir.ops.composites import *
    from graphcore.ir.ops.contraction import *
    from graphcore.ir.ops.control import *
    from graphcore.ir.ops.convolution import *
    from graphcore.ir.ops.dot_attention import *
    from graphcore.ir.ops.elementwise import *
    from graphcore.ir.ops.indexing import *
    from graphcore.ir.ops.linalg import *
    from graphcore.ir.ops.linalg_derivatives import *
    from graphcore.ir.ops.movement import *
    from graphcore.ir.ops.narrow import *
    from graphcore.ir.ops.neural import *
    from graphcore.ir.ops.reductions import *
    from graphcore.ir.ops.scans import *
    from graphcore.ir.ops.sliding import *
    from graphcore.ir.ops.sources import *
    from graphcore.ir.ops.special import *
    from graphcore.ir.ops.tuples import *
    from graphcore.ir.ops.user import *
    from graphcore.ir.ops.views import *


def _definitions() -> Iterator[tuple[str, object]]:
    """Yields the modules' ops, functions and classes. A star import would add `np` and the like."""
    for found in pkgutil.iter_modules(__path__, f"{__name__}."):
        for name, value in vars(importlib.import_module(found.name)).items():
            is_own = isinstance(value, Op) or getattr(value, "__module__", None) == found.name
            if is_own and not name.startswith("_"):
                yield name, value


globals().update(_definitions())

BY_NAME: dict[str, Op] = {op.name: op for op in list(globals().values()) if isinstance(op, Op)}


def of_kind(*kinds: Kind) -> tuple[Op, ...]:
    """The built-in ops of these kinds."""
    return tuple(op for op in BY_NAME.values() if op.kind in kinds)
