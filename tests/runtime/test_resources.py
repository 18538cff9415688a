"""Keeping within quotas and limits, most of them read from stand-ins for /proc and its groups."""

import gc
import os
import platform
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import graphcore as gx
from graphcore.backend import thread_count
from graphcore.runtime import resources
from graphcore.runtime.variables import paged_empty
from tests.processes import in_a_child

V2 = "30 24 0:26 {root} {top} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "35 25 0:30 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "36 25 0:31 {root} {top}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "37 25 0:32 {root} {top}/memory rw - cgroup cgroup rw,memory\n"
)
V1_GROUPS = "5:cpuset:/elsewhere\n4:cpu,cpuacct:/pod/app\n3:memory:/pod/app\n0::/\n"
GB = 10**9


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Sets up a machine of 64 cores and 100 GB."""
    if os.name != "posix":
        pytest.skip("Windows has no control groups")

    def set_up(mounts, groups, files, root="/", swap_kb=0):
        top = tmp_path / "control groups"
        escaped = str(top).replace(" ", r"\040")
        texts = {top / name: text for name, text in files.items()} | {
            tmp_path / "self/mountinfo": mounts.format(root=root, top=escaped),
            tmp_path / "self/cgroup": groups,
            tmp_path / "meminfo": f"SwapCached: 7 kB\nSwapTotal:    {swap_kb} kB\n",
        }
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
        return top

    sizes, sysconf = {"SC_PHYS_PAGES": 100 * GB // 4000, "SC_PAGE_SIZE": 4000}, os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda name: sizes.get(name) or sysconf(name))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)), raising=False)
    monkeypatch.setattr(resources, "PROC", tmp_path)
    monkeypatch.delenv("GRAPHCORE_THREADS", raising=False)
    resources.memory_bytes.cache_clear()
    yield set_up
    resources.memory_bytes.cache_clear()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"pod/app/cpu.max": "max 100000"}, 64),
        ({"pod/app/cpu.max": "400000 100000"}, 4),
        ({"pod/app/cpu.max": "75000 50000"}, 2),
        ({"pod/app/cpu.max": "1000 100000"}, 1),
        ({"pod/app/cpu.max": "9000000 100000"}, 64),
        ({"pod/app/cpu.max": "800000 100000", "pod/cpu.max": "300000 100000"}, 3),
        ({"pod/other/cpu.max": "100000 100000"}, 64),
        ({"pod/app/cpu.max": "100000 0"}, 64),
        ({"pod/app/cpu.max": "nonsense"}, 64),
    ],
)
def test_threads_keep_to_a_quota_of_cgroup_v2(host, files, cores):
    host(V2, "0::/pod/app", files)
    assert thread_count(None) == cores


@pytest.mark.parametrize(("quota", "cores"), [(-1, 64), (250_000, 3)])
@pytest.mark.parametrize(("root", "folder"), [("/", "pod/app"), ("/", "pod"), ("/pod/app", ".")])
def test_threads_keep_to_a_quota_of_cgroup_v1(host, root, folder, quota, cores):
    files = {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": 100_000}
    host(V1, V1_GROUPS, {f"cpu,cpuacct/{folder}/{name}": n for name, n in files.items()}, root)
    assert thread_count(None) == cores


@pytest.mark.parametrize(("root", "own"), [("/", "/"), ("/docker/abc", "/"), ("/", "/../moved")])
def test_a_container_that_is_shown_its_own_group_alone(host, root, own):
    host(V2, f"0::{own}", {"cpu.max": "200000 100000", "../moved/cpu.max": "1 1"}, root)
    assert thread_count(None) == 2


def test_the_affinity_counts_if_it_is_narrower_and_a_given_count_wins(host, monkeypatch):
    host(V2, "0::/", {"cpu.max": "400000 100000"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {3, 5, 9})
    assert (thread_count(None), thread_count(8)) == (3, 8)


def test_a_system_without_control_groups(host):
    assert (thread_count(None), resources.memory_bytes()) == (64, 100 * GB)


@pytest.mark.parametrize(
    ("files", "swap_kb", "limit"),
    [
        ({"pod/app/memory.max": "max"}, 0, 100 * GB),
        ({"pod/app/memory.max": 3 * GB, "pod/memory.max": 2 * GB}, 0, 2 * GB),
        ({"pod/app/memory.max": 3 * GB}, 1000, 3 * GB + 1_024_000),
        ({"pod/app/memory.max": 3 * GB, "pod/memory.swap.max": 0}, 1000, 3 * GB),
        ({"memory/pod/memory.limit_in_bytes": 2**63 - 4096}, 0, 100 * GB),
        ({"memory/pod/memory.limit_in_bytes": GB}, 0, GB),
        ({"memory/pod/memory.memsw.limit_in_bytes": GB}, 1000, GB),
    ],
)
def test_the_memory_limit_of_either_version(host, files, swap_kb, limit):
    host(V1 + V2, V1_GROUPS.replace("0::/", "0::/pod/app"), files, swap_kb=swap_kb)
    assert resources.memory_bytes() == limit


def counting(backend):
    g = gx.Graph()
    calls = g.state("calls", np.zeros((), np.int64))
    sums = gx.cumsum(g.arange(g.dim("n")) + calls, 0)
    updates = {calls: calls + 1}
    return calls, sums, lambda outputs: g.compile(outputs, updates=updates, backend=backend)


@pytest.mark.cpu_only
@pytest.mark.parametrize("n", [2**44, 2**58, 2**60])
@pytest.mark.parametrize("where", ["an output", "scratch", "a workspace"])
def test_a_call_too_large_for_memory_raises_and_the_program_goes_on(backend, where, n):
    calls, sums, compile_ = counting(backend)
    outputs = {"an output": sums, "scratch": sums[-1:], "a workspace": gx.sort(sums, 0)[-1:]}
    program = compile_(outputs[where])
    assert program(n=4)[-1] == 6
    with pytest.raises(gx.GraphError, match="not enough memory") as caught:
        program(n=n)
    assert isinstance(caught.value, MemoryError)
    assert (program(n=4)[-1], calls.get()) == (10, 2)


@pytest.mark.cpu_only
def test_a_call_that_only_the_container_cannot_hold_raises_until_it_has_more(host, backend):
    top = host(V2, "0::/", {"memory.max": 70_000_000, "cpu.max": "1 1"})
    calls, sums, compile_ = counting(backend)
    program = compile_(sums)
    with pytest.raises(MemoryError, match="this process can have 70,000,000"):
        program(n=9_000_000)
    assert calls.get() == 0
    (top / "memory.max").write_text("max\n")
    assert program(n=9_000_000)[-1] == sum(range(9_000_000))


def test_outputs_that_fit_one_at_a_time_are_counted_together(host):
    host(V2, "0::/", {"memory.max": 70_000_000, "cpu.max": "1 1"})
    _, sums, compile_ = counting("numba")
    with pytest.raises(MemoryError, match="this process can have 70,000,000"):
        compile_([sums, -sums])(n=5_000_000)


def test_a_variable_too_large_for_memory_is_refused_and_keeps_its_value():
    log = gx.Graph().state("log", [1.0], ("n",))
    with pytest.raises(gx.GraphError, match=r"not enough memory.* float32\[17592186044416\]"):
        log.set(np.broadcast_to(np.float32(2), (2**44,)))
    assert log.get() == [1]


@pytest.mark.cpu_only
def test_what_the_system_itself_refuses_is_an_error_of_ours_and_the_program_goes_on(backend):
    resource = pytest.importorskip("resource")

    def ignores_the_limit():
        resource.setrlimit(resource.RLIMIT_AS, (1000 * GB,) * 2)
        return resource.getrlimit(resource.RLIMIT_AS)[0] != 1000 * GB

    if platform.machine() == "aarch64" and in_a_child(ignores_the_limit):
        pytest.skip("qemu sets no limit on a process's memory")
    calls, sums, compile_ = counting(backend)
    program, log = compile_(sums), gx.Graph().state("log", [1.0], ("n",))
    requests = [
        lambda: program(n=GB),
        lambda: log.set(np.broadcast_to(np.float32(2), (2 * GB,))),
        lambda: paged_empty((8 * GB,), np.dtype("uint8")),
    ]

    def child():
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + GB // 10,) * 2)
        for request in requests:
            with pytest.raises(gx.GraphError, match="not enough memory"):
                request()
        assert (program(n=4)[-1], calls.get(), log.get()) == (6, 1, [1])

    assert in_a_child(child) == 0


def array_bytes():
    gc.collect()
    arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
    return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([arrays]).traces)


@pytest.mark.cpu_only
def test_programs_that_are_dropped_leave_no_data(backend):
    """Each has every kind of buffer. One goes with its graph, and one from a graph that lasts."""

    def graph():
        g = gx.Graph()
        g.state("total", np.zeros((64, 130), np.float32))
        g.parameter("w", np.ones((130, 130), np.float32))
        return g

    def program_of(g):
        total, product = g.tensor("total"), g.input("x", (64, 130)) @ g.tensor("w")
        y = gx.sort(product + np.arange(130, dtype=np.float32), 0)
        program = g.compile(y, updates={total: total + y}, keep=[product], backend=backend)
        assert program(np.ones((64, 130)))[0, 1] == 131
        return program

    def child():
        lasting = graph()
        program_of(lasting)
        tracemalloc.start()
        held = program_of(graph())
        assert array_bytes() > 130 * 130 * 4
        del held
        program_of(lasting)
        gx.transfer_data([lasting.tensor("total")], [graph().tensor("total")])  # The graph's own.
        assert array_bytes() == 0

    assert in_a_child(child) == 0
