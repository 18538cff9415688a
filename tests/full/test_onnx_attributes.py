"""Single ops, with random attributes, opsets and dtypes, give what ONNX Runtime gives.

Where ONNX Runtime departs from `onnx.reference`, that one's answer will do. Left out are the nodes
that ONNX Runtime refuses, results that are undefined, and the cases in test_onnx_disagreements.py.
"""

import warnings

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from graphcore.formats.onnx import load_onnx
from tests.full.test_onnx_differential import SEEDS, Chain


class Single(Chain):
    def __init__(self, seed):
        super().__init__(seed)
        self.pick, self.number = self.random.choice, self.random.randint
        self.opset = self.pick([7, 8, 9, 10, 11, 12, 13, 14, 16, 17, 18, 19, 20, 21, 22, 23])
        self.feed, self.shapes = {}, {}

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [*map(self._name, inputs)]
        results = [f"y{at}" for at in range(outputs)]
        self.nodes = [helper.make_node(op, names, results, **attributes)]
        self.last = results[0]

    def model(self):
        model = super().model()
        del model.graph.output[:]
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, self.nodes[0].output))
        return model

    def ties(self, *shape, dtype=None):
        """Small whole numbers, of which many are equal."""
        dtype = dtype or self.pick(["float32", "float32", "int32", "int64", "float64"])
        return self.rng.integers(-3, 4, shape).astype(dtype)

    def edges(self, *shape):
        values = [0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -3, 30, -30, 100, -100, np.inf, -np.inf]
        return self.rng.choice(np.float32([*values, np.nan]), shape)

    def windows(self, rank, dilations):
        sizes = self.numbers(rank, 1, 3)
        found = {"kernel_shape": sizes, "strides": self.numbers(rank, 1, 3)}
        if self.number(0, 1):
            return found | {"auto_pad": self.pick(["VALID", "SAME_UPPER", "SAME_LOWER"])}
        if self.opset >= dilations and self.number(0, 1):
            found["dilations"] = self.numbers(rank, 1, 2)
        return found | {"pads": [self.random.randrange(n) for n in sizes * 2]}


def pool(c):
    x = c.floats(1, 2, *c.numbers(rank := c.number(1, 2), 3, 7))
    op, dilations, ceil = c.pick([("MaxPool", 10, 10), ("AveragePool", 19, 10), ("LpPool", 18, 18)])
    options = c.windows(rank, dilations)
    if options.get("auto_pad") != "VALID":
        options |= c.since(ceil, ceil_mode=[0, 1])
    if op == "MaxPool":
        options |= c.since(8, storage_order=[0, 1], outputs=[1, 2])
    elif op == "LpPool":
        options["p"] = c.number(1, 3)
    elif not (options.get("ceil_mode") and "dilations" in options):
        options["count_include_pad"] = c.number(0, 1)
    c.node(op, x, **options)


def convolution(c):
    x, groups = c.floats(1, 2, *c.numbers(rank := c.number(1, 2), 3, 7)), c.number(1, 2)
    options = c.windows(rank, 0) | {"group": groups}
    weight = c.floats(2, 2 // groups, *options["kernel_shape"])
    if (op := c.pick(["Conv", "ConvTranspose"])) == "ConvTranspose":
        if "auto_pad" in options:
            options["strides"] = list(map(min, options["strides"], options["kernel_shape"]))
        if c.number(0, 1):
            options["output_padding"] = [c.random.randrange(n) for n in options["strides"]]
        if not c.number(0, 3):
            pairs = zip(x.shape[2:], options["strides"], strict=True)
            options["output_shape"] = [n * step - c.number(0, 1) for n, step in pairs]
    c.node(op, x, weight, c.floats(2), **options)


def resize(c):
    mappings = ["half_pixel", "asymmetric", "pytorch_half_pixel", "align_corners"]
    mappings += ["tf_crop_and_resize"] + ["half_pixel_symmetric"] * (c.opset >= 19)
    options = c.since(
        11,
        mode=["nearest", "linear", "cubic"],
        coordinate_transformation_mode=mappings,
        nearest_mode=["floor", "ceil", "round_prefer_ceil", "round_prefer_floor"],
        extrapolation_value=[0.0, 7.0],
    )
    if options.get("mode") == "cubic":
        options |= c.since(11, cubic_coeff_a=[-0.5, -0.75], exclude_outside=[0, 1])
    if options.get("mode") != "nearest":
        options |= c.since(18, antialias=[0, 1])
    x = c.floats(1, 2, *c.numbers(2, 2, 6))
    scales = np.float32([1, 1, *c.random.choices([0.5, 0.7, 1, 1.5, 2, 2.7], k=2)])
    roi = np.float32([0, 0, 0.1, c.pick([0.05, -0.21]), 1, 1, 0.8, c.pick([0.9, 1.33])])
    if c.opset < 11:
        mode = c.pick(["nearest", "linear"])
        c.node("Resize" if c.opset == 10 else "Upsample", x, scales, mode=mode)
    elif c.number(0, 1):
        c.node("Resize", x, roi, scales, **options)
    else:
        c.node("Resize", x, roi, np.float32([]), [1, 2, *c.numbers(2, 1, 9)], **options)


def recurrent(c):
    op, gates, count = c.pick([("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)])
    sides = 1 + ((direction := c.pick(["forward", "reverse", "bidirectional"])) == "bidirectional")
    options = {"direction": direction, "hidden_size": 3}
    if not c.number(0, 2):
        options["clip"] = 0.7
    if not c.number(0, 1):
        plain, tuned = ["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"], ["HardSigmoid"]
        tuned += ["Affine", "ScaledTanh", "LeakyRelu", "Elu", "ThresholdedRelu"]
        names = options["activations"] = c.random.choices(c.pick([plain, tuned]), k=count * sides)
        if names[0] in tuned:
            options["activation_alpha"] = c.rng.random(len(names)).tolist()
            options["activation_beta"] = c.rng.random(len(names)).tolist()
    if op != "RNN":
        options["linear_before_reset" if op == "GRU" else "input_forget"] = c.number(0, 1)
    weights = c.floats(sides, 3 * gates, 2) / 2, c.floats(sides, 3 * gates, 3) / 2
    optional = [c.floats(sides, 6 * gates), np.int32(c.numbers(2, 0, 3)), c.floats(sides, 2, 3)]
    optional += [c.floats(sides, 2, 3), c.floats(sides, 9)] * (op == "LSTM")
    given = [c.pick([x, None]) for x in optional]
    c.node(op, c.floats(3, 2, 2), *weights, *given, outputs=2 + (op == "LSTM"), **options)


def reduction(c):
    x = c.pick([c.ties, c.ties, c.edges])(*c.numbers(c.x.ndim, c.pick([0, 1, 1]), 3))
    kinds = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
    kind, axes, options = c.pick(kinds), c.pick([c.axes(), []]), c.since(0, keepdims=[0, 1])
    x = abs(x) + 1 if kind == "LogSum" and x.dtype.kind == "i" else x
    if c.opset >= (13 if kind == "Sum" else 18):
        options["noop_with_empty_axes"] = c.number(0, 1)
        c.node(f"Reduce{kind}", x, np.int64(axes), **options)
    else:
        c.node(f"Reduce{kind}", x, **options, **({"axes": axes} if axes else {}))


def ordering(c):
    x, [axis] = c.ties(*c.x.shape), c.axes(1)
    match op := c.pick(["ArgMax", "ArgMin", "TopK", "Unique", "Hardmax", "NonZero"]):
        case "TopK":
            k = [c.number(0, x.shape[axis])]
            c.node(op, x, k, outputs=2, axis=axis, **c.since(11, largest=[0, 1]))
        case "Unique":
            c.declared = lambda name: x.shape  # The slices that it compares need a fixed size.
            c.node(op, x, outputs=4, sorted=c.number(0, 1), **c.pick([{}, {"axis": axis}]))
        case "Hardmax":
            c.node(op, x, axis=axis)
        case "NonZero":
            c.node(op, x)
        case _:
            c.node(op, x, axis=axis, **c.since(12, select_last_index=[0, 1], keepdims=[0, 1]))


def unary(c):
    c.opset = max(c.opset, 10)
    ops = "Abs Ceil Floor Round Sign Sqrt Reciprocal Log Exp Tanh Sigmoid Softplus Softsign Erf "
    ops += "Relu Elu Selu Celu LeakyRelu HardSigmoid HardSwish Mish Gelu ThresholdedRelu Shrink "
    c.node(
        c.pick((ops + "IsInf IsNaN Asinh Acosh Atanh Softmax LogSoftmax").split()), c.edges(2, 4)
    )


def binary(c):
    a = c.pick([c.ties, c.edges])(2, 4)
    b = c.ties(4, dtype=a.dtype)
    match op := c.pick(["Div", "Mod", "Pow", "Min", "Max", "PRelu", "Clip", "Cast"]):
        case "Div":
            c.node(op, a, b + (b == 0))
        case "Mod":
            c.node(op, a, b + (b == 0), fmod=int(a.dtype.kind == "f") or c.number(0, 1))
        case "Pow":
            c.node(op, *c.pick([(a, abs(b)), (abs(a), np.float32(0.5)), (a, np.float32(2))]))
        case "Clip":
            c.node(op, a, c.pick([b[0], None]), c.pick([b[1], None]))
        case "Cast":
            c.node(op, abs(c.floats(5)) * 9, to=c.pick([2, 3, 5, 6, 7, 9, 10, 11, 12]))
        case _:
            c.node(op, a, b)


def scatter(c):
    x, [axis] = c.ties(*c.x.shape), c.axes(1)
    options = c.since(16, reduction=["add", "mul"]) | c.since(18, reduction=["mul", "max", "min"])
    shape = [c.number(1, n) if options else 1 for n in x.shape]
    indices = c.rng.integers(-x.shape[axis], x.shape[axis], shape)
    match c.number(0, 3):
        case 0:
            updates = c.ties(*shape, dtype=x.dtype)
            c.node("ScatterElements", x, indices, updates, axis=axis, **options)
        case 1:
            rows = c.rng.integers(-len(x), len(x), (shape[0], 1))
            c.node("ScatterND", x, rows, c.ties(len(rows), *x.shape[1:], dtype=x.dtype), **options)
        case 2:
            c.node("GatherElements", x, indices, axis=axis)
        case 3:
            c.node("OneHot", indices, [3], np.float32([2, 5]), axis=axis)


def pad(c):
    mode = c.pick(["constant", "edge", "reflect"] + ["wrap"] * (c.opset >= 19))
    c.node("Pad", c.floats(*c.numbers(2, 2, 4)), c.numbers(4, -1, 4), mode=mode)


def slice_(c):
    bounds = [-(2**63), -(2**31), -9, -3, -1, 0, 1, 2, 9, 2**31 - 1, 2**63 - 1]
    start, end = c.random.choices(bounds, k=2)
    c.node("Slice", c.floats(c.number(0, 4), 2), [start], [end], [0], [c.pick([1, 2, -1, -2])])


def sampling(c):
    x = c.floats(2, 2, *c.numbers(2, 1, 5))
    if c.number(0, 1):
        modes = ["linear", "cubic"] if c.opset >= 20 else ["bilinear", "bicubic"]
        options = c.since(0, mode=[*modes, "nearest"], align_corners=[0, 1])
        options["padding_mode"] = c.pick(["zeros", "border", "reflection"])
        c.node("GridSample", x, c.floats(2, 2, 3, 2), **options)
    else:
        options = c.since(0, mode=["avg", "max"], sampling_ratio=[0, 2], spatial_scale=[1.0, 0.5])
        options |= c.since(16, coordinate_transformation_mode=["half_pixel", "output_half_pixel"])
        boxes = np.sort(c.floats(3, 4) * 3 + 2)
        c.node("RoiAlign", x, boxes, [0, 1, 1], output_height=2, output_width=2, **options)


def suppression(c):
    boxes, scores = c.ties(2, 6, 4, dtype="float32"), c.ties(2, 2, 6, dtype="float32")
    limits = [c.number(0, 7)], np.float32([c.pick([0, 0.25, 0.5, 1])]), np.float32([0])
    if centred := c.number(0, 1):
        boxes = abs(boxes)
    given = limits[: c.number(1, 3)]
    c.node("NonMaxSuppression", boxes, scores, *given, center_point_box=centred)


def norm(c):
    x, vectors = c.floats(2, 4, 3, 2), [abs(c.floats(4)) for _ in range(4)]
    match c.number(0, 6):
        case 0:
            c.node("LRN", x, size=c.number(1, 5), alpha=0.5)
        case 1:
            c.node("LpNormalization", x * (x > 0), p=c.number(1, 2), axis=c.number(-1, 2))
        case 2:
            c.node("MeanVarianceNormalization", x, axes=c.pick([[0, 2, 3], [2, 3], [1]]))
        case 3:
            c.node("BatchNormalization", x, *vectors, outputs=3, training_mode=1)
        case 4:
            c.opset = max(c.opset, 17)
            c.node("LayerNormalization", x, c.floats(2), outputs=3, axis=c.number(-3, 3))
        case 5:
            c.node("GroupNormalization", x, *vectors[:2], num_groups=c.pick([2, 4]))
        case 6:
            c.node("BatchNormalization", x, *(abs(c.floats(4, 3, 2)) for _ in "abcd"), spatial=0)


def quantization(c):
    dtype = c.pick(["uint8", "int8"])
    q, zero = c.rng.integers(99, size=(1, 2, 3, 3)).astype(dtype), np.array(3, dtype)
    scale, x = np.float32(0.5), c.ties(2, 3, dtype="float32") * c.pick([0, 0.25, 99])
    match c.number(0, 4):
        case 0:
            c.node("QuantizeLinear", x, scale, zero)
        case 1:
            c.node("DynamicQuantizeLinear", x, outputs=3)
        case 2:
            c.node("ConvInteger", q, q[..., :2, :2], zero, zero, pads=c.numbers(4, 0, 1))
        case 3:
            c.node("MatMulInteger", q, q, zero, c.pick([zero, q[0, 0, 0]]))
        case 4:
            c.node("DequantizeLinear", q, abs(c.floats(3)), q[0, 0, 0], axis=c.pick([2, -1]))


def loss(c):
    op = c.pick(["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"])
    options = c.since(0, reduction=["none", "sum", "mean"]) | c.pick([{}, {"ignore_index": 1}])
    weights = [abs(c.floats(3))] * c.number(0, 1)
    c.node(op, c.floats(2, 3, 2), c.rng.integers(3, size=(2, 2)), *weights, **options)


def spectrum(c):
    x, length = c.floats(1, 9, c.number(1, 2)), np.int64(c.number(3, 8))
    match c.number(0, 2):
        case 0:
            c.node("DFT", x, c.pick([length, None]), **c.since(0, inverse=[0, 1], onesided=[0, 1]))
        case 1:
            window = c.pick([c.floats(length), None])
            c.node("STFT", x, np.int64(2), window, length, onesided=c.number(0, 1))
        case 2:
            op = c.pick(["HannWindow", "HammingWindow", "BlackmanWindow"])
            c.node(op, length, periodic=c.number(0, 1))


def product(c):
    a, b = c.floats(3, 3), c.floats(*c.pick([(), (3,), (1, 3), (3, 1)]))
    if c.number(0, 1):
        c.node("Gemm", a, a, b, **c.since(0, alpha=[0.0, 2.0], beta=[0.0, 0.5], transA=[0, 1]))
    else:
        equations = ["ii,jk", "ij,...k->...ki", "bA,Ac", "...i, ...i", "ij,jk -> ", "Ba,aA"]
        c.node("Einsum", a, a.T, equation=c.pick(equations))


FAMILIES = [
    *(pool, convolution, resize, recurrent, reduction, ordering, unary, binary, scatter, pad),
    *(slice_, sampling, suppression, norm, quantization, loss, spectrum, product),
]


def by_runtime(c):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        model = c.model().SerializeToString()
        return onnxruntime.InferenceSession(model, options).run(None, c.feed)
    except Exception:
        return None


def by_reference(c):
    with warnings.catch_warnings(action="ignore"):
        try:
            return ReferenceEvaluator(c.model()).run(None, c.feed)
        except Exception:
            return None


def agree(ours, theirs):
    return theirs is not None and all(
        (a.shape, a.dtype) == (b.shape, b.dtype) and np.allclose(a, b, 1e-4, 1e-4, equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_nodes_agree(family, backend):
    faults, ran = [], 0
    for seed in range(SEEDS // 10 if backend == "numpy" else 5):
        family(c := Single(seed))
        if (expected := by_runtime(c)) is not None:
            ran += 1
            found = [*load_onnx(c.model()).compile(backend=backend)(c.feed).values()]
            if not (agree(found, expected) or agree(found, by_reference(c))):
                faults.append(f"seed {seed}: {helper.printable_node(c.nodes[0])}")
    assert ran
    assert not faults, "\n".join(faults)
