"""Loads `file.py:function`: runs the user's file, calls the function, and reads what it returns."""

from __future__ import annotations

import contextlib
import inspect
import os
import reprlib
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from graphcore.cli.streams import stdout_to_stderr
from graphcore.errors import DTypeError, GraphError, UsageError
from graphcore.formats.errors import file_errors
from graphcore.formats.files import check_file
from graphcore.language.graph import Graph
from graphcore.language.snapshot import Outputs, Updates, flatten
from graphcore.language.tensor import Tensor
from graphcore.source import Source

MODULE_NAME = "__graphc__"
"""Not `__main__`, so a script's main block stays unrun; and not the file's own name, which may be
that of a module in use."""


def load(path: Path, name: str) -> tuple[Graph, Outputs, Updates]:
    check_file(path)
    with file_errors("read", path):
        code, file = path.read_bytes(), path.resolve()
    module = sys.modules[MODULE_NAME] = ModuleType(MODULE_NAME)
    module.__file__ = str(file)
    with _as_script(file), stdout_to_stderr():
        with _user_errors(file):
            exec(compile(code, file, "exec", dont_inherit=True), vars(module))
        function = _function(module, path, name)
        with _user_errors(file):
            result = function()
    return _unpack(result, f"{path}:{name}")


@contextlib.contextmanager
def _as_script(file: Path) -> Iterator[None]:
    """Lets `file` import its siblings, hides our arguments from it, and undoes its `chdir`."""
    saved = sys.path, sys.argv
    sys.path, sys.argv = [str(file.parent), *sys.path], [str(file)]
    try:
        with contextlib.chdir(os.curdir):
            yield
    finally:
        sys.path, sys.argv = saved


@contextlib.contextmanager
def _user_errors(file: Path) -> Iterator[None]:
    """Turns whatever the user's code raises into one of our errors, at the user's own line."""
    try:
        yield
    except GraphError:
        raise
    except (Exception, SystemExit) as error:
        text, where = str(error), _innermost_line(error, file.parent)
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            text, where = error.msg, Source(error.filename, error.lineno, "<module>")
        message = f"{type(error).__name__}: {text}" if text else type(error).__name__
        raise GraphError(message if where else f"{file.name}: {message}", where) from error


def _innermost_line(error: BaseException, folder: Path) -> Source | None:
    """Returns the last line of the traceback that is the user's, and not a library's."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        file = Path(frame.f_code.co_filename)
        ours = frame.f_globals.get("__name__", "").startswith("graphcore.")
        if file.is_relative_to(folder) and "site-packages" not in file.parts and not ours:
            return Source(str(file), line, frame.f_code.co_name)
    return None


def _function(module: ModuleType, path: Path, name: str) -> Callable[[], Any]:
    if name not in vars(module):
        defined = [
            key
            for key, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == MODULE_NAME
        ]
        raise UsageError(f"{path} has no function {name!r}; it has {', '.join(defined) or 'none'}")
    function: Callable[[], Any] = vars(module)[name]
    if not callable(function):
        raise DTypeError(f"{path}:{name} must be a function, not {type(function).__name__}")
    try:
        inspect.signature(function, follow_wrapped=False).bind()
    except TypeError as error:
        raise UsageError(f"{path}:{name} must be callable with no arguments: {error}") from None
    except ValueError:
        pass  # A builtin may have no signature. Calling it will tell.
    return function


def _unpack(result: Any, what: str) -> tuple[Graph, Outputs, Updates]:
    paired = isinstance(result, tuple) and len(result) == 2 and _are_updates(result[1])
    outputs, updates = result if paired else (result, None)
    try:
        tensors, _ = flatten(outputs)
    except (DTypeError, RecursionError):
        tensors = []
    else:
        for part in updates if isinstance(updates, list | tuple) else [updates or {}]:
            tensors += part
    if not tensors:
        raise DTypeError(
            f"{what} must return tensors, or (outputs, updates), not {reprlib.repr(result)}"
        )
    return tensors[0].graph, outputs, updates


def _are_updates(value: Any) -> bool:
    """Whether `value` is keyed by tensors, unlike a second output that is a dict."""
    parts = value if isinstance(value, list | tuple) else [value]
    return all(
        isinstance(part, Mapping) and all(isinstance(key, Tensor) for key in part) for part in parts
    )
