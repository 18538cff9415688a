import copy
import operator
import pickle

import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import agree, refused

OPERATORS = [
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod),
    *(operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift, operator.pow),
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
]


@pytest.mark.parametrize("other", [3, np.int8(3), [1, 2, 3], np.arange(1, 4)], ids=repr)
def test_operators_take_plain_values_on_either_side(other):
    cases = [lambda xp, x, f=f: f(abs(x), other) for f in OPERATORS]
    cases += [lambda xp, x, f=f: f(other, abs(x)) for f in OPERATORS]
    agree("numpy", cases, ("n", 3), dtype="int64")


def test_a_dim_is_an_operand(backend):
    cases = [lambda xp, x: x.shape[0] * -x, lambda xp, x: +x / (x.shape[0] + 1)]
    agree(backend, cases, ("n", 3))


def test_describes_itself():
    x = gx.Graph().input("x", ("n", 3), "float16")
    assert (x.shape, x.ndim, x.dtype, x.name) == (("n", 3), 2, "float16", "x")
    assert x.size == 3 * x.shape[0]
    assert x.spec == gx.TensorSpec(("n", 3), "float16")
    assert repr(x) == "<Tensor input 'x' : f16[n, 3]>"


def test_iterates_over_a_fixed_first_axis():
    g = gx.Graph()
    first, second = g.arange(6).reshape(2, 3)
    assert (first.eval().tolist(), second.eval().tolist()) == ([0, 1, 2], [3, 4, 5])
    for tensor in g.input("x", "n"), g.ones(()):
        with refused(TypeError, ".* has no fixed length"):
            iter(tensor)


def test_hashes_by_identity():
    g = gx.Graph()
    a, b = g.ones(2), g.ones(2)
    assert {a: 1, b: 2}[a] == 1
    assert a.id != b.id
    assert (a == None) is False  # noqa: E711


def test_has_no_value_and_cannot_be_changed():
    x = gx.Graph().ones(())
    with refused(TypeError, ".* use gx.where"):
        bool(x > 0)
    for convert in float, int, np.asarray:
        with refused(TypeError, "a tensor has no value"):
            convert(x)
    with refused(TypeError, r".* x.at\[index\].set"):
        x[...] = 2
    with refused(ValueError, "get: .* is not a variable"):
        x.get()


def test_get_and_set_copy():
    source = np.ones(2, "float32")
    v = gx.Graph().parameter("v", source)
    source[0] = v.get()[1] = 9
    assert v.get().tolist() == [1, 1]
    v.set([2, 3])
    assert (v * 2).eval().tolist() == [4, 6]
    with refused(ValueError, r"variable 'v' must be f32\[2\], but has the shape \[3\]"):
        v.set([1, 2, 3])


def test_divmod():
    cases = [lambda xp, x: xp.stack(divmod(x, -4)), lambda xp, x: xp.stack(divmod(7, x))]
    agree("numpy", cases, ("n",), dtype="int64")


def test_eval_takes_a_lone_input_by_position():
    x = gx.Graph().input("x", ("n",))
    assert (x * 2).eval(np.arange(3)).tolist() == [0, 2, 4]
    with refused(TypeError, "eval: give a lone input by position"):
        x.eval([1], n=1)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("exp", r"; use gx.exp\(x\)"), ("unsqueeze", "; use gx.expand_dims"), ("nonsense", "\n")],
)
def test_a_missing_method_says_what_to_use(name, advice):
    with refused(AttributeError, f"a tensor has no attribute '{name}'{advice}"):
        getattr(gx.Graph().ones(2), name)


def test_does_not_format_as_a_number():
    x = gx.Graph().ones(())
    assert f"{x:>40}" == str(x).rjust(40)
    with refused(TypeError, "a tensor has no value"):
        format(x, ".3f")


def test_a_shallow_copy_is_the_tensor_and_a_deep_one_has_its_own_graph():
    w = gx.Graph().parameter("w", [1.0])
    assert copy.copy(w) is w
    for other in copy.deepcopy(w), pickle.loads(pickle.dumps(w)):
        assert other.graph is not w.graph
        assert (other.name, other.get().tolist()) == ("w", [1])


ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"


@pytest.mark.parametrize("name", [*ARITHMETIC, "and", "or", "xor", "lshift", "rshift"])
def test_an_operator_in_place_refuses_a_variable_and_its_views(name):
    g, change = gx.Graph(), getattr(operator, f"i{name}")
    v, ones = g.state("v", [[1, 2], [3, 4]]), np.ones((2, 2), int)
    for view in v, v.T, v[:], v[0], v.reshape(2, 2), gx.stop_gradient(v):
        with pytest.raises(gx.DTypeError, match=r"would not change the variable 'v'.*v\.set"):
            change(view, ones)
    expected = getattr(operator, f"__{name}__")(v.get(), ones)
    assert (change(v * 1, ones).eval() == expected).all()
