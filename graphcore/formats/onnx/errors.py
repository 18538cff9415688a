"""The error for a model that needs now what only a call can give."""

from __future__ import annotations

from graphcore.formats.errors import UnsupportedError


class NotConstantError(UnsupportedError):
    """A rank or an option depends on data, or a size does inside a loop or a branch."""
