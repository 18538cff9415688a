"""`Rules`, a table of the functions that build another library's ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, TypeAlias, TypeVar

from graphcore.language.tensor import Tensor

Results: TypeAlias = "Tensor | Sequence[Tensor | None] | None"
Rule: TypeAlias = Callable[..., Results]
"""`(ctx, *inputs) -> outputs`. An omitted input is None."""

Function = TypeVar("Function", bound=Rule)


class Rules(dict[str, Rule]):
    """The rule for each op, by the op's name."""

    def op(self, *names: str) -> Callable[[Function], Function]:
        def add(rule: Function) -> Function:
            self.update(dict.fromkeys(names, rule))
            return rule

        return add


def rules_in(package: str, path: Iterable[str]) -> dict[str, Any]:
    """Gathers the `RULES` of each module in a package."""
    modules = (import_module(file.name) for file in iter_modules(path, f"{package}."))
    return {name: rule for each in modules for name, rule in getattr(each, "RULES", {}).items()}
