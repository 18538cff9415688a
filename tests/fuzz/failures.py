"""Turns a case that fails into a report, with a short program that shows it."""

import traceback

from tests.fuzz.checks import Mismatch, check, tally
from tests.fuzz.shrinking import shrunk


def error_of(case):
    try:
        check(case)
    except Exception as error:
        return error
    return None


def _kind(error):
    """What a smaller case has to keep: the comparison that failed, or the line that raised."""
    if isinstance(error, Mismatch):
        return error.kind
    return error and (type(error), traceback.extract_tb(error.__traceback__)[-1][:2])


def report(case):
    """None if the case passes."""
    error = error_of(case)
    if error is None:
        return None
    counts = tally.copy()
    case = shrunk(case, lambda smaller: _kind(error_of(smaller)) == _kind(error))
    error = error_of(case) or error
    tally.clear()
    tally.update(counts)
    frames = 0 if isinstance(error, Mismatch) else -3
    message = "".join(traceback.format_exception(error, limit=frames, chain=False))
    return f"{message}\n{case.script()}\n"
