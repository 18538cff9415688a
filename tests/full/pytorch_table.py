"""For each public function: its inputs, how we call it, and how PyTorch computes the same."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from graphcore import nn


class Case(NamedTuple):
    name: str
    inputs: list[Callable]
    theirs: Callable
    ours: Callable
    """Takes our function of that name, and then the inputs."""


CASES = []


def case(name, inputs, theirs, ours=lambda f, *inputs: f(*inputs)):
    CASES.append(Case(name, inputs, theirs, ours))


def alike(name, inputs, *arguments, torch_name=None, **options):
    """A function that PyTorch calls in the same way."""
    theirs = getattr(F if name in nn.__all__ else torch, torch_name or name)
    case(
        name,
        inputs,
        lambda *x: theirs(*x, *arguments, **options),
        lambda f, *x: f(*x, *arguments, **options),
    )


def normal(*shape):
    return lambda random: random.standard_normal(shape)


def between(low, high):
    return lambda random: random.uniform(low, high, (3, 19))


def integers(low, high, *shape):
    return lambda random: random.integers(low, high, shape)


def kinked(*shape):
    """Floats with many zeros and ties."""
    return lambda random: random.integers(-2, 3, shape) / 2


def bools(*shape):
    return lambda random: random.random(shape) < 0.6


def special(random):
    return np.array([0, 1, np.inf, -np.inf, np.nan])


X, CUBE, TIES = [normal(3, 19)], [normal(3, 4, 19)], [kinked(3, 19)]

# Elementwise
for name in ["exp", "exp2", "expm1", "sin", "cos", "arctan", "sinh", "cosh", "tanh", "arcsinh"]:
    alike(name, X)
for name in ["sqrt", "rsqrt", "log", "log2", "log10", "log1p", "reciprocal", "arccosh"]:
    alike(name, [between(1.1, 9)])
for name in ["arcsin", "arccos", "arctanh", "tan", "erf", "erfc", "erfinv"]:
    alike(name, [between(-0.9, 0.9)])
alike("lgamma", [between(0.01, 14)])
# PyTorch's derivative has only nine digits for a small argument, hence the recurrence.
case(
    "digamma",
    [between(0.01, 14)],
    lambda x: torch.digamma(x + 30) - sum(1 / (x + k) for k in range(30)),
)
for name in ["abs", "sign", "floor", "ceil", "trunc", "round", "square", "negative", "logical_not"]:
    alike(name, TIES)
for name in ["isnan", "isinf", "isfinite"]:
    alike(name, [special])
for name in ["add", "subtract", "multiply", "divide", "arctan2", "remainder", "logaddexp"]:
    alike(name, [normal(3, 1), normal(19)])
for name in ["maximum", "minimum", "not_equal", "less", "less_equal", "greater", "greater_equal"]:
    alike(name, [kinked(3, 1), kinked(19)])
for name in [
    "logical_and",
    "logical_or",
    "logical_xor",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
]:
    alike(name, [integers(-3, 3, 3, 1), integers(-3, 3, 19)])
for ours, theirs in [
    ("floor_divide", "floor_divide"),
    ("mod", "remainder"),
    ("power", "pow"),
    ("left_shift", "bitwise_left_shift"),
    ("right_shift", "bitwise_right_shift"),
]:
    alike(ours, [integers(-50, 50, 3, 1), integers(1, 7, 19)], torch_name=theirs)
alike("equal", [kinked(3, 1), kinked(19)], torch_name="eq")
alike("invert", [integers(-9, 9, 19)], torch_name="bitwise_not")
alike("rint", TIES, torch_name="round")
alike("round", X, decimals=1)
alike("power", [between(0.1, 3), normal(19)], torch_name="pow")
alike("power", TIES, 3, torch_name="pow")
alike("clip", TIES, -0.5, 0.5)
alike("clip", [normal(3, 19), between(-1, 0), between(0, 1)])
alike("where", [bools(3, 1), normal(19), normal(3, 19)])
case("astype", X, lambda x: (x * 9).int(), lambda f, x: f(x * 9, "int32"))

# Reductions, scans and sorting
for name in ["sum", "mean", "logsumexp"]:
    alike(name, CUBE, (0, 2))
for name in ["prod", "argmax", "argmin", "any", "all", "cumsum", "cumprod"]:
    alike(name, TIES, 0)
for name in ["max", "min"]:
    alike(name, TIES, 1, torch_name=f"a{name}")
for name in ["var", "std"]:
    case(name, CUBE, lambda x, n=name: getattr(x, n)((0, 2)), lambda f, x: f(x, (0, 2), ddof=1))
for name in ["cummax", "cummin"]:
    case(name, TIES, lambda x, n=name: getattr(x, n)(1).values, lambda f, x: f(x, 1))
for order in [0.5, 1, 2, 3, np.inf]:
    case(
        "norm",
        TIES,
        lambda x, p=order: torch.linalg.vector_norm(x, p, 0),
        lambda f, x, p=order: f(x, p, 0),
    )
case("sort", TIES, lambda x: x.sort(stable=True).values)
case(
    "argsort",
    TIES,
    lambda x: x.argsort(stable=True, descending=True),
    lambda f, x: f(x, descending=True),
)
case("nonzero", TIES, lambda x: x.nonzero()[:, 1], lambda f, x: f(x)[1])
case("unique", [integers(-4, 5, 3, 19)], torch.unique)
case("top_k", X, lambda x: x.topk(5).values, lambda f, x: f(x, 5).values)
case("top_k", X, lambda x: x.topk(2, 0, False).indices, lambda f, x: f(x, 2, 0, False).indices)

# Movement
for name in ["ravel", "zeros_like", "ones_like"]:
    alike(name, CUBE)
alike("full_like", X, 2.5)
alike("diagonal", CUBE, -1, 2, 0)
alike("diff", CUBE, 2, 1)
alike("reshape", CUBE, (2, -1, 3))
alike("transpose", CUBE, (2, 0, 1), torch_name="permute")
alike("swapaxes", CUBE, 0, -1)
alike("moveaxis", CUBE, 0, -1)
alike("broadcast_to", [normal(3, 1)], (2, 3, 5))
alike("expand_dims", X, 1, torch_name="unsqueeze")
alike("squeeze", [normal(3, 1, 2)], 1)
alike("flip", CUBE, (0, 2))
alike("roll", CUBE, (1, -23), (0, 2))
alike("tile", X, (2, 1, 3))
alike("repeat", X, 3, 1, torch_name="repeat_interleave")
alike("tril", CUBE, 2)
alike("triu", CUBE, -1)
case("sliding_window_view", X, lambda x: x.unfold(1, 4, 1), lambda f, x: f(x, 4, 1))
case("concatenate", [*X, normal(3, 2)], lambda *x: torch.cat(x, 1), lambda f, *x: f(x, 1))
case("stack", X + X, lambda *x: torch.stack(x, 1), lambda f, *x: f(x, 1))
case("split", CUBE, lambda x: x.tensor_split(2, 1)[1], lambda f, x: f(x, 2, 1)[1])
case("split", X, lambda x: x.tensor_split([2, 9], 1)[1], lambda f, x: f(x, [2, 9], 1)[1])
for ours, theirs in [
    ("constant",) * 2,
    ("edge", "replicate"),
    ("reflect",) * 2,
    ("wrap", "circular"),
]:
    case(
        "pad",
        CUBE,
        lambda x, m=theirs: F.pad(x, (3, 0, 1, 2), m),
        lambda f, x, m=ours: f(x, [(0, 0), (1, 2), (3, 0)], m),
    )
case("take", [*X, integers(-19, 19, 5, 7)], lambda x, i: x[:, i], lambda f, x, i: f(x, i, 1))
alike("take_along_axis", [*X, integers(0, 19, 3, 25)], 1, torch_name="take_along_dim")
case("one_hot", [integers(0, 5, 3, 2)], lambda i: F.one_hot(i, 5), lambda f, i: f(i, 5))

# Indexing, which has no function of its own
PLACES = [*CUBE, integers(-3, 3, 7), integers(-19, 19, 7)]
case("index", PLACES, lambda x, i, j: x[i, 1::2, None, j], lambda f, x, i, j: x[i, 1::2, None, j])
case(
    "at",
    [*X, integers(0, 3, 7), normal(7, 19)],
    lambda x, i, v: x.index_add(0, i, v),
    lambda f, x, i, v: x.at[i].add(v),
)
case(
    "at",
    [*X, normal(3, 4)],
    lambda x, v: x.slice_scatter(v, 1, 2, 13, 3),
    lambda f, x, v: x.at[:, 2:13:3].set(v),
)
for ours, theirs in ("max", "amax"), ("min", "amin"), ("mul", "prod"):
    case(
        "at",
        [kinked(19), integers(0, 19, 40), kinked(40)],
        lambda x, i, v, how=theirs: x.scatter_reduce(0, i, v, how),
        lambda f, x, i, v, how=ours: getattr(x.at[i], how)(v),
    )
for side in "left", "right":
    alike("searchsorted", [lambda random: np.sort(kinked(19)(random)), *TIES], side=side)

# Contractions
alike("matmul", [normal(2, 1, 7, 19), normal(3, 19, 5)])
alike("matmul", [normal(19), normal(3, 19, 5)])
alike("dot", [normal(19), normal(19)])
alike("outer", [normal(3), normal(19)])
alike("tensordot", [*CUBE, normal(19, 5, 3)], ([0, 2], [2, 0]))
for text, inputs in [
    ("...j,jk,kl->l...", [*CUBE, normal(19, 5), normal(5, 2)]),
    ("iji,j", [normal(3, 4, 3), normal(4)]),
]:
    case("einsum", inputs, lambda *x, s=text: torch.einsum(s, *x), lambda f, *x, s=text: f(s, *x))

# nn
for name in ["relu", "sigmoid", "silu", "gelu", "elu"]:
    alike(name, X)
    alike(name, TIES)
alike("gelu", X, approximate="tanh")
alike("elu", TIES, 0.3)
alike("softmax", CUBE, 1)
alike("log_softmax", CUBE, -1)
alike("linear", [*CUBE, normal(5, 19), normal(5)])
alike("cross_entropy", [*CUBE, integers(0, 4, 3, 19)])
alike("cross_entropy", [*X, integers(0, 19, 3)], reduction="none")
case("layer_norm", [*CUBE, normal(19), normal(19)], lambda x, w, b: F.layer_norm(x, [19], w, b))
case("layer_norm", [*CUBE, normal(4, 19)], lambda x, w: F.layer_norm(x, [4, 19], w))

sdpa, QKV = (
    F.scaled_dot_product_attention,
    [normal(2, 4, 7, 5), normal(2, 4, 7, 5), normal(2, 4, 7, 3)],
)
case("attention", QKV, lambda *x: sdpa(*x, is_causal=True), lambda f, *x: f(*x, causal=True))
case(
    "attention",
    [*QKV, normal(4, 1, 7)],
    lambda *x: sdpa(*x, scale=0.7),
    lambda f, *x: f(*x, scale=0.7),
)
case("attention", [*QKV, bools(7, 1)], sdpa)
case(
    "attention",
    [normal(2, 4, 7, 5), normal(2, 1, 9, 5), normal(2, 1, 9, 3)],
    lambda *x: sdpa(*x, enable_gqa=True),
)

for rank in 1, 2, 3:
    size, kernel = (6, 7, 11)[-rank:], (2, 3, 3)[-rank:]
    signal, tied = normal(2, 4, *size), kinked(2, 4, *size)
    conv, transposed = f"conv{rank}d", f"conv_transpose{rank}d"
    alike(conv, [normal(4, *size), normal(5, 4, *kernel)])
    alike(conv, [signal, normal(5, 4, *kernel), normal(5)], padding="same", dilation=2)
    alike(conv, [signal, normal(6, 2, *kernel), normal(6)], (1, 2, 3)[-rank:], 2, 1, 2)
    alike(transposed, [normal(4, *size), normal(4, 5, *kernel)], None, 2, 0, 1)
    alike(transposed, [signal, normal(4, 3, *kernel), normal(6)], 3, 2, 1, 2, 2)
    alike(f"max_pool{rank}d", [tied], 2)
    alike(f"max_pool{rank}d", [tied], kernel, 2, 1, 2, ceil_mode=True)
    alike(f"avg_pool{rank}d", [signal], kernel, 3, 1, ceil_mode=True)
    alike(f"avg_pool{rank}d", [signal], 3, 2, 1, ceil_mode=True, count_include_pad=False)
    for counts in 1, (3, 9, 4)[-rank:]:
        alike(f"adaptive_max_pool{rank}d", [tied], counts)
        alike(f"adaptive_avg_pool{rank}d", [signal], counts)
    linear = ["linear", "bilinear", "trilinear"][rank - 1]
    for target in {"size": (4, 14, 26)[-rank:]}, {"scale_factor": 0.6}, {"scale_factor": 1.7}:
        for mode in "nearest", "nearest-exact", linear:
            alike("interpolate", [signal], **target, mode=mode)
        alike("interpolate", [signal], **target, mode=linear, align_corners=True)
# Factors that round to the same size, or to double. Only in 2-D do PyTorch's forward and backward
# passes agree with each other on these.
for factor in 1.1, 2.1:
    for mode in "nearest", "nearest-exact", "bilinear":
        alike("interpolate", [normal(2, 4, 7, 11)], scale_factor=factor, mode=mode)
alike("avg_pool2d", CUBE, 2, divisor_override=3)

RANDOM = {
    "dropout": (lambda x: nn.dropout(x, 0.3, training=True), lambda x: F.dropout(x, 0.3)),
    "uniform": (lambda x: x.graph.uniform(x.shape), torch.rand_like),
    "normal": (lambda x: x.graph.normal(x.shape), torch.randn_like),
}
"""Functions whose results can agree with PyTorch's only in distribution."""
