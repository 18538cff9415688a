"""Sends programs and models to other processes."""

import multiprocessing
import operator
from concurrent.futures import ProcessPoolExecutor

import joblib
import numpy as np
from joblib.externals.loky import get_reusable_executor
from numpy.testing import assert_allclose

import graphcore as gx
from graphcore import nn, optim

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")


@gx.scalar_op(gradient=lambda g, y, x: 2 * g * x)
def squared(x):
    return x * x


@gx.Pass
def unchanged(module):
    return module


def training():
    g = gx.Graph(seed=0)
    model = nn.Sequential(nn.Linear(g, 3, 4), nn.Dropout(0.5))
    loss = squared(model(g.input("x", ("n", 3)), training=True)).mean()
    updates = optim.Adam(model.parameters(), lr=0.1).step(gx.grad(loss, model.parameters()))
    return model, g.compile(loss, updates=updates, passes=[unchanged, "default"])


def test_a_spawned_process_goes_on_with_a_run():
    _, step = training()
    step(X)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_allclose(pool.submit(operator.call, step, X).result(), step(X), rtol=1e-6)


def test_joblib_trains_a_model_elsewhere_and_stores_it(tmp_path):
    def fit(model, step):
        for _ in range(3):
            step(X)
        return model

    model, step = training()
    try:
        [trained] = joblib.Parallel(2, max_nbytes=1)([joblib.delayed(fit)(model, step)])
    finally:
        get_reusable_executor().shutdown()
    joblib.dump(trained, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_allclose(loaded[0].weight.get(), fit(model, step)[0].weight.get(), rtol=1e-5)
    loaded[0].bias.set(np.zeros(4))
