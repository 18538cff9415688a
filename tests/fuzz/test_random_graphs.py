"""The quick run, and the workings of the long one."""

import os
from collections import Counter

import pytest

from tests.fuzz import __main__ as command
from tests.fuzz import hits
from tests.fuzz.campaign import Findings, run_shard
from tests.fuzz.case import Case
from tests.fuzz.failures import report
from tests.fuzz.generator import cases


@pytest.mark.parametrize("seed", [1001, 1002, 1003])
def test_random_graphs(seed):
    for case in cases(10, seed):
        if failure := report(case):
            pytest.fail(failure, pytrace=False)


def test_a_seed_fixes_the_cases():
    first, again, other = ([case.script() for case in cases(4, seed)] for seed in (1, 1, 2))
    assert first == again
    assert len({*first, *other}) == 8


class Crashing(Case):
    def build(self):
        os._exit(77)


def one_that_crashes(count, seed):
    return [Crashing({"t0": 'g.input("t0", (3,))'}, ["t0"])]


def test_a_graph_that_ends_its_process_is_reported():
    [failure] = run_shard(1, 0, one_that_crashes).failures
    assert "status 77" in failure
    assert 'g.input("t0", (3,))' in failure


@pytest.mark.parametrize(
    ("unreached", "failures", "status", "shown"),
    [
        (None, [], 0, "250 graphs, 0 failures"),
        (None, ["wrong"], 1, "FAILED with --seed 9: wrong"),
        (("rules", "merge_slices"), [], 1, "MISSED rules: merge_slices"),
        (("primitives", "atanh"), [], 1, "MISSED primitives: atanh"),
    ],
)
def test_the_long_run_fails_on_a_miss(monkeypatch, capsys, unreached, failures, status, shown):
    counts = Counter(hits.required() - {unreached})

    def run_shard(count, seed, backend, on_finding):
        on_finding(found := Findings(count, counts, failures))
        return found

    monkeypatch.setattr(command, "run_shard", run_shard)
    assert command.main(["--graphs", "250", "--seed", "7"]) == status
    assert shown in capsys.readouterr().out
