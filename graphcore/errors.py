"""Every error that graphcore raises. Each is also the builtin that a NumPy user would catch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from graphcore.source import Source, current_source


class GraphError(Exception):
    """The base of graphcore's errors. It prints with the line of the user's program at fault."""

    is_about_sizes = False
    """Whether a program has refused the sizes of a call, which one for other sizes may take."""

    def __init__(self, message: str, source: Source | None = None) -> None:
        super().__init__(message)
        self.source = source or current_source()

    @property
    def message(self) -> str:
        """What went wrong, without the line."""
        return str(self.args[0])

    @staticmethod
    @contextmanager
    def about_sizes() -> Iterator[None]:
        """Marks each error that is raised inside."""
        try:
            yield
        except GraphError as error:
            error.is_about_sizes = True
            raise

    def __str__(self) -> str:
        return f"{self.message}\n  at {self.source}" if self.source else self.message


class ShapeError(GraphError, ValueError):
    """Shapes do not fit together."""


class DTypeError(GraphError, TypeError):
    """A value is of the wrong dtype, or of the wrong Python type."""


class BoundsError(GraphError, IndexError, ValueError):
    """An index, a slice or an axis is out of range."""


class FloatError(GraphError, FloatingPointError):
    """A check on floats has failed."""


class InputError(GraphError, ValueError, TypeError):
    """A call lacks an input or a dim, or is given one that the program does not know."""


class UsageError(GraphError, ValueError):
    """An argument has a value that makes no sense where it is used."""


class AssumptionError(UsageError, AssertionError):
    """A call's data breaks what was assumed of a size when a model was imported."""

    is_about_sizes = True


class MissingError(GraphError, KeyError):
    """A lookup found nothing."""


class InvalidModuleError(GraphError, ValueError):
    """A module breaks a rule of the IR, or its text does not parse."""


class GradientError(GraphError, AssertionError):
    """A gradient differs from its finite differences."""


class JobError(GraphError, RuntimeError):
    """MPI is unusable, or the ranks of a job are not doing the same."""


class BackendError(GraphError, RuntimeError):
    """A backend is unusable, or cannot run what it was given."""


class OutOfMemoryError(BackendError, MemoryError):
    """The host, or a device, cannot give the memory that is needed."""


class LeftOverWarning(UserWarning):
    """A program uses weights that a later run of their notebook's cell has replaced."""


class LinAlgError(GraphError, np.linalg.LinAlgError):
    """A matrix is singular or indefinite, or its factorisation did not converge."""
