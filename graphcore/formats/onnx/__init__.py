"""The ONNX importer, which turns a model into an ordinary graph."""

from graphcore.formats.onnx.model import load_onnx

__all__ = ["load_onnx"]
