import pytest

from graphcore.compilers.fusion import fuse, grouping, materialization
from graphcore.ir import Module, ops
from graphcore.ir.dtypes import FLOAT32
from tests.rewriting import assert_rewrites


def assert_fuses(text, *kernels):
    """The graph stays as it is, and gains these `kernel` lines."""
    body, _, last = text.rstrip().rpartition("\n")
    lines = "".join(f"kernel {kernel}\n" for kernel in kernels)
    assert_rewrites(fuse, before=text, after=f"{body}\n{lines}{last}")


def test_a_chain_is_one_kernel():
    text = """
        %x = input "x" : f32[n, 8]
        %a = exp %x
        %b = mul %a, 2.0
        %y = tanh %b
        return %y
    """
    assert_fuses(text, "%y[0, 1]")


def test_a_shared_value_is_computed_once_beside_its_readers():
    text = """
        %x = input "x" : f32[n]
        %a = exp %x
        %y = add %a, 1.0
        %z = tanh %a
        return %y, %z
    """
    assert_fuses(text, "%a[0], %y[0], %z[0]")


def test_a_producer_goes_into_its_reduction():
    text = """
        %x = input "x" : f32[n, 8]
        %a = exp %x
        %y = sum %a {axes=[0]}
        return %y
    """
    assert_fuses(text, "%y[0]")


def test_an_epilogue_goes_into_its_matmul():
    text = """
        %x = input "x" : f32[n, 8]
        %w = input "w" : f32[8, 4]
        %p = contract %x, %w {subscripts="ab,bc->ac"}
        %y = maximum %p, 0.0
        return %y
    """
    assert_fuses(text, "%p[0, 1], %y[0, 1]")


@pytest.mark.parametrize(
    ("op", "kernels"), [("exp", ["%a[0, 1]", "%y[0, 1]"]), ("neg", ["%y[0, 1]"])]
)
def test_only_a_cheap_operand_is_recomputed_inside_a_matmul(op, kernels):
    text = f"""
        %x = input "x" : f32[8, 8]
        %a = {op} %x
        %y = contract %a, %x {{subscripts="ab,bc->ac"}}
        return %y
    """
    assert_fuses(text, *kernels)


def test_a_normalisation_is_one_kernel_over_its_rows():
    text = """
        %x = input "x" : f32[n, 8]
        %e = exp %x
        %s = sum %e {axes=[1]}
        %k = reshape %s : f32[n, 1]
        %b = broadcast %k : f32[n, 8]
        %y = div %e, %b
        return %y
    """
    assert_fuses(text, "%e[0], %s[0], %y[0]")


def test_a_read_of_another_row_needs_another_kernel():
    text = """
        %x = input "x" : f32[8, 8]
        %a = exp %x
        %t = permute %a {order=[1, 0]}
        %y = add %a, %t
        return %y
    """
    assert_fuses(text, "%a[0, 1]", "%y[0, 1]")


def test_a_path_through_another_kernel_keeps_two_apart():
    text = """
        %x = input "x" : f32[8, 8]
        %a = exp %x
        %p = contract %a, %x {subscripts="ab,bc->ac"}
        %y = add %a, %p
        return %y
    """
    assert_fuses(text, "%a[0, 1]", "%p[0, 1], %y[0, 1]")


@pytest.mark.parametrize(("size", "kernels"), [(64, ["%s[], %y[]"]), (10**6, ["%s[]", "%y[0]"])])
def test_a_long_vector_stays_parallel(size, kernels):
    text = f"""
        %x = input "x" : f32[{size}]
        %s = sum %x {{axes=[0]}}
        %b = broadcast %s : f32[{size}]
        %y = div %x, %b
        return %y
    """
    assert_fuses(text, *kernels)


def test_kernels_are_capped():
    node = ops.input_(name="x", shape=(4,), dtype=FLOAT32)
    for _ in range(5000):
        node = ops.tanh(node)
    module = fuse(Module.of([node]))
    weights = materialization.choose_materialized(module, fusing=True)
    sizes = [sum(weights[member.node] for member in group) for group in module.groups]
    assert sum(sizes) == 5000
    assert grouping.MAX_KERNEL_WEIGHT / 2 < max(sizes) <= grouping.MAX_KERNEL_WEIGHT
