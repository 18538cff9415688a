"""The error for a model whose shapes depend on data."""

from __future__ import annotations

from collections.abc import Sequence

from graphcore.formats.errors import UnsupportedError


class NotConstantError(UnsupportedError):
    """A shape, an axis or a branch depends on data, which comes from `inputs`."""

    def __init__(self, message: str, inputs: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs
