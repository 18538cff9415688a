"""The rule for each ONNX op, a family to a file. An op with none is built from its function."""

from importlib import import_module
from pkgutil import iter_modules

from graphcore.formats.onnx.context import Rule

RULES: dict[str, Rule] = {
    name: rule
    for file in iter_modules(__path__, f"{__name__}.")
    for name, rule in getattr(import_module(file.name), "RULES", {}).items()
}

RANDOM = ("Bernoulli",)
"""These have a function, but it draws numbers from a generator that ONNX does not specify."""
