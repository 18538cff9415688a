"""Other processes help to compile, and whatever becomes of them, only time is lost."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import graphcore as gx
from graphcore.backends.numba.llvm import compiler, jit, workers
from graphcore.backends.numba.llvm.listing import Listing
from graphcore.backends.numba.llvm.target import host
from graphcore.backends.numba.runtime import segment


@pytest.fixture
def processes(monkeypatch, tmp_path):
    """Those that are started, in a process that has compiled nothing and starts them eagerly."""
    started, popen = [], subprocess.Popen

    def start(*arguments, **options):
        started.append(popen(*arguments, **options))
        return started[-1]

    monkeypatch.setenv("GRAPHCORE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "_loaded", {})
    monkeypatch.setattr(workers, "CHARACTERS_PER_WORKER", 1)
    monkeypatch.setattr(segment, "own_cores", lambda: range(3))
    monkeypatch.setattr(subprocess, "Popen", start)
    threads = threading.active_count()
    yield started
    assert all(process.returncode is not None for process in started)
    assert threading.active_count() <= threads


def check_four_kernels(threads=3):
    g, arrays = gx.Graph(), {kind: np.arange(5, dtype=kind) for kind in ("f4", "f8", "i4", "i8")}
    doubles = [g.input(name, array.shape, array.dtype) * 2 for name, array in arrays.items()]
    results = g.compile(doubles, threads=threads)(**arrays)
    assert [x.tolist() for x in results] == [(x * 2).tolist() for x in arrays.values()]


def leave_all_to_the_workers(monkeypatch):
    """The caller takes no listing until the workers have ended."""
    take = workers.Workers.take

    def take_last(self):
        is_early = any(thread.is_alive() for thread in self._threads)
        return None if is_early and threading.current_thread() is caller else take(self)

    caller = threading.current_thread()
    monkeypatch.setattr(workers.Workers, "take", take_last)


def test_a_worker_writes_the_same_code_as_the_caller(processes):
    listing = "define i64 @twice(i64 %x) {\n %y = mul i64 %x, 2\n ret i64 %y\n}"
    with workers.Workers(host().options, 1) as pool:
        pool.submit("twice", Listing(listing))
        pool.join()
    assert list(pool.finished) == [("twice", compiler.object_code(listing, False, host().options))]


def test_workers_compile_a_programs_kernels(processes, monkeypatch):
    check_four_kernels(threads=1)  # Loads the driver.
    assert processes == []
    monkeypatch.setattr(jit, "environment", lambda: b"another")
    monkeypatch.setattr(jit, "_compiled", None)
    leave_all_to_the_workers(monkeypatch)
    check_four_kernels()
    assert len(processes) == 2


def test_little_work_starts_none(processes, monkeypatch):
    monkeypatch.setattr(workers, "CHARACTERS_PER_WORKER", 100_000)
    check_four_kernels()
    assert processes == []


@pytest.mark.parametrize(
    "script",
    ["", "input()", "print('no pickle')", "import os; os.abort()", "import time; time.sleep(60)"],
    ids=["exits", "exits on reading", "prints", "crashes", "stalls"],
)
def test_what_a_dead_worker_had_is_compiled_here(processes, monkeypatch, tmp_path, script):
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    (tmp_path / "worker.py").write_text(no_core + script if os.name == "posix" else script)
    monkeypatch.setattr(compiler, "__file__", str(tmp_path / "worker.py"))
    monkeypatch.setattr(workers, "PATIENCE_SECONDS", 0.2)
    leave_all_to_the_workers(monkeypatch)
    check_four_kernels()
    assert processes


@pytest.mark.parametrize("executable", ["/nowhere/python", "/bin/true", "", None])
def test_with_no_python_to_start_all_is_compiled_here(processes, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    check_four_kernels()
    assert processes == []


def test_ctrl_c_ends_a_worker_that_is_busy(processes, monkeypatch, tmp_path, request):
    # A shell's background job starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    (tmp_path / "worker.py").write_text("import time; time.sleep(60)")
    monkeypatch.setattr(compiler, "__file__", str(tmp_path / "worker.py"))
    submit = workers.Workers.submit
    monkeypatch.setattr(
        workers.Workers,
        "submit",
        lambda *given: submit(*given) or signal.raise_signal(signal.SIGINT),
    )
    with pytest.raises(KeyboardInterrupt):
        check_four_kernels()
    killed = -signal.SIGKILL if os.name == "posix" else 1
    assert [process.returncode for process in processes] == [killed]
