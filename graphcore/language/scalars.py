"""Checks the plain numbers and flags that users give as settings. `what` names one in errors."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from graphcore.errors import DTypeError, UsageError


def real(what: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    """A finite number from `low` to `high`."""
    value = _unwrapped(value)
    if isinstance(value, bool) or not isinstance(value, int | float | np.floating):
        raise DTypeError(f"{what} must be a number, not {value!r}")
    if not max(low, -sys.float_info.max) <= value <= min(high, sys.float_info.max):
        limits = f" and at least {low}" if low > -math.inf else ""
        limits += f" and at most {high}" if high < math.inf else ""
        raise UsageError(f"{what} must be finite{limits}, not {value}")
    return float(value)


def whole(what: str, value: Any, low: float = 0, high: float = 2**63 - 1) -> int:
    """An integer from `low` to `high`. A float that is one, as `1e5` is, counts."""
    value = _unwrapped(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int):
        raise DTypeError(f"{what} must be a whole number, not {value!r}")
    if not low <= value <= high:
        limit = f"at least {low}" if value < low else f"at most {high}"
        raise UsageError(f"{what} must be {limit}, not {value}")
    return value


def flag(what: str, value: Any) -> bool:
    """True or False, or 1 or 0. The text "false" would otherwise count as true."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise DTypeError(f"{what} must be True or False, not {value!r}")
    return bool(value)


def _unwrapped(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray | np.generic) and not value.ndim else value
