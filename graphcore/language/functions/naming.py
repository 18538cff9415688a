"""Makes an error name the function that the user called, whichever inner step raised it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from graphcore.errors import DTypeError, GraphError, UsageError
from graphcore.language.functions import spellings
from graphcore.language.functions.results import finished, is_inner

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
    def wrapper(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        call = partial(function, *arguments, **keywords)
        token = is_inner.set(True)  # As `inner_steps`, which would take as long as a small op.
        try:
            result = call()
        except GraphError as error:
            if not error.message.startswith((f"{name}:", f"{name} ")):
                reason = re.sub(r"^\w+: ", "", error.message)
                error.args = (f"{name}: {reason}",)
            raise
        except OverflowError:
            raise UsageError(f"{name}: an argument is too large for any dtype") from None
        except TypeError:
            if complaint := _wrong_arguments(call):
                raise DTypeError(f"{name}: {complaint}") from None
            raise
        finally:
            is_inner.reset(token)
        return finished(result, call)

    wrapper.__name__ = wrapper.__qualname__ = name
    return wrapper


def _wrong_arguments(call: partial[Any]) -> str | None:
    """Says why a call does not fit its function's signature, if it does not."""
    signature = inspect.signature(call.func)
    try:
        signature.bind(*call.args, **call.keywords)
    except TypeError as error:
        known = [name for name in signature.parameters if name != "self"]
        for keyword in call.keywords:
            if keyword not in known and (ours := spellings.ARGUMENTS.get(keyword)) in known:
                return f"`{keyword}` is called `{ours}` here"
        by_name = [f"{p.name}=" for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY]
        if by_name and len(call.args) > len(signature.parameters) - len(by_name):
            return f"{error}; these are given by name: {', '.join(by_name)}"
        takes = f"its arguments are {', '.join(known)}" if known else "it takes no arguments"
        return f"{error}; {takes}"
    return None
