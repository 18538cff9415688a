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
from graphcore.ir.signature import Extent, check_declared, solve_dims
from graphcore.language.arrays import fit
from graphcore.language.graph import Graph
from graphcore.runtime import resources

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


class InputReader:
    """Reads the values of `--input`, for a model that has the inputs `specs` and uses `needed`."""

    def __init__(self, graph: Graph, needed: list[str], csv: Dialect) -> None:
        self._origin, self._needed, self._dialect, self._nbytes = graph.core.origin, needed, csv, 0
        self._specs = {name: tensor.spec for name, tensor in graph.inputs.items()}
        self._specs |= self._origin.optional if self._origin else {}
        self._extents: dict[str, Extent] = {}
        self.files: list[Path] = []

    def read(self, given: Sequence[str]) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for argument in given:
            found = self._read_file(argument)
            if twice := found.keys() & arrays.keys():
                raise InputError(f"the input {min(twice)!r} is given twice")
            arrays |= found
        if missing := [name for name in self._needed if name not in arrays]:
            listed = " and ".join(f"{name!r}, {self._specs[name]}," for name in missing)
            raise InputError(f"the model needs {listed} as in --input NAME=FILE")
        return arrays

    def _read_file(self, argument: str) -> dict[str, Array]:
        """Reads the arrays that `[NAME=]FILE[:PART]` gives."""
        specs = self._specs
        name, rest = _split_name(argument, specs)
        path, part = _split_part(rest)
        self.files.append(path)

        def target() -> str:
            if name is None and len(self._needed) != 1:
                raise InputError(f"say which input {path} is, as in --input NAME={path}")
            return self._needed[0] if name is None else name

        check_file(path)
        if path.suffix.lower() in TABLE_SUFFIXES:
            columns = [column.strip() for column in part.split(",")] if part else []
            return {target(): read_csv(path, specs[target()], self._dialect, columns, _note)}
        if path.suffix.lower() not in array_files.SUFFIXES:
            kinds = ", ".join([*array_files.SUFFIXES, *TABLE_SUFFIXES])
            raise FormatError(f"{path} is of no known kind: its name must end in one of {kinds}")
        with array_files.open_arrays(path) as readers:
            if name is None and part is None and readers.keys() & specs.keys():
                return {key: self._load(key, read) for key, read in readers.items() if key in specs}
            key = target() if part is None else part
            if part is None and len(readers) == 1:
                [key] = readers
            if key not in readers:
                others = f"it has {_listed(readers)}, and {path}:KEY picks one"
                raise InputError(f"{path} has no array {key!r}; {others}")
            return {target(): self._load(target(), readers[key])}

    def _load(self, name: str, read: Callable[[array_files.HeaderCheck], Array]) -> Array:
        """Reads an array if its header fits, as a small compressed file can hold a vast one."""
        what, spec = f"input {name!r}", self._specs[name]

        def check_header(shape: tuple[int, ...], dtype: DType) -> None:
            self._extents[name] = Extent(what, spec, shape)
            if self._origin:  # Its names need not stand for one size each.
                check_declared(self._extents[name])
            else:
                solve_dims(list(self._extents.values()), {})
            converted = spec.dtype.itemsize if dtype != spec.dtype else 0
            self._nbytes += math.prod(shape) * (dtype.itemsize + converted)
            if self._nbytes > (present := resources.memory_bytes()):
                amounts = f"the inputs need {decimal(self._nbytes)}, of {decimal(present)}"
                raise InputError(f"there is not enough memory for {what}: {amounts}")

        return fit(read(check_header), spec.dtype, what)


def _note(text: str) -> None:
    report(f"note: {printable(text)}\n")


def _split_name(argument: str, specs: Mapping[str, TensorSpec]) -> tuple[str | None, str]:
    """Splits off the input's name. Either side may hold `=`, so the model's names decide."""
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


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"
