"""The ops that ONNX Runtime's optimiser and quantisers write. The onnx package has no schemas."""

from graphcore.formats.importing.rules import rules_in

VENDORS = rules_in(__name__, __path__)
"""By domain and name, as in `com.microsoft.Gelu`."""
