"""`Vendors`, a table of rules that also says what each op takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.importing.rules import Function, Rule
from graphcore.language.tensor import Tensor


class Vendor(NamedTuple):
    rule: Rule
    defaults: Mapping[str, Any]
    """Those of the attributes that the rule follows."""

    def checked(self, attributes: Mapping[str, Any], inputs: Sequence[Any]) -> dict[str, Any]:
        """Returns all the attributes, unless the rule would ignore one of them, or an input."""
        if unknown := attributes.keys() - self.defaults.keys():
            raise UnsupportedError(f"its attribute {min(unknown)!r} is not supported")
        try:
            bound = inspect.signature(self.rule).bind(None, *inputs)
        except TypeError:
            raise UnsupportedError(f"it is not supported with {len(inputs)} inputs") from None
        for name, x in bound.arguments.items():
            if x is None and bound.signature.parameters[name].annotation == "Tensor":
                raise FormatError(f"the input {name} is missing")
        if not all(isinstance(x, Tensor | None) for x in inputs):
            raise FormatError("it cannot take a sequence")
        return {**self.defaults, **attributes}


class Vendors(dict[str, Vendor]):
    def op(self, *names: str, **defaults: Any) -> Callable[[Function], Function]:
        """Adds a rule. A name with a dot before it is in ONNX's own domain."""

        def add(rule: Function) -> Function:
            for name in names:
                self[name if "." in name else f"com.microsoft.{name}"] = Vendor(rule, defaults)
            return rule

        return add
