"""Schedules with planted faults. In the suite, to make a schedule is to verify it."""

from dataclasses import replace

import numpy as np
import pytest

import graphcore as gx
from graphcore.compilers.schedule.schedule import build_schedule
from graphcore.compilers.schedule.steps import HostCall
from graphcore.errors import InvalidModuleError


@pytest.fixture(scope="module")
def schedule():
    """Its steps check some indices, gather by them, and update a variable."""
    g = gx.Graph()
    count = g.state("count", np.zeros(5, np.float32))
    picked = g.input("table", (5,))[g.input("at", (5,), "int64")]
    return build_schedule(g.compile([], updates={count: picked}, backend="numpy").module)


def test_a_step_may_not_run_before_what_it_reads_is_written(schedule):
    with pytest.raises(InvalidModuleError, match=r"step 0, .* that nothing has written"):
        replace(schedule, steps=schedule.steps[::-1])


def test_nothing_may_fail_after_a_variable_is_written(schedule):
    for last in next(step for step in schedule.steps if step.failures), HostCall():
        with pytest.raises(InvalidModuleError, match="can fail once a variable has been written"):
            replace(schedule, steps=(*schedule.steps, last))


def test_an_input_is_only_read(schedule):
    with pytest.raises(InvalidModuleError, match="writes an input"):
        replace(schedule, inputs=(*schedule.inputs, *schedule.variables))


def test_each_kernel_is_verified(schedule):
    with pytest.raises(InvalidModuleError, match="uses an axis outside its loop"):
        replace(schedule, steps=(replace(schedule.steps[0], rows=()),))
