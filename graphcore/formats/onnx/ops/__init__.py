"""The rule for each ONNX op, a family to a file. An op with none is built from its function."""

from graphcore.formats.importing.rules import rules_in

RULES = rules_in(__name__, __path__)
"""One that returns None leaves the op to its function."""
