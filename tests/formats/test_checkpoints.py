import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import graphcore as gx
from graphcore import nn, optim
from graphcore.ir.dtypes import SHORT_NAMES
from graphcore.language.tensor import slot_of
from tests.formats import runs
from tests.formats.runs import Run

OPTIMIZERS = {
    "adamw": runs.adamw,
    "sgd": lambda params: optim.SGD(params, 0.1, 0.9, schedule=optim.StepDecay(4, 0.5)),
    "adagrad": lambda params: optim.AdaGrad(params, 0.1, 0.1, initial_accumulator_value=0.5),
    "rmsprop": lambda params: optim.RMSprop(params, momentum=0.5, centered=True),
}
PARTS = {
    "module": lambda run: (run.model, run.optimizer),
    "dicts": lambda run: ({"net": run.model}, {"main": run.optimizer}),
    "graph": lambda run: (run.g, run.optimizer),
    "graph alone": lambda run: (run.g,),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def test_a_run_resumed_in_a_new_process_is_bit_identical(path):
    """That one has another seed and the optimizer's defaults, and builds after the load."""
    run = Run(seed=1, backend="numba").build()
    run.epochs(0, 1)
    gx.save_checkpoint(path, run.model, run.optimizer, metadata={"epochs": 2})
    resumed = subprocess.check_output([sys.executable, runs.__file__, path], text=True)
    assert resumed.split() == run.epochs(2, 3)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_resumed_run_is_bit_identical(tmp_path, kind):
    """Each way of saving goes into a run that is not built yet, and into one that has gone on."""
    run, used = (Run(make=OPTIMIZERS[kind]).build() for _ in range(2))
    run.optimizer.lr = 0.07
    run.epochs(0)
    for name, parts in PARTS.items():
        gx.save_checkpoint(tmp_path / name, *parts(run))
    expected = run.epochs(1)
    for name, parts in PARTS.items():
        used.optimizer.lr = 0.01
        used.train(runs.DATA)
        for resumed in used, Run(make=OPTIMIZERS[kind]):
            gx.load_checkpoint(tmp_path / name, *parts(resumed))
            assert resumed.optimizer.config() == run.optimizer.config(), name
            assert (resumed if resumed.train else resumed.build()).epochs(1) == expected, name


def test_the_weights_and_the_optimizers_numbers_change_in_one_step(path, monkeypatch):
    w = gx.Graph().parameter("w", 1.0)
    optimizer, seen, writing = optim.SGD([w], 1, 1), set(), w.graph.core.lock.writing
    gx.save_checkpoint(path, w.graph, optimizer)
    w.set(2)
    optimizer.configure({"lr": 2, "momentum": 2})

    def watched(*arguments):
        writing(*arguments)
        seen.add((w.get().item(), optimizer.lr, optimizer.momentum))

    monkeypatch.setattr(w.graph.core.lock, "writing", watched)
    gx.load_checkpoint(path, w.graph, optimizer)
    optimizer.configure({"lr": 3, "momentum": 3})
    assert seen == {(1, 1, 1), (1, 3, 3)}


def test_a_graph_with_an_accumulator_takes_a_config_that_needs_new_variables(path):
    def parts(**options):
        w = gx.Graph().parameter("w", 1.0)
        return w.graph, optim.SGD([w], **options), optim.Accumulator([w])

    saved, loaded = parts(momentum=0.5, schedule=optim.Warmup(2)), parts(weight_decay=1)
    gx.save_checkpoint(path, *saved[:2])
    gx.load_checkpoint(path, *loaded[:2])
    assert loaded[1].config() == saved[1].config()


def test_a_checkpoint_from_before_anything_was_built_rewinds_a_run(path):
    run = Run()
    gx.save_checkpoint(path, run.model, run.optimizer)
    first = run.build().epochs(0)
    gx.load_checkpoint(path, run.model, run.optimizer)
    assert run.epochs(0) == first


def test_saving_again_before_building_keeps_the_random_state(path):
    run, relay, resumed = Run().build(), Run(), Run()
    run.epochs(0)
    for source, target in (run, relay), (relay, resumed):
        gx.save_checkpoint(path, source.model, source.optimizer)
        gx.load_checkpoint(path, target.model, target.optimizer)
    assert resumed.build().epochs(1) == run.epochs(1)


def test_the_weights_and_the_random_state_change_in_one_step(path, monkeypatch):
    run, seen = Run(seed=1).build(), []
    g, writing = run.g, run.g.core.lock.writing

    def state():
        return slot_of(run.model.out.bias, "test").read().tolist(), g.core.random.saved()

    def watched(*arguments):
        writing(*arguments)
        seen.append(state())

    gx.save_checkpoint(path, run.model, run.optimizer)
    saved = state()
    run.epochs(0)
    g.seed = 2
    monkeypatch.setattr(g.core.lock, "writing", watched)
    gx.load_checkpoint(path, run.model, run.optimizer)
    assert seen == [saved]


@pytest.mark.parametrize("built_first", [False, True])
@pytest.mark.parametrize("extra_when_saved", [False, True])
def test_a_step_finds_its_draws_though_others_have_shifted_them(
    path, built_first, extra_when_saved
):
    run, resumed = Run(), Run()
    shifted = run if extra_when_saved else resumed
    shifted.model(shifted.g.ones(4))
    run.build().epochs(0)
    gx.save_checkpoint(path, run.model, run.optimizer)
    steps = [lambda: gx.load_checkpoint(path, resumed.model, resumed.optimizer), resumed.build]
    for step in steps[::-1] if built_first else steps:
        step()
    assert resumed.epochs(1) == run.epochs(1)


def steps_of(draws, extra=0):
    """A weight, and the updates of steps with so many `draws` each, behind `extra` other draws."""
    w = gx.Graph().parameter("w", 0.0)
    for _ in range(extra):
        w.graph.uniform(())
    return w, [{w: w + sum(w.graph.uniform(()) for _ in range(count))} for count in draws]


def compiled(w, *steps):
    return [w.graph.compile(updates=updates, backend="numpy") for updates in steps]


def test_a_shifted_step_finds_its_draws_though_its_constants_have_changed(path):
    w, updates = steps_of([2])
    (step,) = compiled(w, *updates)
    step()
    gx.save_checkpoint(path, w.graph)
    for extra in 1, 3:  # The second resumes what the first saves.
        resumed, (updates,) = steps_of([2], extra)
        gx.load_checkpoint(path, resumed.graph)
        compiled(resumed, {resumed: updates[resumed] * 2 / 2})[0]()
        step()
        assert resumed.get() == w.get()
        gx.save_checkpoint(path, resumed.graph)


@pytest.mark.parametrize(("draws", "extra"), [([1, 1], 0), ([1, 2], 0), ([2], 1)])
def test_a_step_that_may_not_be_the_saved_one_is_refused(path, draws, extra):
    w, (first, _) = steps_of([1, 1])
    compiled(w, first)[0]()
    gx.save_checkpoint(path, w.graph)
    (early, early_steps), (late, late_steps) = steps_of(draws, extra), steps_of(draws, extra)
    compiled(early, early_steps[-1])
    with pytest.raises(gx.GraphError, match=r"random draws \[1\], which cannot be matched"):
        gx.load_checkpoint(path, early.graph)
    assert (early.get(), early.graph.seed == w.graph.seed) == (0, False)
    gx.load_checkpoint(path, late.graph)
    with pytest.raises(gx.GraphError, match="cannot be matched"):
        compiled(late, late_steps[-1])


def test_a_later_step_has_its_own_draws(path):
    (w, updates), (resumed, resumed_updates) = steps_of([1, 1]), steps_of([1, 1])
    compiled(w, updates[0])[0]()
    gx.save_checkpoint(path, w.graph)
    gx.load_checkpoint(path, resumed.graph)
    for variable, steps in (w, updates), (resumed, resumed_updates):
        compiled(variable, *steps)[1]()
    assert resumed.get() == w.get()


def test_two_shifted_steps_resume_unless_one_has_run_with_the_draws_of_the_other(path):
    w, updates = steps_of([1, 1])
    steps = compiled(w, *updates)
    gx.save_checkpoint(path, w.graph)
    (resumed, updates), (hasty, hasty_updates) = steps_of([1, 1], 1), steps_of([1, 1], 1)
    for variable in resumed, hasty:
        gx.load_checkpoint(path, variable.graph)
    for step in *steps, *compiled(resumed, *updates):
        step()
    assert resumed.get() == w.get()
    compiled(hasty, hasty_updates[0])[0]()
    with pytest.raises(gx.GraphError, match="cannot be matched"):
        compiled(hasty, hasty_updates[1])


def test_a_resumed_run_may_add_draws_after_the_saved_ones(path):
    run, resumed = Run().build(), Run()
    run.epochs(0)
    gx.save_checkpoint(path, run.model, run.optimizer)
    gx.load_checkpoint(path, resumed.model, resumed.optimizer)
    g = resumed.build().g
    g.compile(updates={g.state("noise", 0.0): g.normal(())}, backend="numpy")()
    assert resumed.epochs(1) == run.epochs(1)


def test_a_module_with_a_deleted_weight_does_not_replace_a_whole_file(path):
    g = gx.Graph()
    layer = nn.Linear(g, 2, 2)
    gx.save_checkpoint(path, layer)
    whole, doubled = path.read_bytes(), layer.weight * 2
    g.compile(keep=doubled, backend="numpy")()
    gx.delete_inputs(doubled)
    for use in layer.parameters, lambda: gx.save_checkpoint(path, layer):
        with pytest.raises(gx.GraphError, match=r"'weight' is gone: .* deleted by delete_inputs"):
            use()
    assert path.read_bytes() == whole
    layer.weight = doubled
    assert list(gx.state_dict(layer)) == ["weight", "bias"]


def test_the_order_of_an_optimizers_parameters_is_free(path):
    run, resumed = Run().build(), Run(make=lambda params: runs.adamw(params[::-1]))
    run.epochs(0)
    gx.save_checkpoint(path, run.model, run.optimizer)
    gx.load_checkpoint(path, resumed.model, resumed.optimizer)
    assert resumed.build().epochs(1) == run.epochs(1)


def test_parameters_outside_the_module_and_an_accumulator_are_kept_in_any_order(path):
    def parts(starts, way):
        g = gx.Graph()
        layer, scales = nn.Linear(g, 1, 1), [g.parameter("scale", start) for start in starts]
        modules = {"net": layer, "sum": optim.Accumulator(scales[::way])}
        return scales, modules, optim.SGD(scales[::way])

    scales, modules, optimizer = parts([3.0, 4.0], 1)
    updates = modules["sum"].add({scale: scale * 2 for scale in scales})
    optimizer.graph.compile(updates=updates, backend="numpy")()
    gx.save_checkpoint(path, modules, optimizer)
    scales, modules, optimizer = parts([0.0, 0.0], -1)
    gx.load_checkpoint(path, modules, optimizer)
    assert [(x.get(), modules["sum"].mean()[x].eval()) for x in scales] == [(3, 6), (4, 8)]


def test_every_dtype_and_shape_keeps_its_bits(path):
    random, saved, loaded = np.random.default_rng(0), gx.Graph(), gx.Graph()
    pairs = []
    for dtype in SHORT_NAMES:
        for shape in (), (0,), (2, 0, 3), (3, 2):
            bits = random.integers(0, 2 if dtype.kind == "b" else 256, 6 * dtype.itemsize, "uint8")
            value = bits.view(dtype)[: np.prod(shape, dtype=int)].reshape(shape[::-1]).T
            name = f"é {dtype}/{shape}\n"
            pairs.append(
                (saved.state(name, value), loaded.state(name, np.ones(shape, dtype)), value)
            )
    gx.save_checkpoint(path, saved)
    gx.load_checkpoint(path, loaded)
    for _, variable, value in pairs:
        assert (variable.get().shape, variable.get().tobytes()) == (value.shape, value.tobytes())


def test_a_symbolic_dim_follows_the_saved_value(path, backend):
    old = gx.Graph().state("cache", np.ones((3, 2)), ("past", 2))
    new = gx.Graph().state("cache", np.ones((0, 2)), ("past", 2))
    total = new.graph.compile(new.sum(), backend=backend)
    assert total() == 0
    gx.save_checkpoint(path, old.graph)
    gx.load_checkpoint(path, new.graph)
    assert total() == 6


def test_a_tied_variable_is_stored_once_and_other_readers_see_plain_names(path):
    g = gx.Graph()
    shared, a, b = (
        g.parameter("w", [1.0, 2.0]),
        g.parameter("a", [0.0] * 2),
        g.parameter("b", [0.0] * 2),
    )
    gx.save_checkpoint(path, {"embed": shared, "head": shared})
    assert {name: x.tolist() for name, x in load_file(path).items()} == {"embed": [1, 2]}
    gx.load_checkpoint(path, {"embed": a, "head": b})
    assert a.get().tolist() == b.get().tolist() == [1, 2]


@pytest.mark.parametrize(
    "load", [gx.load_checkpoint, lambda path, model: gx.load_weights(model, path)]
)
def test_a_model_alone_loads_with_no_random_fill(path, monkeypatch, load):
    run = Run().build()
    run.epochs(0)
    gx.save_checkpoint(path, run.model, run.optimizer)
    with monkeypatch.context() as patch:
        patch.delattr(np.random, "default_rng")
        with pytest.raises(AttributeError):
            runs.Net(gx.Graph()).out.weight.get()
        served = Run()
        load(path, served.model)
        assert served.epochs() == run.epochs()


LATE = """
import atexit, sys, threading
import graphcore as gx

def load():
    w = gx.Graph().parameter("w", 0.0)
    gx.load_checkpoint(sys.argv[1], {"w": w})
    gx.load_weights({"w": w}, sys.argv[1])
    print(w.get())

threading.Thread(target=lambda: (threading.main_thread().join(), load())).start()
atexit.register(load)
"""


def test_loads_work_once_the_main_thread_has_ended(path):
    w = gx.Graph().parameter("w", 2.0)
    gx.save_checkpoint(path, {"w": w}, optim.Adam([w]))
    assert subprocess.check_output([sys.executable, "-c", LATE, path]).split() == [b"2.0"] * 2


def test_the_metadata_comes_back(path):
    layer = nn.Linear(gx.Graph(), 1, 1)
    gx.save_checkpoint(
        path, layer, metadata={"loss": np.float32(0.5), "seen": np.arange(2), "é": None}
    )
    assert gx.load_checkpoint(path, layer) == {"loss": 0.5, "seen": [0, 1], "é": None}
    gx.save_checkpoint(path, layer)
    assert gx.load_checkpoint(path, layer) == {}


def test_all_mismatches_are_listed_and_nothing_changes(path):
    g, other = gx.Graph(), gx.Graph(seed=5)
    saved = {name: g.parameter(name, [1.0, 1.0]) for name in ("fits", "shape", "dtype", "extra")}
    gx.save_checkpoint(
        path, saved, {"a": optim.SGD(saved["fits"], 0.5), "b": optim.Adam(saved["fits"])}
    )
    values = {"fits": [0.0] * 2, "shape": [0.0] * 3, "dtype": np.zeros(2), "absent": [0.0]}
    variables = {name: other.parameter(name, value) for name, value in values.items()}
    optimizers = {name: optim.SGD(variables["fits"]) for name in "ab"}
    with pytest.raises(ValueError, match="nothing was loaded") as caught:
        gx.load_checkpoint(path, variables, optimizers)
    assert caught.value.message.split("\n  - ")[1:] == [
        "the optimizer 'b' cannot take its saved config: "
        "SGD: the config's \"type\" is 'adam', not 'sgd'",
        "'shape' must be f32[3], but is f32[2]",
        "'dtype' must be f64[2], but is f32[2]",
        "'absent', f32[1], is missing",
        "'extra' is unexpected",
    ]
    assert not any(variable.get().any() for variable in variables.values())
    assert (optimizers["a"].lr, other.seed) == (1e-3, 5)


def test_an_optimizer_must_be_there_and_fit_the_step_that_is_built(path):
    run, other = Run(), Run(make=optim.AdamW).build()
    gx.save_checkpoint(path, run.model, run.optimizer)
    with pytest.raises(gx.GraphError, match="its step was made without schedule"):
        gx.load_checkpoint(path, other.model, other.optimizer)
    gx.save_checkpoint(path, run.model)
    with pytest.raises(gx.GraphError, match="with no optimizer, but is given an unnamed optimizer"):
        gx.load_checkpoint(path, run.model, run.optimizer)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3, "new": 1}, "format version 3, but this graphcore reads up to version 2"),
        ({"version": 1, "random": [{"seed": 1, "counters": {"1": -1}}]}, "header is damaged"),
        ({"random": [{"seed": 1, "counters": {}}]}, "header is damaged"),
        ({"tied": []}, "header is damaged"),
        (None, "holds only weights; read it with gx.load_weights"),
    ],
)
def test_refuses_a_header_that_it_does_not_know(path, change, message):
    layer = nn.Linear(gx.Graph(), 1, 1)
    gx.save_checkpoint(path, layer)
    with safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["__graphcore__"])
    save_file(load_file(path), path, change and {"__graphcore__": json.dumps(header | change)})
    with pytest.raises(gx.GraphError, match=message):
        gx.load_checkpoint(path, layer)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda path, m: gx.save_checkpoint(m, path), "a path is a string or a Path, not Linear"),
        (lambda path, m: gx.save_checkpoint("", m), "'' is not a path"),
        (lambda path, m: gx.save_checkpoint(path, m, m), "takes an optimizer"),
        (lambda path, m: gx.save_checkpoint(path, m, metadata=3), "the metadata must be a dict"),
        (lambda path, m: gx.save_checkpoint(path, m, metadata={"a": {1}}), ".*cannot hold a set"),
        (lambda path, m: gx.save_checkpoint(path, {"__graphcore__": m}), ".*is reserved"),
        (lambda path, m: gx.save_checkpoint(path, {"__metadata__": m.bias}), ".*cannot hold"),
    ],
)
def test_refuses_to_save(path, save, message):
    with pytest.raises(gx.GraphError, match=f"save_checkpoint: {message}"):
        save(path, nn.Linear(gx.Graph(), 1, 1))
    assert not list(path.parent.iterdir())


def test_a_model_that_is_loaded_alone_trains_with_a_new_optimizer(path):
    old, new = (nn.Linear(gx.Graph(), 1, 1, bias=False) for _ in range(2))
    gx.save_checkpoint(path, old, optim.Adam(old.parameters()))
    gx.load_checkpoint(path, new)
    updates = optim.Adam(new.parameters(), lr=0.25).step(gx.grad(new.weight.sum(), new.weight))
    new.weight.graph.compile(updates=updates, backend="numpy")()
    assert new.weight.get() == pytest.approx(old.weight.get() - 0.25, abs=1e-6)


@pytest.mark.usefixtures("no_automatic_collection")
def test_a_discarded_optimizer_is_neither_saved_nor_needed(path):
    def with_garbage():
        run = Run()
        cycle = [run.optimizer, optim.SGD(run.model.parameters(), 0.1, 0.9)]
        cycle.append(cycle)
        run.optimizer = runs.adamw(run.model.parameters())
        return run

    for make, make_resumed in (with_garbage, Run), (Run, with_garbage):
        (run := make()).build().epochs(0)
        gx.save_checkpoint(path, run.g)
        gx.load_checkpoint(path, (resumed := make_resumed()).g)
        assert resumed.build().epochs(1) == run.epochs(1)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", ["with optimizer", "graph", "step.gx", "step.gxb"])
def test_16_bit_training_resumes_to_the_same_bits(tmp_path, dtype, name):
    def started():
        w = gx.Graph().parameter("w", np.array([1, 2, 3], gx.Graph().zeros((), dtype).dtype))
        optimizer = optim.Adam([w], 3e-4)
        parts = (w.graph,) if name == "graph" else ({"w": w}, optimizer)
        return w.graph, parts, optimizer.step(gx.grad((w * w).sum(), w))

    def trained(g, updates, steps):
        step = g.compile(updates=updates, backend="numpy")
        return [(step(), g.tensor("w").get().tobytes()) for _ in range(steps)]

    path, (g, parts, updates) = tmp_path / name, started()
    trained(g, updates, 5)
    if path.suffix:
        g.save(path, (), updates)
        resumed = gx.load(path)
        resumed_updates = resumed.updates
    else:
        gx.save_checkpoint(path, *parts)
        resumed, parts, resumed_updates = started()
        gx.load_checkpoint(path, *parts)
    expected = trained(g, updates, 30)
    assert expected[0] != expected[-1]
    assert trained(resumed, resumed_updates, 30) == expected
