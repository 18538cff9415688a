"""The error for a name that is not here. It says what to write, if NumPy, PyTorch or JAX has it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from graphcore.errors import GraphError
from graphcore.language import functions
from graphcore.language.functions import spellings
from graphcore.source import Source


class NoSuchAttributeError(GraphError, AttributeError):
    """A module or an object lacks a name."""

    def __init__(
        self, message: str, advice: str | None = None, source: Source | None = None
    ) -> None:
        super().__init__(f"{message}; use {advice}" if advice else message, source)


def our_spelling(name: str) -> str | None:
    """Returns our spelling of the function or the method that other libraries call `name`."""
    if name not in functions.__all__:  # type: ignore[attr-defined]
        return spellings.NAMES.get(name)
    parameters = inspect.signature(getattr(functions, name)).parameters.values()
    return f"gx.{name}({', '.join(p.name for p in parameters if p.default is p.empty)})"


def advising_getattr(methods: Mapping[str, str]) -> Callable[[object, str], Any]:
    """Makes a class's `__getattr__`, which says what to write for one of PyTorch's `methods`."""

    def missing(self: object, name: str) -> Any:
        if name not in methods:
            return self.__getattribute__(name)  # Raises what the look-up first did.
        message = f"{type(self).__name__} has no attribute {name!r}"
        raise NoSuchAttributeError(message, methods[name])

    return missing


def advise_on_missing_names(
    module: str,
    own: Mapping[str, str] | None = None,
    deferred: Callable[[str], Any] = lambda name: None,
) -> None:
    """Gives `module` a `__getattr__`. Type checkers would take a written one to allow any name.

    `deferred` gives what the module imports on first use, and None for any other name.
    """

    def missing(name: str) -> Any:
        if found := deferred(name):
            return found
        advice = (own or {}).get(name) or our_spelling(name)
        raise NoSuchAttributeError(f"module {module!r} has no attribute {name!r}", advice)

    vars(sys.modules[module])["__getattr__"] = missing
