"""The long run: shards of random graphs, each in a process of its own, and the report on them.

JIT memory is never given back, so no one process could take them all. And a kernel that crashes
its process is then a finding like any other.
"""

import faulthandler
import multiprocessing
import os
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import groupby

from tests.fuzz.checks import tally
from tests.fuzz.failures import report
from tests.fuzz.generator import cases

SHARD = 100
"""The graphs of one process. Starting it takes as long as a few of them do."""

MAX_FAILURES = 5
"""A shard ends at this many: cutting each down takes seconds, and they often share a cause."""

PATIENCE = 600
"""The seconds after which a graph is taken to hang."""


@dataclass
class Findings:
    graphs: int = 0
    counts: Counter = field(default_factory=Counter)
    failures: list = field(default_factory=list)

    def __add__(self, other):
        return Findings(
            self.graphs + other.graphs, self.counts + other.counts, self.failures + other.failures
        )

    def missed(self, required):
        return sorted(hit for hit in required if not self.counts[hit])

    def summary(self, required):
        """The hits of each group, the rarest first."""
        lines, missed = [], self.missed(required)
        for group, found in groupby(sorted({*self.counts, *missed}), lambda hit: hit[0]):
            ranked = sorted(found, key=self.counts.__getitem__)
            lines.append(f"{group}: {', '.join(f'{h[1]} {self.counts[h]:,}' for h in ranked)}")
        lines += [f"MISSED {group}: {name}" for group, name in missed]
        return "\n".join([*lines, f"{self.graphs:,} graphs, {len(self.failures)} failures"])


def run_shard(count, seed, cases=cases, backend="numba", on_finding=id):
    """Checks the cases in a fresh process. `on_finding` hears of each graph, and of a crash."""
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    total, current = Findings(), "# It had not begun a graph."
    with tempfile.TemporaryDirectory(prefix="graphcore-fuzz-") as cache, reader:
        arguments = cases, count, seed, backend, cache, writer
        process = context.Process(target=_check_all, args=arguments)
        with writer:
            process.start()
        try:
            while True:
                current = reader.recv()
                total += (found := reader.recv())
                on_finding(found)
        except EOFError:
            process.join()
    if process.exitcode:
        crash = f"Its process ended with status {process.exitcode}.\n\n{current}\n"
        total += (found := Findings(failures=[crash]))
        on_finding(found)
    return total


def _check_all(cases, count, seed, backend, cache, parent):
    os.environ["GRAPHCORE_CACHE_DIR"] = cache
    warnings.simplefilter("error")
    faulthandler.enable()
    failed = 0
    for case in (replace(each, backend=backend) for each in cases(count, seed)):
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        parent.send(case.script())
        tally.clear()
        failure = report(case)
        parent.send(Findings(1, tally, [failure] if failure else []))
        if (failed := failed + bool(failure)) == MAX_FAILURES:
            break
