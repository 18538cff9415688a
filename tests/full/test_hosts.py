"""Whole processes that embed graphcore: how they start, share a cache, keep memory and end."""

import pytest

from tests.processes import finished, started

THREADED_RUN = """
import numpy as np
import graphcore as gx

def run(factor=1):
    g = gx.Graph()
    x = g.input("x", ("n", "n"))
    product = g.compile(x @ x * factor, threads=2)(np.ones((300, 300)))
    assert (product == 300 * factor).all()
"""


def host(script, *arguments, **variables):
    """A new interpreter in which `run` is defined, and any warning is an error."""
    return started(THREADED_RUN + script, *arguments, PYTHONWARNINGS="error", **variables)


POOLS = """
import multiprocessing, sys, warnings
from concurrent.futures import ProcessPoolExecutor

warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
for method in multiprocessing.get_all_start_methods():
    run()
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        pool.submit(exec, sys.argv[1] + "run(); run(2)", {}).result()
    print(method)
"""


def test_every_way_to_start_a_process_works_after_a_threaded_run():
    output, errors = finished(host(POOLS, THREADED_RUN))
    assert (sorted(output.split()), errors) == (["fork", "forkserver", "spawn"], "")


EARLY_FORK = """
import logging, sys, threading, time
from tests.processes import in_a_child

def slow_import(event, arguments):
    if event == "import" and arguments[0] == sys.argv[1] and not loading.is_set():
        loading.set()
        time.sleep(0.5)
        logging.getLogger("it takes the lock of logging, as a fork does")

loading = threading.Event()
sys.addaudithook(slow_import)
threading.Thread(target=run).start()
loading.wait()
print(in_a_child(run))
"""


@pytest.mark.parametrize("library", ["llvmlite", "numba"])
def test_a_fork_while_another_thread_loads_the_backend(library, tmp_path):
    """With an empty cache, as Numba is not imported otherwise."""
    assert finished(host(EARLY_FORK, library, GRAPHCORE_CACHE_DIR=tmp_path)) == ("0\n", "")


EXIT = """
import atexit, itertools, threading

def for_ever(function):
    def loop():
        for turn in itertools.count():
            function(turn)
            under_way.set()

    under_way = threading.Event()
    threading.Thread(target=loop, daemon=True).start()
    under_way.wait()

g = gx.Graph()
w = g.state("w", np.eye(300, dtype=np.float32))
step = g.compile(updates={w: w @ w}, threads=2)
atexit.register(lambda: print(step() or w.get().sum()))
for_ever(lambda turn: step())
for_ever(run)
"""


def test_an_exit_is_clean_while_other_threads_call_and_compile(tmp_path):
    assert finished(host(EXIT, GRAPHCORE_CACHE_DIR=tmp_path)) == ("300.0\n", "")


FILLING = """
from graphcore.backends.numba.llvm import jit
from graphcore.runtime import disk_cache

compiled, compile_one = [], jit._compiled
jit._compiled = lambda *given: compiled.append(1) or compile_one(*given)
print(flush=True)
input()
for factor in range(3):
    run(factor + 2)
print(len(compiled))
"""

CHURNING = """
import random
from graphcore.runtime import disk_cache

disk_cache.MAX_BYTES, hits = 400_000, 0
print(flush=True)
input()
for turn in range(1, 150):
    written, wanted = (f"{random.randrange(12):040x}" for _ in range(2))
    disk_cache.write(written, written.encode() * 1000)
    found = disk_cache.read(wanted)
    assert found in (None, wanted.encode() * 1000)
    hits += bool(found)
    if turn % 50 == 0:
        disk_cache.clear()
print(hits)
"""


def at_once(count, script, cache):
    """The number that each of so many processes prints, when all are let go together."""
    processes = [host(script, GRAPHCORE_CACHE_DIR=cache) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    return [int(finished(process)[0]) for process in processes]


def test_many_processes_fill_one_cache_and_the_next_compiles_nothing(tmp_path):
    assert sum(at_once(4, FILLING, tmp_path / "new")) >= 3
    assert at_once(1, FILLING, tmp_path / "new") == [0]
    assert not list(tmp_path.rglob("*.partial"))


def test_many_processes_write_read_trim_and_clear_one_cache(tmp_path):
    assert all(at_once(4, CHURNING, tmp_path))


DROPPING = """
import gc, resource

def compile_and_drop(count):
    for at in range(count):
        g = gx.Graph()
        x = g.input("x", data.shape)
        assert g.compile(x + g.state("w", data) + data)(data)[0] == 3
        if at % 10 == 0:
            gc.collect()
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize()

data = np.ones(1 << 16, np.float32)
compile_and_drop(1)
gc.freeze()
before = compile_and_drop(20)
print((compile_and_drop(1000) - before) // data.nbytes)
"""


def test_a_thousand_dropped_programs_leave_no_data():
    """The process's growth is counted in buffers, of which each program has several."""
    assert int(finished(host(DROPPING))[0]) < 100
