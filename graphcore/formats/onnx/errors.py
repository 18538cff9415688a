"""The error for a model that needs now what only a call can give."""

from __future__ import annotations

from graphcore.formats.errors import UnsupportedError
from graphcore.ir.node import recording


class NotConstantError(UnsupportedError):
    """A rank or an option depends on data, or a size does inside a loop or a branch."""


def check_outside_body() -> None:
    """Raises inside a loop or a branch, where no size can come from data."""
    if recording.get() is not None:
        raise NotConstantError("a size depends on data, inside a loop or a branch")
