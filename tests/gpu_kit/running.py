"""Runs a part within a time limit, and writes the report of all those that have run."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress

GRACE_SECONDS = 15
"""What a part has to say how far it got, between Ctrl-C and its end."""

MAX_QUOTED = 100_000
"""The characters of a log in the report. Those of its middle are left out."""


def run_part(name, command, seconds, logs, **options):
    """Returns its outcome, and keeps that in `logs` beside what it printed."""
    began, outcome = time.monotonic(), "CUT SHORT"
    with (logs / f"{name}.log").open("wb") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen(command, start_new_session=True, **streams, **options)
    try:
        with suppress(subprocess.TimeoutExpired):
            outcome = "FAILED" if process.wait(seconds) else "passed"
    finally:
        _stop(process)
        (logs / f"{name}.json").write_text(json.dumps([outcome, round(time.monotonic() - began)]))
    return outcome


def _stop(process):
    """Ends it and all that it started, which would otherwise share the GPU with the next part."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGINT)
        process.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def report(title, names, logs):
    """A table of the parts in Markdown, and then what each printed."""
    rows, sections = [], []
    for name in names:
        if not (record := logs / f"{name}.json").exists():
            rows.append(f"| {name} | not run | |")
            continue
        outcome, seconds = json.loads(record.read_text())
        rows.append(f"| {name} | {outcome} | {seconds} |")
        text = (logs / f"{name}.log").read_text(errors="replace")
        if len(text) > MAX_QUOTED:
            text = f"{text[: MAX_QUOTED // 2]}\n[...]\n{text[-MAX_QUOTED // 2 :]}"
        sections += ["", f"## {name}: {outcome}", "", *(f"    {x}" for x in text.splitlines())]
    header = [f"# {title}", "", "| part | outcome | seconds |", "|---|---|---|"]
    return "\n".join([*header, *rows, *sections, ""])
