"""The contenders that run a model from its ONNX file. They compute all outputs, and return one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeAlias

from benchmarks.contenders import compile_ours, onnx_session
from benchmarks.workload import Call, Data, Setup

Source: TypeAlias = Callable[[], AbstractContextManager[Path]]
"""Gives the file, for as long as it takes to load."""


def graphcore(source: Source, **options: Any) -> Setup:
    def setup(data: Data) -> Call:
        import graphcore as gx

        with source() as path:
            g = gx.load(path)
        program = compile_ours(g, list(g.outputs.values()), **options)
        return lambda: program(**data)[0]

    return setup


def onnxruntime(source: Source) -> Setup:
    def setup(data: Data) -> Call:
        with source() as path:
            session = onnx_session(path)
        return lambda: session.run(None, data)[0]

    return setup
