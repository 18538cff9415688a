"""Runs a test's code in another process: a forked child, or a new interpreter."""

import faulthandler
import gc
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import traceback
import warnings

import pytest

if CAN_FORK := hasattr(os, "fork"):
    import resource

PATIENCE = 120
"""The seconds after which something is taken to hang."""


def installed(*names):
    """A program's path. In CI a missing one is a failure, as a skip would go unnoticed."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")


def in_a_child(function):
    """The exit code of a child that calls `function`: what that returns, or minus a signal."""
    if not CAN_FORK:
        pytest.skip("it forks")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        code = 1
        try:
            # Else earlier tests' finalizers, and Hypothesis's callback, would run here.
            gc.freeze()
            gc.callbacks.clear()
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE)
            code = function() or 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def isolated(function):
    """As `in_a_child`, for a function that can run in this process where there is no fork."""
    return in_a_child(function) if CAN_FORK else function() or 0


def started(script, *arguments, **variables):
    """A new interpreter that runs `script`, with these environment variables too."""
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finished(process):
    """Its output and its errors, once it has exited with 0."""
    with process:
        try:
            output, errors = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    assert process.returncode == 0, errors
    return output, errors
