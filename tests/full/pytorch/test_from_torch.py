"""`gx.from_torch` and `.pt2` files give ordinary graphs."""

import base64
import copy
import gzip
import json
import pickle
import re
import zipfile
from operator import itemgetter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional
from torch.testing import assert_close

import graphcore as gx
from benchmarks.torch_models import example, first_result
from graphcore import optim
from graphcore.cli import main
from tests.processes import finished, started


class Model(nn.Module):
    """It has ties, frozen weights, both kinds of buffer, a constant, and a part under no_grad."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(80, 64, padding_idx=0), nn.Linear(64, 80)
        self.head.weight = self.embedding.weight
        self.frozen, self.norm = nn.Linear(64, 64).requires_grad_(False), nn.BatchNorm1d(64)
        self.register_buffer("shift", torch.randn(64), persistent=False)
        self.scale = torch.rand(64)

    def forward(self, ids, times=2):
        x = self.norm(self.frozen(self.embedding(ids)).transpose(1, 2)).relu_().transpose(1, 2)
        with torch.no_grad():
            centre = x.mean(1, keepdim=True)
        return {
            "logits": self.head((x - centre) * self.scale + self.shift) / times,
            "centre": centre,
        }


def ids(*shape):
    return torch.randint(80, shape)


SHAPES = {"ids": {0: Dim("batch", max=16), 1: Dim("length")}}


def exported(model):
    return torch.export.export(model, (ids(3, 5),), dynamic_shapes=SHAPES)


@pytest.fixture
def pt2(tmp_path):
    torch.export.save(exported(model := Model().eval()), path := tmp_path / "model.pt2")
    return model, path


def matches(graph, model, backend=None, **inputs):
    found = graph.compile(backend=backend)(**{k: x.numpy() for k, x in inputs.items()})
    with torch.no_grad():
        assert_close(
            {k: torch.from_numpy(x) for k, x in found.items()},
            model(**inputs),
            atol=1e-4,
            rtol=1e-4,
        )


def test_it_has_pytorchs_names_and_roles(backend):
    g = gx.from_torch(model := Model().eval(), ids(3, 5), dynamic_shapes=SHAPES)
    assert g.inputs["ids"].shape == ("batch", "length")
    assert gx.state_dict(g).keys() == model.state_dict().keys()
    assert {x.name for x in g.parameters()} == {
        k for k, x in model.named_parameters() if x.requires_grad
    }
    assert g.tensor("head.weight") is g.tensor("embedding.weight")
    assert np.array_equal(g.tensor("shift").get(), model.shift)
    for shape in (1, 1), (7, 9):
        matches(g, model, backend, ids=ids(*shape))
    with pytest.raises(gx.ShapeError, match="exported for batch from 0 to 16"):
        g.compile()(ids=ids(17, 2).numpy())


def test_fifty_steps_of_fine_tuning_match_and_the_weights_go_back():
    model, batches = Model().train(), ids(50, 4, 6)
    g, theirs = gx.from_torch(model, batches[0]), copy.deepcopy(model)
    loss = gx.nn.cross_entropy(g.outputs["logits"].reshape(-1, 80), g.inputs["ids"].ravel())
    ours = optim.SGD(g.parameters(), lr=0.02, momentum=0.9)
    step = g.compile(loss, updates=ours.step(gx.grad(loss, g.parameters())))
    optimizer = torch.optim.SGD(theirs.parameters(), lr=0.02, momentum=0.9)
    for batch in batches:
        optimizer.zero_grad()
        expected = functional.cross_entropy(theirs(batch)["logits"].flatten(0, 1), batch.flatten())
        expected.backward()
        optimizer.step()
        assert step(batch.numpy()) == pytest.approx(expected.item(), rel=1e-3)
    model.load_state_dict(gx.state_dict(g))
    assert_close(model.state_dict(), theirs.state_dict(), atol=1e-3, rtol=1e-3)
    assert model.norm.num_batches_tracked == 50


def test_dims_have_their_names_however_the_examples_are_given():
    class Pair(nn.Module):
        def forward(self, a, b):
            return a.sum() + b.sum()

    n, m, a, b = Dim("n"), Dim("m"), torch.ones(3, 2), torch.ones(8)
    for examples in (a, b), {"b": b, "a": a}:
        g = gx.from_torch(Pair(), examples, dynamic_shapes={"a": (n, None), "b": {0: 2 * m}})
        assert (g.inputs["a"].shape, g.inputs["b"].shape) == (("n", 2), (2 * g.dim("m"),))


@pytest.mark.parametrize("name", ["llama", "convnext", "tagger"])
@pytest.mark.filterwarnings("ignore:The tensor attributes self.lstm")
def test_gradients_match_on_whole_models(name):
    model, inputs = example(name)
    g = gx.from_torch(model.eval(), inputs)
    grads = gx.grad((next(iter(g.outputs.values())) ** 2).mean(), g.parameters())
    found = g.compile({x.name: dx for x, dx in grads.items()})(
        {k: inputs[k].numpy() for k in g.inputs}
    )
    first_result(model(**inputs)).square().mean().backward()
    expected = {key: x.grad for key, x in model.named_parameters()}
    most = max(float(x.abs().max()) for x in expected.values())
    assert_close(
        {k: torch.from_numpy(x) for k, x in found.items()}, expected, atol=1e-4 * most, rtol=0
    )


def test_quantised_and_saved_it_runs_with_no_pytorch(tmp_path):
    g = gx.from_torch(model := Model().eval(), {"ids": (x := ids(2, 3))})
    g.save(tmp_path / "small.gxb", gx.quantize_weights(g.outputs))
    g.save(tmp_path / "whole.gxb")
    assert (tmp_path / "small.gxb").stat().st_size < 0.7 * (tmp_path / "whole.gxb").stat().st_size
    script = f"""
        import sys
        sys.modules["torch"] = None
        import graphcore as gx
        print(gx.load(sys.argv[1]).compile()(ids={x.tolist()})["logits"].tolist())
    """
    found = torch.tensor(json.loads(finished(started(script, tmp_path / "small.gxb"))[0]))
    assert_close(found, model(x)["logits"].detach(), atol=0.3, rtol=0)


def test_draws_come_from_the_graph_and_it_saves_with_its_state_updates(tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(500), nn.Dropout(0.5))
    gx.from_torch(model, x := torch.randn(4, 500) + 3).save(tmp_path / "model.gxb")
    run = (g := gx.load(tmp_path / "model.gxb")).compile(*g.outputs.values())
    first, second = run(x.numpy()) == 0, run(x.numpy()) == 0
    assert 0.45 < first.mean() < 0.55
    assert (first != second).any()
    model(x), model(x)
    assert_close(torch.from_numpy(g.tensor("0.running_mean").get()), model[0].running_mean)


def test_bfloat16_weights_go_both_ways():
    model = nn.Linear(3, 2).bfloat16()
    g, before = gx.from_torch(model, torch.ones(3).bfloat16()), model.weight.clone()
    g.tensor("weight").set(-g.tensor("weight").get())
    model.load_state_dict(gx.state_dict(g))
    assert torch.equal(model.weight, -before)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return {"y": self.function(x)}


def both_ways(model, x, dynamic_shapes, folder):
    program = torch.export.export(model, (x,), dynamic_shapes=dynamic_shapes)
    torch.export.save(program, folder / "model.pt2")
    return gx.from_torch(program), gx.load(folder / "model.pt2")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.shape[0] ** 0.5 + x.max().item(),
        lambda x: torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, [x]),
        lambda x: torch.cat([part * 2 for part in x.split([1, 2], 1)] + list(x.chunk(1)), 1),
        lambda x: functional.interpolate(x.t()[None], scale_factor=1.5).clamp(max=float("inf")),
        lambda x: x[:, [2, 0]].t().double(),
    ],
)
def test_programs_and_their_files_agree_at_other_sizes(function, tmp_path):
    for g in both_ways(
        model := Function(function), torch.randn(6, 3), [{0: Dim.DYNAMIC}], tmp_path
    ):
        for x in torch.rand(4, 3), -torch.rand(9, 3):
            matches(g, model, x=x)


@pytest.mark.parametrize("groups", [1, 4])
def test_a_convolution_takes_every_size_that_its_dims_allow(groups, tmp_path):
    model, shapes = nn.Conv2d(4, 8, 3, groups=groups), ({0: Dim("n"), 2: Dim("h", min=4)},)
    exported = torch.export.export(model, (torch.randn(2, 4, 9, 9),), dynamic_shapes=shapes)
    torch.export.save(exported, tmp_path / "m.pt2")
    program = gx.load(tmp_path / "m.pt2").compile(backend="numpy")
    for x in torch.randn(17, 4, 5, 9), torch.randn(1, 4, 700, 9):
        [found] = program(x).values()
        assert_close(torch.from_numpy(found), model(x))


def test_a_branch_that_export_took_on_a_size_holds_at_each_call(tmp_path):
    model = Function(lambda x: x + 1 if x.shape[0] % 2 else x - 1)
    for g in both_ways(model, torch.ones(5), [{0: Dim.AUTO}], tmp_path):
        matches(g, model, x=torch.ones(7))
        with pytest.raises(gx.ShapeError, match="exported for sizes"):
            g.compile()(np.ones(4))


@pytest.mark.filterwarnings("ignore:.*LeafSpec")
def test_a_program_that_is_functional_already_keeps_its_writes(tmp_path):
    model, x = nn.BatchNorm1d(3), torch.randn(4, 3)
    program = torch.export.export(model, (x,)).run_decompositions()
    torch.export.save(program, tmp_path / "model.pt2")
    graphs = gx.from_torch(program), gx.load(tmp_path / "model.pt2")
    model(x)
    for g in graphs:
        g.compile()(x.numpy())
        assert_close(torch.from_numpy(g.tensor("running_var").get()), model.running_var)


def test_an_assertion_still_fails():
    def function(x):
        torch._assert_async((x > 0).all(), "it is not positive")
        return x.log()

    with pytest.raises(gx.UsageError, match="it is not positive"):
        gx.from_torch(Function(function), torch.ones(2)).compile()([1, -1])


def test_what_it_cannot_take_is_named():
    with pytest.raises(gx.GraphError, match=r"aten\.i0, aten\.special_i1; torch\.compile"):
        gx.from_torch(Function(lambda x: torch.special.i1(x).sin() + (x * 2).i0()), torch.ones(2))
    with pytest.raises(gx.GraphError, match="device meta"):
        gx.from_torch(nn.Linear(2, 2, device="meta"), torch.ones(2, device="meta"))
    with pytest.raises(gx.UsageError, match="example inputs"):
        gx.from_torch(nn.ReLU())
    with pytest.raises(gx.DTypeError, match=r"gx\.from_torch"):
        nn.Linear(2, 2)(gx.Graph().input("x", 2))


def test_a_file_loads_as_the_program_does_and_graphc_opens_it(pt2, tmp_path):
    model, path = pt2
    g, x = gx.load(path), ids(2, 7)
    assert gx.state_dict(g).keys() == model.state_dict().keys()
    assert len(g.parameters()) == 4
    matches(g, model, ids=x)
    np.save(tmp_path / "ids.npy", x.numpy())
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(path), "--input", f"ids={tmp_path}/ids.npy", "-o", f"{tmp_path}/y.npz"])
    assert_close(
        torch.from_numpy(np.load(tmp_path / "y.npz")["logits"]),
        model(x)["logits"],
        atol=1e-4,
        rtol=0,
    )


def edited(path, changes):
    """Writes the archive again. `changes` has a function for the ends of some members' names."""
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    with zipfile.ZipFile(path, "w") as file:
        for name, data in members.items():
            new = next(
                (change(data) for end, change in changes.items() if name.endswith(end)), data
            )
            assert new != data or not name.endswith(tuple(changes))
            file.writestr(name, new)
    return path


def in_json(key, change):
    def edit(data):
        whole = json.loads(data)
        change(whole[key] if key else whole)
        return json.dumps(whole)

    return edit


class Touch:
    """Makes a file, if it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("touched"),)


CODE = "open('touched', 'w')"


def first_op(name):
    return in_json("graph_module", lambda x: x["graph"]["nodes"][0].update(target=name))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sample_inputs/model.pt": lambda _: pickle.dumps(Touch())}, None),
        (
            {
                "weight_0": lambda _: pickle.dumps(Touch()),
                "weights_config.json": lambda x: x.replace(
                    b'"use_pickle": false', b'"use_pickle": true'
                ),
            },
            "is pickled",
        ),
        ({"model.json": in_json(None, lambda x: x.update(guards_code=[CODE]))}, "the formula"),
        (
            {"model.json": lambda x: x.replace(b"Symbol(", f"{CODE} or Symbol(".encode())},
            "the formula",
        ),
        ({"model.json": first_op("os.system")}, "'os.system' is not supported"),
        ({"model.json": first_op("torch.ops.aten.from_file.default")}, "not supported"),
        ({"model.json": first_op("torch.ops.aten.save.default")}, "not supported"),
        ({"model.json": lambda x: x[:-9]}, "malformed"),
        ({"weight_0": lambda x: x[:-4]}, "malformed"),
    ],
)
def test_no_code_of_a_file_runs_and_damage_is_named(pt2, changes, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if message:
        with pytest.raises(gx.GraphError, match=message):
            gx.load(edited(pt2[1], changes))
    else:
        matches(gx.load(edited(pt2[1], changes)), pt2[0], ids=ids(2, 2))
    assert not Path("touched").exists()


def test_a_file_that_is_cut_short_or_changed_is_refused(pt2):
    data = bytearray(pt2[1].read_bytes())
    data[1000] ^= 1
    for damaged in data, data[:-100], b"":
        pt2[1].write_bytes(damaged)
        with pytest.raises(gx.GraphError, match="damaged"):
            gx.load(pt2[1])


def rounded_unseen(x):
    y = x * 2
    with torch.no_grad():
        y[1:].round_()
    return y * y + x


def rounded_through_detach(x):
    y = x * 2
    y.detach().round_().add_(1)
    return y * y


@pytest.mark.parametrize(
    "function",
    [
        rounded_unseen,
        rounded_through_detach,
        lambda x: functional.softplus(x, 100) + functional.selu(x) + functional.celu(x, 2),
        lambda x: functional.binary_cross_entropy(x.sigmoid(), torch.ones(6), reduction="none"),
        lambda x: x.sinc() + x.fmod(2) + x.fmax(x * 0) + x.median(),
        lambda x: x.atan2(x * 2) + x.xlogy(x.abs() + 2) + x.div(x + 1, rounding_mode="trunc"),
        lambda x: x.scatter_reduce(0, torch.tensor([1, 2, 2, 2]), x[1:5] * 1, "amax"),
        lambda x: functional.embedding(
            torch.tensor([1, 1, 2]), x[:, None], scale_grad_by_freq=True
        ),
    ],
)
def test_gradients_at_the_edges_are_pytorchs(function):
    x = torch.tensor([-200, 0, 0.3, 0.3, 20, 100], requires_grad=True)
    g = gx.from_torch(Function(function), x)
    y, [own] = g.outputs["y"], g.inputs.values()
    found = g.compile([y, gx.grad(y.sum(), [own])[own]])(x.detach().numpy())
    expected = function(x), *torch.autograd.grad(function(x).sum(), x)
    assert_close(tuple(map(torch.from_numpy, found)), expected)


def test_tensors_that_overlap_are_refused_if_one_changes():
    model = nn.Linear(2, 2)
    model.register_buffer("row", model.weight.detach()[0])
    with pytest.raises(gx.GraphError, match="'weight' and 'row' share memory"):
        gx.from_torch(model, torch.ones(2))
    assert len(gx.from_torch(model.requires_grad_(False), torch.ones(2)).outputs) == 1
    whole = torch.randn(2, 3)
    model = nn.Linear(2, 2)
    model.weight, model.bias = nn.Parameter(whole[:, :2]), nn.Parameter(whole[:, 2])
    assert len(gx.from_torch(model, torch.ones(2)).parameters()) == 2


def test_a_check_on_a_number_and_the_least_size_of_a_dim_hold():
    def function(x):
        torch._check(x.long().sum().item() < 10)
        return x * 2

    run = gx.from_torch(Function(function), torch.ones(3), dynamic_shapes=[{0: Dim("n", min=2)}])
    assert run.compile()([1, 2])["y"].tolist() == [2, 4]
    with pytest.raises(gx.UsageError, match="assert"):
        run.compile()([5, 6])
    with pytest.raises(gx.ShapeError, match="n from 2"):
        run.compile()([1])


def test_inputs_have_the_names_of_forward(tmp_path):
    class Nested(nn.Module):
        def forward(self, X, rest, *more):
            return {"y": X + rest[0] + rest[1]["Mask"] + more[0] + more[1]}

    n, a = {0: Dim("n")}, [torch.ones(3) for _ in range(5)]
    shapes = {"X": n, "rest": [n, {"Mask": n}], "more": (n, n)}
    arguments = a[0], [a[1], {"Mask": a[2]}], *a[3:]
    program = torch.export.export(Nested(), arguments, dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    for g in gx.from_torch(program), gx.load(tmp_path / "model.pt2"):
        assert list(g.inputs) == ["X", "rest_0", "rest_1_Mask", "more_0", "more_1"]
        assert g.compile()(**dict.fromkeys(g.inputs, np.ones(2)))["y"].tolist() == [5, 5]


def test_results_keep_any_name_or_are_refused(tmp_path):
    class Named(nn.Module):
        def forward(self, x):
            torch._assert_async(x.sum() > 0, text)
            return {text: x + 1}

    text = "'\"\n); raise SystemExit #"
    for g in both_ways(Named(), torch.ones(2), None, tmp_path):
        assert g.compile()([1, 2])[text].tolist() == [2, 3]
    with pytest.raises(gx.GraphError, match=r"have the name 'y\.a\.b'"):
        gx.from_torch(Function(lambda x: {"a.b": x + 1, "a": {"b": x + 2}}), torch.ones(2))


def test_a_file_cannot_ask_for_endless_arithmetic(pt2):
    def change(module):
        inputs = [{"name": name, "arg": {"as_int": 10**9}, "kind": 1} for name in "ab"]
        outputs = [{"as_sym_int": {"as_name": "huge"}}]
        node = {"target": "_operator.pow", "inputs": inputs, "outputs": outputs, "metadata": {}}
        module["graph"]["nodes"].insert(0, node)

    with pytest.raises(gx.GraphError, match="are not sizes"):
        gx.load(edited(pt2[1], {"model.json": in_json("graph_module", change)}))


def test_a_page_quotes_a_files_own_record_and_no_file_that_it_names(pt2, tmp_path, capfd):
    private = tmp_path / "private.py"
    private.write_text("key = 'private'")

    def change(module):
        for node in module["graph"]["nodes"]:
            trace = f'File "{private}", line 1, in forward\n    return recorded(x)'
            node["metadata"]["stack_trace"] = trace

    path = edited(pt2[1], {"model.json": in_json("graph_module", change)})
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["dump", str(path), "--format", "html", "--stage", "graph"])
    [packed] = re.findall(r">(H4sI[^<]*)<", capfd.readouterr().out)
    lines = json.loads(gzip.decompress(base64.b64decode(packed)))["lines"]
    assert lines[f"{private}:1"] == "return recorded(x)"


def test_a_files_nodes_have_their_own_names_and_places(pt2, capfd):
    _, path = pt2
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["dump", str(path), "--format", "json"])
    nodes = json.loads(capfd.readouterr().out)["nodes"]
    assert {node["source"]["file"] for node in nodes} == {str(path), __file__}
    fields = itemgetter("name", "op", "layer", "layer_type")
    named = {fields(node["model_node"]) for node in nodes if "model_node" in node}
    assert named >= {
        ("ids", "input", "", ""),
        ("linear", "aten.linear.default", "frozen", "Linear"),
        ("linear_1", "aten.linear.default", "head", "Linear"),
    }
