"""The importer's errors, which name the part of the model at fault."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphcore.errors import GraphError
from graphcore.formats.errors import FormatError, UnsupportedError


class NotConstantError(UnsupportedError):
    """A shape, an axis or a branch depends on data, which comes from `inputs`."""

    def __init__(self, message: str, inputs: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs


@contextmanager
def located(place: str) -> Iterator[None]:
    """Prefixes each error with `place`, and reports it as a fault of the file."""
    try:
        yield
    except GraphError as error:
        if not isinstance(error, FormatError | OSError):
            raise FormatError(f"{place}: {error.message}") from None
        error.args, error.source = (f"{place}: {error.message}",), None
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        # Schemas give the types of attributes, but not their lengths or their ranges.
        raise FormatError(f"{place}: it is malformed ({error!r})") from error
