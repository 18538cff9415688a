"""Has a backend tune a program on the inputs of its first call."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from graphcore.backend import Timer
from graphcore.errors import UsageError
from graphcore.runtime.progress import of_task

DEFAULT_SECONDS = 10.0


@runtime_checkable
class Tunable(Protocol):
    """An executable that has choices to time."""

    def tune(
        self,
        sizes: Mapping[str, int],
        run: Callable[[Timer], Sequence[float]],
        seconds: float,
        progress: Callable[[float], None],
        /,
    ) -> None:
        """Picks the fastest. `run` calls a timer, and `progress` takes the share that is done."""


def budget(tune: Any) -> float:
    """The seconds that the argument `tune` allows."""
    tune = tune.item() if isinstance(tune, np.generic) else tune
    if isinstance(tune, bool):
        return DEFAULT_SECONDS * tune
    if not isinstance(tune, int | float) or not 0 <= tune <= sys.float_info.max:
        raise UsageError(f"tune must be True, False or a number of seconds, not {tune!r}")
    return tune


def search(
    executable: Tunable,
    sizes: Mapping[str, int],
    run: Callable[[Timer], Sequence[float]],
    seconds: float,
) -> None:
    """Tunes `executable`. A search that is all in the cache shows no progress."""
    with of_task("Tuning") as advance:
        executable.tune(sizes, run, seconds, advance)
