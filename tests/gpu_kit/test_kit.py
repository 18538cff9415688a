"""The kit's own logic. docs/cuda.md says how to rehearse the whole of it."""

import os
import sys
from fnmatch import fnmatchcase

import pytest

from tests.fuzz.campaign import SHARD
from tests.gpu_kit import parts, running

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the kit is for Linux")

ENDLESS = """
import os, signal, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
os.fork()
time.sleep(1000)
"""


def test_a_part_that_fails_or_hangs_is_reported_and_leaves_no_process(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "GRACE_SECONDS", 0.1)
    reader, writer = os.pipe()
    for name, script, seconds in [
        ("bad", "raise SystemExit('```\\n# wrong')", 100),
        ("endless", ENDLESS, 0.5),
        ("good", "print('fine')", 100),
    ]:
        command = [sys.executable, "-c", script]
        running.run_part(name, command, seconds, tmp_path, pass_fds=[writer])
    os.close(writer)
    with open(reader) as pipe:
        assert not pipe.read()  # It ends once every process that had it has.
    lines = running.report("Kit", ["bad", "endless", "good", "late"], tmp_path).splitlines()
    outcomes = [line.split(" | ")[1] for line in lines[4:8]]
    assert outcomes == ["FAILED", "CUT SHORT", "passed", "not run"]
    assert {"    ```", "    # wrong", "    fine"} <= set(lines)


@pytest.mark.parametrize("cores", [1, 3, 16])
def test_the_parts_take_each_seed_once(cores):
    seeds = []
    for name, command in parts.parts(cores, stand_in=False).items():
        if name.startswith("graphs"):
            count, first = (int(option.partition("=")[2]) for option in command[-3:-1])
            seeds += range(first, first + count // SHARD)
    assert seeds == [*range(1, 11)]


def test_the_benchmarks_exist_and_meet_every_target():
    from benchmarks.__main__ import matching
    from benchmarks.cuda import TARGETS, WORKLOADS

    names = matching(",".join([*parts.BENCHMARKS.values()]), [*WORKLOADS])
    assert all(any(fnmatchcase(name, target) for name in names) for target in TARGETS)
    assert not [name for name in names if name.startswith(("minilm", "resnet"))]
