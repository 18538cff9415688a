"""Runs the onnx package's node tests. As a script, it runs them all and prints the counts."""

import argparse
import sys
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.onnx import load_onnx
from graphcore.formats.onnx.errors import NotConstantError
from graphcore.ir import dtypes

REQUIRED = 1400
"""How many have to pass on each backend."""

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


def _loaded(model, feed):
    """The graph, and what is left to feed once the inputs that shapes depend on are bound."""
    constants = {}
    while True:
        try:
            graph = load_onnx(model, constants)
        except NotConstantError as error:
            if not error.inputs or any(np.size(feed[name]) > MAX_BOUND for name in error.inputs):
                raise
            constants |= {name: feed[name] for name in error.inputs}
        else:
            return graph, {name: x for name, x in feed.items() if name not in constants}


def check(case, backend):
    """Raises `UnsupportedError` if the case is refused, and anything else if it is wrong."""
    for inputs, outputs in case.data_sets:
        names = [value.name for value in case.model.graph.input]
        graph, feed = _loaded(case.model, dict(zip(names, map(_array, inputs), strict=False)))
        results = graph.compile(backend=backend)(feed)
        for value, expected in zip(case.model.graph.output, map(_array, outputs), strict=True):
            found, expected = results[value.name], np.asarray(expected)
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            if not dtypes.is_float(found.dtype):
                np.testing.assert_array_equal(found, expected)
                continue
            # As in onnx's own runner, bfloat16 may be two units out in the last place.
            usual = max(case.rtol, 2**-6) if found.dtype == dtypes.BFLOAT16 else case.rtol
            wide = found.astype("float64"), expected.astype("float64")
            np.testing.assert_allclose(*wide, rtol=usual, atol=case.atol)


def outcome(case, backend):
    """A verdict, and the reason for it."""
    try:
        check(case, backend)
    except UnsupportedError as error:
        return "refused", error.message
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
    return "passed", ""


def assert_sample(stride, backend):
    """Every `stride`th test passes or is refused, and as large a share passes as must of all."""
    names = sorted(cases())[::stride]
    outcomes = {name: outcome(cases()[name], backend) for name in names}
    assert not {name: why for name, (verdict, why) in outcomes.items() if verdict == "wrong"}
    assert sum(verdict == "passed" for verdict, _ in outcomes.values()) >= REQUIRED / stride


def main():
    parser = argparse.ArgumentParser(description="Runs the onnx package's node tests.")
    parser.add_argument("--backend", action="append", help="by default, numpy and numba")
    parser.add_argument("--match", default="", help="only the tests with this in their names")
    parser.add_argument("--refusals", action="store_true", help="say why each is refused")
    options = parser.parse_args()
    chosen = {name: case for name, case in cases().items() if options.match in name}
    failed = False
    for backend in options.backend or ["numpy", "numba"]:
        counts = Counter(passed=0, refused=0, wrong=0)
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
