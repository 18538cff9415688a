"""A case: a graph as lines of Python, with how to compile it and the sizes to call it at."""

import re
import zlib
from dataclasses import MISSING, dataclass, field, fields

import ml_dtypes
import numpy as np

import graphcore as gx
from graphcore import nn
from graphcore.ir import dims, dtypes, ops
from tests.fuzz import awkward, looping

DIMS = "n", "m", "p"


@gx.scalar_op(gradient=lambda g, y, a, b: (g * gx.where(a > b, 2, 0), g * gx.where(a > b, 0, -1)))
def either(a, b):
    """A user's op. Its results are exact, whatever the width that it computes in."""
    return a + a if a > b else -b


def idle(x, op):
    """A node that changes nothing. No function makes one, but a file or a user's pass may."""
    op = ops.BY_NAME[op]
    attrs = {"shape": x.shape, "dtype": x.dtype}
    return x.graph.core.wrap(op(x.node, **{name: attrs[name] for name in op.attr_names}))


def checked(holds):
    """`holds`, or an `IndexError` unless all of it is true."""
    return holds.graph.core.wrap(ops.check(holds.node, error="IndexError", message="false"))


def unrounded(x):
    """`x`, by way of a rounding to 16 bits that programs skip, as between the ops of ONNX."""
    marked = ops.provisional(ops.cast(x.node, dtype="float16"))
    return x.graph.core.wrap(ops.cast(marked, dtype=x.dtype))


def in_blocks(*operands, bits):
    return operands[0].graph.core.wrap(ops.block_product(*(x.node for x in operands), bits=bits))


def array(shape, dtype, seed, smooth=False):
    """Values in one of several styles. Smooth ones are moderate, and have no ties."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    style = "plain" if smooth else rng.choice(["plain", "ties", "special"], p=[0.45, 0.3, 0.25])
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < rng.choice([0.1, 0.5, 0.9]))
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = rng.integers(max(low, -9), 4 if style == "ties" else 10, shape, dtype)
        if style == "special" and rng.random() < 0.5:
            values = rng.integers(low, high, shape, dtype, endpoint=True)
        specials = np.array([low, high, low + 1, high - 1, 0, max(low, -1), 31, 32, 64], dtype)
    else:
        values = rng.normal(size=shape) * (1 if smooth else rng.choice([1, 1, 1, 0.01, 30]))
        values = rng.integers(-6, 7, shape) / 2 if style == "ties" else values
        # One sign throughout shows up a lane that is wrongly filled with 0.
        values = values if smooth else rng.choice([values, values, abs(values), -abs(values)])
        limits = ml_dtypes.finfo(dtype)
        edges = [np.inf, 0.0, 0.0, 1.0, 88.5, 2.0**31, limits.max, limits.smallest_subnormal]
        specials = np.array([np.nan, *edges, *(-float(edge) for edge in edges)], float)
    if style == "special":
        chosen = rng.random(shape) < rng.choice([0.01, 0.1, 0.6])
        values = np.where(chosen, rng.choice(specials, shape), values)
    with np.errstate(over="ignore"):
        return np.array(values).astype(dtype)


def _awkward_array(shape, dtype, seed, smooth=False):
    return awkward.laid_out(array(shape, dtype, seed, smooth), seed)


def new_scope():
    """The names that a case's lines may use. The lines add their tensors."""
    g = gx.Graph(seed=0)
    scope = {"g": g, "gx": gx, "nn": nn, "array": _awkward_array, "either": either, "idle": idle}
    scope |= {"checked": checked, "unrounded": unrounded, "in_blocks": in_blocks}
    scope |= {"looped": looping.Native(), "by_tangents": looping.by_tangents}
    return scope | {"inf": np.inf, "nan": np.nan} | {name: g.dim(name) for name in DIMS}


def names_in(expression):
    return re.findall(r"\bt\d+\b", expression)


@dataclass(frozen=True)
class Case:
    lines: dict
    """The expression of each tensor, in order."""
    outputs: list
    updates: dict = field(default_factory=dict)
    calls: list = field(default_factory=lambda: [{}])
    """The dims of each call."""
    seed: int = 0
    """Fixes the inputs."""
    gradients: dict = field(default_factory=dict)
    """The gradient of `loss` for some inputs. If there are any, the inputs are smooth."""
    optimised: bool = True
    threads: int = 1
    small_blocks: bool = False
    """Whether even tiny kernels are cut into blocks, and shared between the threads."""
    tuned: bool = False
    """Whether each kernel gets one of the tilings and splits that tuning would try."""
    backend: str = "numba"

    def build(self):
        scope = new_scope()
        if self.backend == "cuda":  # It runs no Python functions.
            scope["either"] = lambda a, b: gx.where(a > b, a + a, -b)
        for name, expression in self.lines.items():
            scope[name] = eval(expression, scope)
        return scope

    def feeds(self, scope, call):
        sizes, found = self.calls[call], {}
        for name, expression in self.lines.items():
            if expression.startswith("g.input"):
                shape = tuple(dims.evaluate(size, sizes) for size in scope[name].shape)
                seed = self.seed, zlib.crc32(name.encode()), call
                found[name] = array(shape, scope[name].dtype, seed, bool(self.gradients))
        # Finite differences want inputs with no ties.
        shared = (self.seed + call) % 4 == 3 and not self.gradients
        return (awkward.aliased(found) if shared else found) | sizes

    def script(self):
        """A program that checks this case, from the root of the repository."""
        text = ["from tests.fuzz.case import Case", "from tests.fuzz.checks import check", ""]
        text += ["lines = {", *(f"    {k!r}: {v!r}," for k, v in self.lines.items()), "}"]
        settings = [
            f"{each.name}={getattr(self, each.name)!r}"
            for each in fields(self)[1:]
            if getattr(self, each.name)
            != (each.default if each.default_factory is MISSING else each.default_factory())
        ]
        return "\n".join([*text, f"check(Case(lines, {', '.join(settings)}))"])


def is_float(x):
    return dtypes.is_float(x.dtype)
