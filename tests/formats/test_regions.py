"""Loops and branches in graph files, dumps and drawings."""

import json

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.cli import main
from graphcore.errors import InvalidModuleError
from graphcore.ir.text.parser import parse_module


def model(g):
    norm, xs = nn.BatchNorm1d(g, 2), g.input("xs", ("n", 3, 2))

    def step(total, x):
        y = nn.dropout(norm(x * g.constant([1.0, 2.0]), training=True), training=True)
        halved = gx.while_loop(lambda t: t > 2, lambda t: t / 2, total, max_steps=5)
        return gx.cond(y.sum() > 0, lambda: halved + y[0, 0], gx.remat(lambda: halved * 3)), y

    total, ys = gx.scan(step, 1.0, xs)
    return {"total": total + norm(xs[0], training=True).max(), "ys": ys}


DATA = np.random.default_rng(0).normal(size=(4, 3, 2))


@pytest.mark.parametrize("name", ["model.gx", "model.gxb"])
def test_a_round_trip_keeps_draws_updates_and_gradients(name, tmp_path):
    def results(g, outputs):
        xs = g.tensor("xs")
        program = g.compile([outputs, gx.grad(outputs["total"], xs)], backend="numpy")
        found = [[*own.values(), *slope.values()] for own, slope in (program(DATA), program(DATA))]
        return found, [variable.get() for variable in gx.state_set(g)]

    outputs = model(g := gx.Graph(seed=0))
    g.save(tmp_path / name, outputs)
    loaded = gx.load(tmp_path / name)
    np.testing.assert_equal(results(loaded, loaded.outputs), results(g, outputs))


def graphc(*arguments):
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, arguments)))


def test_graphc_optimizes_dumps_and_draws_them(tmp_path, capfd):
    source, optimized = tmp_path / "model.gx", tmp_path / "optimized.gx"
    (g := gx.Graph(seed=0)).save(source, model(g))
    graphc("optimize", source, "-o", optimized)
    found, wanted = (gx.load(x).compile(backend="numpy")(DATA) for x in (optimized, source))
    np.testing.assert_allclose(found["total"], wanted["total"], 1e-5)

    capfd.readouterr()
    graphc("dump", source, "--format", "json")
    nodes = json.loads(capfd.readouterr().out)["nodes"]
    assert all(x < at for at, node in enumerate(nodes) for x in node["operands"])
    assert any(" / if_true of cond" in node.get("region", "") for node in nodes)
    graphc("dump", source, "--format", "dot")
    assert 'label="body of scan %' in capfd.readouterr().out
    graphc("dump", source, "--stage", "kernels", "--backend", "cuda", "--format", "dot")
    assert "in scan/while: div" in capfd.readouterr().out.replace("mul", "div")


BODY = 'region body {\n%c = input "c" : f32[]\nreturn %c\n}\n'
LOOP = "%y = scan %x {carries=1, slices=0, length=2, reverse=false}\n"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (LOOP, "the attribute body, which scan needs"),
        (BODY + "%y = exp %x\n", "exp: takes no region body"),
        (BODY, "the node that the region above is for"),
        (BODY + BODY + LOOP, "the attribute that the region is for"),
        (BODY.replace("return %c", "return %x") + LOOP, "the name of an earlier node"),
        (BODY.replace("input", "variable") + LOOP, "a region reads only its inputs"),
        (BODY.replace("f32[]", "i32[]") + LOOP, "the arguments must be"),
        (BODY + LOOP.replace("carries=1", "carries=2"), "are not 2 carries"),
        (BODY + LOOP.replace("length=2", "length=-1"), "length is negative"),
        ('region body {\n%x = input "x" : f32[]\n', "cut short"),
        ("region body {\n" * 13, "the depth of regions"),
    ],
)
def test_bad_text(text, complaint):
    with pytest.raises(InvalidModuleError, match=complaint):
        parse_module(f'%x = input "x" : f32[]\n{text}return %x\n')
