"""The ONNX importer, which turns a model into an ordinary graph."""

from importlib.util import find_spec

from graphcore.ir.errors import UsageError

if find_spec("onnx") is None:
    raise UsageError("ONNX models need the onnx package: pip install 'graphcore-compiler[onnx]'")

from graphcore.formats.onnx.model import load_onnx

__all__ = ["load_onnx"]
