"""Installs the kit with no network, runs its parts, goes on past failures, and writes a report."""

import argparse
import fnmatch
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.gpu_kit.layout import FOLDER, ROOT, WHEELS
from tests.gpu_kit.parts import parts
from tests.gpu_kit.running import GRACE_SECONDS, report, run_part

SITE, LOGS = FOLDER / "site", FOLDER / "logs"

SECONDS = 450
"""With the time to install and to stop, a part takes under 8 minutes."""


def install():
    """Unpacks the wheels into a folder of their own. The machine's packages stay as they are."""
    wheels, record = sorted(WHEELS.glob("*.whl")), SITE / "installed.txt"
    if not wheels:
        raise SystemExit(f"{WHEELS} has no wheels: run `make gpu-kit` where there is a network")
    if record.exists() and record.read_text() == str(wheels):
        return
    shutil.rmtree(SITE, ignore_errors=True)
    offline = "--isolated", "--no-index", "--no-deps", "--no-compile", "--disable-pip-version-check"
    command = sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", SITE, *wheels
    if subprocess.run(command).returncode:
        version = "{}.{}".format(*sys.version_info)
        raise SystemExit(f"The kit did not install. Was it packed with GPU_PYTHON={version}?")
    record.write_text(str(wheels))


def environment():
    def first(name, *folders):
        return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))

    return os.environ | {
        "HF_HUB_OFFLINE": "1",
        "PATH": first("PATH", SITE / "bin"),
        "PIP_NO_INDEX": "1",
        "PYTHONPATH": first("PYTHONPATH", ROOT, SITE),
        "PYTHONUNBUFFERED": "1",
    }


def parsed_options():
    formatter = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(
        "python3 -m tests.gpu_kit", None, __doc__, formatter_class=formatter
    )
    parser.add_argument("parts", nargs="*", default=["*"], help="only these, such as 'suite-*'")
    parser.add_argument("--list", action="store_true", help="name the parts, and run nothing")
    parser.add_argument("--report", type=Path, default=FOLDER / "report.md", help="where it goes")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="a part's time, at most")
    parser.add_argument("--minutes", type=float, default=math.inf, help="the whole run's, at most")
    parser.add_argument("--stand-in", action="store_true", help="rehearse, with no GPU")
    options = parser.parse_args()
    if not (options.seconds > 0 and options.minutes > 0):
        parser.error("--seconds and --minutes must be above 0")
    if options.report.is_dir():
        parser.error(f"--report names a file, but {options.report} is a folder")
    known = parts(len(os.sched_getaffinity(0)), options.stand_in)
    for pattern in options.parts:
        if not fnmatch.filter(known, pattern):
            parser.error(f"no part matches {pattern!r}: there are {', '.join(known)}")
    chosen = [name for name in known if any(fnmatch.fnmatch(name, x) for x in options.parts)]
    return options, known, chosen


def main():
    options, known, chosen = parsed_options()
    if options.list:
        print(*chosen, sep="\n")
        return 0
    deadline = time.monotonic() + 60 * options.minutes
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Or parts would ignore it too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    install()
    logs = LOGS / ("stand-in" if options.stand_in else "gpu")
    for folder in logs, options.report.parent:
        folder.mkdir(parents=True, exist_ok=True)
    title = "The cuda backend, on " + ("the stand-in driver" if options.stand_in else "a GPU")
    wrapper = ["-m", "tests.cuda.driver", sys.executable] if options.stand_in else []
    variables = environment() | ({} if options.stand_in else {"GRAPHCORE_NEEDS_GPU": "1"})
    outcomes = []
    for name in chosen:
        if (seconds := min(options.seconds, deadline - time.monotonic() - GRACE_SECONDS)) <= 0:
            print("There is no time left for", *chosen[len(outcomes) :])
            break
        print(f"{name}: ", end="", flush=True)
        command = [sys.executable, *wrapper, *known[name]]
        try:
            outcomes.append(run_part(name, command, seconds, logs, cwd=ROOT, env=variables))
        finally:
            options.report.write_text(report(title, known, logs))  # The machine may go at any time.
        print(outcomes[-1], flush=True)
    print(f"The report is {options.report}")
    return outcomes != ["passed"] * len(chosen)


if __name__ == "__main__":
    sys.exit(main())
