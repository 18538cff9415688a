"""The contenders that run a model from its ONNX file, and return its first output."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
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
        return partial(compile_ours(g, next(iter(g.outputs.values())), **options), **data)

    return setup


def onnxruntime(source: Source) -> Setup:
    def setup(data: Data) -> Call:
        with source() as path:
            session = onnx_session(path)
        wanted = [session.get_outputs()[0].name]
        return lambda: session.run(wanted, data)[0]

    return setup
