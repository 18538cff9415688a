"""Real jobs of two and three ranks on this machine, which run the functions of jobs.py."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from numpy.testing import assert_allclose

import graphcore as gx
from tests.full import jobs

ROOT = Path(__file__).parents[2]
MPIEXEC = Path(sys.executable).with_name("mpiexec")
HUNG_SECONDS = 120


class Ended(NamedTuple):
    status: int
    output: str


def launch(ranks, *arguments, **environment):
    """With 0 ranks, there is no mpiexec. A job that hangs fails the test."""
    environment = {k: v for k, v in os.environ.items() if k != "GRAPHCORE_THREADS"} | environment
    command = [MPIEXEC, "-n", str(ranks)] * bool(ranks) + [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **pipes) as job:
        try:
            output, _ = job.communicate(timeout=HUNG_SECONDS)
        except subprocess.TimeoutExpired:
            job.send_signal(signal.SIGTERM)  # mpiexec takes its ranks with it.
            pytest.fail(f"the job hangs:\n{job.communicate()[0]}")
    return Ended(job.returncode, output)


def run_job(ranks, *arguments):
    return launch(ranks, "-m", jobs.__spec__.name, *arguments)


def assert_no_shared_memory_left(maps):
    """Of the files in a rank's /proc/PID/maps, so that other jobs on the machine do not count."""
    files = re.findall(r"/dev/shm/\S+", maps)
    assert files
    assert not [file for file in files if Path(file).exists()]


@pytest.mark.parametrize("ranks", [2, 3])
def test_every_case_passes_on_every_rank(ranks, tmp_path):
    status, output = run_job(ranks, "cases", tmp_path)
    assert status == 0, output
    for rank in range(ranks):
        passed = json.loads((tmp_path / f"{rank}.json").read_text())
        assert passed == [case.__name__ for case in jobs.CASES]


@pytest.mark.parametrize("loader", ["other", "main"])
def test_a_loader_thread_may_join_first(loader, tmp_path):
    assert run_job(2, "prefetch", tmp_path, loader) == (0, "")


def test_batches_that_no_sharded_call_follows_are_compared_at_the_end():
    script = "import graphcore as gx; gx.distributed.shard(range(2 + gx.distributed.rank()))"
    status, output = launch(2, "-c", script)
    assert status != 0
    assert "would miss some rows" in output


def test_the_job_ends_with_the_status_that_a_rank_gives_os_exit():
    leave = "os._exit(3) if gx.distributed.rank() else signal.pause()"
    assert launch(2, "-c", f"import os, signal, graphcore as gx; {leave}").status == 3


def test_a_run_resumes_on_another_number_of_ranks(tmp_path):
    for ranks in 3, 2:
        status, output = run_job(ranks, "resume", tmp_path)
        assert status == 0, output
    alone, resumed = jobs.Run(shard=None, dropout=0.3), jobs.Run(shard=None, dropout=0.3)
    alone.epoch(), alone.epoch()
    gx.load_checkpoint(tmp_path / "run.safetensors", resumed.model, resumed.optimizer)
    assert_allclose(resumed.weights(), alone.weights(), atol=1e-6)


@pytest.mark.parametrize(
    ("ranks", "how", "said"),
    [
        (3, "raises", "OSError: the data is unreadable\nThis ends the job, from rank 2 of 3"),
        (2, "exits", "rank 0 is calling a program, but rank 1 is ending"),
        (2, "vanishes", "has ended without finalizing MPI"),
        (2, "times out", "has ended without finalizing MPI"),
        (2, "interrupted", "KeyboardInterrupt\nThis ends the job, from rank 1 of 2"),
        (3, "killed", "signal 9"),
        (2, "mid-save", "signal 9"),
    ],
)
def test_a_rank_that_ends_ends_the_job_and_leaves_the_checkpoint(ranks, how, said, tmp_path):
    status, output = run_job(ranks, "end", tmp_path, how)
    assert status != 0
    assert said in output
    assert_no_shared_memory_left((tmp_path / "0.maps").read_text())
    alone, loaded = jobs.Run(shard=None), jobs.Run(shard=None)
    alone.epoch()
    assert gx.load_checkpoint(tmp_path / "run.safetensors", loaded.model) == {"whole": True}
    assert_allclose(loaded.weights(), alone.weights(), atol=1e-6)


@pytest.mark.parametrize("others", ["gx.distributed.rank()", "signal.pause()"])
def test_a_rank_that_raises_before_it_joins_ends_the_job(others):
    script = f"import os, signal, graphcore as gx; 1 / int(os.environ['PMI_RANK']); {others}"
    status, output = launch(2, "-c", script)
    assert status != 0
    assert "ZeroDivisionError: division by zero\nThis ends the job, from rank 0" in output


LEAVING_EARLY = """
import os, sys, time, pathlib, graphcore as gx
folder = pathlib.Path(sys.argv[1])
if os.environ["PMI_RANK"] == "0":
    (folder / "pid").symlink_to(f"/proc/{os.getpid()}")
    gx.distributed.rank()
maps = folder / "pid/maps"
while not maps.exists() or "mpich_shm" not in maps.read_text():
    time.sleep(0.01)
(folder / "maps").write_text(maps.read_text())
time.sleep(0.5)  # Rank 0 is now waiting for this one.
"""


@pytest.mark.parametrize("how", ["sys.exit(0)", "os._exit(3)", "os.kill(os.getpid(), 9)", "1 / 0"])
def test_a_rank_that_ends_before_it_joins_ends_the_job_and_leaves_nothing(how, tmp_path):
    status, output = launch(2, "-c", LEAVING_EARLY + how, tmp_path)
    assert status != 0
    assert "exit" not in how or "has ended without joining the job" in output
    assert_no_shared_memory_left((tmp_path / "maps").read_text())


@pytest.mark.parametrize("then", ["", "gx.distributed.rank()"], ids=["never join", "join"])
def test_a_rank_may_be_late(then):
    wait = "time.sleep(2 * int(os.environ['PMI_RANK']))"
    status, output = launch(2, "-c", f"import os, time, graphcore as gx; {wait}; {then}")
    assert (status, output) == (0, "")


def test_a_subprocess_of_a_rank_fails_alone():
    child = "[sys.executable, '-c', 'import graphcore; 1 / 0']"
    script = f"import subprocess, sys; sys.exit(subprocess.call({child}) != 1)"
    status, output = launch(1, "-c", script, ":", "-n", 1, sys.executable, "-c", "")
    assert status == 0, output
    assert "ends the job" not in output


def test_the_example_learns_the_same_alone_and_on_two_ranks():
    figures = []
    for ranks in 0, 2:
        status, output = launch(ranks, "examples/train_distributed.py")
        assert status == 0, output
        assert output.count(f"Ranks: {ranks or 1},") == 1
        figures.append([float(x) for x in re.findall(r"(?:loss|accuracy:) ([\d.]+)", output)])
    assert figures[0][-1] > 95
    assert figures[1] == pytest.approx(figures[0], rel=1e-2)


@pytest.mark.parametrize(
    ("environment", "said"),
    [
        ({"MPI4PY_LIBMPI": "no-such-library.so"}, r"sharding needs MPI .* pip install '\.\[mpi\]'"),
        ({"OMPI_COMM_WORLD_SIZE": "4"}, "started 4 ranks, but each is a job of its own"),
    ],
)
def test_an_unusable_mpi_says_what_to_do(environment, said):
    status, output = launch(0, "-c", "import graphcore as gx; gx.distributed.rank()", **environment)
    assert status == 1
    assert re.search(f"JobError: .*{said}", output)
