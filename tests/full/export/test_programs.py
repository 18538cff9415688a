"""An export that a C compiler has linked gives the bits of the program that it came from."""

import ctypes
import os
import re
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.errors import BackendError, GraphError
from tests.full.export.library import Library, StatusError, run
from tests.full.export.programs import PROGRAMS, in_c, in_python, normal
from tests.fuzz.checks import SMALL_BLOCKS
from tests.fuzz.generator import cases
from tests.processes import PATIENCE, installed
from tests.test_docs import ROOT, blocks, run_page

SANITIZED = "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover"
RANDOM_GRAPHS = int(os.environ.get("EXPORTED_GRAPHS", 30))


@pytest.mark.parametrize("make", PROGRAMS)
def test_the_same_bits_under_the_address_sanitizer(make, tmp_path):
    program, calls = make(gx.Graph(seed=0))
    gx.export(program, tmp_path, name="m")
    found = in_c(program, tmp_path, calls, *SANITIZED)
    assert found == b"".join(x.tobytes() for x in in_python(program, tmp_path, calls))


def test_two_models_link_into_one_program_whose_threads_all_call(tmp_path):
    g = gx.Graph()
    layers = nn.Sequential(nn.Linear(g, 96, 200), nn.gelu, nn.Linear(g, 200, 96))
    gx.export(g.compile(layers(g.input("x", ("n", 96)))), tmp_path / "product")
    count = g.state("count", np.zeros(100_000, "int32"))
    gx.export(g.compile([], updates={count: count + 1}), tmp_path / "counter")
    sources = Path(__file__).with_name("together.cpp"), "product/model.o", "counter/model.o"
    strict = "-Wall", "-Wextra", "-Wpedantic", "-Werror"
    run(
        installed("c++"),
        "-I.",
        *strict,
        *SANITIZED,
        "-o",
        "both",
        *sources,
        "-pthread",
        cwd=tmp_path,
    )
    run("./both", cwd=tmp_path)


def test_the_manuals_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    step = run_page(page := ROOT / "docs" / "export.md")["step"]
    Path("train.c").write_text(blocks(page, "c")[0][1])
    run(installed("cc"), "-Wall", "-Werror", "train.c", "trainer/model.o", "-lm", "-pthread")
    *_, loss = (step(x=np.zeros((32, 16)), y=np.zeros(32, int)) for _ in range(100))
    assert run("./a.out").decode() == f"{loss:.3f}\n"


def test_it_needs_only_the_c_library_and_exports_only_its_header(tmp_path):
    g = gx.Graph()
    x = g.input("x", ("n",), "float64")
    gx.export(g.compile([gx.arcsin(x), gx.sort(x), x.astype("float16")]), tmp_path, name="m")
    run(installed("make"), "-s", "LDFLAGS=-Wl,--no-undefined,--fatal-warnings", cwd=tmp_path)
    dynamic = run(installed("readelf"), "-d", tmp_path / "libgx_m.so").decode().splitlines()
    needed = {line.rpartition("[")[2].partition(".so")[0] for line in dynamic if "NEEDED" in line}
    assert {name for name in needed if not name.startswith("ld-")} == {"libc", "libm"}
    symbols = (
        run(installed("nm"), "-g", "--defined-only", tmp_path / "model.o").decode().split()[2::3]
    )
    header = (tmp_path / "model.h").read_text()
    assert len(symbols) == 10
    assert all(f"{name}(" in header for name in symbols)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core gets no worker")
def test_a_large_call_wakes_the_worker_and_destroy_ends_it(tmp_path):
    def sleeps(task):
        """Waits until the thread is asleep, and counts how often it has been."""
        for _ in range(PATIENCE * 100):
            if "State:\tS" in (status := (task / "status").read_text()):
                break
            time.sleep(0.01)
        return re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", status)[1]

    g, tasks = gx.Graph(), Path("/proc/self/task")
    with Library(g.compile(gx.exp(g.input("x", ("n",)))), tmp_path, threads=1) as library:
        library.__exit__()
        others = set(tasks.iterdir())
        library.model = library.create(tmp_path / "model.weights", threads=2)
        [worker] = set(tasks.iterdir()) - others
        before = sleeps(worker)
        library(n=8, x=0)
        assert sleeps(worker) == before
        library(n=1 << 20, x=0)
        assert sleeps(worker) != before
    assert any(not worker.exists() or time.sleep(0.01) for _ in range(1000))


def test_the_child_of_a_fork_runs_alone_and_can_destroy_the_model(tmp_path):
    g = gx.Graph()
    program, x = g.compile(gx.exp(g.input("x", (1 << 20,)))), normal(1 << 20)
    with Library(program, tmp_path) as library:
        [expected] = library(x=x)
        if not (child := ctypes.PyDLL(None).fork()):
            code = 1
            try:
                same = np.array_equal(library(x=x)[0], expected)
                library.__exit__()
                code = 7 if same else 2
            finally:
                os._exit(code)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_random_graphs(tmp_path, monkeypatch):
    compared = 0
    for number, case in enumerate(cases(RANDOM_GRAPHS, 1)):
        with ExitStack() as patches:
            for module, constants in SMALL_BLOCKS.items() if case.small_blocks else ():
                patches.enter_context(mock.patch.multiple(module, **constants))
            compared += agrees(case, tmp_path / str(number))
    assert compared > RANDOM_GRAPHS // 2


def agrees(case, folder):
    """Checks a case's export against its program. Returns whether it could be exported."""
    scope = case.build()
    updates = {scope[old]: scope[new] for old, new in case.updates.items()}
    passes = None if case.optimised else []
    program = scope["g"].compile([scope[x] for x in case.outputs], updates=updates, passes=passes)
    try:
        library = Library(program, folder)
    except BackendError as error:
        if "cannot be exported" not in str(error):
            raise
        return False
    with library:
        for call in range(len(case.calls)):
            given = case.feeds(scope, call)
            try:
                expected = program(given)
            except GraphError:
                with pytest.raises(StatusError, match=r"BAD_SIZE|CHECK_FAILED"):
                    library(**given)
                continue
            state = {old.name: old.get() for old in program.updates}
            found = [*library(**given), *map(library.read, state)]
            for ours, theirs in zip(found, [*expected, *state.values()], strict=True):
                assert (ours.shape, ours.tobytes()) == (theirs.shape, theirs.tobytes()), (
                    case.script()
                )
    return True
