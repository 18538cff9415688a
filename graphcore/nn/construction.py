"""Checks the arguments that a layer is made with, and makes layers of plain functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar

from graphcore.errors import DTypeError
from graphcore.language.functions.naming import named
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.nn.module import Module


class Layer(Module):
    """The base of the built-in layers. Their constructors are checked; users' are left alone."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "__init__" in vars(cls) and cls.__module__.startswith(f"{__package__}."):
            cls.__init__ = _checked(cls.__init__)  # type: ignore[method-assign]


def _checked(init: Callable[..., None]) -> Callable[..., None]:
    """Wraps an `__init__`, so that its errors name the layer, and say where the graph belongs."""
    needs_graph = "g" in inspect.signature(init).parameters

    @wraps(init)
    def checked(self: Module, /, *arguments: Any, **keywords: Any) -> None:
        layer, first = type(self).__name__, arguments[0] if arguments else keywords.get("g")
        if needs_graph and not isinstance(first, Graph):
            raise DTypeError(
                f"{layer}: a layer with weights takes its graph first, as in {layer}(g, ...), "
                f"not {first!r}"
            )
        if isinstance(first, Graph) and not needs_graph:
            raise DTypeError(f"{layer}: has no variables of its own, so it takes no graph")
        named(layer, init)(self, *arguments, **keywords)

    return checked


class FunctionLayer(Module):
    """A function of one tensor as a layer, which is made with the function's other arguments."""

    _function: ClassVar[Callable[..., Tensor]]
    _options: dict[str, Any]

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        """Stands for each subclass's own, which has the signature of its function."""

    def __init_subclass__(
        cls, of: Callable[..., Tensor] | None = None, by_name: str | None = None
    ) -> None:
        """Makes a layer `of` a function. The option `by_name` has another place in PyTorch's."""
        if of is None:
            return
        first, *options = inspect.signature(of).parameters.values()
        options = [p.replace(kind=p.KEYWORD_ONLY) if p.name == by_name else p for p in options]
        signature = inspect.Signature([first.replace(name="self"), *options])

        def init(self: FunctionLayer, *arguments: Any, **keywords: Any) -> None:
            self._options = dict(signature.bind(self, *arguments, **keywords).arguments)
            del self._options["self"]

        init.__signature__ = signature  # type: ignore[attr-defined]
        cls.__init__, cls._function = _checked(init), of  # type: ignore[method-assign]
        cls.__doc__ = cls.__doc__ or f"`{of.__name__}` as a layer. {of.__doc__}"

    def forward(self, x: Tensor) -> Tensor:
        return type(self)._function(x, **self._options)
