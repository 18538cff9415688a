import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import refused

COUNT = 6000
CHANCES = np.array([0.5, 0, 0.125, 0.375])


def draws(backend):
    g = gx.Graph(seed=0)
    with np.errstate(divide="ignore"):
        logits = np.log(CHANCES) + 100
    tensors = {
        "small": g.randint(-2, 4, "n", "int8"),
        "wide": g.randint(0, 3 * 2**62, "n", "uint64"),
        "whole": g.randint(-(2**63), 2**63, "n"),
        "dim": g.randint(1, g.dim("n") + 1, "n"),
        "coins": g.bernoulli(CHANCES, ("n", 4)),
        "classes": g.categorical(logits, "n"),
        "order": g.permutation("n"),
    }
    return g.compile(tensors, backend=backend)


def assert_shares(bins, expected):
    np.testing.assert_allclose(
        np.bincount(bins.astype(int)) / COUNT, expected, atol=2.5 / COUNT**0.5
    )


def test_distributions(backend):
    program = draws(backend)
    found = program(n=COUNT)
    assert_shares(found["small"] + 2, [1 / 6] * 6)
    assert_shares(found["wide"] >> 62, [1 / 3] * 3)
    assert_shares(found["wide"] % 3, [1 / 3] * 3)  # Scaling 64 bits alone would favour 0.
    assert_shares((found["whole"] >> 62) + 2, [1 / 4] * 4)
    assert_shares((found["dim"] - 1) * 4 // COUNT, [1 / 4] * 4)
    assert_shares(found["classes"], CHANCES)
    np.testing.assert_allclose(found["coins"].mean(0), CHANCES, atol=2.5 / COUNT**0.5)
    assert not found["coins"][:, 1].any()
    assert 1 not in found["classes"]
    assert sorted(found["order"]) == list(range(COUNT))
    assert abs(np.corrcoef(found["order"], np.arange(COUNT))[0, 1]) < 5 / COUNT**0.5
    np.testing.assert_equal(found, draws("numpy")(n=COUNT))
    assert all((x != found[name]).any() for name, x in program(n=COUNT).items())


def test_axes():
    g, x = gx.Graph(seed=0), np.arange(24).reshape(2, 6, 2)
    shuffled = g.permutation(g.constant(x), axis=1).eval()
    np.testing.assert_array_equal(shuffled, x[:, shuffled[0, :, 0] // 2])
    np.testing.assert_array_equal(np.sort(shuffled, 1), x)
    logits = [[0, -np.inf, 0], [-np.inf, 0, -np.inf]]
    assert g.categorical(logits, (2, 3), axis=0).eval().tolist() == [[0, 1, 0]] * 2


def test_each_example_draws_its_own_and_a_file_resumes(tmp_path):
    g = gx.Graph(seed=0)

    def example(x):
        parts = [g.randint(0, 9, 20), g.bernoulli(x + 0.5), g.permutation(20)]
        return [*parts, g.categorical(x, 20)]

    outputs = dict(zip("abcd", gx.vmap(example)(g.zeros((2, 20))), strict=True))
    g.save(tmp_path / "g.gx", outputs)
    found = g.compile(outputs, backend="numpy")()
    assert all((first != second).any() for first, second in found.values())
    np.testing.assert_equal(gx.load(tmp_path / "g.gx").compile(backend="numpy")(), found)


def test_bad_arguments():
    g = gx.Graph()
    with refused(ValueError, "randint: there is no integer from 3 to below 3"):
        g.randint(3, 3)
    with refused(ValueError, "randint: .* do not fit in uint8"):
        g.randint(0, 257, 2, "uint8")
    with refused(TypeError, "randint: high must be an integer or a dim"):
        g.randint(5, (2, 3))
    with refused(TypeError, "randint: draws integers"):
        g.randint(0, 5, 2, "float32")
    with refused(ValueError, "bernoulli: p "):
        g.bernoulli(1.5)
    with refused(ValueError, "categorical: cannot broadcast"):
        g.categorical(g.zeros((2, 3)), 5)
    with refused(TypeError, "permutation: x, unless it is a tensor, must be an integer"):
        g.permutation(2.5)
    below = g.randint(0, g.dim("n"), 2, "uint8")
    for n, message in (0, "there is no integer"), (257, "do not fit"):
        with pytest.raises(gx.GraphError, match=message):
            below.eval(n=n)


def test_a_nan_logit_raises(backend):
    g = gx.Graph()
    draw = g.compile(g.categorical(g.input("logits", (2,))), backend=backend)
    assert draw([-np.inf, 0]) == 1
    with pytest.raises(FloatingPointError, match="categorical: a logit is NaN"):
        draw([np.nan, 0])
