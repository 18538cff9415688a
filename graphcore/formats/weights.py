"""`load_weights`, which reads a model's variables from published files or from arrays."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from graphcore.errors import DTypeError
from graphcore.formats import version1
from graphcore.formats.files import PathLike, as_path
from graphcore.formats.header import RESERVED, read_header
from graphcore.formats.loading import Loader, commit, with_tied_names
from graphcore.formats.shards import shards_of
from graphcore.formats.tensor_files import Stored, open_tensors
from graphcore.language import arrays
from graphcore.language.functions.naming import operation
from graphcore.language.scalars import flag
from graphcore.language.state import Holder, state_dict
from graphcore.language.tensor import Tensor

Rename: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None]


class Unmatched(NamedTuple):
    """The names that a load skipped."""

    missing: list[str]
    """The module's, whose variables are as they were."""
    unexpected: list[str]
    """The source's, after any renaming."""


@operation
def load_weights(
    module: Holder,
    path_or_mapping: PathLike | Sequence[PathLike] | Mapping[str, Any],
    *,
    strict: bool = True,
    rename: Rename | None = None,
    transpose: Collection[str] = (),
    cast: bool = False,
) -> Unmatched:
    """Sets a module's variables by their dotted names: all of them or, if it raises, none.

    Args:
        module: A module, a graph, or a dict of them.
        path_or_mapping: A safetensors file, an index of shards, a folder with either, a list of
            files, or a mapping from names to arrays.
        strict: Whether a missing or an unexpected name is an error.
        rename: A mapping or a function from the source's names to the module's. None drops one.
        transpose: The names, as the module has them, of matrices that are stored transposed.
        cast: Whether to convert dtypes. A float never becomes an integer.
    """
    source, strict, cast = path_or_mapping, flag("strict", strict), flag("cast", cast)
    if isinstance(transpose, str) or not isinstance(transpose, Collection):
        raise DTypeError(f"transpose must be a list of names, not {transpose!r}")
    with ExitStack() as files:
        if isinstance(source, Mapping):
            load = Loader("the mapping", cast)
            stored = {name: _in_memory(name, value) for name, value in source.items()}
            tied: dict[str, str] = {}
            versions: set[int | None] = set()
        else:
            paths = list(map(as_path, source if isinstance(source, list | tuple) else [source]))
            load = Loader(", ".join(map(str, paths)) or "an empty list of files", cast)
            stored, tied, versions = _from_files(paths, files, load.problems)
        if versions == {1} and rename is None:
            model = version1.model_of(module, stored)
            variables, stored = version1.reconciled(model, module, stored)
        else:
            variables = state_dict(module)
        everything = with_tied_names(stored, tied)
        renamed, optional = {}, set()
        for new, old in _new_names(everything, rename, load.problems).items():
            renamed[new] = everything[old]
            if old not in stored:
                optional.add(new)
        for name in dict.fromkeys(transpose):
            if name not in variables or variables[name].ndim != 2:
                load.problems.append(
                    f"{name!r} is to be transposed, but is no matrix of the module"
                )
            elif name in renamed:
                renamed[name] = _transposed(renamed[name])
        wanted = {n: v for n, v in variables.items() if n in renamed or not _may_be_absent(n)}
        unmatched = Unmatched(*load.match(wanted, renamed, optional, strict))
        values = load.read()
    commit(values)
    return unmatched


def _may_be_absent(name: str) -> bool:
    """Whether it is batch norm's count, which many published files predate. PyTorch loads them."""
    return name.rpartition(".")[2] == "num_batches_tracked"


def _transposed(stored: Stored) -> Stored:
    return stored._replace(shape=stored.shape[::-1], read=lambda: stored.read().T)


def _in_memory(name: str, value: Any) -> Stored:
    if not isinstance(name, str):
        raise DTypeError(f"the mapping's keys must be names, not {name!r}")
    if isinstance(value, Tensor):
        value = value.get()
    array = arrays.read_array(value, f"the value of {name!r}")
    return Stored(array.shape, array.dtype, lambda: array, is_weak=not hasattr(value, "dtype"))


def _from_files(
    paths: Sequence[Path], files: ExitStack, problems: list[str]
) -> tuple[dict[str, Stored], dict[str, str], set[int | None]]:
    """Returns the arrays, the names tied to them, and the files' versions as checkpoints."""
    stored: dict[str, Stored] = {}
    tied: dict[str, str] = {}
    versions = set()
    shards = [shard for path in paths for shard in shards_of(path).items()]
    for path, names in shards:
        file = files.enter_context(open_tensors(path))
        header = read_header(path, file.metadata)
        file.skip(name for name in file.arrays if header and name.startswith(RESERVED))
        versions.add(header.version if header else None)
        # safetensors' own `save_model` notes each name that it drops in the metadata.
        tied |= header.tied if header else file.metadata
        for name in file.arrays if names is None else names:
            if name not in file.arrays:
                problems.append(f"{name!r} is not in {path.name}, where the index puts it")
            elif name in stored:
                problems.append(f"{name!r} is in {path.name}, and in another file too")
            elif not (header and name.startswith(RESERVED)):
                stored[name] = file.arrays[name]
    return stored, tied, versions


def _new_names(
    stored: Mapping[str, Stored], rename: Rename | None, problems: list[str]
) -> dict[str, str]:
    """Maps each new name to the old one."""
    if not (rename is None or isinstance(rename, Mapping) or callable(rename)):
        raise DTypeError(f"rename must be a mapping or a function of a name, not {rename!r}")
    names: dict[str, str] = {}
    for old in stored:
        new = rename(old) if callable(rename) else (rename or {}).get(old, old)
        if new is None:
            continue
        if not isinstance(new, str):
            raise DTypeError(f"rename must give a name or None, but gives {new!r} for {old!r}")
        if new in names and stored[names[new]] is not stored[old]:
            problems.append(f"{names[new]!r} and {old!r} are both renamed to {new!r}")
        names[new] = old
    return names
