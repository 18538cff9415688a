"""The built-in ops. Calling one makes a node: `ops.sum_(x, axes=(0,))`.

To define an op in one of these modules is enough to give it a name here, and in graph files. The
functions named by a participle (`reshaped`, `converted`) make a node only if it changes something.
"""

from graphcore.ir.op import Kind, Op
from graphcore.ir.ops.annotations import *
from graphcore.ir.ops.attention import *
from graphcore.ir.ops.checks import *
from graphcore.ir.ops.collectives import *
from graphcore.ir.ops.composites import *
from graphcore.ir.ops.contraction import *
from graphcore.ir.ops.convolution import *
from graphcore.ir.ops.elementwise import *
from graphcore.ir.ops.indexing import *
from graphcore.ir.ops.movement import *
from graphcore.ir.ops.neural import *
from graphcore.ir.ops.reductions import *
from graphcore.ir.ops.scans import *
from graphcore.ir.ops.sliding import *
from graphcore.ir.ops.sources import *
from graphcore.ir.ops.tuples import *
from graphcore.ir.ops.user import *
from graphcore.ir.ops.views import *

BY_NAME: dict[str, Op] = {op.name: op for op in list(globals().values()) if isinstance(op, Op)}


def of_kind(*kinds: Kind) -> tuple[Op, ...]:
    """The built-in ops of these kinds."""
    return tuple(op for op in BY_NAME.values() if op.kind in kinds)
