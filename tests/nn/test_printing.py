"""`print(model)`."""

import re
from pathlib import Path

import graphcore as gx
from graphcore import nn


def test_prints_what_the_docs_show():
    g = gx.Graph()
    model = nn.Sequential(nn.Linear(g, 64, 32), nn.ReLU(), nn.Linear(g, 32, 10))
    assert f"```text\n{model}\n```" in (Path(__file__).parents[2] / "docs/notebooks.md").read_text()


def test_counts_each_trainable_weight_once():
    g, model = gx.Graph(), nn.Module()
    model.blocks = [nn.Linear(g, 2, 2, bias=False), gx.remat(nn.Linear(g, 2, 3, bias=False))]
    model.extra = {"tied": model.blocks[0].weight, "a\nb": g.state("count", 0), "f": nn.relu}
    model.drop, model.parent = nn.Dropout(0.25), model
    assert re.sub(r"(\S) +", r"\1 ", str(model)).split("\n") == [
        "Module() 10",
        "  blocks.0: Linear(in_features=2, out_features=2) 4",
        "    weight: f32[2, 2] 4",
        "  blocks.1: Linear(in_features=2, out_features=3) 6",
        "    weight: f32[3, 2] 6",
        "  extra.tied: the same as blocks.0.weight",
        "  extra.a\\nb: i64[], not trained",
        "  extra.f: relu",
        "  drop: Dropout(p=0.25)",
        "  parent: the same as the whole",
    ]
