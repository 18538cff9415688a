"""Turns the values of `--input` into the arrays of a call."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from rich.filesize import decimal

from graphcore.cli.streams import printable, report
from graphcore.errors import InputError
from graphcore.formats import array_files
from graphcore.formats.csv_tables import Dialect, read_csv
from graphcore.formats.errors import FormatError
from graphcore.formats.files import as_path, check_file
from graphcore.ir import TensorSpec
from graphcore.ir.dtypes import Array, DType
from graphcore.ir.signature import Extent, solve_dims
from graphcore.language.arrays import fit
from graphcore.runtime import resources

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def read_inputs(
    given: Sequence[str], specs: Mapping[str, TensorSpec], needed: Sequence[str], dialect: Dialect
) -> tuple[dict[str, Array], list[Path]]:
    """The arrays, and their files. Each of `given` is `[NAME=]FILE[:PART]`."""
    arrays: dict[str, Array] = {}
    files, intake = [], _Intake(specs)
    for argument in given:
        name, rest = _split_name(argument, specs)
        path, part = _split_part(rest)
        files.append(path)
        found = _read(path, part, name, intake, needed, dialect)
        if twice := found.keys() & arrays.keys():
            raise InputError(f"the input {min(twice)!r} is given twice")
        arrays |= found
    if missing := [name for name in needed if name not in arrays]:
        listed = " and ".join(f"{name!r}, {specs[name]}," for name in missing)
        raise InputError(f"the model needs {listed} as in --input NAME=FILE")
    return arrays, files


class _Intake:
    """Judges each array by its header, as a small compressed file can hold a vast one."""

    def __init__(self, specs: Mapping[str, TensorSpec]) -> None:
        self.specs, self._nbytes = specs, 0
        self._extents: dict[str, Extent] = {}

    def take(self, name: str, read: Callable[[array_files.HeaderCheck], Array]) -> Array:
        what, spec = f"input {name!r}", self.specs[name]

        def admit(shape: tuple[int, ...], dtype: DType) -> None:
            self._extents[name] = Extent(what, spec, shape)
            solve_dims(list(self._extents.values()), {})
            converted = spec.dtype.itemsize if dtype != spec.dtype else 0
            self._nbytes += math.prod(shape) * (dtype.itemsize + converted)
            if self._nbytes > (present := resources.memory_bytes()):
                raise InputError(
                    f"there is not enough memory for {what}: "
                    f"the inputs need {decimal(self._nbytes)}, of {decimal(present)}"
                )

        return fit(read(admit), spec.dtype, what)


def _split_name(argument: str, specs: Mapping[str, TensorSpec]) -> tuple[str | None, str]:
    """Either side may hold `=`, so the model's names decide."""
    if names := [name for name in specs if argument.startswith(f"{name}=")]:
        name = max(names, key=len)
        return name, argument[len(name) + 1 :]
    if "=" in argument and not os.path.exists(argument):
        wrong = argument.partition("=")[0]
        raise InputError(f"{wrong!r} is not an input; the model has {_listed(specs)}")
    return None, argument


def _split_part(text: str) -> tuple[Path, str | None]:
    if not os.path.exists(text):
        for suffix in *array_files.SUFFIXES, *TABLE_SUFFIXES:
            if (at := text.lower().find(f"{suffix}:")) >= 0:
                return as_path(text[: at + len(suffix)]), text[at + len(suffix) + 1 :]
    return as_path(text), None


def _note(text: str) -> None:
    report(f"note: {printable(text)}\n")


def _read(
    path: Path,
    part: str | None,
    name: str | None,
    intake: _Intake,
    needed: Sequence[str],
    dialect: Dialect,
) -> dict[str, Array]:
    specs = intake.specs

    def target() -> str:
        if name is None and len(needed) != 1:
            raise InputError(f"say which input {path} is, as in --input NAME={path}")
        return needed[0] if name is None else name

    check_file(path)
    if path.suffix.lower() in TABLE_SUFFIXES:
        columns = [column.strip() for column in part.split(",")] if part else []
        return {target(): read_csv(path, specs[target()], dialect, columns, _note)}
    if path.suffix.lower() not in array_files.SUFFIXES:
        kinds = ", ".join([*array_files.SUFFIXES, *TABLE_SUFFIXES])
        raise FormatError(f"{path} is of no known kind: its name must end in one of {kinds}")
    with array_files.open_arrays(path) as readers:
        if name is None and part is None and readers.keys() & specs.keys():
            return {key: intake.take(key, read) for key, read in readers.items() if key in specs}
        key = target() if part is None else part
        if part is None and len(readers) == 1:
            [key] = readers
        if key not in readers:
            raise InputError(
                f"{path} has no array {key!r}; it has {_listed(readers)}, and {path}:KEY picks one"
            )
        return {target(): intake.take(target(), readers[key])}


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"
