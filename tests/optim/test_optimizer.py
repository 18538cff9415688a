import json

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn, optim

ROOT = 5**0.5
# Where two steps from 1, with the gradients 1 and 2 and a rate of 0.1, lead by the formulas.
CASES = [
    (optim.SGD, {}, 0.7),
    (optim.SGD, {"momentum": 0.5}, 0.65),
    (optim.SGD, {"momentum": 0.5, "nesterov": True}, 1 - 0.15 - 0.325),
    (optim.SGD, {"momentum": 0.5, "weight_decay": 1}, 0.8 - 0.38),
    (optim.SGD, {"momentum": 0.5, "weight_decay": optim.Decoupled(1)}, 0.8 - 0.33),
    (optim.Adam, {"betas": (0.5, 0.5), "eps": 1}, 0.95 - 0.1 * (5 / 3) / (3**0.5 + 1)),
    (optim.AdamW, {"betas": (0, 0), "weight_decay": 1, "amsgrad": True}, 0.8 - 0.18),
    (optim.AdaGrad, {"lr_decay": 1}, 0.9 - 0.1 / ROOT),
    (optim.AdaGrad, {"initial_accumulator_value": 4}, 1 - 0.1 / ROOT - 0.2 / 3),
    (optim.RMSprop, {"alpha": 1, "schedule": optim.Warmup(2)}, 0.75),
]


@pytest.fixture
def p():
    return gx.Graph().parameter("p", 1.0)


def two_steps(optimizer, backend):
    [p] = optimizer.params
    step = p.graph.compile(updates=optimizer.step({p: p.graph.input("grad", ())}), backend=backend)
    step(1.0), step(2.0)
    return p.get()


@pytest.mark.parametrize(("kind", "options", "expected"), CASES)
def test_steps_by_the_formulas_and_so_does_a_copy_through_json(p, backend, kind, options, expected):
    optimizer = kind([p], 0.1, **options)
    copy = optim.from_config([p], json.loads(json.dumps(optimizer.config())))
    assert (type(copy), copy.config()) == (kind, optimizer.config())
    for each in optimizer, copy:
        p.set(1)
        assert two_steps(each, backend) == pytest.approx(expected, 1e-6)


def test_every_number_changes_under_a_compiled_step(p):
    optimizer = optim.AdamW([p])
    step = p.graph.compile(updates=optimizer.step({p: p * 3}), backend="numpy")
    optimizer.configure({"lr": 0.1, "eps": 3})
    optimizer.betas, optimizer.weight_decay = (0, 0), 2
    step()
    assert p.get() == pytest.approx(1 - 0.1 * (0.5 + 2))
    assert (optimizer.betas, optimizer.weight_decay) == ((0, 0), optim.Decoupled(2))


def test_reads_the_configs_of_nevermind_neu(p):
    config = {"type": "rmsprop", "learning_rate": 0.5, "alpha": 0.25, "theta": 1e-3}
    optimizer = optim.from_config([p], config)
    assert (optimizer.lr, optimizer.alpha, optimizer.eps) == (0.5, 0.25, 1e-3)


def test_a_bad_config_names_every_fault_and_changes_nothing(p):
    optimizer = optim.Adam([p])
    before = optimizer.config()
    with pytest.raises(gx.GraphError, match=r"no option 'beta'.*; eps must be a number, not '1'"):
        optimizer.configure({"lr": 5, "beta": 0.9, "eps": "1"})
    assert optimizer.config() == before


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"type": "lion"}, """needs a "type" that is one of 'sgd', .* not 'lion'"""),
        ({"lr": 1, "learning_rate": 2}, "learning_rate is another name for lr"),
        ({"theta": -1}, "theta: eps must be finite and at least 0"),
        ({"lr": 10**400}, "lr must be finite"),
        ({"lr": True}, "lr must be a number"),
        ({"amsgrad": "false"}, "amsgrad must be True or False"),
        ({"betas": [0.9]}, "betas must be two numbers"),
        ({"betas": [0.9, 1]}, "betas must be below 1"),
        ({"weight_decay": {"type": "l2"}}, "weight_decay lacks the key 'rate'"),
        ({"schedule": {"type": "cosine", "step": 5}}, "schedule has no key 'step'"),
        ({"schedule": np.cos}, "schedule must be one of optim.Warmup"),
        ({"type": "SGD", "nesterov": True}, "nesterov needs a momentum"),
    ],
)
def test_refuses_a_config(p, config, message):
    with pytest.raises(gx.GraphError, match=message):
        optim.from_config([p], {"type": "adam"} | config)


def test_refuses_an_option_that_would_have_no_effect(p):
    optimizer = optim.AdaGrad([p])
    with pytest.raises(gx.UsageError, match="there is no option 'momentum'"):
        optimizer.momentum = 0.9
    optimizer.step({p: p})
    with pytest.raises(gx.UsageError, match=r"made with initial_accumulator_value=0\.0"):
        optimizer.initial_accumulator_value = 1


@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW, optim.AdaGrad, optim.RMSprop])
def test_a_weight_is_updated_in_the_matmul_of_its_gradient_with_shared_scalars(kind):
    g = gx.Graph()
    model = nn.Sequential(
        nn.Linear(g, 8, 16, bias=False), nn.ReLU(), nn.Linear(g, 16, 4, bias=False)
    )
    grads = gx.grad((model(g.input("x", ("n", 8))) ** 2).sum(), model.parameters())
    updates = kind(model.parameters(), schedule=optim.CosineDecay(9, warmup=2)).step(grads)
    module = g.compile(updates=updates, backend="numpy", passes=["default", "fuse"]).module
    homes = {member.node: group for group in module.groups for member in group}
    for new in (new for new in module.updates.values() if new.ndim):
        assert homes[new][0].node.op.name == "contract"
    costly = [node for node in module.live_nodes() if node.op.name in ("cos", "power")]
    assert [node.shape for node in costly] == [()] * (3 if kind is optim.AdamW else 1)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda p: optim.SGD([p], dampening=0.1), "^SGD: .*'dampening'; its arguments are params"),
        (lambda p: optim.AdamW([p], fused=True), "^AdamW: .*'fused'; its arguments are params"),
        (lambda p: optim.SGD([p]).step(), r"updates=opt\.step\(gx\.grad"),
        (lambda p: optim.SGD([p]).zero_grad(), "always starts from zero"),
        (lambda p: optim.Adagrad, r"use optim\.AdaGrad"),
        (lambda p: optim.Adam([{"params": [p]}]), "one optimizer for each group"),
    ],
)
def test_pytorchs_habits_get_advice(mistake, advice):
    with pytest.raises(gx.GraphError, match=advice):
        mistake(gx.Graph().parameter("w", 1.0))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(("kind", "options", "_"), CASES)
def test_a_16_bit_parameter_is_the_float32_one_rounded(backend, dtype, kind, options, _):
    g = gx.Graph()
    narrow, wide = g.parameter("narrow", np.ones(3, dtype)), g.parameter("wide", [1.0] * 3)
    grads = {p: g.constant([1, 0.5, -2], p.dtype) for p in (narrow, wide)}
    step = g.compile(updates=kind([narrow, wide], 1e-4, **options).step(grads), backend=backend)
    for _ in range(200):
        step()
    assert (narrow.get() == wide.get().astype(dtype)).all()


def test_small_steps_add_up_in_bfloat16_and_start_again_from_a_value_that_is_set(backend):
    g = gx.Graph()
    p = g.parameter("p", np.ones((), "bfloat16"))
    step = g.compile(updates=optim.Adam([p], lr=1e-3).step(gx.grad(p, p)), backend=backend)
    for _ in range(200):
        step()
    assert p.get() == np.asarray(0.8, "bfloat16")
    p.set(0)
    step()
    assert p.get() == np.asarray(-1e-3, "bfloat16")


def test_optimizers_that_take_turns_on_a_16_bit_parameter_add_up_their_steps(tmp_path):
    def run():
        p = gx.Graph().parameter("p", np.ones((), "bfloat16"))
        pair = {name: optim.SGD([p], lr=1e-3) for name in "ab"}
        updates = [opt.step(gx.grad(p, p)) for opt in pair.values()]
        return p, pair, [p.graph.compile(updates=each, backend="numpy") for each in updates]

    for resumed in False, True:
        p, pair, steps = run()
        if resumed:
            gx.load_checkpoint(tmp_path / "run", {"p": p}, pair)
        for step in steps * 50:
            step()
        gx.save_checkpoint(tmp_path / "run", {"p": p}, pair)
    assert p.get() == np.asarray(0.8, "bfloat16")
