"""Lists the variables of a module, of a graph, or of a dict of them, by dotted name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol, TypeAlias, runtime_checkable

from graphcore.errors import DTypeError, UsageError
from graphcore.ir import ops
from graphcore.language.functions.naming import operation
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor, TensorList


@runtime_checkable
class HasVariables(Protocol):
    def named_variables(self) -> Iterable[tuple[str, Tensor]]: ...


Part: TypeAlias = HasVariables | Graph | Tensor
Holder: TypeAlias = "Part | Mapping[str, Holder]"


@operation
def state_dict(module: Holder) -> dict[str, Tensor]:
    """Each variable, trainable or not, by its dotted name. A tied one comes under each name.

    A graph gives its variables by their own names, less those of optimizers and random draws.
    The keys of a dict of modules, graphs or variables start the names.
    """
    variables: dict[str, Tensor] = {}
    for prefix, part in parts_of(module):
        for name, variable in _named(prefix, part):
            if variables.setdefault(name, variable) is not variable:
                raise UsageError(f"two variables have the name {name!r}")
    return variables


@operation
def state_set(module: Holder) -> TensorList:
    """The variables of `state_dict`, sorted by name. A tied one comes once, at its first name."""
    return TensorList(dict.fromkeys(variable for _, variable in sorted(state_dict(module).items())))


def parts_of(holder: Holder, prefix: str = "") -> Iterator[tuple[str, Part]]:
    """What is in a dict, or in nested ones, each with the start of its names."""
    if isinstance(holder, Mapping):
        for key, member in holder.items():
            yield from parts_of(member, f"{prefix}{key}.")
    elif (isinstance(holder, Tensor) and prefix and holder.node.op is ops.variable) or (
        isinstance(holder, Graph | HasVariables) and not isinstance(holder, type)
    ):
        yield prefix, holder
    else:
        raise DTypeError(
            f"takes a module, a graph, or a dict of them or of variables, not {holder!r}"
        )


def _named(prefix: str, part: Part) -> list[tuple[str, Tensor]]:
    if isinstance(part, Tensor):
        return [(prefix.removesuffix("."), part)]
    if isinstance(part, Graph):
        variables = part.core.variables
        named = {x.attrs["name"]: x for x in variables.of_model()} | dict(variables.ties)
        return [(prefix + name, part.core.wrap(x)) for name, x in named.items()]
    return [(prefix + name, variable) for name, variable in part.named_variables()]
