"""A graph file is untrusted: a bad one is refused, in one line."""

import os
import re

import numpy as np
import pytest
import safetensors.numpy

import graphcore as gx
from graphcore.formats.files import MAX_TEXT_BYTES
from graphcore.ir import limits
from tests.formats import damage
from tests.formats.test_samples import SAMPLES

START = '%x = input "x" : f32[n, 2]\n%v = variable "v" : f32[2]\n'
SUMS = [f"(a{at} + b{at})" for at in range(30)]
GRADIENT = """%s = full 1 : f32[]\n%m = sum %x {{axes=[1]}}\n%wide = input "wide" : f32[n, 9]
    %y = attention_gradient {} {{causal=false, dropout=false, empty=0.0, of="{}"}}"""


def refusal(path):
    with pytest.raises(gx.GraphError) as caught:
        gx.load(path)
    assert "\n" not in caught.value.message
    assert len(caught.value.message) < 400
    return caught.value.message.replace(f"{path.parent}{os.sep}", "")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%y = exp %y", "a.gx:3:10: expected the name of an earlier node, found %y"),
        ("\t%y = exp %x : f32[2]", "a.gx:3:14: expected the type f32[n, 2], found f32[2]"),
        ("%y = exp " + "z" * 9999, "found zzz"),
        ('%y = input "\\q" : f32[]', "3:12: expected a quoted name"),
        ("%y = @system %x", "the op system is a Python function"),
        ('%y = custom_gradient %x {backward="print"}', "backward cannot be"),
        ('%y = elu %x {alpha="1"}', "alpha cannot be"),
        ("%y = sum %x {axes=[0], axes=[1]}", "expected an attribute of sum"),
        ("%y = relu %x, %x", "relu: cannot be applied to f32[n, 2], f32[n, 2]"),
        ("%y = constant [[1], [2, 3]] : i8[2, 1]", "3:21: this row differs in shape"),
        ("%y = constant [1] : f32[n]", "values need a type of fixed sizes"),
        ("%y = constant 0xfffff : f16[]", "out of range"),
        ('%y = constant stored "a" : f32[1]', "only a .gxb file has stored arrays"),
        ("state %x = 1", "only a variable can be a state"),
        ("state %v = [1, 2, 3] : f32[3]", "a.gx:2: variable 'v' must be f32[2]"),
        ("state %v = [1, 2] : i8[2]", "the value of 'v' must be f32[2]"),
        ("state %v\nparameter %v", "expected a variable that has no value yet"),
        ("draw 1 %v", "must be a u64[]"),
        ("assume 2 <= 1", "a.gx:3: an assumption is broken"),
        ('return {"a": %x, "a": %x}', "two outputs have the same name"),
        # What would take a kernel outside its buffers.
        ("%y = full 0 : f32[1]\nupdate %v = %y", "must be f32[2], but is f32[1]"),
        ("%y = full 0 : f32[1]\n%z = with_update %x, %v, %y", "cannot be updated to f32[1]"),
        ("%z = with_update %x, %x, %x", "the second operand is no variable"),
        ("%y = slice %v {starts=[1], steps=[1]} : f32[2]", "slice: out of range"),
        (
            "%s = full 1 : f32[1]\n%y = attention %x, %x, %x, %s "
            "{causal=false, dropout=false, empty=0.0}",
            "attention: the operands do not fit",
        ),
        (GRADIENT.format("%x, %m, %x, %x, %wide, %s", "v"), "does not fit"),
        (GRADIENT.format("%x, %v, %x, %x, %x, %s", "v"), "the operands do not fit"),
        (GRADIENT.format("%x, %m, %x, %x, %x, %s", "result"), 'of cannot be "result"'),
        (
            "%s = full 1 : f32[]\n%m = sum %x {axes=[1]}\n%y = attention_gradient "
            "%x, %m, %v, %m, %x, %x, %x, %s {causal=false, dropout=false, empty=0.0}",
            "the operands do not fit",
        ),
        ("%t = tuple %x, %v\n%y = exp %t", "exp: an operand is a tuple"),
        ("%t = tuple %x, %v\n%y = result %t {index=2}", "no index 2 among 2 results"),
        ("%t = tuple %v\nupdate %v = %t", "is a tuple, which a call cannot give"),
        ("%t = tuple %x : (f32[2])", "expected the type (f32[n, 2]), found (f32[2])"),
        ("%t = tuple %x : ()", "a tuple needs a part"),
        ("%y = result %x {index=0}", "result: needs a tuple"),
        ('%y = input "y" : (f32[2])', "the type, which input needs"),
        # What would take unbounded time or memory.
        ("%y = full 0 : f32[1000000, 0, 1000000]", "the size of a tensor in bytes is"),
        (f"%y = full 0 : f32[{'1, ' * 32}1]", "the limit is 32"),
        (f"%y = dim {{size={'*'.join(SUMS)}}}", "the length of a size is"),
        (f"%y = full 0 : f32[{', '.join(SUMS)}]", "the number of terms in a product"),
        (f"%y = dim {{size={'9' * 9999}}}", "expected a whole number of 64 bits"),
        (f"%y = dim {{size={'999*' * 9999}n}}", "does not fit in 64 bits"),
        (f"%y = dim {{size={'n*' * 9999}n}}", "and the limit is"),
        (f"%y = dim {{size=n{'//m % k' * 9999}}}", "and the limit is"),
        ("%y = dim {size=" + "(" * 9999, "nests too deeply"),
        ("%y = dim {size=" + "-" * 9999, "nests too deeply"),
        ("%y = sum %x {axes=" + "[" * 9999, "nests too deeply"),
        (f'%y = contract %x, %x {{subscripts="{"a" * 99999},a->a"}}', "the length of a string"),
        ("%\n" * limits.MAX_NODES, "a.gx: the number of nodes is 500,002"),
    ],
    ids=lambda value: re.sub(r"\W+", " ", value[:40]),
)
def test_bad_text(tmp_path, line, message):
    (tmp_path / "a.gx").write_text(f"{START}{line}\nreturn %x")
    assert message in refusal(tmp_path / "a.gx")


def test_kernels_are_not_believed_and_assumptions_are_checked(tmp_path, backend):
    (tmp_path / "a.gx").write_text("""
        %x = input "x" : f32[n]
        %part = slice %x {starts=[0], steps=[1]} : f32[3]
        %y = cumsum %part {axis=0}
        assume n <= 4
        kernel %x[7], %y[0], %part[]
        return %y
    """)
    program = gx.load(tmp_path / "a.gx").compile(backend=backend, passes=[])
    assert program([1, 2, 3, 4])["output"].tolist() == [1, 3, 6]
    with pytest.raises(gx.BoundsError, match="slice: out of range"):
        program([1, 2])
    with pytest.raises(gx.ShapeError, match="an assumption is broken: it needs n <= 4"):
        program([1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("start", "message"),
    [(f"min({2**42}*m*m*n, 3)", "overflows 64 bits"), ("min(n // (m - 601), 0)", "by zero")],
)
def test_a_size_that_a_kernel_cannot_compute(tmp_path, start, message):
    line = f"%y = slice %x {{starts=[{start}, 0], steps=[1, 1]}} : f32[1, 2]"
    (tmp_path / "a.gx").write_text(f"{START}{line}\nreturn %y")
    with pytest.raises(gx.ShapeError, match=message):
        gx.load(tmp_path / "a.gx").compile()(x=np.ones((7, 2)), m=601)


def test_nested_quotients_do_not_take_exponential_time(tmp_path):
    size = "n"
    for at in range(14):
        size = f"min({size}, a{at}) // b{at}"
    (tmp_path / "a.gx").write_text(f"{START}%y = dim {{size={size}}}\nreturn %y")
    sizes = {f"{letter}{at}": n for at in range(14) for letter, n in [("a", 99), ("b", 1)]}
    assert gx.load(tmp_path / "a.gx").tensor("y").eval(n=5, **sizes) == 5


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('%y = constant stored "b" : u8[2]', "the array 'b' is missing"),
        ('%y = constant stored "a" : u8[3]', "the array 'a' must be u8[3], but is uint8"),
        ('%y = constant stored "a" : u8[2]\n%z = constant stored "a" : u8[2]', "is used twice"),
        ('%y = constant stored "flags" : bool[2]', "a bool that is neither 0 nor 1"),
        ("graphcore 4\nanything", "format version 4, but this graphcore reads up to version 3"),
    ],
)
def test_bad_binary(tmp_path, lines, message):
    array = np.array([1, 7], np.uint8)
    arrays, table = {"a": array, "flags": array.view(bool)}, {"graphcore.graph": f"{lines}\nreturn"}
    safetensors.numpy.save_file(arrays, tmp_path / "a.gxb", table)
    assert message in refusal(tmp_path / "a.gxb")


@pytest.mark.parametrize("name", ["version1.gx", "version1.gxb"])
def test_a_file_that_is_cut_short_anywhere(tmp_path, name):
    content = (SAMPLES / name).read_bytes().rstrip(b"\n")
    for length in *range(0, len(content), 17), *range(len(content) - 60, len(content)):
        (tmp_path / name).write_bytes(content[:length])
        assert refusal(tmp_path / name).startswith(name)


def test_files_of_other_kinds(tmp_path):
    safetensors.numpy.save_file({"w": np.ones(1)}, tmp_path / "weights.gxb")
    assert "holds arrays but no graph" in refusal(tmp_path / "weights.gxb")
    assert "not a text file" in refusal((tmp_path / "weights.gxb").rename(tmp_path / "a.gx"))
    assert "must end in .gx, .gxb, .onnx or .pt2" in refusal(tmp_path / "a.txt")
    assert "No such file" in refusal(tmp_path / "absent.gxb")
    os.truncate(tmp_path / "a.gx", MAX_TEXT_BYTES + 1)
    assert "the limit is 67,108,864" in refusal(tmp_path / "a.gx")


@pytest.mark.posix
def test_a_pipe_is_not_waited_on(tmp_path):
    os.mkfifo(tmp_path / "pipe.gx")
    assert "not a regular file" in refusal(tmp_path / "pipe.gx")


def test_damaged_files_are_refused_or_run(tmp_path):
    outcomes = damage.campaign(tmp_path, count=300, seed=0)
    assert outcomes["refused"] > 100
    assert outcomes["ran"] > 10
