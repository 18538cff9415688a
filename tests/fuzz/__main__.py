"""Checks many random graphs. It fails if one is wrong, or if together they miss anything."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor

from graphcore.backend import thread_count
from tests.fuzz.campaign import SHARD, Findings, run_shard
from tests.fuzz.checks import subject


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--graphs", type=int, default=5000)
    parser.add_argument(
        "--seed", type=int, default=1, help=f"of the first {SHARD} graphs; it then counts up"
    )
    parser.add_argument("--jobs", type=int, default=thread_count(None), help="processes at a time")
    parser.add_argument("--backend", choices=["numba", "cuda"], default="numba")
    parser.add_argument("--partial", action="store_true", help="they need not reach everything")
    options = parser.parse_args(arguments)
    if min(options.graphs, options.jobs) < 1:
        parser.error("--graphs and --jobs must be 1 or more")

    counts = [min(SHARD, left) for left in range(options.graphs, 0, -SHARD)]
    seeds, total = range(options.seed, options.seed + len(counts)), Findings()
    required = () if options.partial else subject(options.backend).required()

    def run(count, seed):
        def tell(found):
            for failure in found.failures:
                print(f"FAILED with --seed {seed}: {failure}", flush=True)

        return run_shard(count, seed, backend=options.backend, on_finding=tell)

    with ThreadPoolExecutor(options.jobs) as pool:
        for found in pool.map(run, counts, seeds):
            total += found
            print(f"{total.graphs:,} graphs, {len(total.failures)} failures", file=sys.stderr)
    print(total.summary(required))
    return 1 if total.failures or total.missed(required) else 0


if __name__ == "__main__":
    sys.exit(main())
