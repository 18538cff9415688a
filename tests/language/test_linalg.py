import numpy as np
import pytest
import scipy.linalg

import graphcore as gx
from graphcore import linalg


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def definite(*shape):
    x = normal(*shape)
    return x @ x.mT + np.eye(shape[-1])


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


FUNCTIONS = {
    "cholesky": lambda la, a: la.cholesky(a @ a.mT + 1),
    "upper": lambda la, a: la.cholesky(a @ a.mT + 1, upper=True),
    "solve": lambda la, a: la.solve(a, a[0, :, :2] ** 2),
    "for a vector": lambda la, a: la.solve(a, a[0, 0]),
    "inv": lambda la, a: la.inv(a),
    "det": lambda la, a: la.det(a),
    "slogdet": lambda la, a: la.slogdet(a),
    "eigh": lambda la, a: la.eigh(a + a.mT, "U"),
    "tall qr": lambda la, a: la.qr(a[..., :2]),
    "wide qr": lambda la, a: la.qr(a[:, :2], "complete"),
    "r": lambda la, a: la.qr(a, "r"),
    "tall svd": lambda la, a: la.svd(a[..., :2], full_matrices=False),
    "wide svd": lambda la, a: la.svd(a[:, :2], False),
    "values": lambda la, a: la.svd(a, compute_uv=False),
}


def test_every_function_gives_numpys_results_at_any_size(backend):
    g = gx.Graph()
    a = g.input("a", ("batch", "n", "n"), "float64")
    outputs = [y for f in FUNCTIONS.values() for y in listed(f(linalg, a))]
    program = g.compile([*outputs, *linalg.svd(a[..., :2])], backend=backend)
    for x in normal(1, 2, 2), normal(3, 5, 5):
        expected = [y for f in FUNCTIONS.values() for y in listed(f(np.linalg, x))]
        for found, right in zip(program(x), [*expected, *np.linalg.svd(x[..., :2])], strict=True):
            np.testing.assert_allclose(found, right, atol=1e-10, strict=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_and_theirs(name):
    g, x = gx.Graph(), normal(2, 4, 4)
    a = g.input("a", x.shape, "float64")
    loss = sum((gx.sin(y) * normal(*y.shape)).sum() for y in listed(FUNCTIONS[name](linalg, a)))
    for each in loss, (gx.grad(loss, [a])[a] * normal(1, 4, 4)).sum():
        program = g.compile([each, gx.grad(each, [a])[a]], backend="numpy")
        direction = normal(3, 2, 4, 4)[0]
        slope = (program(x + 1e-6 * direction)[0] - program(x - 1e-6 * direction)[0]) / 2e-6
        assert (program(x)[1] * direction).sum() == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"lower": True, "trans": "T"}, {"unit_diagonal": True}])
def test_a_triangle_is_solved_as_scipy_does(options):
    g, x, b = gx.Graph(), normal(4, 4), normal(4, 3)
    a = g.input("a", x.shape, "float64")
    y = linalg.solve_triangular(a, b, **options)
    np.testing.assert_allclose(y.eval(x), scipy.linalg.solve_triangular(x, b, **options))
    gx.check_gradients(lambda *both: linalg.solve_triangular(*both, **options), x, b)


def test_it_composes_with_loops_vmap_and_jvp(backend):
    g, x = gx.Graph(), definite(3, 4, 4)
    a = g.input("a", x.shape, "float64")

    def logarithm(matrix):
        return 2 * gx.log(gx.diagonal(linalg.cholesky(matrix))).sum()

    looped, _ = gx.scan(lambda total, each: (total + logarithm(each), None), a[0, 0, 0] * 0, a)
    mapped = gx.vmap(logarithm)(a).sum()
    outputs = [looped, mapped, gx.grad(looped, [a])[a], gx.grad(mapped, [a])[a]]
    found = g.compile([*outputs, gx.jvp(linalg.inv(a), [a], [a])], backend=backend)(x)
    np.testing.assert_allclose(found[:2], np.linalg.slogdet(x)[1].sum())
    np.testing.assert_allclose(
        found[2:], np.linalg.inv(x) * [[[[1]]], [[[1]]], [[[-1]]]], atol=1e-12
    )


def test_right_hand_sides_that_share_a_matrix_share_its_factorisation(backend):
    g, x, y = gx.Graph(dtype="float64"), definite(2, 1, 4, 4), normal(5, 2, 3, 4, 2)
    a, b = g.input("a", ("k", 1, "n", "n")), g.input("b", ("m", "j", 3, "n", 2))
    mapped = gx.vmap(lambda each: linalg.solve_triangular(a, each))(b)
    program = g.compile([linalg.solve(a, b), mapped], backend=backend)
    solvers = (node for node in program.module.nodes if node.op.name.startswith("solve"))
    assert [node.operands[0].ndim for node in solvers] == [3, 3]
    expected = [np.linalg.solve(each, y) for each in (x, np.triu(x))]
    np.testing.assert_allclose(program(a=x, b=y), expected)


def test_the_factors_of_integers_are_exact_in_a_graph_of_float64():
    a = gx.Graph(dtype="float64").constant(x := [[4, 1], [1, 3]])
    for name in "slogdet", "eigh", "qr", "svd":
        found, right = getattr(linalg, name)(a), getattr(np.linalg, name)(x)
        assert found._fields == right._fields
        np.testing.assert_allclose(found[1].eval(), right[1], rtol=1e-14, strict=True)


@pytest.mark.parametrize(
    ("function", "fill", "message"),
    [
        (linalg.cholesky, -1, "not positive definite"),
        (linalg.inv, 1, "singular"),
        (lambda a: linalg.solve_triangular(a, a), 0, "singular"),
        (linalg.cholesky, np.nan, "NaN or an infinity"),
        (lambda a: linalg.eigh(a)[1], np.nan, "NaN or an infinity"),
        (lambda a: linalg.svd(a).U, np.inf, "NaN or an infinity"),
    ],
)
def test_a_bad_matrix_raises_and_changes_no_variable(backend, function, fill, message):
    g = gx.Graph()
    w, steps = g.state("w", np.zeros((3, 3), "float32")), g.state("steps", 0)
    updates = {steps: steps + 1, w: w + function(g.input("a", (3, 3)))}
    program = g.compile([], updates=updates, backend=backend)
    with pytest.raises(np.linalg.LinAlgError, match=f"{message}.*\n.*test_linalg.py"):
        program(np.full((3, 3), fill))
    assert steps.get() == 0
    assert not w.get().any()
    program(np.eye(3))
    assert steps.get() == 1


def test_equal_eigenvalues_spoil_only_a_gradient_that_depends_on_their_vectors():
    g = gx.Graph()
    values, vectors = linalg.eigh(a := g.input("a", (2, 2)))
    np.testing.assert_allclose(gx.grad(values.sum(), [a])[a].eval(np.eye(2)), np.eye(2))
    assert np.isnan(gx.grad(vectors[0, 1], [a])[a].eval(np.eye(2))).any()
    nuclear_norm = linalg.svd(tall := g.input("tall", (3, 2))).S.sum()
    np.testing.assert_allclose(gx.grad(nuclear_norm, tall)[tall].eval(np.eye(3, 2)), np.eye(3, 2))


@pytest.mark.parametrize("factorise", [linalg.eigh, lambda a: linalg.svd(a)[1::-1]])
def test_a_function_of_a_matrix_has_no_wrong_slope_at_equal_values(factorise):
    g = gx.Graph(dtype="float64")
    values, vectors = factorise(a := g.input("a", (3, 3)))
    logarithm = ((vectors * gx.log(values)) @ vectors.T)[0, 1]
    slopes = gx.grad(logarithm, a)[a], gx.jvp(logarithm, a, np.ones((3, 3)))
    for slope in *slopes, gx.hessian((values**2).sum(), a)[a]:
        assert np.isnan(slope.eval(np.eye(3))).any()
    # The vector of a value that stands alone is unique, whatever the others are.
    lone = vectors[:, 2 if factorise is linalg.eigh else 0]
    slope = gx.grad(lone[0] * lone[2], a)[a].eval
    np.testing.assert_allclose(slope(np.diag([1, 1, 3])), slope(np.diag([1, 1 + 1e-9, 3])))
    assert slope(np.diag([1, 1, 3])).any()


def test_vectors_past_the_rank_have_no_gradient():
    g, x = gx.Graph(), normal(3, 2)
    u, s, _ = linalg.svd(a := g.input("a", x.shape))
    reduced, _, vh = np.linalg.svd(x, full_matrices=False)
    np.testing.assert_allclose(gx.grad(s.sum(), [a])[a].eval(x), reduced @ vh, atol=1e-6)
    with pytest.raises(ValueError, match="full_matrices=False"):
        gx.grad(u.sum(), [a])[a].eval(x)


def test_empty_half_and_integer_matrices(backend, tmp_path):
    g = gx.Graph()
    a = g.input("a", ("batch", "n", "n"), "float16")
    outputs = linalg.inv(a), linalg.det(a.astype("int32")), linalg.solve_triangular(a, a)
    g.save(tmp_path / "saved.gx", dict(zip("xyz", outputs, strict=True)))
    program = gx.load(tmp_path / "saved.gx").compile(backend=backend)
    assert program(np.zeros((0, 2, 2)))["x"].shape == (0, 2, 2)
    assert program(np.zeros((2, 0, 0)))["y"].tolist() == [1, 1]
    inverse, determinant, _ = program(np.eye(2)[None] * 2).values()
    np.testing.assert_array_equal(inverse, np.eye(2, dtype="float16")[None] / 2, strict=True)
    assert determinant == pytest.approx(4)


def test_shapes_that_do_not_fit_are_named():
    g = gx.Graph()
    with pytest.raises(gx.ShapeError, match=r"inv: needs square matrices, but got f32\[2, 3\]"):
        linalg.inv(g.ones((2, 3)))
    with pytest.raises(gx.ShapeError, match=r"cannot solve f32\[2, 2\] for f32\[3\]"):
        linalg.solve(g.ones((2, 2)), g.ones(3))


def test_a_program_with_a_library_call_can_be_tuned():
    g, a = gx.Graph(dtype="float64"), definite(5, 5)
    x = g.input("x", a.shape)
    np.testing.assert_allclose(g.compile(linalg.inv(x @ x) @ x, tune=0.5)(a), np.linalg.inv(a))
