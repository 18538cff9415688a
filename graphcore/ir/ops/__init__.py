"""The built-in ops. Calling one makes a node: `ops.sum_(x, axes=(0,))`.

The functions named by a participle (`reshaped`, `converted`) make a node only if it changes
something.
"""

from graphcore.ir.op import Kind, Op
from graphcore.ir.ops.annotations import (
    Annotation,
    before_rounding,
    custom_gradient,
    inference_only,
    provisional,
    require,
    requiring,
    stop_gradient,
    with_update,
)
from graphcore.ir.ops.attention import (
    attention,
    attention_forward,
    attention_gradient,
    attention_weights,
    masked_softmax,
)
from graphcore.ir.ops.checks import check, check_index
from graphcore.ir.ops.collectives import all_reduce, all_reduce_as_vector, bucket_of, packed
from graphcore.ir.ops.composites import cross_entropy, log_softmax, relu, sigmoid, softmax
from graphcore.ir.ops.contraction import contract, contracted
from graphcore.ir.ops.convolution import convolve, deconvolved
from graphcore.ir.ops.elementwise import (
    Elementwise,
    abs_,
    acos,
    acosh,
    add,
    and_,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cast,
    ceil,
    converted,
    copy,
    cos,
    cosh,
    div,
    equal,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    floor_div,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    maximum,
    minimum,
    mod,
    mul,
    neg,
    not_,
    not_equal,
    or_,
    power,
    rint,
    shift_left,
    shift_right,
    sign,
    sin,
    sinh,
    sqrt,
    sub,
    tan,
    tanh,
    threefry,
    trunc,
    where,
    xor,
)
from graphcore.ir.ops.indexing import gather, scatter_add, scatter_set
from graphcore.ir.ops.movement import (
    broadcast,
    broadcasted,
    concatenate,
    conform,
    conformed,
    flipped,
    pad,
    padded,
    permute,
    permuted,
    reshape,
    reshaped,
    slice_,
    sliced,
    update_slice,
)
from graphcore.ir.ops.neural import (
    elu,
    first_max,
    gelu,
    silu,
    standardize,
)
from graphcore.ir.ops.reductions import Reduction, max_, min_, prod, spread, sum_
from graphcore.ir.ops.scans import Scan, argsort, cummax, cummin, cumprod, cumsum, recurrence
from graphcore.ir.ops.sliding import overlap_add, windows
from graphcore.ir.ops.sources import constant, dim, fill_value, filled, full, input_, iota, variable
from graphcore.ir.ops.tuples import producer, result, tuple_, unpacked
from graphcore.ir.ops.user import UserOp
from graphcore.ir.ops.views import View

BY_NAME: dict[str, Op] = {op.name: op for op in list(globals().values()) if isinstance(op, Op)}


def of_kind(*kinds: Kind) -> tuple[Op, ...]:
    """The built-in ops of these kinds."""
    return tuple(op for op in BY_NAME.values() if op.kind in kinds)
