"""A notebook's cell that runs again. tests/full/test_notebooks.py does so in a real kernel."""

import pickle
import sys
from types import SimpleNamespace

import pytest

import graphcore as gx
from graphcore import nn, optim
from graphcore.runtime import cells


class Notebook:
    """Runs cells, and has what graphcore reads of IPython's shell."""

    def __init__(self):
        self.user_ns = {"gx": gx, "nn": nn, "optim": optim, "network": network, "trainer": trainer}
        self.history_manager, self._hooks = SimpleNamespace(input_hist_raw=[""]), []
        self.events = SimpleNamespace(
            register=lambda _, hook: self._hooks.append(hook),
            unregister=lambda _, hook: self._hooks.remove(hook),
        )

    def __getitem__(self, expression):
        return eval(expression, self.user_ns)

    def start(self, text, cell=None):
        self.end()
        self.history_manager.input_hist_raw.append(text)
        self.parent_header = {"metadata": {"cellId": cell}}

    def end(self):
        for hook in list(self._hooks):
            hook()

    def run(self, *texts, cell=None):
        for text in texts:
            self.start(text, cell)
            exec(text, self.user_ns)
            self.end()

    def names(self):
        return [param.name for param in self["g"].parameters()]


@pytest.fixture
def notebook(monkeypatch):
    shell = Notebook()
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setattr(cells, "_replacing", {})
    shell.run("g = gx.Graph(seed=0)")
    yield shell
    shell.end()


def trainer(model):
    loss = model((g := model.parameters()[0].graph).ones((1, 2))).sum()
    opt = optim.SGD(model.parameters())
    return g.compile(loss, updates=opt.step(gx.grad(loss, opt.params)), backend="numpy")


def network(g):
    return nn.Sequential(nn.Linear(g, 2, 2), nn.Linear(g, 2, 1))


def test_the_graph_is_as_if_the_cell_had_run_once(notebook, tmp_path):
    g, fresh = notebook["g"], gx.Graph()
    notebook.run("model = network(g)", "head = nn.Linear(g, 1, 1)", "old = _ = model")
    names = list(gx.state_dict(g))
    notebook.run("model = network(g)", "model = network(g)")
    old, new, head = notebook["old, model, head"]
    assert list(gx.state_dict(g)) == names
    assert g.parameters() == [*new.parameters(), *head.parameters()]
    assert old[0].weight.name == "linear.weight.old"
    gx.save_checkpoint(tmp_path / "run", g)
    again, _ = network(fresh), nn.Linear(fresh, 1, 1)
    gx.load_checkpoint(tmp_path / "run", fresh)
    assert (again[1].weight.get() == new[1].weight.get()).all()
    x = g.ones((1, 2))
    with pytest.warns(gx.LeftOverWarning):
        assert g.compile(old(x) - new(x), backend="numpy")() == old(x).eval() - new(x).eval() != 0


def test_a_cell_that_keeps_its_model_loses_nothing(notebook):
    cell = "if 'model' not in dir(): model = network(g)\nopt = optim.Adam(model.parameters())"
    notebook.run(cell, cell, cell)
    assert notebook["g.parameters() == model.parameters()"]


@pytest.mark.parametrize("graph", ["g", "g := gx.Graph()"])
def test_a_left_over_optimizer_says_so(notebook, graph, tmp_path):
    cell = f"model = network({graph})"
    notebook.run(cell, "opt = optim.Adam(model.parameters())", cell)
    g, model, opt = notebook["g, model, opt"]
    loss = model(g.ones((1, 2))).sum()
    with pytest.raises(gx.UsageError, match="because this optimizer is left over"):
        opt.step(gx.grad(loss, model.parameters()))
    with pytest.raises(gx.UsageError, match="left over"):
        gx.grad(loss, opt.params, missing="zeros")
    if graph == "g":
        with pytest.raises(gx.UsageError, match="optimizer is left over"):
            gx.save_checkpoint(tmp_path / "run", model, opt)


@pytest.mark.parametrize("graph", ["g", "g := gx.Graph()"])
def test_a_left_over_program_warns_once_in_each_run(notebook, graph):
    cell, compile_ = f"model = network({graph})", "train = trainer(model)"
    notebook.run(cell, compile_, "train()", cell)
    with pytest.warns(gx.LeftOverWarning, match="'linear.weight.*earlier run") as warned:
        notebook.run("train(); train()", "train()")
    assert len(warned) == 2
    notebook.run(compile_, "train()")


@pytest.mark.parametrize(
    "texts",
    [
        ["models.append(network(g))"] * 3,
        ["model = network(g); models.append(model); seen = g.parameters()"] * 3,
        ["models = [*models, network(g)]"] * 3,
        ["models = [network(g) for _ in range(3)]"] * 2,
        ["a = network(g)", "b = network(g)", "c = network(g); models = a, b, c"],
    ],
)
def test_models_that_are_kept_have_the_names_of_a_script(notebook, texts):
    notebook.run("models = []")
    notebook.run(*texts, cell="one")
    notebook.run("for each in models: trainer(each)()")
    params = notebook["[param for each in models for param in each.parameters()]"]
    assert notebook["g"].parameters() == notebook.user_ns.get("seen", params) == params
    suffixes = ["", *(f"_{n}" for n in range(1, 6))]
    assert notebook.names() == [f"linear.{x}{n}" for n in suffixes for x in ("weight", "bias")]
    assert len({param.get().tobytes() for param in params}) == 12


def test_models_that_another_cell_collects_are_listed(notebook):
    notebook.run("models = []", *["model = network(g)", "models.append(model)"] * 3)
    assert len(notebook.names()) == 12
    notebook.run("for each in models: trainer(each)()", "del models, each")
    assert notebook["g.parameters() == model.parameters()"]


def test_a_run_that_fails_leaves_the_model_its_names(notebook):
    notebook.run("model = network(g)", cell="one")
    with pytest.raises(ZeroDivisionError):
        notebook.run("model = network(g), 1 / 0", cell="one")
    notebook.run("assert g.tensor('linear.weight') is model[0].weight")
    notebook.run("model = network(g)", cell="one")
    assert (
        notebook["g.parameters() == model.parameters() and model[0].weight.name"] == "linear.weight"
    )


def test_what_the_cell_is_about_to_bind_again_keeps_nothing(notebook):
    cell = "model = network(g); params = g.parameters(); train = trainer(model); train()"
    notebook.run(cell, cell)
    assert notebook["params == model.parameters() == g.parameters()"]


def test_a_model_that_knows_its_graph_does_not_collect_the_next(notebook):
    notebook.run("model = network(g)", "old = [model, g]", "model = network(g)")
    assert notebook["g.parameters() == model.parameters()"]


def test_a_kept_model_is_pickled_and_the_next_keeps_its_names_from_run_to_run(notebook):
    notebook.run("encoder = network(g)", "decoder = network(g)", cell="one")
    names = notebook.names()
    notebook.run("decoder = network(g)", cell="one")
    assert (
        notebook.names() == names == list(gx.state_dict(pickle.loads(pickle.dumps(notebook["g"]))))
    )
    assert notebook["g.parameters() == [*encoder.parameters(), *decoder.parameters()]"]
