"""Runs the tests of `make test`, and 500 random graphs, on an emulated Arm machine.

The run is cut into parts. Each has a log, so that a run can be resumed.
"""

import argparse
import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import llvmlite

from graphcore.backend import thread_count
from tests.platforms.arm_machine import FOLDER, PYTHON, ROOT, set_up

LOGS = FOLDER / "logs"
PYTEST = "-m", "pytest", "-q", "-rs", "--durations=10"
NATIVE_LLVM = "-p", "tests.platforms.native_llvm"
OF_LLVM = "tests/backends/numba/llvm"
TESTS_FAILED = 1
"""pytest's status once it has run every test. Only then is it enough to run the failed again."""

SEEDS, GRAPHS = range(1, 6), 100

KERNELS = [
    "attention.py::test_fixed_sizes_under_masks[70-50-9]",
    "depthwise.py::test_one_compile_serves_rows_that_are_shorter_and_longer_than_a_block[host]",
    "gemv.py::test_one_compile_serves_one_row_a_few_and_many[host]",
    "maths.py::test_halves_convert_exactly[host-dtype0]",
    "maths.py::test_halves_convert_exactly[host-dtype1]",
    "matmul.py::test_every_edge_of_a_tile_from_one_compile[host]",
    "matmul.py::test_the_number_of_threads_does_not_change_a_bit",
    "narrow.py::test_sums_of_bytes_are_exact_for_each_signedness[host]",
    "narrow.py::test_blocks_at_the_ends_of_their_integers[host-4-16]",
    "nest.py::test_every_access_pattern_at_every_remainder[host]",
    "nest.py::test_lanes_along_a_loop_and_across_rows[host]",
    "nest.py::test_sorting_and_scattering",
    "winograd.py::test_odd_images_and_ragged_channels_from_one_compile[host]",
]
"""For each generator, a test that reaches its edges."""

SUBSET = {
    "kernels": [f"tests/backends/numba/codegen/test_{name}" for name in KERNELS],
    "edge-cases": ["tests/test_semantics.py", "-k", "numba and not (deep_graph or past_32_bits)"],
}
"""What CI runs, with Arm's own LLVM."""


def parts(subset):
    """Returns the arguments of the emulated Python, by the name of each part."""
    if subset:
        return {f"subset-{name}": [*PYTEST, *tests] for name, tests in SUBSET.items()}
    tests, whole = ROOT / "tests", {}
    for folder in sorted(tests.iterdir()):
        if folder.name not in ("cuda", "full") and any(folder.rglob("test_*.py")):
            whole[folder.name] = [*PYTEST, *NATIVE_LLVM, f"--ignore={OF_LLVM}", str(folder)]
    whole["top"] = [*PYTEST, *NATIVE_LLVM, *map(str, sorted(tests.glob("test_*.py")))]
    whole["llvm"] = [*PYTEST, OF_LLVM]
    for seed in SEEDS:
        whole[f"graphs-{seed}"] = ["-m", "tests.platforms.arm_graphs", str(GRAPHS), str(seed)]
    return whole


def run_part(name, arguments, resumes):
    """Returns whether it has passed. If another run has it, this one waits for that."""
    log, passed, ended = (LOGS / f"{name}.{suffix}" for suffix in ("log", "passed", "ended"))
    with log.open("a") as output:
        fcntl.flock(output, fcntl.LOCK_EX)
        if not resumes:
            output.truncate(0)
            passed.unlink(missing_ok=True)
            ended.unlink(missing_ok=True)
        if not passed.exists():
            which = "--last-failed" if ended.exists() else "--cache-clear"
            options = f"-o cache_dir='{LOGS / name}' {which}"
            command = [PYTHON, *arguments]
            variables = environment() | {"PYTEST_ADDOPTS": options}
            ran = subprocess.run(command, cwd=ROOT, env=variables, stdout=output, stderr=output)
            if not ran.returncode:
                passed.touch()
            elif ran.returncode == TESTS_FAILED:
                ended.touch()
    lines = log.read_text().splitlines()
    print(f"{name}:", *lines[-1:] if passed.exists() else ["\n".join(lines)], flush=True)
    return passed.exists()


def environment():
    native = sys.executable, str(Path(llvmlite.__file__).parents[1])
    inherited = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    return inherited | {
        "PYTHONPATH": str(ROOT),
        "GRAPHCORE_NATIVE_LLVM": os.pathsep.join(native),
        "OPENBLAS_NUM_THREADS": "1",
    }


def main():
    parser = argparse.ArgumentParser("python -m tests.platforms.arm", description=__doc__)
    parser.add_argument("parts", nargs="*", help="run only these, such as nn or graphs-1")
    parser.add_argument("--subset", action="store_true", help="run only what CI does")
    parser.add_argument("--resume", action="store_true", help="run only what has yet to pass")
    parser.add_argument("--jobs", type=int, default=thread_count(None), help="processes at a time")
    options = parser.parse_args()
    known = parts(options.subset)
    if unknown := set(options.parts) - set(known):
        parser.error(f"there is no part {min(unknown)}: there are {', '.join(known)}")
    set_up()
    LOGS.mkdir(exist_ok=True)
    names = options.parts or list(known)
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(partial(run_part, resumes=options.resume), names, map(known.get, names))
        return not all(list(outcomes))


if __name__ == "__main__":
    sys.exit(main())
