"""Judges Arm's machine code, which any CPU can compile."""

import re

import pytest

import graphcore as gx
from graphcore import nn
from graphcore.backends.numba import NumbaBackend
from graphcore.backends.numba.llvm import compiler, target
from graphcore.backends.numba.llvm.listing import written
from graphcore.backends.numba.runtime import driver
from graphcore.backends.numba.runtime.executable import _Lowered
from graphcore.backends.numpy import NumpyBackend

BRANCHES = r"b\.\w+|[ct]bn?z"
SPILLS = r"\w+\t[qd]\d+, .*\[sp"


class Uncompiled(NumbaBackend):
    """Has a graph optimised as the numba backend's are, and leaves this CPU's code unwritten."""

    def compile(self, module, threads):
        return NumpyBackend().compile(module, threads)


def arm(cpu="generic"):
    return target.described(target.named("arm-dot").options._replace(cpu=cpu))


def assembly(listing, cpu="generic"):
    options = arm(cpu).options
    machine = compiler.target_machine(options)
    module = compiler.llvm.parse_assembly(listing.text)
    module.triple, module.data_layout = options.triple, str(machine.target_data)
    compiler._optimize(module, listing.thorough, options)
    return machine.emit_assembly(module)


def listings(function, *shapes, dtype="float32", cpu="generic"):
    g = gx.Graph()
    y = function(*(g.input(f"x{at}", shape, dtype) for at, shape in enumerate(shapes)))
    codes = _Lowered.of(g.compile(y, backend=Uncompiled()).module, arm(cpu)).codes
    return [code.emitted.listing for code in codes.values()]


def count(pattern, text):
    return len(re.findall(rf"^\t(?:{pattern})(?!\w)", text, re.MULTILINE))


def busiest_loop(text, pattern):
    """Of the loops with no branch inside, the one that has the most such instructions."""
    loops = re.findall(
        r"^(\.LBB\w+):.*\n((?:\t(?!b\b).*\n)*?)\t(?:b\.|cb).*\1$", text, re.MULTILINE
    )
    return max((body for _, body in loops), key=lambda body: count(pattern, body))


@pytest.mark.parametrize("stride", [2, 3, -4])
def test_a_strided_load_takes_its_vectors_apart_with_no_branch(stride):
    [listing] = listings(lambda x: x[:, ::stride] + 1, (64, 64 * abs(stride) + 1))
    text = assembly(listing)
    assert count(BRANCHES, text) <= 3  # Those of its two loops.
    assert count(f"ld{abs(stride)}", busiest_loop(text, "fadd")) == 4


@pytest.mark.parametrize(
    ("function", "shape", "most"),
    [
        (lambda x: x * 2, ("n",), 8),
        (nn.softmax, ("n", 39), 5),
        (lambda x: gx.pad(x, ((0, 0), (1, 1))) + 1, (32, 100), 5),
    ],
    ids=["any length", "a fixed length", "padding"],
)
def test_a_tail_has_no_branch_for_each_lane(function, shape, most):
    [listing] = listings(function, shape)
    assert not re.search(r"masked\.(load|store)", listing.text)
    assert count(BRANCHES, assembly(listing)) <= most


@pytest.mark.parametrize(
    ("cpu", "dtype", "instruction", "products", "loads"),
    [
        ("generic", "float32", "fmla", 80, 13),
        ("apple-m1", "float32", "fmla", 80, 13),
        ("neoverse-n1", "float64", "fmla", 40, 9),
        ("neoverse-n1", "int8", "sdot", 80, 13),
    ],
)
def test_a_tile_multiplies_by_lane_and_spills_nothing(cpu, dtype, instruction, products, loads):
    def product(a, b):
        return a.astype("int32") @ b.astype("int32") if dtype == "int8" else a @ b

    [listing] = listings(product, (100, 256), (256, 64), dtype=dtype, cpu=cpu)
    [tile] = listing.routines.values()
    loop = busiest_loop(assembly(tile, cpu), instruction)
    assert count(rf"{instruction}\t.*\[\d\]", loop) == products
    assert (count(r"ld\w+", loop), count(SPILLS, loop)) == (loads, 0)
    assert loop.count("\n") < 1.4 * products


def test_a_few_rows_share_each_load_of_a_streamed_matrix():
    [listing] = listings(lambda x, w: x @ w.T, (8, 512), (512, 512))
    loop = busiest_loop(assembly(listing), "fmla")
    assert [count(each, loop) for each in ("fmla", r"ld\w+", SPILLS)] == [16, 8, 0]


def test_a_line_is_prefetched_once_whatever_its_size():
    def prefetches(cpu):
        [listing] = listings(lambda x, w: x @ w.T, (1, 512), (512, 512), cpu=cpu)
        return count("prfm", busiest_loop(assembly(listing, cpu), "fmla"))

    assert [prefetches("neoverse-n1"), prefetches("apple-m1")] == [2, 1]


def test_the_thread_pool_acquires_and_releases():
    text = assembly(written(driver.emit_worker, arm()))
    claim = text[text.index("claim:") : text.index("kernel:")]
    order = " ".join(re.findall(r"^\t(ldar|lda?xr|stl?xr|isb|blr)\b", claim, re.MULTILINE))
    assert "ldaxr stlxr" in order
    assert "isb blr" in order
    assert not {"ldxr", "stxr"} & set(order.split())
