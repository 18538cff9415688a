import numpy as np
import pytest

import graphcore as gx

CONDITION, IDS = np.array([True, False, True]), np.array([1, 2, 7])

# Each is a function of the graph, a condition, some integers and a dim of 3; then its value.
NUMBERS = {
    "where": (lambda g, c, ids, n: gx.where(c, 0.1, 0.2), [0.1, 0.2, 0.1]),
    "a dim's power": (lambda g, c, ids, n: g.constant(n) ** -0.5, 3**-0.5),
    "a dim's root": (lambda g, c, ids, n: gx.rsqrt(g.constant(n)), 3**-0.5),
    "a number": (lambda g, c, ids, n: gx.log(g.constant(0.3)), np.log(0.3)),
    "full": (lambda g, c, ids, n: g.full((n,), 0.1).sum() / 7, 0.3 / 7),
}
DEFAULTS = {
    "arange": (lambda g, c, ids, n: g.arange(n) / n, [0, 1 / 3, 2 / 3]),
    "stop_gradient": (lambda g, c, ids, n: gx.stop_gradient(g.constant([0.1])), 0.1),
    "an epsilon": (lambda g, c, ids, n: g.constant(1e-10), 1e-10),
    "a loss scale": (lambda g, c, ids, n: g.constant(2.0) * 1e5, 2e5),
    "a list": (lambda g, c, ids, n: g.constant([[0.1, 0.2, 0.3]])[0], [0.1, 0.2, 0.3]),
    "float arange": (lambda g, c, ids, n: g.arange(0.1, 0.35, 0.1), [0.1, 0.2, 0.3]),
    "linspace": (lambda g, c, ids, n: g.linspace(0.1, 0.7, n), [0.1, 0.4, 0.7]),
    "ones": (lambda g, c, ids, n: g.ones(3).at[0].set(0.1) / 3, [0.1 / 3, 1 / 3, 1 / 3]),
    "full_like": (lambda g, c, ids, n: gx.full_like(g.eye(3)[0], 0.1), 0.1),
    "a mask": (lambda g, c, ids, n: c * 0.1, CONDITION * 0.1),
    "integers": (lambda g, c, ids, n: gx.sqrt(ids) / ids.mean(), np.sqrt(IDS) / IDS.mean()),
}
CHOSEN = {
    "dtype": lambda g, c, ids, n: g.constant(0.1, "float32"),
    "array": lambda g, c, ids, n: g.constant(np.float32([0.1] * 3)) / 3,
    "astype": lambda g, c, ids, n: gx.where(c, 0.1, 0.2).astype("float32"),
    "cast": lambda g, c, ids, n: ids.astype("float32") / 3,
    "variable": lambda g, c, ids, n: g.parameter("p", 0.1) / 3,
    "draw": lambda g, c, ids, n: g.normal(3),
}


def built(make, dtype):
    g = gx.Graph(seed=0)
    x, c, ids = g.input("x", ("n",), dtype), g.input("c", 3, "bool"), g.input("ids", 3, "int64")
    return x, make(g, c, ids, g.dim("n")), {"x": np.ones(3), "c": CONDITION, "ids": IDS}


def test_what_has_no_chosen_dtype_is_exact_in_float64(backend):
    cases = [*NUMBERS.values(), *DEFAULTS.values()]
    x, tensors, inputs = built(lambda *given: [make(*given) for make, _ in cases], "float64")
    assert {t.dtype.name for t in tensors} == {"float32"}
    found = x.graph.compile([x * t for t in tensors], backend=backend)(inputs)
    for value, (_, expected) in zip(found, cases, strict=True):
        np.testing.assert_allclose(value, expected, rtol=1e-15)


@pytest.mark.parametrize(
    "meet",
    [
        lambda x, t: gx.concatenate([t, x])[:3],
        lambda x, t: gx.where(x > 0, t, x),
        lambda x, t: x.at[:].set(t),
        lambda x, t: t @ (x * x.graph.eye(3)),
        lambda x, t: t.astype("float64"),
        lambda x, t: gx.grad((x * t).sum(), x)[x],
        lambda x, t: gx.substitute(x * t, {x: x * 1}),
    ],
)
def test_however_it_meets_float64_and_in_a_file(meet, tmp_path):
    x, t, inputs = built(NUMBERS["where"][0], "float64")
    assert meet(x, t).eval(inputs).tolist() == [0.1, 0.2, 0.1]
    x.graph.save(tmp_path / "y.gx", meet(x, t))
    loaded = gx.load(tmp_path / "y.gx")
    y = loaded.outputs["output"].eval({name: inputs[name] for name in loaded.inputs})
    assert y.tolist() == [0.1, 0.2, 0.1]


@pytest.mark.parametrize("name", CHOSEN)
def test_a_chosen_float32_keeps_its_value(name):
    x, t, inputs = built(CHOSEN[name], "float64")
    assert ((x * t).eval(inputs) == t.eval(inputs)).all()
    assert (x.astype("float16") * t).dtype == "float32"


def test_a_promoted_tensor_still_has_a_gradient_and_can_be_replaced():
    g = gx.Graph()
    t = g.linspace(0, 1, 3)
    y = g.parameter("w", np.float64(3)) * t * t
    assert gx.grad(y.sum(), t)[t].eval().tolist() == [0, 3, 6]
    assert gx.substitute(y, {t: g.input("t", 3)}).eval([1, 2, 3]).tolist() == [3, 12, 27]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_numbers_alone_leave_what_they_scale_in_16_bits(dtype):
    for make, expected in NUMBERS.values():
        x, t, inputs = built(make, dtype)
        assert [y.dtype.name for y in (x * t, t / x, x + t)] == [dtype, dtype, "float32"]
        assert ((x * t).eval(inputs) == np.asarray(expected, dtype)).all()
    for make, _ in DEFAULTS.values():
        x, t, _ = built(make, dtype)
        assert (x * t).dtype == "float32"


def test_a_number_beyond_float16_is_not_rounded_before_it_is_used(backend):
    g = gx.Graph()
    x = g.input("x", ("n",), "float16")
    results = [x[0] / 2**17, x[0] * 2**-30, x[0] / x.shape[0], x[0] + gx.where(x[0] > 0, -1e9, 0)]
    found = g.compile(results, backend=backend)(np.full(2**17, 1024))
    assert [float(value) for value in found] == [2**-7, 2**-20, 2**-7, 1024 - 1e9]
    assert [value.dtype.name for value in found] == ["float16"] * 3 + ["float32"]
