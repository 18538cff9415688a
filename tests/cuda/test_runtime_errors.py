"""Each way that a call on the GPU can fail: it raises, says what to do, and never aborts."""

import os
import re
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphcore as gx
from graphcore.backends.cuda import device

pytestmark = pytest.mark.one_order

START = """
import os, sys, threading
import numpy as np
import graphcore as gx

g = gx.Graph()
v = g.state("v", np.zeros(4, np.float32))
compile = lambda: g.compile(v.sum(), updates={v: v + 1}, backend="cuda")

def attempt(function):
    try:
        print(function(), flush=True)
    except gx.BackendError as error:
        print(error.message, flush=True)
"""


def lines_of(script, **environment):
    """What `script` prints in a process of its own, which has to end cleanly and quietly."""
    command = [sys.executable, "-c", START + textwrap.dedent(script)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.splitlines()


def test_no_device():
    [line] = lines_of("attempt(compile)", CUDA_VISIBLE_DEVICES="")
    assert "CUDA finds no GPU" in line
    assert "CUDA_VISIBLE_DEVICES" in line


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("cuda.get_driver_version = lambda: 12040", "is for CUDA 12, .* upgrade the driver"),
        ("cuda.Device.compute_capability = lambda _: (6, 1)", "the GPU is sm_61, but NVRTC"),
    ],
)
def test_a_driver_or_a_gpu_that_is_too_old(change, message):
    [line] = lines_of(f"import pycuda.driver as cuda; {change}; attempt(compile)")
    assert re.search(message, line)


@pytest.mark.parametrize("call", ["Device.retain_primary_context", "module_from_buffer"])
def test_a_gpu_too_full_to_start_on_works_once_it_has_room(call):
    refusal, result = lines_of(f"""
        import pycuda.driver as cuda

        def full(*arguments):
            raise cuda.MemoryError("out of memory")

        real, cuda.{call} = cuda.{call}, full
        attempt(compile)
        cuda.{call} = real
        attempt(compile())
    """)
    assert re.match(r"the GPU is out of memory .* See with nvidia-smi what holds it", refusal)
    assert result == "0.0"


def test_a_forked_child_is_refused_and_its_parent_goes_on():
    *child, status, parent = lines_of("""
        import warnings
        # NVIDIA's driver has threads, of which Python 3.12 warns at a fork.
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        warnings.filterwarnings("ignore", ".* is multi-threaded", DeprecationWarning)
        step = compile()
        step()
        if not os.fork():
            for function in step, compile, v.get:
                attempt(function)
            del step, g, v
            sys.exit()
        print(os.wait()[1])
        attempt(step)
    """)
    assert len(child) == 3
    assert all("does not survive a fork" in line and "'spawn'" in line for line in child)
    assert (status, parent) == ("0", "4.0")


def test_the_thread_that_opened_the_gpu_may_end():
    assert lines_of("""
        thread = threading.Thread(target=lambda: compile()())
        thread.start(), thread.join()
        attempt(compile())
    """) == ["4.0"]


@pytest.mark.parametrize("pop", ["pop", "lambda: cuda.mem_get_info()"], ids=["pops", "cannot pop"])
def test_a_kernel_that_faults(pop, stand_in):
    *failures, saved = lines_of(f"""
        import pycuda.driver as cuda
        from tests.cuda import driver
        step, pop = compile(), cuda.Context.pop
        step(), v.get()
        cuda.Context.pop = staticmethod(lambda: ({pop})() if faulty else pop())
        faulty = driver.controls().launches_until_failure = 1
        for function in step, step, compile, v.get:
            attempt(function)
    """)
    assert len(failures) == 3
    assert all("the GPU failed" in line and "Restart it" in line for line in failures)
    assert saved == "[1. 1. 1. 1.]"


@pytest.fixture
def two_updates(monkeypatch):
    """Two variables, a step that writes them in a launch each, and what runs before a launch."""
    launcher, before = device.Device.launcher, []

    def hooked(*arguments):
        launch = launcher(*arguments)
        return lambda *given: (before and before.pop(0)(), launch(*given))

    monkeypatch.setattr(device.Device, "launcher", hooked)
    g = gx.Graph()
    a, b = (g.state("v", np.zeros(size, np.float32)) for size in (2, 3))
    step = g.compile([], updates={a: a + 1, b: b + 1}, backend="cuda")
    assert len(step.kernels) == 2
    step()
    return lambda: (a.get()[0], b.get()[0]), step, before


def refuse():
    raise device.current().cuda.LaunchError("cuLaunchKernel failed: too many resources")


def test_a_refused_launch_changes_nothing_and_the_next_call_works(two_updates):
    values, step, before = two_updates
    before += [refuse]
    with pytest.raises(gx.BackendError, match=r"too many resources\)\. Check the GPU"):
        step()
    assert values() == (1, 1)
    before += [list, refuse]
    with pytest.raises(gx.BackendError, match=r"too many resources\)\. Check the GPU"):
        step()
    step()
    assert values() == (2, 2)


def test_the_error_says_so_if_a_refused_launch_left_a_step_half_made(two_updates):
    _, step, before = two_updates
    before += [list, refuse]
    with pytest.raises(gx.BackendError, match="had begun to update its variables"):
        step()


def test_ctrl_c_waits_for_the_end_of_the_step(two_updates):
    values, step, before = two_updates
    before += [list, lambda: signal.raise_signal(signal.SIGINT)]
    with pytest.raises(KeyboardInterrupt):
        step()
    assert values() == (2, 2)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("size", [1 << 40, 1 << 60])
def test_running_out_of_memory_changes_nothing(size):
    g = gx.Graph()
    v, y = g.state("v", np.zeros(4, np.float32)), g.arange("n") * 2
    step = g.compile([], updates={v: v + 1}, keep=[y], backend="cuda")
    step(n=2)
    with pytest.raises(gx.BackendError, match=r"out of memory: .* Use smaller sizes") as caught:
        step(n=size)
    assert isinstance(caught.value, MemoryError)
    assert (v.get()[0], y.get().tolist()) == (1, [0, 2])
    step(n=3)
    assert (v.get()[0], y.get().tolist()) == (2, [0, 2, 4])


@pytest.mark.parametrize(("m", "n"), [(1, 10**13), (10**11, 1000)])
def test_an_absurd_sort_runs_out_of_memory_before_its_launches_are_listed(m, n):
    g = gx.Graph()
    program = g.compile(gx.argsort(g.uniform(("m", "n")))[0, 0], backend="cuda")
    with pytest.raises(MemoryError, match="the GPU is out of memory"):
        program(m=m, n=n)


def test_an_idle_program_gives_up_its_arena_before_a_call_fails(stand_in):
    g = gx.Graph()
    x = g.input("x", ("n",))
    first, second = (g.compile(x[:1] * factor, backend="cuda") for factor in (2, 3))
    stand_in.memory_limit = stand_in.bytes_in_use + 6_000_000
    assert [program(np.ones(10**6))[0] for program in (first, second, first)] == [2, 3, 2]


def test_a_value_that_only_just_fits_gets_no_room_to_grow(stand_in):
    g = gx.Graph()
    program = g.compile(keep=[kept := g.arange("n").astype("float32")], backend="cuda")
    stand_in.memory_limit = stand_in.bytes_in_use + 300_000
    program(n=65_537)
    assert kept.get()[-1] == 65_536


def test_spare_memory_is_given_up_before_a_call_fails(stand_in):
    g = gx.Graph()
    v = g.state("v", np.ones(1 << 20, np.float32), shape=("n",))
    read = g.compile(v[0], backend="cuda")
    read()
    stand_in.memory_limit = stand_in.bytes_in_use + 1000
    v.set(np.full((1 << 20) + 1, 2))
    assert read() == 2


@pytest.mark.parametrize(("dtype", "index"), [("int64", -9), ("int32", 7), ("uint64", 2**64 - 1)])
def test_an_index_out_of_range_leaves_every_variable_as_it_was(dtype, index):
    g = gx.Graph()
    first, second = g.input("first", (2,), dtype), g.input("second", (3,), dtype)
    table, count = g.state("table", np.zeros(5, np.float32)), g.state("count", np.zeros(7))
    updates = {table: table.at[first].add(1), count: count + 1}
    step = g.compile([], updates=updates, keep=[kept := count[second]], backend="cuda")
    with pytest.raises(IndexError):
        step(first=[0, 5], second=[0, 0, 0])
    with pytest.raises(gx.GraphError, match="has no value yet"):
        kept.get()
    step(first=[0, 1], second=[0, 1, 2])
    with pytest.raises(IndexError, match=rf"{index}\b.* 7\b"):
        step(first=[0, 1], second=np.array([0, index, 0], dtype))
    assert_array_equal(table.get(), [1, 1, 0, 0, 0])
    assert_array_equal(count.get(), 1)
    assert_array_equal(kept.get(), 0)
