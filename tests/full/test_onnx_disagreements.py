"""The cases in docs/onnx.md where ONNX Runtime departs from the specification, which we follow."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

from graphcore.formats.onnx import load_onnx
from tests.formats.onnx.models import model

onnxruntime.set_default_logger_severity(4)

COUNTED = np.float32([[[1, 2, 3, 4, 5]]])

CASES = {
    "valid padding": (
        'y = MaxPool<auto_pad = "VALID", ceil_mode = 1, kernel_shape = [3], strides = [3]>(x)',
        {"x": COUNTED},
        [[[3]]],
        [[[3, 5]]],
    ),
    "same padding": (
        'y = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [2], dilations = [2]>(x)',
        {"x": COUNTED},
        [[[2, 3, 4, 5, 4]]],
        [[[3, 4, 5, 4]]],
    ),
    "overhang": (
        "y = AveragePool<count_include_pad = 1, kernel_shape = [6], strides = [2]>(x)",
        {"x": COUNTED},
        [[[3]]],
        [[[2.5]]],
    ),
    "transposed convolution": (
        'y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2]>(x, w)',
        {"x": COUNTED[..., :2], "w": COUNTED[..., :1]},
        [[[1, 0, 2, 0]]],
        [[[1, 0, 2]]],
    ),
    "slice": (
        "y = Slice(x, back, end, back, back)",
        {"x": np.float32([1, 2]), "back": np.int64([-1]), "end": np.int64([2**63 - 1])},
        [],
        [2, 1],
    ),
    "split": (
        """s = SplitToSequence<keepdims = 0>(x, one)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(s)""",
        {"x": np.float32([1, 2]), "one": np.array(1)},
        [[1], [2]],
        [1, 2],
    ),
    "resize": (
        'y = Resize<mode = "linear">(x, "", scales)',
        {"x": np.uint8([[0, 1]]), "scales": np.float32([1, 2])},
        [[0, 0, 1, 1]],
        [[0, 0, 0, 1]],
    ),
    "maximum": ("y = ReduceMax(x)", {"x": np.float32([1, np.nan, 2])}, [np.nan], [2]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_specification_wins(name, backend):
    text, stored, ours, theirs = CASES[name]
    proto = model(f"() => (y) {{ {text} }}", **stored)
    [found] = load_onnx(proto).compile(backend=backend)().values()
    assert_allclose(found, np.array(ours, found.dtype), strict=True)
    [found] = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {})
    assert_allclose(found, np.array(theirs, found.dtype), strict=True)
