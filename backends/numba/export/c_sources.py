"""Fills in the templates of an export's header, example and Makefile. Users' names stay text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from itertools import count
from string import Template

from graphcore.backends.numba.export.c_function import encoded
from graphcore.backends.numba.export.interface import Status
from graphcore.backends.numba.export.model import ExportedModel, Port
from graphcore.backends.numba.export.sizes import only_size, spelled
from graphcore.backends.numba.llvm.target import features_of
from graphcore.ir import dims
from graphcore.ir.implication import essential
from graphcore.ir.limits import MAX_RANK

MAX_IDENTIFIER = 60
"""The characters of a name that its enumerator keeps."""


class _Template(Template):
    delimiter = "@@"


def c_sources(model: ExportedModel) -> dict[str, str]:
    request, target = model.request, model.target
    prefix = f"GX_{request.name.upper()}"
    allowed = {name: spelled(sizes) for name, sizes in request.dims.items()}
    features = ", ".join(sorted(features_of(target.options))) or "no extension"
    fields = {
        "name": request.name,
        "NAME": request.name.upper(),
        "cpu": f"{'64-bit Arm' if target.is_arm else 'x86-64'} with {features}",
        "max_rank": MAX_RANK,
        "statuses": "\n".join(f"  GX_{status.name} = {status}," for status in Status),
        "dims": _enumeration(f"{prefix}_DIM", allowed.items(), "DIMS"),
        "constraints": "".join(f"//   {need}.\n" for need in essential(request.constraints))
        or "//   nothing.\n",
        "inputs": _enumeration(f"{prefix}_INPUT", _specs(model.inputs), "INPUTS"),
        "outputs": _enumeration(f"{prefix}_OUTPUT", _specs(model.outputs), "OUTPUTS"),
        "state": _enumeration(f"{prefix}_STATE", _specs(model.state), "STATES"),
        "dim_names": "".join(f"{_string(name)}, " for name in request.dims),
        "only_sizes": "".join(f"{_or_unknown(only_size(x))}, " for x in request.dims.values()),
        "products": "".join(_products(model.inputs, list(request.dims))),
    }
    folder = files(__package__) / "templates"
    return {
        name: _Template((folder / name).read_text("utf-8")).substitute(fields)
        for name in ("model.h", "main.c", "Makefile")
    }


def _specs(tensors: Iterable[Port]) -> Iterator[tuple[str, str]]:
    return ((tensor.name, str(tensor.spec)) for tensor in tensors)


def _enumeration(prefix: str, members: Iterable[tuple[str, str]], total: str) -> str:
    """Writes an enumerator for each name. A comment ends in its note, so never in a backslash."""
    lines: dict[str, str] = {}
    for name, note in members:
        stem = "_".join([prefix, *re.findall("[A-Za-z0-9]+", name[:MAX_IDENTIFIER])]).upper()
        spellings = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        identifier = next(each for each in spellings if each not in lines)
        lines[identifier] = f"  {identifier}, // {json.dumps(name)}: {note}\n"
    return f"enum {{\n{''.join(lines.values())}  {prefix.rpartition('_')[0]}_{total}\n}};"


def _string(text: str) -> str:
    """Spells a string literal. Octal escapes leave no quote, trigraph or line break in it."""
    parts = (
        chr(x) if re.match(rb"[\w .]", bytes([x])) else f"\\{x:03o}" for x in encoded(text)[:-1]
    )
    return f'"{"".join(parts)}"'


def _or_unknown(size: int | None) -> str:
    return "UNKNOWN" if size is None else str(size)


def _products(inputs: Iterable[Port], names: list[str]) -> Iterator[str]:
    """Writes a row for each input whose bytes are a number times some dims."""
    places: Mapping[dims.Atom, int] = {dims.Symbol(name): at for at, name in enumerate(names)}
    for at, tensor in enumerate(inputs):
        match list(dims.terms(tensor.spec.nbytes).items()):
            case [(atoms, factor)] if atoms and all(atom in places for atom in atoms):
                listed = ", ".join(str(places[atom]) for atom in atoms)
                yield f"    {{{at}, {factor}, {len(atoms)}, {{{listed}}}}},\n"
