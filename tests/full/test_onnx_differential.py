"""Seeded chains of ops, with random attributes and opsets, give what ONNX Runtime gives.

Each argument that may be an input is by chance an initializer, or fed. A chain that ONNX Runtime
refuses is left out.
"""

import os
from random import Random

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper

from graphcore.formats.onnx import load_onnx

SEEDS = int(os.environ.get("ONNX_SEEDS", 1000))

onnxruntime.set_default_logger_severity(4)


class Chain:
    def __init__(self, seed):
        self.random, self.rng = Random(seed), np.random.default_rng(seed)
        self.opset = self.random.choice([7, 9, 10, 11, 13, 18, 19, 21])
        self.nodes, self.stored = [], []
        self.x = self.floats(*self.numbers(self.random.randint(1, 4), 1, 6))
        self.feed, self.last = {"x": self.x}, "x"
        self.shapes = {"x": self.declared("x")}

    def declared(self, name):
        """Fixed sizes, names of their own, and one name that any size may have."""
        shape = self.feed[name].shape
        return [self.random.choice([n, n, f"{name}{at}", "n"]) for at, n in enumerate(shape)]

    def floats(self, *shape):
        return self.rng.normal(size=shape).astype("float32")

    def numbers(self, count, low, high):
        return [self.random.randint(low, high) for _ in range(count)]

    def axes(self, count=None, ndim=None):
        ndim = ndim or self.x.ndim
        chosen = self.random.sample(range(ndim), count or self.random.randint(1, ndim))
        return [at - ndim * (self.opset >= 11 and self.random.random() < 0.4) for at in chosen]

    def since(self, opset, **options):
        """Draws each of the options, if this opset has them."""
        return {k: self.random.choice(x) for k, x in options.items() if self.opset >= opset}

    def add(self, op, *inputs, moved=(0, {}), outputs=1, **attributes):
        """`moved` has the opset from which some attributes are inputs, and their values."""
        opset, values = moved
        if self.opset < opset:
            attributes |= values
        names = [
            self.last,
            *map(self._name, [*inputs, *values.values()] if self.opset >= opset else inputs),
        ]
        results = [f"y{len(self.nodes)}_{at}" for at in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attributes))
        self.last = results[0]
        [self.x] = onnxruntime.InferenceSession(self.model().SerializeToString()).run(
            None, self.feed
        )

    def _name(self, value):
        if value is None:
            return ""
        name = f"a{len(self.feed) + len(self.stored)}"
        if self.random.random() < 0.4:
            self.feed[name] = np.asarray(value)
            if self.feed[name].ndim > 1:
                self.shapes[name] = self.declared(name)
        else:
            self.stored.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def model(self):
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(x.dtype),
                self.shapes.get(name, x.shape),
            )
            for name, x in self.feed.items()
        ]
        output = helper.make_tensor_value_info(self.last, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "main", inputs, [output], self.stored)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def sliced(c):
    count = len(axes := c.axes())
    bounds = {"starts": c.numbers(count, -7, 3), "ends": c.numbers(count, -2, 9), "axes": axes}
    if c.opset >= 10:
        bounds["steps"] = c.random.choices([1, 1, 2, -1, -2], k=count)
    c.add("Slice", moved=(10, bounds))


def padded(c):
    mode = c.random.choice(["constant", "edge", "reflect"])
    most = 2 if mode != "reflect" else min(c.x.shape) - 1
    c.add("Pad", moved=(11, {"pads": c.numbers(2 * c.x.ndim, 0, most)}), mode=mode)


def reshaped(c):
    first = c.random.choice([0, 1, c.x.shape[0], c.x.shape[-1]])
    c.add("Reshape", c.random.choice([[first, -1], [-1], [first, -1, 1]]))


def reduced(c):
    kind = c.random.choice(["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum"])
    moved = 13 if kind == "Sum" else 18, {"axes": c.axes()}
    c.add(f"Reduce{kind}", moved=moved, **c.since(0, keepdims=[0, 1]))


def resized(c):
    scales = np.float32([1] * (c.x.ndim - 1) + [c.random.choice([0.5, 1.5, 2, 2.7])])
    mappings = ["half_pixel", "asymmetric", "pytorch_half_pixel"]
    options = c.since(10, mode=["nearest", "linear"]) | c.since(
        11, coordinate_transformation_mode=mappings, nearest_mode=["floor", "round_prefer_ceil"]
    )
    c.add("Resize", *[np.float32([])] * (c.opset >= 11), scales, **options)


def windowed(c):
    if not 3 <= c.x.ndim <= 5:
        return
    sizes = [c.random.randint(1, n) for n in c.x.shape[2:]]
    pads = [c.random.randrange(n) for n in sizes * 2]
    shared = {"kernel_shape": sizes, "strides": c.numbers(len(sizes), 1, 3), "pads": pads}
    match c.random.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]):
        case "Conv":
            c.add("Conv", c.floats(2, *c.x.shape[1:2], *sizes), c.floats(2), **shared)
        case "ConvTranspose":
            c.add("ConvTranspose", c.floats(*c.x.shape[1:2], 2, *sizes), **shared)
        case "MaxPool":
            c.add("MaxPool", **shared, **c.since(10, ceil_mode=[0, 1]))
        case "AveragePool":
            c.add("AveragePool", **shared, **c.since(7, count_include_pad=[0, 1]))


def pooled(c):
    """By a window that may be larger than the input."""
    if 3 <= c.x.ndim <= 5:
        sizes, steps = c.numbers(c.x.ndim - 2, 1, 5), c.numbers(c.x.ndim - 2, 1, 4)
        op = c.random.choice(["MaxPool", "AveragePool"])
        c.add(op, kernel_shape=sizes, strides=steps, **c.since(10, ceil_mode=[0, 1]))


def broadcast(c):
    shape = [c.random.choice([1, n if n != 1 else 3]) for n in c.x.shape]
    op = c.random.choice(["Add", "Sub", "Mul", "Min", "Max", "Sum", "Mean"])
    c.add(op, c.floats(*shape[c.random.randrange(len(shape)) :]))


def multiplied(c):
    batch = [c.random.choice([1, n if n != 1 else 2]) for n in c.x.shape[:-2]]
    c.add("MatMul", c.floats(*batch, c.x.shape[-1], 3))


def top(c):
    k = c.random.randint(1, c.x.shape[axis := c.axes(1)[0]])
    moved = 10, {"k": k if c.opset < 10 else [k]}
    c.add("TopK", moved=moved, outputs=2, axis=axis, **c.since(11, largest=[0, 1]))


MOVES = [
    *(sliced, padded, reshaped, reduced, resized, windowed, pooled, top),
    *(broadcast, multiplied),
    lambda c: c.add("Squeeze"),
    lambda c: c.add("Flatten", axis=c.random.randint(0, c.x.ndim)),
    lambda c: c.add("Concat", c.floats(2, *c.x.shape[1:]), axis=0),
    lambda c: c.add("Unsqueeze", moved=(13, {"axes": c.axes(2, c.x.ndim + 2)})),
    lambda c: c.add("Tile", c.numbers(c.x.ndim, 1, 2)),
    lambda c: c.add("Expand", [2] + [c.random.choice([1, n]) for n in c.x.shape]),
    lambda c: c.add("Transpose", perm=c.random.sample(range(c.x.ndim), c.x.ndim)),
    lambda c: c.add("CumSum", c.axes(1)[0], **c.since(11, exclusive=[0, 1], reverse=[0, 1])),
    lambda c: c.add("Compress", c.rng.random(c.x.shape[0]) < 0.7, axis=0),
    lambda c: c.add("Gather", c.rng.integers(c.x.shape[-1], size=(2, 1)), axis=c.x.ndim - 1),
    lambda c: c.add(c.random.choice(["Softmax", "LogSoftmax"]), axis=c.axes(1)[0]),
    lambda c: c.add(c.random.choice(["Add", "Mul", "PRelu"]), c.floats(*c.x.shape[1:])),
]


def chain(seed):
    """A chain of up to three ops, or None."""
    c = Chain(seed)
    for _ in range(c.random.randint(1, 3)):
        if c.x.ndim and c.x.size:
            try:
                c.random.choice(MOVES)(c)
            except Exception as error:
                if "onnxruntime" in type(error).__module__:
                    return None
                raise
    return c


@pytest.mark.parametrize("part", range(2))
def test_chains_agree(part, backend):
    seeds = range(part, SEEDS if backend == "numpy" else 40, 2)
    chains = {seed: c for seed in seeds if (c := chain(seed))}
    assert len(chains) > len(seeds) / 2
    faults = []
    for seed, c in chains.items():
        try:
            [found] = load_onnx(c.model()).compile(backend=backend)(c.feed).values()
            scale = np.abs(c.x).max(initial=1)
            assert_allclose(found, c.x, 1e-4, 1e-5 * scale, strict=True)
        except Exception as error:
            if "with no axes given" in str(error):
                continue  # No rank can depend on data, nor be ruled out by a later node.
            faults.append(f"seed {seed}, of {[x.op_type for x in c.nodes]}: {error!r:.300}")
    assert not faults, "\n".join(faults)
