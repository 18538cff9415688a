"""Runs the onnx package's node tests. As a script, it runs them all and prints the counts."""

import argparse
import sys
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

from graphcore.errors import GraphError
from graphcore.formats.errors import UnsupportedError
from graphcore.formats.onnx import load_onnx
from graphcore.formats.onnx.errors import NotConstantError
from graphcore.ir import dtypes, ops
from graphcore.ir.node import ancestry

REQUIRED = 1940
"""How many have to pass on each backend."""

SAMPLED = 1800
"""The same for a sample, over its stride. By chance it may hold more than its share of refusals."""

MAX_BOUND = 12
"""The most elements in an input that is bound as a constant: pads for six axes. Data is fed."""


@cache
def cases():
    """By name. Making them takes some seconds."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        return {case.name: case for case in collect_testcases()}


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _deciding(graph):
    """The inputs that its sizes depend on."""
    sources = ancestry(graph.core.tensors.binders.values())
    return {node.attrs["name"] for node in sources if node.op is ops.input_}


def check(case, backend):
    """Raises `UnsupportedError` if the case is refused, and anything else if it is wrong.

    All inputs are fed. Then those that decide a size are made constants, as most models have them.
    """
    for inputs, outputs in case.data_sets:
        names = [value.name for value in case.model.graph.input]
        feed = dict(zip(names, map(_array, inputs), strict=False))
        try:
            _compare(case, graph := load_onnx(case.model), feed, outputs, backend)
        except GraphError as error:
            if not (isinstance(error, NotConstantError) or "or constants=" in error.message):
                raise
            _compare_fixed(case, names[1:], feed, outputs, backend)
            raise UnsupportedError(f"it needs constants: {error.message}") from None
        _compare_fixed(case, _deciding(graph), feed, outputs, backend)


def _compare_fixed(case, names, feed, outputs, backend):
    if small := {name: feed[name] for name in names if np.size(feed[name]) <= MAX_BOUND}:
        rest = {name: x for name, x in feed.items() if name not in small}
        _compare(case, load_onnx(case.model, small), rest, outputs, backend)


def _compare(case, graph, feed, outputs, backend):
    results = graph.compile(backend=backend)(feed)
    for value, expected in zip(case.model.graph.output, map(_array, outputs), strict=True):
        found, expected = results[value.name], np.asarray(expected)
        if case.name.startswith("test_dft_inverse"):  # Its zeros hold float32's rounding errors.
            exact = np.fft.ifft(feed["x"].astype("float64") @ [1, 1j], axis=1)
            expected = np.stack([exact.real, exact.imag], -1).astype(expected.dtype)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if _is_drawn(case):
            continue
        if not dtypes.is_float(found.dtype):
            np.testing.assert_array_equal(found, expected)
            continue
        # As in onnx's own runner, bfloat16 may be two units out in the last place.
        usual = max(case.rtol, 2**-6) if found.dtype == dtypes.BFLOAT16 else case.rtol
        wide = found.astype("float64"), expected.astype("float64")
        np.testing.assert_allclose(*wide, rtol=usual, atol=case.atol)


def _is_drawn(case):
    """Whether it expects the very numbers of NumPy's generator, which ONNX does not specify."""
    drops = "training_dropout" in case.name and "zero_ratio" not in case.name
    return drops or "bernoulli" in case.name


def outcome(case, backend):
    """A verdict, and the reason for it."""
    try:
        check(case, backend)
    except UnsupportedError as error:
        return "refused", error.message
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
    return "drawn" if _is_drawn(case) else "passed", ""


def assert_sample(stride, backend):
    """Every `stride`th test passes or is refused, and enough of them pass."""
    names = sorted(cases())[::stride]
    outcomes = {name: outcome(cases()[name], backend) for name in names}
    assert not {name: why for name, (verdict, why) in outcomes.items() if verdict == "wrong"}
    assert sum(verdict == "passed" for verdict, _ in outcomes.values()) >= (
        SAMPLED / stride if stride > 1 else REQUIRED
    )


def main():
    parser = argparse.ArgumentParser(description="Runs the onnx package's node tests.")
    parser.add_argument("--backend", action="append", help="by default, numpy and numba")
    parser.add_argument("--match", default="", help="only the tests with this in their names")
    parser.add_argument("--refusals", action="store_true", help="say why each is refused")
    options = parser.parse_args()
    chosen = {name: case for name, case in cases().items() if options.match in name}
    failed = False
    for backend in options.backend or ["numpy", "numba"]:
        counts = Counter(passed=0, drawn=0, refused=0, wrong=0)
        for name, case in chosen.items():
            verdict, reason = outcome(case, backend)
            counts[verdict] += 1
            if verdict == "wrong" or (verdict == "refused" and options.refusals):
                print(f"{verdict}: {name}: {reason}", flush=True)
        print(f"{backend}: " + ", ".join(f"{n} {verdict}" for verdict, n in counts.items()))
        failed |= counts["wrong"] > 0 or (not options.match and counts["passed"] < REQUIRED)
    sys.exit(failed)


if __name__ == "__main__":
    main()
