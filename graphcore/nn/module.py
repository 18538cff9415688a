"""`Module`, the base of layers and models: it finds their variables, and carries the mode."""

from __future__ import annotations

import inspect
from contextvars import ContextVar
from copy import deepcopy
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Self

from graphcore.errors import DTypeError, GraphError, UsageError
from graphcore.ir import dims
from graphcore.language.cloning import within_graphs
from graphcore.language.functions.advice import advising_getattr
from graphcore.language.functions.arguments import flag
from graphcore.language.tensor import Tensor, TensorList
from graphcore.nn import spellings
from graphcore.nn.attributes import (
    Holder,
    adopt_history,
    history_of,
    is_variable,
    note_arguments,
    release_replaced,
    variables_of,
)
from graphcore.nn.printing import format_tree

__all__ = ["Module"]

_HISTORY = "__history__"
"""The entry of a pickled module that says what its computed attributes come from."""

_training: ContextVar[bool | None] = ContextVar("training", default=None)
"""The mode of the module call that is being built, if it or one around it was given one."""


class NoModeError(DTypeError, AttributeError):
    """No mode was given. To `hasattr` and `inspect`, a module then has no `training`."""


def is_training(op: str, given: Any = None) -> bool:
    """Returns the mode that is given, or else the enclosing call's. It raises if there is none."""
    if given is None and (given := _training.get()) is None:
        raise NoModeError(
            f"{op}: training must be True or False, not None: this differs between training and "
            "evaluation, so say which, as in model(x, training=True)"
        )
    return flag(op, "training", given)


class Module(Holder):
    """Define `forward`. Variables are found through attributes, lists, dicts and submodules."""

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        raise DTypeError(f"{type(self).__name__} does not define `forward`")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Applies `forward`. `training=` sets the mode for this use, submodules included.

        A `forward` that has a parameter of that name is given the mode.
        """
        declared = inspect.signature(self.forward).parameters
        by_position = takewhile(lambda p: p.kind is not p.VAR_POSITIONAL, declared.values())
        positional = {p.name: value for p, value in zip(by_position, arguments, strict=False)}
        mode = positional.get("training", keywords.get("training"))
        mode = _training.get() if mode is None else flag(type(self).__name__, "training", mode)
        if "training" not in declared:
            keywords.pop("training", None)
        elif mode is not None and "training" not in positional:
            keywords["training"] = mode
        note_arguments(self, (arguments, keywords))
        token = _training.set(mode)
        try:
            return self.forward(*arguments, **keywords)
        finally:
            _training.reset(token)

    @property
    def training(self) -> bool:
        """Within `forward`, the mode of this use. It raises if none was given."""
        return is_training(type(self).__name__)

    @training.setter
    def training(self, mode: bool) -> None:
        raise UsageError(
            f"{type(self).__name__}: the mode belongs to each use of a module, so that one model "
            f"gives both programs; write model(x, training={mode!r})"
        )

    def parameters(self) -> TensorList:
        """Returns the trainable variables. One that is tied to several places is listed once."""
        return TensorList(tensor for _, tensor in self.named_parameters())

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Returns each trainable variable, with the dotted path by which it is first reached."""
        first: dict[Tensor, str] = {}
        for name, variable, is_frozen in variables_of(self):
            if not is_frozen:
                first.setdefault(variable, name)
        return [
            (name, t) for t, name in first.items() if t.graph.core.variables.slots[t.node].trainable
        ]

    def named_variables(self) -> list[tuple[str, Tensor]]:
        """Lists every variable, trainable or not, by dotted path: a tied one, by each path."""
        return [(name, variable) for name, variable, _ in variables_of(self)]

    def __repr__(self) -> str:
        try:
            parameters = self.parameters()
        except GraphError:  # Other errors show the module in their messages.
            parameters = TensorList()
        count = sum(dims.product(parameter.shape) for parameter in parameters)
        return f"<{type(self).__name__}{f' of {count} weights' if parameters else ''}>"

    def __str__(self) -> str:
        return format_tree(self)

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def __getstate__(self) -> dict[str, Any]:
        history = history_of(self)
        return vars(self) | ({_HISTORY: history} if any(history) else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        adopt_history(self, *vars(self).pop(_HISTORY, ([], [])))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Returns a module with variables of its own, in the same graph unless that is copied."""
        copy = memo[id(self)] = type(self).__new__(type(self))
        with within_graphs():
            copy.__setstate__(deepcopy(self.__getstate__(), memo))
        return copy

    if not TYPE_CHECKING:  # Type checkers would take these to mean that every attribute exists.
        __getattr__ = advising_getattr(spellings.METHODS)

        def __setattr__(self, name: str, value: Any) -> None:
            # An array would compute the same, but be left out of training and of checkpoints.
            if is_variable(vars(self).get(name)) and not isinstance(value, Tensor | None):
                raise DTypeError(
                    f"{type(self).__name__}: {name} is a variable, so only a tensor or None can "
                    f"replace it, not {type(value).__name__}; to give it a value, write "
                    f"{name}.set(array)"
                )
            old = vars(self).get(name)
            super().__setattr__(name, value)
            release_replaced(self, old)

        def __delattr__(self, name: str) -> None:
            old = vars(self).get(name)
            super().__delattr__(name)
            release_replaced(self, old)
