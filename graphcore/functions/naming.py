"""Makes an error name the function that the user called, whichever inner step raised it."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from graphcore.ir.errors import GraphError, UsageError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def operation(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Marks a function that users call. The errors raised inside it start with its name.

    A check that has to wait for a program's call is out of its reach: give that the name yourself.
    """
    return named(function.__name__, function)


def named(name: str, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """As `operation`, for a function that users know by another name."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **keywords)
        except GraphError as error:
            if not error.message.startswith((f"{name}:", f"{name} ")):
                reason = re.sub(r"^\w+: ", "", error.message)
                error.args = (f"{name}: {reason}",)
            raise
        except OverflowError:
            raise UsageError(f"{name}: an argument is too large for any dtype") from None

    call.__name__ = call.__qualname__ = name
    return call
