"""A second compile runs no pass and builds no schedule, and is never served another's."""

from collections import Counter

import numpy as np
import pytest

import graphcore as gx
from graphcore import compilers, ir, nn, optim
from graphcore.backends.numba.runtime import codes, executable
from graphcore.runtime import disk_cache, fingerprints, module_cache, pipelines
from tests.backends.numba.llvm.test_cache import DAMAGE, another, another_source
from tests.processes import finished, started

ENVIRONMENT = fingerprints.of_passes.__wrapped__
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def work(monkeypatch, tmp_path):
    """A function that says which stages have run since it was last asked."""
    monkeypatch.setenv("GRAPHCORE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(module_cache, "MIN_NODES", 0)
    calls = Counter()
    stages = (pipelines, "run_passes"), (executable, "build_schedule"), (codes, "emit_kernel")
    for owner, name in stages:

        def counted(*arguments, name=name, real=getattr(owner, name)):  # noqa: B008
            calls[name] += 1
            return real(*arguments)

        monkeypatch.setattr(owner, name, counted)

    def since():
        found = set(calls)
        calls.clear()
        return found

    return since


EVERYTHING = {"run_passes", "build_schedule", "emit_kernel"}


def affine(weight=2.0, term=(1.0, 2.0, 3.0, 4.0), number=0.5, dtype="float32", **options):
    g = gx.Graph()
    w = g.parameter("w", np.full((4, 4), weight, dtype))
    y = g.input("x", ("n", 4), dtype) @ w + g.constant(term, dtype) * 2 + number
    found = g.compile(y, **options)(X.astype(dtype))
    np.testing.assert_allclose(found, X @ w.get() + np.multiply(term, 2) + number, atol=1e-5)
    return found


def test_the_same_graph_with_other_weights_is_a_hit_with_the_same_bits(work):
    first = affine()
    assert work() == EVERYTHING
    assert affine().tobytes() == first.tobytes()
    affine(weight=-3.0)
    assert work() == set()


@pytest.mark.parametrize(
    "change",
    [
        {"term": (1.0, 2.0, 3.0, 5.0)},
        {"number": 0.25},
        {"dtype": "float64"},
        {"check_finite": True},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_constant_type_or_option_is_a_miss(work, change):
    affine()
    work()
    affine(**change)
    assert work() == EVERYTHING


def test_other_passes_are_a_miss(work):
    affine()
    work()
    affine(passes=["cse"])
    assert work() == EVERYTHING


def test_a_users_pass_runs_each_time_whatever_its_name(work):
    def doubled(module):
        return module.rewrite(lambda n: n * factor if n.op is ir.ops.neg else n)

    for factor in 2, 3:
        g = gx.Graph()
        assert g.compile(-g.input("x", ()), passes=[gx.Pass(doubled, "cse")])(1) == -factor


def test_a_users_op_is_compiled_each_time(work):
    for term in 1, 2:
        g, add = gx.Graph(), gx.scalar_op(lambda x: x + term)  # noqa: B023
        assert g.compile(add(g.input("x", ())))(1) == 1 + term


def test_a_hit_names_the_lines_of_the_program_at_hand(work):
    def first(table, index):
        return table[index]

    def second(table, index):
        return table[index]

    for function in first, second:
        g = gx.Graph()
        program = g.compile(function(g.constant([1.0, 2.0]), g.input("i", (), "int64")))
        with pytest.raises(IndexError, match=f"in {function.__name__}"):
            program(2)
        assert work() == (EVERYTHING if function is first else set())


def test_a_training_step_is_a_hit_and_goes_the_same_way(work):
    def losses():
        g = gx.Graph(seed=0)
        model = nn.Sequential(nn.Linear(g, 4, 8), nn.ReLU(), nn.Linear(g, 8, 1))
        loss = (model(g.input("x", ("n", 4))) ** 2).mean()
        gradients = gx.grad(loss, model.parameters())
        step = g.compile(loss, updates=optim.Adam(model.parameters()).step(gradients))
        return [step(X).tobytes() for _ in range(3)]

    first = losses()
    assert (work(), losses(), work()) == (EVERYTHING, first, set())


def test_prepared_weights_are_not_shared_by_graphs_that_share_a_schedule(work):
    programs = []
    for weight in 1, 2:
        g = gx.Graph()
        w = g.parameter("w", np.full((200, 200), weight, np.float32))
        programs.append(g.compile(g.input("x", (60, 200)) @ w))
    assert programs[0]._executable.prologue.kernels
    ones = np.ones((60, 200), np.float32)
    assert [program(ones)[0, 0] for program in programs * 2] == [200, 400] * 2


def test_a_deep_kernel_is_a_hit(work):
    for expected in EVERYTHING, set():
        g = gx.Graph()
        x = g.input("x", ())
        for _ in range(1500):
            x = abs(x) + 1
        assert (g.compile(x)(0), work()) == (1500, expected)


def test_damaged_entries_are_misses(work):
    affine()
    for name, damage in DAMAGE.items():
        work()
        for entry in disk_cache.entries():
            entry.write_bytes(damage(entry.read_bytes()))
        affine()
        assert work() == EVERYTHING, name


CHANGES = {
    "the passes": another_source(compilers),
    "the IR": another_source(ir),
    "NumPy": another(np, "__version__", "9.0"),
    "Python": another(fingerprints.sys, "version", "3.99"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_another_version_worked_out_is_a_miss(work, change, monkeypatch, tmp_path):
    monkeypatch.setattr(fingerprints, "of_passes", ENVIRONMENT)
    affine()
    work()
    CHANGES[change](monkeypatch, tmp_path / "source")
    affine()
    assert work() == EVERYTHING


def test_an_entry_holds_no_variables_data(work):
    affine(weight=1.2345)
    bits = np.float32(1.2345).tobytes()
    assert not any(bits in entry.read_bytes() for entry in disk_cache.entries())


WARM = """
import sys
import numpy as np
import graphcore as gx
from graphcore.compilers import passes

ran, run = [], passes.Pass.__call__
passes.Pass.__call__ = lambda self, module: ran.append(self) or run(self, module)
g = gx.Graph()
x = g.input("x", ("n", "n"))
for _ in range(8):
    x = gx.tanh(x @ x.T)[::-1]
print(g.compile(x)(np.eye(3) / 2 + 0.4).tobytes().hex(), bool(ran))
print(*(name for name in ("numba", "networkx", "graphcore.nn") if name in sys.modules))
"""


def test_a_new_process_with_other_hashes_runs_no_pass_and_imports_little(tmp_path):
    cold, warm = (
        finished(started(WARM, GRAPHCORE_CACHE_DIR=tmp_path, PYTHONHASHSEED=seed))[0].split()
        for seed in (1, 2)
    )
    assert (cold[1:], warm) == (["True", "numba"], [cold[0], "False"])
