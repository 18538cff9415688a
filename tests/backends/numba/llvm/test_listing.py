"""The builder shares equal expressions, and takes out of a loop what it safely can."""

from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.listing import written
from graphcore.backends.numba.llvm.target import named


def steps(body):
    """The arithmetic of a function, in order, with its loops' heads and their ends."""

    def emit(module):
        f = Function(module, pointers=1, integers=2)
        body(f, *f.pointers, *f.integers)
        f.finish()

    marks = {" mul ": "mul", " udiv ": "udiv", "icmp slt": "for", "llvm.loop !": "end"}
    lines = written(emit, named("avx2")).text.splitlines()
    return " ".join(mark for line in lines for text, mark in marks.items() if text in line)


def test_an_expression_goes_outside_each_loop_that_it_does_not_vary_in():
    def body(f, out, a, b):
        with f.loop(0, a) as i, f.loop(0, b) as j:
            out[j] = a * b + i * b + j * b + a * b

    assert steps(body) == "mul for mul for mul end end"


def test_a_division_that_may_trap_stays():
    def body(f, out, a, b):
        with f.loop(0, b) as i:
            out[i] = a // b + a // 3

    assert steps(body) == "udiv for udiv end"


def test_nothing_leaves_a_rare_branch_or_is_shared_past_its_end():
    def body(f, out, a, b):
        with f.loop(0, b) as i, f.when(out[i].equals(0), likely=False):
            out[i] = a * b
        out[0] = a * b

    assert steps(body) == "for mul end mul"
