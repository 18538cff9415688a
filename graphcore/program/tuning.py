"""Has a backend tune a program on the inputs of its first call, with a progress bar."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Protocol, runtime_checkable

import numpy as np

from graphcore.backend import Timer
from graphcore.errors import UsageError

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
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    # It is redrawn only between trials, as a thread of its own would disturb them.
    bar = Progress(
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task = bar.add_task("Tuning", total=1)
    with ExitStack() as shown:

        def advance(done: float) -> None:
            """A search that is all in the cache never comes here, and so shows no bar."""
            if not bar.live.is_started:
                shown.enter_context(bar)
            bar.update(task, completed=done, refresh=True)

        executable.tune(sizes, run, seconds, advance)
