"""Tells which cell of a notebook is running, and which variables its earlier run made."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import NamedTuple


class Run(NamedTuple):
    cell: Hashable
    """The id that the notebook gives the cell, or with none, its text."""
    number: int


def current_run() -> Run | None:
    """Returns the run of a cell that IPython is in, if any."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    manager = getattr(shell := get_shell and get_shell(), "history_manager", None)
    if not manager or not (history := manager.input_hist_raw):
        return None
    request = getattr(shell, "parent_header", None) or {}
    metadata = request.get("metadata") or {}
    cell = metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")
    return Run(cell or history[-1], len(history))


class Made(NamedTuple):
    wanted: str
    name: str
    place: int


class CellLog:
    """The variables that the latest run of each cell has made in one graph."""

    def __init__(self) -> None:
        self._made: dict[Run, list[Made]] = {}
        self._freed: dict[Run, list[Made]] = {}

    def take_earlier(self, run: Run, wanted: str, trainable: bool) -> list[Made]:
        """Returns what earlier runs of the cell made, if this variable shows it is made anew.

        A cell may keep its model, and make only an optimizer's state or a draw's counter again.
        """
        runs = [x for x in self._made if x.cell == run.cell and x.number != run.number]
        earlier = [made for x in runs for made in self._made[x]]
        if not earlier or not (trainable or any(made.wanted == wanted for made in earlier)):
            return []
        for each in runs:
            del self._made[each]
        self._freed = {run: list(earlier)}
        return earlier

    def inherited(self, run: Run, wanted: str) -> Made | None:
        """Returns the variable of the earlier run whose name and place this one is to take."""
        freed = self._freed.get(run, [])
        if made := next((made for made in freed if made.wanted == wanted), None):
            freed.remove(made)
        return made

    def note(self, run: Run, made: Made) -> None:
        self._made.setdefault(run, []).append(made)

    def forget(self, name: str) -> None:
        """Drops the variable that has just been made, since it is not the model's."""
        for made in self._made.values():
            if made and made[-1].name == name:
                made.pop()
