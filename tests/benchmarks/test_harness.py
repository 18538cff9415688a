"""The benchmarks' machinery. Nothing here asserts a speed, or needs a peer other than NumPy."""

import fnmatch
import os
from dataclasses import replace

import numpy as np
import pytest
import typer

from benchmarks import __main__ as command
from benchmarks import contenders, cuda, scaling, timing
from benchmarks.machine import Limits
from benchmarks.markdown import duration
from benchmarks.race import Race, difference, run_race
from benchmarks.throughput import throughput
from benchmarks.worker import Worker, WorkerError
from benchmarks.workload import all_workloads
from benchmarks.workloads import mlp

WORKLOADS = all_workloads()


class InProcess:
    """Stands in for a `Worker`, and notes whose turn each round was."""

    def __init__(self, name, turns):
        self.name, self.turns = name, turns

    def run(self, function, *arguments):
        if function is timing.time_round:
            self.turns.append(self.name)
            return 1.0
        try:
            return function(*arguments)
        except ImportError as error:
            raise WorkerError(str(error)) from None


@pytest.fixture
def race(monkeypatch):
    """Races graphcore on `one-add` against the given peers, and returns the turns taken too."""
    monkeypatch.setenv(contenders.BACKEND_VARIABLE, "numpy")

    def race(**peers):
        workload = WORKLOADS["one-add"]
        entrants = {"graphcore": workload.contenders["graphcore"], **peers}
        workload = replace(workload, contenders=entrants)
        monkeypatch.setattr(timing, "all_workloads", lambda: {workload.name: workload})
        turns = []
        return run_race(workload, {name: InProcess(name, turns) for name in entrants}, 3, 0), turns

    return race


@pytest.mark.parametrize("name", [n for n, w in WORKLOADS.items() if "numpy" in w.contenders])
def test_graphcore_and_numpy_do_the_same_work(name, monkeypatch):
    monkeypatch.setenv(contenders.BACKEND_VARIABLE, "numpy")
    assert Race().check("numpy", timing.set_up(name, "numpy"), timing.set_up(name, "graphcore"))


def test_the_check_of_training_sees_a_slightly_wrong_update(monkeypatch):
    right = timing.set_up("mlp-small", "numpy")
    monkeypatch.setattr(mlp, "LR", mlp.LR * 0.9)
    assert not Race().check("numpy", timing.set_up("mlp-small", "numpy"), right)


def test_results_must_agree_in_value_type_and_shape():
    values = np.float32([1, 1e-9, 3])
    assert difference(values + np.float32(1e-6), values) is None
    assert difference(values * np.float32(1.001), values) == "off by up to 0.003"
    assert difference(values * np.float32(1.001), values, tolerance=0.002) is None
    assert difference(values * np.float32(1.01), values, tolerance=0.002) == "off by up to 0.03"
    assert difference(values.astype("float64"), values) == "float64[3], not float32[3]"
    assert difference(values[None], values) == "float32[1, 3], not float32[3]"
    assert difference(values * np.nan, values * np.nan) == "off by up to nan"


def test_contenders_take_turns_in_a_rotating_order(race):
    result, turns = race(a=contenders.numpy(np.add), b=contenders.numpy(np.add))
    assert turns == ["graphcore", "a", "b", "a", "b", "graphcore", "b", "graphcore", "a"]
    assert not result.failures


def test_a_peer_with_another_result_is_not_timed_and_voids_the_ratio(race):
    result, turns = race(right=contenders.numpy(np.add), wrong=contenders.numpy(np.subtract))
    assert "wrong" not in turns
    assert result.failures["wrong"].startswith("its result is not graphcore's")
    assert result.faulty
    assert result.fastest_peer() is None


def test_a_peer_that_cannot_run_is_reported(race):
    result, _ = race(absent=lambda data: __import__("absent"), right=contenders.numpy(np.add))
    assert result.failures == {"absent": "No module named 'absent'"}
    assert not result.faulty
    assert result.fastest_peer() == "right"


def test_the_ratio_is_against_the_fastest_peer_round_by_round():
    race = Race({"graphcore": [1, 2, 1], "erratic": [0.5, 9, 9], "steady": [3, 4, 5]})
    assert race.fastest_peer() == "steady"
    assert race.ratios("steady") == [3, 2, 5]


def test_durations_have_three_figures():
    seconds = [4.321e-7, 8.6e-5, 9.9996e-4, 0.0123456, 39.04]
    assert [*map(duration, seconds)] == ["0.432 µs", "86 µs", "1 ms", "12.3 ms", "39 s"]


def test_a_worker_is_stopped_between_calls_and_outlives_failures(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    with Worker() as worker:
        first = worker.run(os.getpid)
        assert os.WIFSTOPPED(os.waitpid(first, os.WUNTRACED)[1])
        assert worker.run(print, "noise") is None
        assert worker.run(os.getenv, "OPENBLAS_CORETYPE") is None
        with pytest.raises(WorkerError, match="ValueError: invalid literal"):
            worker.run(int, "x")
        assert worker.run(os.getpid) == first
        with pytest.raises(WorkerError, match="ended with status 3"):
            worker.run(os._exit, 3)
        second = worker.run(os.getpid)
    assert second != first
    with pytest.raises(ProcessLookupError):
        os.kill(second, 0)


@pytest.mark.parametrize("name", scaling.LINKS)
def test_deep_graphs_check_their_own_gradient(name, monkeypatch):
    monkeypatch.setenv(contenders.BACKEND_VARIABLE, "numpy")
    assert scaling.measure(name, 60).kernels >= 60
    monkeypatch.setitem(scaling.LINKS, name, scaling.LINKS[name]._replace(slope=lambda x: 0.9))
    with pytest.raises(ValueError, match="gradient"):
        scaling.measure(name, 60)


def test_a_failure_of_graphcore_is_a_fault(monkeypatch):
    monkeypatch.setenv(contenders.BACKEND_VARIABLE, "absent")
    section = throughput([WORKLOADS["one-add"]], ["graphcore"], Limits(1, 1), 1, 0)
    assert section.faulty
    assert section.rows == [["one-add", "", "", "failed", "", ""]]
    assert "'absent' is not one of the backends" in str(section)


def test_a_whole_run_prints_its_tables(capsys, monkeypatch):
    monkeypatch.setenv(contenders.BACKEND_VARIABLE, "")
    with pytest.raises(typer.Exit) as caught:
        command.main("matmul-1?8", "numpy", rounds=2, seconds=0, backend="numpy")
    assert caught.value.exit_code == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if line.startswith("#")] == ["## Machine", "## Steady state"]
    [row] = [line.split("|") for line in lines if line.startswith("| matmul")]
    assert [row[1].strip(), row[3].strip()] == ["matmul-128", "numpy"]


def test_on_a_device_the_result_is_kept_and_fetched_only_to_be_checked(monkeypatch):
    monkeypatch.setenv(contenders.BACKEND_VARIABLE, "numpy")
    monkeypatch.setenv(contenders.DEVICE_VARIABLE, "cpu")
    ours = timing.set_up("matmul-128", "graphcore")
    assert isinstance(timing.ready["matmul-128"](), contenders.Unfetched)
    assert Race().check("numpy", timing.set_up("matmul-128", "numpy"), ours)


@pytest.mark.parametrize(
    ("name", "times", "expected"),
    [
        ("softmax-large", {"graphcore": [1.25]}, "met: 80% of bandwidth, for 80%"),
        ("softmax-large", {"graphcore": [2]}, "**missed**: 50% of bandwidth, for 80%"),
        ("matmul-4096", {"graphcore": [4], "torch": [3]}, "met: 0.75 of torch's speed, for 0.7"),
        ("mlp-small", {"graphcore": [4], "torch": [3]}, "**missed**: 0.75 of torch's speed, for 1"),
        ("mlp-small", {"graphcore": [4]}, "not measured"),
        ("softmax", {"graphcore": [4]}, ""),
    ],
)
def test_a_gpu_time_is_judged_against_its_target(name, times, expected):
    workload = cuda.WORKLOADS[name]
    assert cuda.verdict(Limits(1, workload.traffic), workload, Race(times)) == expected


def test_every_gpu_target_has_a_workload():
    assert all(fnmatch.filter(cuda.WORKLOADS, pattern) for pattern in cuda.TARGETS)


def test_an_unknown_workload_is_refused():
    with pytest.raises(typer.BadParameter, match="'mlp' matches none of"):
        command.main("chain,mlp")
