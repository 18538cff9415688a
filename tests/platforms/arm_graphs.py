"""Checks one seed's random graphs, for `arm.py`."""

import sys

import tests.platforms.native_llvm  # noqa: F401  (The shard's process imports this module too.)
from tests.fuzz.campaign import run_shard

if __name__ == "__main__":
    found = run_shard(*map(int, sys.argv[1:]))
    print(*found.failures, found.summary(required=()), sep="\n")
    sys.exit(bool(found.failures))
