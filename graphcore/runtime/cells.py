"""Tells which cell of a notebook is running, and which variables of its earlier runs are left over.

A run that makes weights replaces the variables of the cell's earlier runs, unless the notebook
keeps them: see `kept`. Outside IPython there are no runs, and nothing here does anything.
"""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple, ParamSpec, TypeVar
from weakref import WeakKeyDictionary, WeakSet

from graphcore.errors import LeftOverWarning
from graphcore.ir import Node
from graphcore.runtime.holders import Reach, reach
from graphcore.runtime.variables import Slot
from graphcore.source import current_source

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_HISTORY = re.compile(r"_+|_i*\d*|_[ido]h|In|Out")
"""The names under which IPython keeps what the cells were given and have shown."""


class Run(NamedTuple):
    cell: Hashable
    """The id that the notebook gives the cell, or with none, its text."""
    number: int


@dataclass
class _Origin:
    run: Run
    owners: frozenset[str] | None = None
    """The notebook's names that led to the variable when its run ended."""
    kept_in: int = 0
    """The number of the last run in which a program has found it kept."""

    def is_in_doubt(self, now: int) -> bool:
        return self.kept_in != now and _replacing.get(self.run.cell, 0) > self.run.number


_origins: WeakKeyDictionary[Slot, _Origin] = WeakKeyDictionary()
_replacing: dict[Hashable, int] = {}
"""The number of each cell's latest run that has made weights, or made a variable anew."""
_open: dict[Run, WeakSet[Any]] = {}
"""The run that is making variables, and the tables to `reclaim` at its end."""


def _shell() -> Any:
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_shell and get_shell()


def current_run() -> Run | None:
    """Returns the run of a cell that IPython is in, if any."""
    manager = getattr(shell := _shell(), "history_manager", None)
    if not manager or not (history := manager.input_hist_raw):
        return None
    request = getattr(shell, "parent_header", None) or {}
    metadata = request.get("metadata") or {}
    cell = metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")
    return Run(cell or history[-1], len(history))


def note_made(slot: Slot, run: Run, table: Any, replaces: bool) -> None:
    """Records that `run` has made a variable in a `VariableTable`."""
    _origins[slot] = _Origin(run)
    if replaces:
        _replacing[run.cell] = run.number
    if not _open:
        _shell().events.register("post_run_cell", _end_runs)
    _open.setdefault(run, WeakSet()).add(table)


def note_internal(slot: Slot) -> None:
    _origins.pop(slot, None)


def _end_runs(result: object = None) -> None:
    _shell().events.unregister("post_run_cell", _end_runs)
    tables = [table for each in _open.values() for table in each]
    _open.clear()
    made = [(slot, origin) for slot, origin in list(_origins.items()) if origin.owners is None]
    names = _namespace() if made else {}
    for slot, origin in made:
        holders = frozenset(name for name, found in names.items() if slot in found.held)
        origin.owners = holders or frozenset(
            x for x, found in names.items() if found.leads_to(slot)
        )
    for table in tables:
        table.reclaim(has_ended=True)


def _namespace() -> dict[str, Reach]:
    """Returns the variables that each of the notebook's names leads to."""
    if not (shell := _shell()):
        return {}
    skipped = {id(shell), id(shell.user_ns)}
    named = [item for item in list(shell.user_ns.items()) if not _HISTORY.fullmatch(item[0])]
    return {name: found for name, value in named if any(found := reach(value, skipped))}


def kept(slots: Iterable[Slot], is_final: bool = True) -> set[Slot]:
    """Returns the variables, among some of earlier runs, that later runs have not replaced.

    One is kept if a name leads both to it and to a later run's, as an ensemble's list does; or if
    one of its owners still leads to it, as after the cell was edited to make something else; or if
    it had no owner. Unless that `is_final`, the running cell may yet bind any name in its text.
    """
    origins = {slot: _origins[slot] for slot in slots if slot in _origins}
    found = {slot for slot, origin in origins.items() if origin.owners == frozenset()}
    if not origins:
        return found
    text = "" if is_final else _shell().history_manager.input_hist_raw[-1]
    mentioned = set(re.findall(r"\w+", text))
    for name, reached in _namespace().items():
        runs = (_origins[slot].run for slot in reached.used if slot in _origins)
        latest = dict(sorted(runs, key=attrgetter("number")))
        for slot, origin in origins.items():
            is_owner = name in (origin.owners or ()) and name not in mentioned
            is_collected = slot in reached.used and latest[origin.run.cell] > origin.run.number
            if is_collected or (is_owner and reached.leads_to(slot)):
                found.add(slot)
    return found


def watching(
    call: Callable[Arguments, Result], variables: Mapping[Node, Slot]
) -> Callable[Arguments, Result]:
    """Makes a program's `call` warn, once in a run, if any of its variables is left over."""
    origins = {node: _origins[slot] for node, slot in variables.items() if slot in _origins}
    if not origins:
        return call
    history, checked = getattr(_shell(), "history_manager", None), None

    def watched(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        nonlocal checked
        if history and (now := len(history.input_hist_raw)) != checked:
            replaced = [node for node, origin in origins.items() if origin.is_in_doubt(now)]
            wanted = kept(variables[node] for node in replaced)
            if left_over := [node for node in replaced if variables[node] not in wanted]:
                _warn(left_over[0].attrs["name"])
            for node in set(replaced).difference(left_over):
                origins[node].kept_in = now
            checked = now
        return call(*arguments, **keywords)

    return watched


def _warn(name: str) -> None:
    message = (
        f"this computes with {name!r}, which is left over from an earlier run of its cell, and not "
        "with the new model; run again the cells that make the loss, the optimizer and the program"
    )
    file, line, _ = current_source() or ("", 0, "")
    # `warn` would show it only for the first of a notebook's cells to call from that line.
    warnings.warn_explicit(message, LeftOverWarning, file, line)
