import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphcore as gx
from graphcore import optim

DFDX = json.loads(Path(__file__).with_name("rmsprop_dfdx.json").read_text())
"""Expected values from the tests of dfdx 0.13.0 (MIT or Apache-2.0)."""

NUMBERS = {"lr": 0.05, "alpha": 0.8, "eps": 1e-2, "initial_square_avg": 0.3}
CHOICES = {
    "momentum": [None, 0.7],
    "centered": [False, True],
    "weight_decay": [None, optim.L2(0.5), optim.Decoupled(0.5)],
    "eps_in_sqrt": [True, False],
    "skip_zero_grads": [False, True],
}
EVERY = [dict(zip(CHOICES, row, strict=True)) for row in itertools.product(*CHOICES.values())]
START = np.array([1, -2, 0.5, 0, 3])
GRADIENTS = np.random.default_rng(0).normal(size=(6, 5)) * (np.arange(30).reshape(6, 5) % 4 > 0)


def reference(p, gradients, lr, alpha, eps, initial_square_avg, **options):
    """The formulas, one element at a time, in float64."""
    s, a, m, decay = initial_square_avg, 0, 0, options.get("weight_decay")
    for g in gradients:
        if g == 0 and options.get("skip_zero_grads"):
            continue
        if isinstance(decay, optim.L2):
            g = g + decay.rate * p
        v = s = alpha * s + (1 - alpha) * g * g
        if options.get("centered"):
            a = alpha * a + (1 - alpha) * g
            v = s - a * a
        u = g / (v + eps) ** 0.5 if options.get("eps_in_sqrt", True) else g / (v**0.5 + eps)
        if options.get("momentum") is not None:
            u = m = options["momentum"] * m + u
        if isinstance(decay, optim.Decoupled):
            u = u + decay.rate * p
        p = p - lr * u
    return p


def assert_follows_the_formulas(settings, dtype, backend, rtol):
    g = gx.Graph()
    gradient = g.input("gradient", 5, dtype)
    params = [g.parameter("p", START.astype(dtype)) for _ in settings]
    updates = [
        optim.RMSprop(p, **NUMBERS, **options).step({p: gradient})
        for p, options in zip(params, settings, strict=True)
    ]
    step = g.compile(updates=updates, backend=backend)
    for row in GRADIENTS:
        step(row)
    for p, options in zip(params, settings, strict=True):
        pairs = zip(START, GRADIENTS.T, strict=True)
        expected = [reference(start, column, **NUMBERS, **options) for start, column in pairs]
        assert_allclose(p.get().astype(float), expected, rtol, rtol, err_msg=str(options))


def test_every_combination_of_options_follows_the_formulas():
    assert_follows_the_formulas(EVERY, "float64", "numpy", rtol=1e-13)


def test_every_option_follows_them_in_float32(backend):
    assert_follows_the_formulas(EVERY[::9], "float32", backend, rtol=1e-6)


def test_half_parameters_follow_them_with_float32_state(backend):
    assert_follows_the_formulas(EVERY[-1:], "float16", backend, rtol=3e-3)
    p = gx.Graph().parameter("p", np.float16([1]))
    dtypes = {v.name: v.dtype for v in optim.RMSprop([p]).step({p: p})}
    assert dtypes == {"p": np.float16, "p.square_avg": np.float32, "p.master": np.float32}


@pytest.mark.parametrize("case", DFDX["cases"], ids=lambda case: "-".join(case["settings"]))
def test_matches_dfdx(backend, case):
    settings = dict(case["settings"])
    if "decoupled" in settings:
        settings["weight_decay"] = optim.Decoupled(settings.pop("decoupled"))
    g = gx.Graph()
    p = g.parameter("p", [1.0] * 5)
    grads = gx.grad(((p * [0.1, 1, 2, 10, 100]) ** 2).sum(), p)
    step = g.compile(updates=optim.RMSprop([p], **settings).step(grads), backend=backend)
    for expected in case["steps"]:
        step()
        assert_allclose(p.get(), expected, rtol=1e-6)


def test_a_steady_gradient_gives_no_nan_when_centered(backend):
    g = gx.Graph()
    p = g.parameter("p", np.zeros(100, np.float32))
    optimizer = optim.RMSprop([p], alpha=0.3, centered=True)
    gradient = g.constant(np.linspace(1, 100, 100), "float32")
    step = g.compile(updates=optimizer.step({p: gradient}), backend=backend)
    for _ in range(40):
        step()
    assert (p.get() < 0).all()


def test_settings_change_with_no_recompile(backend):
    g = gx.Graph()
    p = g.parameter("p", 0.0)
    optimizer = optim.RMSprop([p], lr=1, alpha=0, eps=0, momentum=0)
    step = g.compile(updates=optimizer.step({p: g.constant(4.0)}), backend=backend)
    step()
    optimizer.lr, optimizer.momentum = 10, 0.5
    step()
    assert (p.get(), optimizer.lr, optimizer.momentum) == (-16, 10, 0.5)


def test_programs_share_the_state_and_other_gradients_are_ignored():
    g = gx.Graph()
    p, other = g.parameter("p", 1.0), g.parameter("other", 1.0)
    optimizer = optim.RMSprop([p, p])
    first, second = (optimizer.step(gx.grad(p * other, [p, other])) for _ in range(2))
    assert [v.name for v in first] == [v.name for v in second] == ["p.square_avg", "p"]
    assert [v.name for v in g.parameters()] == ["p", "other"]


def stepped(p):
    optimizer = optim.RMSprop([p])
    optimizer.step({p: p})
    return optimizer


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda p: optim.RMSprop([p]).step({}), """'p' has no gradient; .*missing="zeros\""""),
        (lambda p: optim.RMSprop([p]).step(p), "step takes what gx.grad returns"),
        (lambda p: optim.RMSprop([p]).step({p: p.sum()}), r"cannot be f32\[\]"),
        (lambda p: optim.RMSprop([p]).step({p: gx.Graph().ones(2)}), "another graph"),
        (lambda p: optim.RMSprop([]), "there are no parameters"),
        (lambda p: optim.RMSprop(p.graph), r"takes parameters, as in model.parameters\(\)"),
        (lambda p: optim.RMSprop([p, np.ones(2)]), "needs a tensor, not ndarray"),
        (lambda p: optim.RMSprop([p * 2]), "is not a float variable"),
        (lambda p: optim.RMSprop([p, gx.Graph().parameter("q", 1.0)]), "another graph"),
        (lambda p: optim.RMSprop([p], lr=-1), "lr must be finite and at least 0, not -1"),
        (lambda p: optim.RMSprop([p], lr="fast"), "lr must be a number"),
        (
            lambda p: optim.RMSprop([p], alpha=1.5),
            "alpha must be finite and at least 0 and at most 1",
        ),
        (lambda p: optim.RMSprop([p], eps=np.nan), "eps must be finite"),
        (lambda p: optim.RMSprop([p], initial_square_avg=-1), "initial_square_avg must be"),
        (lambda p: optim.RMSprop([p], weight_decay=0.5), r"optim.L2\(0.5\) or optim.Decoupled"),
        (lambda p: optim.RMSprop([p], weight_decay=optim.L2(-1)), "weight_decay must be finite"),
        (lambda p: setattr(stepped(p), "momentum", 0.9), "made without momentum"),
    ],
)
def test_refuses(use, message):
    with pytest.raises(gx.GraphError, match=f"RMSprop: .*{message}"):
        use(gx.Graph().parameter("p", [1.0, 2.0]))
