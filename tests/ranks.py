"""Runs a sharded program with a thread for each rank, so that tests of the pass need no MPI."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from graphcore.backend import composites_of, find_backend
from graphcore.compilers.passes import run_passes
from graphcore.ir.signature import Extent, solve_dims
from graphcore.language.snapshot import snapshot
from graphcore.runtime.pipelines import optimize, pipeline, sharding

FOLDS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


class Outcome(NamedTuple):
    outputs: list
    """Or the error that the rank raised."""
    variables: dict
    steps: list
    """Each all-reduce's node and bucket, and then "commit"."""


class Host:
    def __init__(self, rank, buckets, barrier):
        self.rank, self.buckets, self.barrier, self.steps = rank, buckets, barrier, []

    def all_reduce(self, node, bucket):
        self.steps.append((node, bucket))
        self.buckets[self.rank] = bucket.copy()
        self.barrier.wait()
        each, combine = np.stack(self.buckets), node.attrs["combine"]
        before = combine == "sum_before"
        bucket[...] = each[: self.rank].sum(0) if before else FOLDS[combine].reduce(each)
        self.barrier.wait()

    def commit(self):
        self.barrier.wait()
        self.steps.append("commit")


def compiled(g, outputs, updates=None, backend="numba", passes=None, shard="batch"):
    """The module that each rank runs, and its executable."""
    chosen = find_backend(backend)
    split = sharding([shard] if isinstance(shard, str) else shard)
    *_, step = run_passes(snapshot(g, outputs, updates), [split])
    module = optimize(step.after, pipeline(passes, chosen.passes), composites_of(chosen))
    return module, chosen.compile(module, 1)


def on_ranks(g, outputs, updates, shards, **options):
    """One call on each of `shards`, a dict of inputs for each rank. The graph is left as it was."""
    module, executable = compiled(g, outputs, updates, **options)
    buckets, barrier = [None] * len(shards), threading.Barrier(len(shards))
    copies = [[g.core.variables.slots[node].copy() for node in module.variables] for _ in shards]

    def run(rank):
        host, fed = Host(rank, buckets, barrier), shards[rank]
        sizes = solve_dims([Extent(n, g.inputs[n].spec, x.shape) for n, x in fed.items()], {})
        inputs = [np.array(fed[x.attrs["name"]], x.dtype) for x in module.inputs]
        try:
            for need in module.constraints:
                need.check(sizes)
            found = executable.hosted(sizes, host)(inputs, copies[rank])
        except Exception as error:
            barrier.abort()
            found = error
        pairs = zip(module.variables, copies[rank], strict=True)
        return Outcome(found, {g.core.wrap(node): slot.read() for node, slot in pairs}, host.steps)

    with ThreadPoolExecutor(len(shards)) as pool:
        return list(pool.map(run, range(len(shards))))


def cut(batch, *counts):
    """The shards with so many rows each."""
    ends = np.cumsum(counts)
    return [
        {name: array[end - count : end] for name, array in batch.items()}
        for count, end in zip(counts, ends, strict=True)
    ]


def assert_as_one_process(g, outputs, updates, batch, counts, backend="numpy", **options):
    """Every rank ends with the outputs and the variables that the whole batch gives."""
    outcomes = on_ranks(g, outputs, updates, cut(batch, *counts), backend=backend, **options)
    wanted = g.compile(outputs, updates=updates, backend="numpy")(batch)
    for outcome in outcomes:
        if isinstance(outcome.outputs, Exception):
            raise outcome.outputs
        for variable, value in outcome.variables.items():
            np.testing.assert_allclose(value, variable.get(), rtol=2e-5, atol=2e-6)
            np.testing.assert_array_equal(value, outcomes[0].variables[variable])
    for at, (tensor, whole) in enumerate(zip(outputs, wanted, strict=True)):
        found = [outcome.outputs[at] for outcome in outcomes]
        for each in [np.concatenate(found)] if "batch" in tensor.shape else found:
            np.testing.assert_allclose(each, whole, rtol=2e-5, atol=2e-6)
    return outcomes
