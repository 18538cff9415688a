"""`Transformed`, what `remat` or `vmap` makes of a layer, in a form that can be copied."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class Transformed:
    """Calls a closure. `deepcopy` would share that, and with it the layer's weights."""

    def __init__(self, closure: Callable[..., Any], recipe: tuple[Any, tuple[Any, ...]]) -> None:
        update_wrapper(self, closure, updated=())
        self._closure, self._recipe = closure, recipe

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._closure(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        return self._recipe


def copyable(closure: Function, transform: Callable[..., Any], *arguments: Any) -> Function:
    """Returns `closure`, which is `transform(*arguments)`. That of a plain function stays one."""
    if inspect.isfunction(arguments[0]):
        return closure
    return cast(Function, Transformed(closure, (transform, arguments)))


def unwrapped(value: Any) -> Any:
    """Returns the layer or the function inside any decorators and transforms, or else `value`."""
    is_wrapper = inspect.isfunction(value) or isinstance(value, Transformed)
    return inspect.unwrap(value) if is_wrapper else value
