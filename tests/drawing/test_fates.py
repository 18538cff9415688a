"""What the page is told that a pass made of each node."""

from dataclasses import replace

import numpy as np

import graphcore as gx
from examples import digits
from graphcore.backend import find_backend
from graphcore.cli.history import rewrites
from graphcore.drawing.description import describe
from graphcore.drawing.fates import fates
from graphcore.ir import Module, lineage, ops
from graphcore.language.snapshot import snapshot
from graphcore.runtime.pipelines import pipeline


def steps(module, *passes):
    """Yields each pass's name, the nodes before and after it, and the fates."""
    backend = find_backend("numba")
    for name, _, after, record in rewrites(module, pipeline(passes, backend.passes), backend):
        old, new = describe(module), describe(after)
        yield name, old["nodes"], new["nodes"], fates(record, (module, old), (after, new))
        module = after


def changed(outputs, name):
    """Lists `(old op, fate, new op, rule)` for what a pass did not keep, and what it added."""
    module = Module.of(y.node for y in outputs)
    _, old, new, found = next(step for step in steps(module, name) if step[0] != "prepare")
    rows = [
        (node["op"], fate, None if at is None else new[at]["op"], found.rules.get(place))
        for place, (node, fate, at) in enumerate(zip(old, *found[:2], strict=True))
        if fate != "kept" and node["name"]
    ]
    added = [at for at in found.added if new[at]["name"]]
    return rows, {(new[at]["op"], old[found.origins[at]]["op"]) for at in added}


def test_every_relu_and_product_of_one_line_keeps_its_identity():
    loss, updates = digits.training_step()
    module = snapshot(loss.graph, [loss], updates)
    first = describe(module)["nodes"]
    followed = {at: at for at, node in enumerate(first) if node["op"] in ("relu", "contract")}
    for _, old, new, found in steps(module, "default"):
        for at, (fate, successor) in enumerate(zip(*found[:2], strict=True)):
            if fate == "kept":
                assert [old[at][k] for k in ("op", "attrs", "type")] == [
                    new[successor][k] for k in ("op", "attrs", "type")
                ]
                assert found.origins[successor] == at
        followed = {start: found.successors[at] for start, at in followed.items()}
    assert len(set(followed.values())) == len(followed) == 10
    for start, at in followed.items():
        assert new[at]["op"] == {"relu": "maximum", "contract": "contract"}[first[start]["op"]]
        assert new[at]["type"] == first[start]["type"]


def test_tells_rewritten_added_merged_and_removed_apart():
    x = gx.Graph().input("x", ("n",))
    rows, added = changed([gx.nn.silu(x)], "inline")
    assert [row[:2] for row in rows] == [("silu", "rewritten")]
    assert {origin for _, origin in added} == {"silu"}
    assert changed([gx.exp(x) + gx.exp(x)], "cse") == ([("exp", "merged", "exp", None)], set())
    [(*fate, rule)], _ = changed([gx.exp(x * 1)], "simplify")
    assert fate == ["mul", "merged", "input"]
    assert hasattr(gx.compilers.simplify, rule)

    unused = replace(Module.of([gx.exp(x).node, x.node]), outputs=(x.node,))
    [(*_, found)] = steps(unused, "dead_code")
    assert (found.fates, found.successors) == (["kept", "removed"], [0, None])


def test_follows_the_pieces_of_a_pattern_into_what_absorbs_them():
    x = gx.Graph().input("x", (2, 5, 5))
    q = gx.tanh(x)
    scores = q @ q.mT
    weights = gx.exp(scores - scores.max(-1, keepdims=True))
    y = (weights / weights.sum(-1, keepdims=True)) @ x
    _, old, new, found = next(steps(Module.of([y.node]), "recover"))
    pieces = {old[at]["op"] for at in found.absorbed}
    assert pieces >= {"contract", "max", "sub", "exp", "sum", "div"}
    assert pieces.isdisjoint({"input", "tanh"})
    assert {new[at]["op"] for at in found.absorbed.values()} == {"attention"}


def test_follows_a_node_in_and_out_of_a_loop():
    g = gx.Graph()
    w, xs = g.input("w", (2,)), g.input("xs", ("n", 2))
    y, _ = gx.scan(lambda h, row: (gx.tanh(h * gx.exp(w) + row), None), w, xs)
    [(_, old, new, found)] = steps(Module.of([y.node]), "loops")
    pairs = {
        x["op"]: new[at] for x, at in zip(old, found.successors, strict=True) if at is not None
    }
    assert all(pairs[op]["op"] == op for op in ("exp", "mul", "add", "tanh", "scan"))
    assert ("region" in pairs["exp"], "region" in pairs["tanh"]) == (False, True)


def test_follows_a_pass_that_builds_its_module_by_hand():
    @gx.Pass
    def by_hand(module):
        new = {}
        for node in module.nodes:
            rebuilt = node.with_operands(map(new.__getitem__, node.operands))
            new[node] = ops.sin(*rebuilt.operands) if node.op is ops.cos else rebuilt
        return Module.of(map(new.__getitem__, module.outputs))

    x = gx.Graph().input("x", (2,))
    rows, _ = changed([gx.exp(-gx.cos(x)), gx.cos(x + np.float32(1))], by_hand)
    assert sorted(row[:3] for row in rows if row[2]) == [
        ("cos", "rewritten", "sin"),
        ("neg", "rewritten", "neg"),
    ]


def test_an_ordinary_compile_records_nothing(monkeypatch):
    monkeypatch.delattr(lineage.Lineage, "add")
    g = gx.Graph()
    assert g.compile(gx.nn.relu(g.input("x", ()) * 1), backend="numpy")(-2) == 0


def test_what_is_done_before_the_passes_is_credited_with_none_of_their_rules():
    x = gx.Graph().input("x", (4,))
    module = Module.of([ops.exp(ops.copy((x * 1).node))])
    rules = {name: set(found.rules.values()) for name, *_, found in steps(module, "simplify")}
    assert rules == {"prepare": set(), "simplify": {"identity"}}
